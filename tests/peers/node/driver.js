// Usage: node driver.js VERSION Producer|HighLevelConsumer|ConsumerGroup, then as in ../README.md.
'use strict';

const readline = require('node:readline');

const [version, role, topicList, limit, ...properties] = process.argv.slice(2);
const kafka = require(`kafka-node-${version}`);
const topics = topicList.split(',');
const options = Object.fromEntries(properties.map(parseProperty));
const input = readline.createInterface({ input: process.stdin });

/** @param {string} property @returns {[string, unknown]} */
function parseProperty(property) {
  const [, name, value] = property.match(/^([^=]*)=(.*)$/);
  return [name, /^(true|false|-?\d+|[[{].*)$/.test(value) ? JSON.parse(value) : value];
}

/** @param {string} text @returns {Buffer | null} */
const bytes = (text) => (text === '-' ? null : Buffer.from(text.slice(1), 'hex'));
/** @param {unknown} data @returns {string} */
const text = (data) => (Buffer.isBuffer(data) || typeof data === 'string' ? `x${Buffer.from(data).toString('hex')}` : '-');

/** @param {unknown} error */
function exit(error) {
  if (error) console.error(error);
  process.stdout.write('', () => process.exit(error ? 1 : 0));
}

function connect() {
  return options.kafkaHost ? new kafka.KafkaClient(options) : new kafka.Client(options.host, 'kafka-node', options.zk);
}

async function produce() {
  const lines = input[Symbol.asyncIterator]();
  const producer = new kafka.Producer(connect(), options);
  producer.on('error', console.error);
  await new Promise((resolve) => producer.once('ready', resolve));
  await new Promise((resolve) => producer.client.refreshMetadata(topics, resolve));
  console.log('ready');
  for await (const line of lines) {
    const records = line.split(' ').slice(1).map((word) => word.split(':'));
    for (const partition of new Set(records.map((record) => record[1]))) {
      await send(producer, Number(partition), records.filter((record) => record[1] === partition));
    }
  }
  producer.close(exit);
}

/** @param {object} producer @param {number} partition @param {string[][]} records @returns {Promise<void>} */
function send(producer, partition, records) {
  const messages = records.map(([, , key, value]) => Object.assign(new kafka.KeyedMessage('', ''), { key: bytes(key), value: bytes(value) }));
  const payload = { topic: topics[0], partition, messages, attributes: options.attributes };
  return new Promise((resolve) => {
    producer.send([payload], (error, offsets) => {
      records.forEach(([id], index) => {
        console.log(error ? `failed ${id} ${JSON.stringify(error.message ?? error)}` : `acked ${id} ${offsets[topics[0]][partition] + index}`);
      });
      resolve();
    });
  });
}

function consume() {
  const settings = { encoding: 'buffer', keyEncoding: 'buffer', ...options };
  const consumer = role === 'ConsumerGroup'
    ? new kafka.ConsumerGroup(settings, topics)
    : new kafka.HighLevelConsumer(connect(), topics.map((topic) => ({ topic })), settings);
  const next = new Map();
  let remaining = Number(limit);
  let assignment = '';
  const reportAssignment = () => {
    const owned = consumer.ready ? consumer.topicPayloads : [];
    const now = owned.map((p) => `${p.topic}:${p.partition}`).sort().join(' ');
    if (now !== assignment) console.log(`assigned ${(assignment = now)}`);
  };
  setInterval(reportAssignment, 50);
  consumer.on('error', console.error);
  consumer.on('message', ({ topic, partition, offset, key, value }) => {
    if (remaining-- <= 0) return;
    next.set(`${topic}:${partition}`, { topic, partition, offset: offset + 1, metadata: 'm' });
    console.log(`record ${topic} ${partition} ${offset} ${text(key)} ${text(value)}`);
  });
  input.on('line', () => {
    consumer.sendOffsetCommitRequest([...next.values()], (error) => (error ? exit(error) : console.log('committed')));
  });
  input.on('close', () => consumer.close(options.autoCommit, exit));
  console.log('ready');
}

if (role === 'Producer') produce().catch(exit);
else consume();
