"""Drives pykafka. Its consumer is the BalancedConsumer, which finds its group in ZooKeeper."""

import logging
import queue
import time

from pykafka import KafkaClient, Topic

from driver import Driver, Outgoing, sent


def produce(driver: Driver, topic: Topic) -> None:
    pending: dict[int, Outgoing] = {}
    partition = 0
    producer = topic.get_producer(
        partitioner=lambda _partitions, _key: topic.partitions[partition], delivery_reports=True, **driver.options
    )

    def report() -> None:
        try:
            while True:
                message, error = producer.get_delivery_report(block=False)
                sent(pending.pop(id(message)), -1, error)
        except queue.Empty:
            return

    for record in driver.outgoing(report):
        partition = record.partition
        pending[id(producer.produce(record.value, record.key))] = record
    producer.stop()
    report()


def consume(driver: Driver, topic: Topic) -> None:
    consumer = topic.get_balanced_consumer(consumer_timeout_ms=100, **driver.options)
    name = driver.topics[0]

    def step() -> None:
        driver.assigned((name, partition) for partition in consumer.partitions)
        if driver.remaining == 0:
            time.sleep(0.02)
        elif (message := consumer.consume()) is not None:
            driver.record(name, message.partition_id, message.offset, message.partition_key, message.value)

    driver.consume(step, consumer.commit_offsets)
    consumer.stop()


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO)
    main = Driver()
    client = KafkaClient(hosts=main.options.pop("hosts"), broker_version=main.options.pop("broker_version", "0.9.0"))
    (produce if main.role == "produce" else consume)(main, client.topics[main.topics[0]])
