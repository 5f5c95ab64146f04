"""Drives kafka-python."""

import logging

from kafka import KafkaConsumer, KafkaProducer

from driver import Driver, sent


def produce(driver: Driver) -> None:
    producer = KafkaProducer(**driver.options)
    for record in driver.outgoing():
        future = producer.send(driver.topics[0], record.value, record.key, partition=record.partition)
        future.add_callback(lambda r, stored: sent(r, stored.offset, None), record)
        future.add_errback(lambda r, error: sent(r, None, error), record)
    producer.flush()
    producer.close()


def consume(driver: Driver) -> None:
    consumer = KafkaConsumer(*driver.topics, **driver.options)

    def step() -> None:
        if driver.remaining == 0:
            consumer.pause(*consumer.assignment())
        batches = consumer.poll(timeout_ms=200, max_records=max(1, min(driver.remaining, 500)))
        driver.assigned(consumer.assignment())
        for records in batches.values():
            for r in records:
                driver.record(r.topic, r.partition, r.offset, r.key, r.value)

    driver.consume(step, consumer.commit)
    consumer.close(autocommit=consumer.config["enable_auto_commit"])


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO)
    main = Driver()
    (produce if main.role == "produce" else consume)(main)
