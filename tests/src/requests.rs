//! The raw requests that many tests build, and assertions about their refusals.

use std::fmt::Debug;

use corelog_protocol::frame::{FrameWriter, Payload, VERSION};
use corelog_protocol::messages::{
    AlterUser, CreateTopic, Fetch, FetchFrom, Hello, JoinConsumerGroup, Part, Produce, WriteId,
};
use corelog_protocol::{ConsensusGroupId, Epoch, ErrorCode, Offset, QualifiedName, Request, Revision, ServerError};

/// Parses the name of a topic or a consumer group.
pub fn name(text: &str) -> QualifiedName {
    text.parse().expect("it is a name")
}

/// The parts of a request that names one partition.
pub fn one<T>(group: ConsensusGroupId, ask: T) -> Vec<Part<T>> {
    vec![Part { group, ask }]
}

/// Stores one batch.
pub fn produce(group: ConsensusGroupId, batch: Payload) -> Produce {
    Produce { partitions: one(group, batch) }
}

/// Reads one partition outside any consumer group, and does not wait.
pub fn fetch(group: ConsensusGroupId, offset: u64, max_bytes: u32) -> Fetch {
    let partitions = one(group, FetchFrom { offset: Offset(offset), epoch: Epoch(0), ..FetchFrom::default() });
    Fetch {
        consumer_group: None,
        max_wait_ms: 0,
        max_bytes,
        max_partition_bytes: max_bytes,
        partitions,
        rack: None,
        takes_sparse: true,
    }
}

/// Creates a topic with the default replicas and retention.
pub fn new_topic(write: WriteId, topic: &str, partitions: u32) -> CreateTopic {
    CreateTopic { write, name: name(topic), partitions, replicas: None, retention: Default::default() }
}

/// Joins a consumer group, with a session that outlasts any story without a heartbeat.
pub fn join_request(consumer_group: &str, topic: &str, token: u128) -> JoinConsumerGroup {
    JoinConsumerGroup {
        name: name(consumer_group),
        topics: vec![name(topic)],
        token,
        instance: None,
        rejoining: None,
        session_timeout_ms: 600_000,
        revocation_timeout_ms: 600_000,
    }
}

/// Changes nothing about a user.
pub fn unaltered(write: WriteId, user: &str) -> AlterUser {
    let (home, locked, produce_rate, consume_rate, connections) = Default::default();
    AlterUser { write, name: user.into(), home, locked, produce_rate, consume_rate, connections }
}

/// Lets the node choose the shard.
pub const HELLO: Hello = Hello { min_version: VERSION, max_version: VERSION, shard: None };

/// The bytes of the frames that `write` adds.
pub fn frames(write: impl FnOnce(&mut FrameWriter)) -> Vec<u8> {
    let (mut out, mut chunks) = (FrameWriter::default(), Vec::new());
    write(&mut out);
    out.take(&mut chunks);
    chunks.concat()
}

/// The bytes of a request with this id.
pub fn encode(id: u64, request: impl Into<Request>) -> Vec<u8> {
    frames(|out| request.into().write(id, Revision(0), out))
}

/// A raw request was refused with this code, and with these words in the message.
#[track_caller]
pub fn assert_refused<T: Debug>(result: Result<T, ServerError>, code: ErrorCode, words: &str) {
    let error = result.unwrap_err();
    assert!(error.code == code && error.message.contains(words), "{error:?} is not {code:?} with `{words}`");
}

/// The same for a call of the real client.
#[track_caller]
pub fn assert_fails<T: Debug>(result: corelog_client::Result<T>, code: ErrorCode, words: &str) {
    let error = result.unwrap_err();
    let message = error.to_string();
    assert!(error.code() == Some(code) && message.contains(words), "{error:?} is not {code:?} with `{words}`");
}
