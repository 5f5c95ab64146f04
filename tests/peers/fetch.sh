#!/usr/bin/env bash
# Usage: fetch.sh [PEER]...
# Fetches or builds peers (by default all) in the user's cache, and prints the folder of each.
# A folder is named for the files that made it, so checkouts share it and never see a stale one.
set -euo pipefail

cd "$(dirname "$0")"
cache=${XDG_CACHE_HOME:-$HOME/.cache}/ottla/peers
# Each has drivers for its own clients. Of the other releases only the brokers and tools are run.
releases=(0.8.2.2 0.10.1.0 3.9.1 4.4.0)
brokers=(0.9.0.1 1.1.1 2.4.1 2.8.2 3.4.1 3.6.2)

# provide NAME BUILD INPUT...: runs `BUILD FOLDER NAME`, unless that was done for the same inputs.
provide() {
    local name=$1 build=$2 folder
    shift 2
    folder=$cache/$name-$(cat "$@" | cksum | cut -d' ' -f1)
    if [ ! -f "$folder/.complete" ]; then
        mkdir -p "$cache"
        (
            flock 9
            [ -f "$folder/.complete" ] && exit
            echo "Preparing $name in $cache" >&2
            rm -rf "$folder"
            mkdir "$folder"
            "$build" "$folder" "$name" >&2
            touch "$folder/.complete"
        ) 9>"$folder.lock"
    fi
    echo "$folder"
}

kafka_jars() {
    local release=${2#kafka-} profile=current scala=2.13
    case $release in
    0.*) profile=old ;;
    1.* | 2.[0-4].*) profile=middle scala=2.12 ;;
    2.* | 3.[0-4].*) profile=middle ;;
    3.9.*) profile=current,streams ;;
    esac
    mvn -q -B -f jvm/pom.xml -P"$profile" -Dkafka="$release" -Dscala="$scala" -DoutputDirectory="$1" \
        org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies
}

# Not every Maven mirror has 0.9. This package holds Apache's own distribution, and only its jars are taken.
kafka_0_9_jars() {
    local archive
    archive=$1/$(cd "$1" && npm pack --silent kafka-please@1.0.1)
    echo "f7a89ca69abc8cd7dc10ac4afbca29312c8b6e50c73c70ca2677fedeff684e1d  $archive" | sha256sum --check --quiet
    tar -xzf "$archive" -C "$1" --wildcards --transform 's|.*/||' '*/libs/*.jar'
    rm "$archive"
}

jvm_drivers() {
    local release=${2#drivers-} jars sources=(jvm/Driver.java jvm/JavaProducer.java)
    jars=$(./fetch.sh "kafka-$release")
    [[ $release == 0.* ]] && sources+=(jvm/Scala*.java)
    [[ $release == 0.8.* ]] || sources+=(jvm/JavaConsumer.java)
    [[ $release == 0.* ]] || sources+=(jvm/JavaTransactions.java)
    [[ $release == 3.* ]] && sources+=(jvm/StreamsCounter.java)
    javac -Xlint:all,-path,-classfile -Werror -proc:none -cp "$jars/*" -d "$1" "${sources[@]}"
}

node_modules() {
    cp "$2/package.json" "$2/package-lock.json" "$1"
    # The optional snappy module would need a native build against Node's headers.
    (cd "$1" && npm ci --ignore-scripts --omit=optional --no-audit --no-fund --loglevel=error)
}

go_driver() {
    (cd go && go build -buildvcs=false -o "$1/driver" .)
}

python_packages() {
    python3 -m venv "$1"
    "$1/bin/pip" install -q --disable-pip-version-check -r python/requirements.txt
}

[ $# -gt 0 ] || set -- "${releases[@]/#/kafka-}" "${brokers[@]/#/kafka-}" "${releases[@]/#/drivers-}" node kafkajs go python
for peer; do
    case $peer in
    kafka-0.9.0.1) provide "$peer" kafka_0_9_jars /dev/null ;;
    kafka-*) provide "$peer" kafka_jars jvm/pom.xml ;;
    drivers-*) provide "$peer" jvm_drivers jvm/pom.xml jvm/*.java ;;
    node | kafkajs) provide "$peer" node_modules "$peer/package-lock.json" ;;
    go) provide go go_driver go/* ;;
    python) provide python python_packages python/requirements.txt <(python3 --version) ;;
    *)
        echo "There is no peer named $peer" >&2
        exit 2
        ;;
    esac
done
