//! Records between Kafka's clients and ours.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Buf;
use futures_util::future::join_all;
use rdkafka::consumer::Consumer;
use rdkafka::error::RDKafkaErrorCode;
use rdkafka::message::{Header, Headers, OwnedHeaders, OwnedMessage};
use rdkafka::producer::{FutureRecord, Producer};
use rdkafka::{Message, Offset};
use serde_json::{Value, json};

use crate::clients::{KafkaFixture, TIMEOUT, at, block_on, send, take};
use crate::cluster::column;
use crate::wire::{END, ask, length, text};

type Field = Option<Vec<u8>>;

#[derive(Clone, Debug, PartialEq)]
struct Sample {
    key: Field,
    value: Field,
    headers: Vec<(String, Field)>,
    timestamp: i64,
}

fn samples() -> Vec<Sample> {
    let some = |bytes: &[u8]| Some(bytes.to_vec());
    let headers = [("via", some(b"web")), ("via", None), ("trace", some(b"\xff\0")), ("", some(b""))];
    let headers = headers.map(|(key, value)| (key.to_owned(), value)).to_vec();
    vec![
        Sample { key: some(b"ann"), value: some("bezahlt \u{2713}".as_bytes()), headers, timestamp: 1_700_000_005_000 },
        Sample { key: None, value: None, headers: Vec::new(), timestamp: 1_700_000_001_000 },
        Sample { key: some(b""), value: some(b""), headers: Vec::new(), timestamp: 1_700_000_009_000 },
        // Large enough that every codec pays, and that it spans several of snappy's and lz4's blocks.
        Sample { key: some(b"\xfe"), value: some(&b"\x80abc".repeat(50_000)), headers: Vec::new(), timestamp: 1 },
    ]
}

impl Sample {
    fn to_kafka<'a>(&'a self, topic: &'a str) -> FutureRecord<'a, Vec<u8>, Vec<u8>> {
        let add = |all: OwnedHeaders, (key, value): &(String, Field)| all.insert(Header { key, value: value.as_ref() });
        let record = FutureRecord::to(topic).timestamp(self.timestamp);
        let record = record.headers(self.headers.iter().fold(OwnedHeaders::new(), add));
        FutureRecord { key: self.key.as_ref(), payload: self.value.as_ref(), ..record }
    }

    fn from_kafka(message: &OwnedMessage) -> Self {
        let headers = message.headers().into_iter().flat_map(Headers::iter);
        Self {
            key: message.key().map(<[u8]>::to_vec),
            value: message.payload().map(<[u8]>::to_vec),
            headers: headers.map(|header| (header.key.to_owned(), header.value.map(<[u8]>::to_vec))).collect(),
            timestamp: message.timestamp().to_millis().unwrap(),
        }
    }

    fn to_json(&self) -> String {
        let with = |mut object: Value, name: &str, field: &Field| {
            match field {
                Some(bytes) => object[format!("{name}_base64")] = json!(BASE64_STANDARD.encode(bytes)),
                None => object[name] = Value::Null,
            }
            object
        };
        let headers: Vec<_> =
            self.headers.iter().map(|(key, value)| with(json!({"key": key}), "value", value)).collect();
        let record = json!({"timestamp": self.timestamp, "headers": headers});
        format!("{}\n", with(with(record, "key", &self.key), "value", &self.value))
    }

    fn from_json(record: &Value) -> Self {
        let field = |object: &Value, name: &str| match object[format!("{name}_base64")].as_str() {
            Some(encoded) => Some(BASE64_STANDARD.decode(encoded).unwrap()),
            None => object[name].as_str().map(|text| text.as_bytes().to_vec()),
        };
        let headers = record["headers"].as_array().into_iter().flatten();
        Self {
            key: field(record, "key"),
            value: field(record, "value"),
            headers: headers.map(|one| (one["key"].as_str().unwrap().to_owned(), field(one, "value"))).collect(),
            timestamp: record["timestamp"].as_i64().unwrap(),
        }
    }
}

/// Kafka's number for the codec of the batch that holds this offset. librdkafka falls back to none without an error.
fn codec_at(fixture: &KafkaFixture, topic: &str, offset: usize) -> u8 {
    let (none, much) = ((-1_i32).to_be_bytes(), (1_i32 << 20).to_be_bytes());
    // The replica, the wait, the least and the most bytes, the isolation level and the session.
    let head = [&none[..], &[0; 8], &much, &[0; 5], &none].concat();
    // Its number, its leader's epoch, the offset, what only replicas send, and the most bytes.
    let partition = [&[0; 4][..], &none, &(offset as u64).to_be_bytes(), &[0xff; 12], &much, END].concat();
    let topics = [&length(1)[..], &text(topic), &length(1), &partition, END].concat();

    let mut reply = ask(fixture, 1, 12, &[&head, &topics, &length(0), &text(""), END]).unthrottled();
    assert_eq!((reply.0.get_i16(), reply.0.get_i32()), (0, 0));
    let batches = reply.structures(|reply| {
        reply.text();
        reply.structures(|reply| {
            assert_eq!((reply.0.get_i32(), reply.0.get_i16()), (0, 0));
            reply.0.advance(3 * 8);
            let (_aborted, _preferred) = (reply.list(|_| ()), reply.0.get_i32());
            reply.list(|reply| reply.0.get_u8())
        })
    });
    batches[0][0][22] & 7
}

