// Usage: node driver.js, then as in ../README.md. A consumer that always commits by itself. It takes the properties
// brokers and group; round robin is the library's only strategy.
'use strict';

const { Kafka } = require('kafkajs');

const [topics, , ...properties] = process.argv.slice(2);
const { brokers, group } = Object.fromEntries(properties.map((property) => property.split('=')));

/** @param {Buffer | null} data @returns {string} */
const text = (data) => (data ? `x${data.toString('hex')}` : '-');

/** @param {unknown} error */
function exit(error) {
  if (error) console.error(error);
  process.stdout.write('', () => process.exit(error ? 1 : 0));
}

async function consume() {
  const logCreator = () => (entry) => console.error(entry.log);
  const kafka = new Kafka({ brokers: brokers.split(','), logCreator });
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

consume().catch(exit);
