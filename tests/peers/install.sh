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

jdk=default-jdk-headless
if apt-cache show openjdk-17-jdk-headless >/dev/null 2>&1; then
    jdk=openjdk-17-jdk-headless
fi

need build-essential command -v c++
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
