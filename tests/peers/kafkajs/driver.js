// Usage: node driver.js, then as in ../README.md. A consumer that always commits by itself. It takes the properties
// brokers and group; round robin is the library's only strategy. With transactional.id it runs three transactions.
'use strict';

const { Kafka } = require('kafkajs');

const [topics, , ...properties] = process.argv.slice(2);
const { brokers, group, 'transactional.id': transactionalId } = Object.fromEntries(
  properties.map((property) => property.split('=')),
);
const logCreator = () => (entry) => console.error(entry.log);
const kafka = new Kafka({ brokers: brokers.split(','), logCreator });

/** @param {Buffer | null} data @returns {string} */
const text = (data) => (data ? `x${data.toString('hex')}` : '-');

/** @param {unknown} error */
function exit(error) {
  if (error) console.error(error);
  process.stdout.write('', () => process.exit(error ? 1 : 0));
}

async function consume() {
  const consumer = kafka.consumer({ groupId: group, heartbeatInterval: 300, maxWaitTimeInMs: 300 });
  await consumer.subscribe({ topics: topics.split(','), fromBeginning: true });
  console.log('ready');
  await consumer.run({
    eachMessage: async ({ topic, partition, message }) => {
      console.log(`record ${topic} ${partition} ${message.offset} ${text(message.key)} ${text(message.value)}`);
    },
  });
  process.stdin.on('end', () => consumer.disconnect().then(() => exit(), exit)).resume();
}

async function transact() {
  const producer = kafka.producer({ transactionalId, idempotent: true, maxInFlightRequests: 1 });
  await producer.connect();
  for (const value of ['0', '1', '2']) {
    const transaction = await producer.transaction();
    await transaction.send({ topic: topics, messages: [{ value }] });
    await (value === '1' ? transaction.abort() : transaction.commit());
  }
  await producer.disconnect();
}

(transactionalId ? transact : consume)().catch(exit);
