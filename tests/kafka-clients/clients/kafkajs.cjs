// The driver of KafkaJS. driver.py describes its input and output.
"use strict";

const { Console } = require("node:console");
const fs = require("node:fs");
const process = require("node:process");
const readline = require("node:readline");
const { PassThrough } = require("node:stream");
const util = require("node:util");
const { CompressionTypes, ConfigResourceTypes, Kafka } = require("kafkajs");

/**
 * @typedef {{mechanism: string, user: string, password: string, ca: string}} Login
 * @typedef {{brokers: string[], login: Login | null}} Endpoint
 * @typedef {object} Arguments Each call takes some of these.
 * @property {string} topic
 * @property {string} group
 * @property {number} count
 * @property {number} partition
 * @property {number} offset
 * @property {string | null} codec
 * @property {boolean} idempotent
 * @property {boolean} [latest]
 * @property {Record<string, string>} configs
 * @property {{key: string, value: string, headers: [string, string][]}[]} records
 */

// KafkaJS logs to the console, and standard output is for the results. Some causes of errors are only in that log.
let logOfCall = "";
const log = new PassThrough().on("data", (text) => (logOfCall += text));
log.pipe(process.stderr);
globalThis.console = new Console(log);

/** @param {Endpoint} endpoint */
function connect({ brokers, login }) {
  if (!login) return new Kafka({ brokers: brokers.slice(0, 1) });
  const sasl = { mechanism: login.mechanism.toLowerCase(), username: login.user, password: login.password };
  return new Kafka({
    brokers: brokers.slice(0, 1),
    ssl: { ca: fs.readFileSync(login.ca) },
    sasl: /** @type {import("kafkajs").SASLOptions} */ (sasl),
  });
}

/**
 * @template {{connect(): Promise<void>, disconnect(): Promise<void>}} Client
 * @param {Client} client
 * @param {(client: Client) => Promise<unknown>} work
 */
async function using(client, work) {
  await client.connect();
  try {
    return await work(client);
  } finally {
    await client.disconnect();
  }
}

/**
 * Resolves once `count` records have come. Disconnecting then waits for their commit.
 * @param {import("kafkajs").Consumer} consumer
 * @param {Arguments} arguments
 */
async function read(consumer, { topic, count, latest }) {
  /** @type {unknown[]} */
  const records = [];
  await consumer.subscribe({ topics: [topic], fromBeginning: !latest });
  return new Promise((resolve, reject) => {
    consumer.on(consumer.events.CRASH, ({ payload }) => reject(payload.error));
    consumer.on(consumer.events.END_BATCH_PROCESS, () => records.length >= count && resolve(records));
    /** @type {import("kafkajs").EachMessageHandler} */
    const eachMessage = async ({ partition, message: { offset, key, value, headers } }) => {
      const texts = Object.entries(headers ?? {}).map(([name, bytes]) => [name, String(bytes)]);
      records.push([partition, Number(offset), String(key), String(value), texts]);
    };
    consumer.run({ eachMessage }).catch(reject);
  });
}

/** @param {Record<string, string>} configs */
const entries = (configs) => Object.entries(configs).map(([name, value]) => ({ name, value }));

/** @type {import("kafkajs").Producer} */
let producer;
let compression = CompressionTypes.None;

/** @type {Record<string, (kafka: Kafka, it: Arguments) => Promise<unknown>>} */
const calls = {
  version: async () => JSON.parse(fs.readFileSync(require.resolve("kafkajs/package.json"), "utf8")).version,
  openProducer: async (kafka, { codec, idempotent }) => {
    compression = codec === "gzip" ? CompressionTypes.GZIP : CompressionTypes.None;
    producer = kafka.producer({ idempotent });
    await producer.connect();
  },
  send: async (_, { topic, records }) => {
    const messages = records.map((it) => ({ ...it, headers: Object.fromEntries(it.headers) }));
    await producer.send({ topic, messages, compression });
  },
  // `send` has waited, and KafkaJS tells no record's offset.
  flush: async () => null,
  closeProducer: () => producer.disconnect(),
  consume: (kafka, it) => using(kafka.consumer({ groupId: it.group }), (consumer) => read(consumer, it)),
  startTransactions: (kafka) =>
    using(kafka.producer({ transactionalId: "once" }), async (it) => void (await it.transaction())),
};

/** @type {Record<string, (admin: import("kafkajs").Admin, it: Arguments) => Promise<unknown>>} */
const adminCalls = {
  topics: async (admin) =>
    Object.fromEntries((await admin.fetchTopicMetadata()).topics.map((it) => [it.name, it.partitions.length])),
  brokers: async (admin) => (await admin.describeCluster()).brokers.map(({ host, port }) => `${host}:${port}`),
  createTopic: (admin, { topic, count, configs }) =>
    admin.createTopics({ topics: [{ topic, numPartitions: count, configEntries: entries(configs) }] }),
  growTopic: (admin, { topic, count }) => admin.createPartitions({ topicPartitions: [{ topic, count }] }),
  deleteTopic: (admin, { topic }) => admin.deleteTopics({ topics: [topic] }),
  configs: async (admin, { topic }) => {
    const resources = [{ type: ConfigResourceTypes.TOPIC, name: topic }];
    const [described] = (await admin.describeConfigs({ resources, includeSynonyms: false })).resources;
    return Object.fromEntries(described.configEntries.map((entry) => [entry.configName, entry.configValue]));
  },
  setConfigs: (admin, { topic, configs }) =>
    admin.alterConfigs({
      resources: [{ type: ConfigResourceTypes.TOPIC, name: topic, configEntries: entries(configs) }],
      validateOnly: false,
    }),
  deleteRecords: async (admin, { topic, partition, offset }) => {
    // KafkaJS looks for the leader in metadata that it does not load by itself.
    await admin.fetchTopicMetadata({ topics: [topic] });
    await admin.deleteTopicRecords({ topic, partitions: [{ partition, offset: String(offset) }] });
  },
  groups: async (admin) => (await admin.listGroups()).groups.map((group) => group.groupId),
  groupState: async (admin, { group }) => (await admin.describeGroups([group])).groups[0].state,
  committed: async (admin, { group }) =>
    (await admin.fetchOffsets({ groupId: group }))
      .flatMap((topic) => topic.partitions)
      .map(({ partition, offset }) => [partition, Number(offset)]),
  deleteGroup: (admin, { group }) => admin.deleteGroups([group]),
};

/** @param {{endpoint: Endpoint, name: string, arguments: Arguments}} request */
function call({ endpoint, name, arguments: it }) {
  const kafka = connect(endpoint);
  return name in calls ? calls[name](kafka, it) : using(kafka.admin(), (admin) => adminCalls[name](admin, it));
}

const lines = readline.createInterface({ input: process.stdin });
lines.on("close", () => process.exit(0));
lines.on("line", async (line) => {
  logOfCall = "";
  const reply = await call(JSON.parse(line)).then(
    (result) => ({ result }),
    (error) => ({ error: logOfCall + util.inspect(error) }),
  );
  process.stdout.write(JSON.stringify(reply) + "\n");
});
