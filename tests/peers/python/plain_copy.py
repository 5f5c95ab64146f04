"""The script that an operator would write in place of `ottla-migrator copy`, for the benchmark."""

import sys

from kafka import KafkaConsumer, TopicPartition
from kafka.structs import OffsetAndMetadata
from kazoo.client import KazooClient


def copy(zookeeper: KazooClient, brokers: str, group: str) -> None:
    offsets = {}
    for topic in zookeeper.get_children(f"/consumers/{group}/offsets"):
        for partition in zookeeper.get_children(f"/consumers/{group}/offsets/{topic}"):
            data, _ = zookeeper.get(f"/consumers/{group}/offsets/{topic}/{partition}")
            offsets[TopicPartition(topic, int(partition))] = OffsetAndMetadata(int(data), "", -1)
    # With the default back-off it would mostly be asleep.
    consumer = KafkaConsumer(
        bootstrap_servers=brokers, group_id=group, enable_auto_commit=False, api_version=(2, 1), retry_backoff_ms=1
    )
    consumer.commit(offsets)
    for partition, written in offsets.items():
        if consumer.committed(partition) != written.offset:
            sys.exit(f"group {group} lacks its offset for {partition}")
    consumer.close()


def main() -> None:
    zookeeper = KazooClient(sys.argv[1])
    zookeeper.start()
    for group in sys.argv[3:]:
        copy(zookeeper, sys.argv[2], group)
    zookeeper.stop()


if __name__ == "__main__":
    main()