#[test]
fn records_of_either_client_read_back_whole_in_the_other_in_every_codec() {
    let (fixture, samples) = (KafkaFixture::with_topic(1, "mixed", 1), samples());
    let mut written = Vec::new();
    for (codec, acks) in [("none", "all"), ("gzip", "1"), ("snappy", "all"), ("lz4", "1"), ("zstd", "all")] {
        let producer = fixture.producer(&[("compression.type", codec), ("acks", acks)]);
        let sent = samples.iter().map(|sample| producer.send(sample.to_kafka("mixed"), TIMEOUT));
        let offsets = block_on(join_all(sent)).into_iter().map(|delivery| delivery.unwrap().offset as usize);
        assert!(offsets.eq(written.len()..written.len() + samples.len()), "with {codec}");

        let lines: String = samples.iter().map(Sample::to_json).collect();
        fixture.cluster.spawn(&format!("produce mixed --input json --compression {codec}")).feed(lines).ok();
        written.extend(samples.iter().chain(&samples).cloned());
    }

    let large = (samples.len() - 1..written.len()).step_by(samples.len());
    let codecs: Vec<_> = large.map(|offset| codec_at(&fixture, "mixed", offset)).collect();
    assert_eq!(codecs, [0, 0, 1, 1, 2, 2, 3, 3, 4, 4]);
    let native = fixture.cluster.run("consume mixed --until-end --json").json_lines();
    assert!(native.iter().map(Sample::from_json).eq(written.iter().cloned()), "the native client read otherwise");
    let reader = fixture.reader("mixed");
    let kafka = take(&reader, written.len());
    assert!(kafka.iter().map(Sample::from_kafka).eq(written.iter().cloned()), "librdkafka read otherwise");
    assert!(kafka.iter().map(Message::offset).eq(0..written.len() as i64));

    assert_eq!(reader.fetch_watermarks("mixed", 0, TIMEOUT).unwrap(), (0, written.len() as i64));
    let first_from = |time| {
        let found = reader.offsets_for_times(at("mixed", Offset::Offset(time)), TIMEOUT).unwrap();
        found.elements()[0].offset()
    };
    assert_eq!([1_700_000_005_001, 1_700_000_009_001].map(first_from), [Offset::Offset(2), Offset::End]);
}

#[test]
fn a_key_lands_where_the_partitioner_of_kafkas_java_client_puts_it() {
    let fixture = KafkaFixture::with_topic(1, "keyed", 7);
    let keys: Vec<_> = (0..200).map(|number| format!("{}\u{e9}{number}", "k".repeat(number % 9))).collect();
    // This is librdkafka's port of that partitioner. Its own default is another.
    let producer = fixture.producer(&[("partitioner", "murmur2_random")]);

    let sent = keys.iter().map(|key| producer.send(FutureRecord::to("keyed").key(key).payload("v"), TIMEOUT));
    let kafka: Vec<_> = block_on(join_all(sent)).into_iter().map(|delivery| delivery.unwrap().partition).collect();
    let lines: String = keys.iter().map(|key| format!("{key}:v\n")).collect();
    let native = fixture.cluster.spawn("produce keyed --key-separator : --print-acks --json").feed(lines).json_lines();

    assert_eq!(column(&json!(native), "partition"), json!(kafka));
    assert!((0..7).all(|partition| kafka.contains(&partition)));
}

#[test]
fn a_missing_topic_is_created_only_where_a_setting_allows_it() {
    let strict = KafkaFixture::start(1);
    let impatient = strict.producer(&[("topic.metadata.propagation.max.ms", "0")]);
    assert_eq!(send(&impatient, "fresh", "v"), Err(RDKafkaErrorCode::UnknownTopicOrPartition));
    assert_eq!(strict.cluster.json("topic list"), json!([]));

    let open = KafkaFixture::start_with(1, &[("CORELOG_KAFKA_CREATE_TOPICS", "true")]);
    // A consumer does not ask for it by default.
    let unasked = open.consumer("readers", &[]).fetch_metadata(Some("other"), TIMEOUT).unwrap();
    assert_eq!(unasked.topics()[0].error().map(Into::into), Some(RDKafkaErrorCode::UnknownTopicOrPartition));
    assert_eq!(send(&open.producer(&[]), "fresh", "v"), Ok(0));
    assert_eq!(column(&open.cluster.json("topic list"), "name"), json!(["fresh"]));
}

#[test]
fn a_transaction_is_refused_for_good() {
    let fixture = KafkaFixture::start(1);

    let refused = fixture.producer(&[("transactional.id", "payments")]).init_transactions(TIMEOUT).unwrap_err();

    let rdkafka::error::KafkaError::Transaction(error) = refused else { panic!("{refused}") };
    assert!(error.is_fatal() && !error.is_retriable(), "{error}");
}
