#!/usr/bin/env bash
# Builds the Debian package from the programs in the folder $1, and prints its path.
set -euo pipefail
programs=$(realpath "$1")
cd "$(dirname "$0")/.."
umask 022

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
root=$work/root

install -Ds -t "$root/usr/bin" "$programs"/ottla-{broker,gateway,migrator}
install -Dm644 -t "$root/lib/systemd/system" packaging/debian/*.service
install -Dm640 -t "$root/etc/ottla" config/{server.properties,gateway.properties,plan.yaml}
sed -i 's|^log.dirs=.*|log.dirs=/var/lib/ottla/data|' "$root/etc/ottla/server.properties"
install -Dm644 -t "$root/usr/share/doc/ottla" README.md
install -Dm644 -t "$root/usr/share/doc/ottla/docs" docs/*
install -Dm644 -t "$root/usr/share/doc/ottla/config" config/*
install -Dm644 LICENSE "$root/usr/share/doc/ottla/copyright"
"$programs/ottla-manual" "$root/usr/share"
gzip -9n "$root"/usr/share/man/man1/*

version=$("$programs/ottla-broker" --version | cut -d' ' -f2)
architecture=$(dpkg --print-architecture)
# dpkg-shlibdeps wants to be in a source package.
install -Dm644 /dev/null "$work/debian/control"
libraries=$(cd "$work" && dpkg-shlibdeps -O root/usr/bin/* 2>/dev/null | cut -d= -f2-)

install -Dm755 -t "$root/DEBIAN" packaging/debian/{postinst,prerm,postrm}
(cd "$root" && find etc -type f -printf '/%p\n' | sort) >"$root/DEBIAN/conffiles"
sed -e "s/@VERSION@/$version/" -e "s/@ARCHITECTURE@/$architecture/" -e "s/@LIBRARIES@/$libraries/" \
    -e "s/@SIZE@/$(du -sk "$root" | cut -f1)/" packaging/debian/control >"$root/DEBIAN/control"

package=$programs/ottla_${version}_$architecture.deb
dpkg-deb --root-owner-group -Zgzip --build "$root" "$package" >&2
echo "$package"
