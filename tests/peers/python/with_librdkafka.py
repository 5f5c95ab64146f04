"""Drives librdkafka, through Confluent's binding."""

import sys

from confluent_kafka import Consumer, Producer

from driver import Driver, sent


def produce(driver: Driver) -> None:
    producer = Producer(driver.texts)
    for record in driver.outgoing(lambda: producer.poll(0)):
        producer.produce(
            driver.topics[0],
            record.value,
            record.key,
            record.partition,
            on_delivery=lambda error, stored, r=record: sent(r, stored.offset(), error),
        )
        producer.poll(0)
    producer.flush()


def transact(driver: Driver) -> None:
    producer = Producer(driver.texts)
    producer.init_transactions()
    for number in range(3):
        producer.begin_transaction()
        producer.produce(driver.topics[0], str(number))
        producer.flush()
        (producer.abort_transaction if number == 1 else producer.commit_transaction)()


def consume(driver: Driver) -> None:
    consumer = Consumer(driver.texts)
    consumer.subscribe(driver.topics)

    def step() -> None:
        if driver.remaining == 0:
            consumer.pause(consumer.assignment())
        message = consumer.poll(0.05)
        driver.assigned((p.topic, p.partition) for p in consumer.assignment())
        if message is None:
            return
        if message.error():
            print(message.error(), file=sys.stderr)
        else:
            driver.record(message.topic(), message.partition(), message.offset(), message.key(), message.value())

    driver.consume(step, lambda: consumer.commit(asynchronous=False))
    consumer.close()


if __name__ == "__main__":
    main = Driver()
    if "transactional.id" in main.texts:
        transact(main)
    else:
        (produce if main.role == "produce" else consume)(main)
