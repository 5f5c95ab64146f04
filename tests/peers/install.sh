#!/usr/bin/env bash
# Installs the system packages that the build and the demo need, or with --for-tests all, if any is missing.
set -euo pipefail

missing=()
need() {
    local package=$1
    shift
    "$@" >/dev/null 2>&1 || missing+=("$package")
}

java_17() {
    [ "$(javac -version 2>&1 | sed -n 's/^javac \([0-9]*\).*/\1/p')" -ge 17 ]
}

# The bindings to Kerberos are made from its headers.
has_libclang() {
    compgen -G '/usr/lib/llvm-*/lib/libclang.so' || compgen -G '/usr/lib*/libclang.so'
}

# kcat logs in to Kerberos through this.
has_sasl_gssapi() {
    compgen -G '/usr/lib/*/sasl2/libgssapiv2.so' || compgen -G '/usr/lib*/sasl2/libgssapiv2.so'
}

jdk=default-jdk-headless
if apt-cache show openjdk-17-jdk-headless >/dev/null 2>&1; then
    jdk=openjdk-17-jdk-headless
fi

need build-essential command -v c++
need pkg-config command -v pkg-config
need libssl-dev pkg-config --exists openssl
need libkrb5-dev pkg-config --exists mit-krb5-gssapi
need libclang-dev has_libclang
need "$jdk" java_17
need maven command -v mvn
need nodejs command -v node
need npm command -v npm
need python3-venv python3 -c 'import ensurepip'
need util-linux command -v flock
need kcat command -v kcat
need zookeeper test -f "${ZOOKEEPER_JAR:-/usr/share/java/zookeeper.jar}"
if [ "${1:-}" = --for-tests ]; then
    need chromium command -v chromium
    need dpkg-dev command -v dpkg-shlibdeps
    need krb5-kdc test -x /usr/sbin/krb5kdc
    need krb5-admin-server test -x /usr/sbin/kadmin.local
    need krb5-user command -v kinit
    need libsasl2-modules-gssapi-mit has_sasl_gssapi
    need openssl command -v openssl
    need golang-go command -v go
    need shellcheck command -v shellcheck
fi

[ ${#missing[@]} -eq 0 ] && exit 0

if ! command -v apt-get >/dev/null; then
    echo "Install your system's equivalents of these Debian packages: ${missing[*]}" >&2
    echo "Java must be 17 or later. For ZooKeeper, set ZOOKEEPER_JAR to a jar that runs on its own." >&2
    exit 1
fi

as_root=()
[ "$(id -u)" -eq 0 ] || as_root=(sudo)
echo "Installing ${missing[*]}" >&2
"${as_root[@]}" apt-get -qq update
"${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get -qq -o DPkg::Lock::Timeout=300 install --no-install-recommends "${missing[@]}" >&2
