//! The reply to a Fetch. It is encoded here, since the codec would copy the batches, twice.

use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use bytes::{BufMut, Bytes, BytesMut};
use kafka_protocol::messages::BrokerId;
use kafka_protocol::messages::fetch_response::NodeEndpoint;
use kafka_protocol::protocol::Encodable;

use super::FIRST_WITH_TOPIC_IDS;
use super::collector::Slot;
use crate::ConnectionError;
use crate::codec::{ResponseBody, ResponseFrame, put_varint};
use crate::context::Endpoint;
use crate::fetch_state::TopicKey;
use crate::leaders::LeaderHint;

const FIRST_FLEXIBLE: i16 = 12;
const FIRST_WITH_HINTS: i16 = 16;
/// The tags of a partition's current leader, and of the reply's list of those leaders.
const CURRENT_LEADER: u32 = 1;
const NODE_ENDPOINTS: u32 = 0;

pub(crate) struct FetchReply {
    pub throttle_ms: i32,
    pub error: i16,
    pub(super) session_id: i32,
    pub(super) topics: Vec<TopicReply>,
}

pub(super) struct TopicReply {
    key: Rc<TopicKey>,
    partitions: Vec<(i32, PartitionReply)>,
}

#[derive(Default)]
pub(super) struct PartitionReply {
    pub error: i16,
    /// The partition's start and end, unless it is refused.
    pub offsets: Option<Range<i64>>,
    /// Whether the aborted transactions are an empty list, as opposed to none.
    pub lists_aborted: bool,
    pub preferred_replica: Option<BrokerId>,
    pub leader: Option<Box<LeaderHint>>,
    pub batches: Vec<Bytes>,
}

impl FetchReply {
    pub(super) fn new(session_id: i32, slots: Vec<Slot>) -> Self {
        let mut topics = Vec::<TopicReply>::new();
        for Slot { key, reply, .. } in slots {
            match topics.last_mut().filter(|topic| topic.key == key.topic) {
                Some(topic) => topic.partitions.push((key.index, reply)),
                None => topics.push(TopicReply { key: key.topic, partitions: vec![(key.index, reply)] }),
            }
        }
        Self { throttle_ms: 0, error: 0, session_id, topics }
    }
}

impl PartitionReply {
    /// Adds the leader that it names to `leaders`.
    fn write(self, index: i32, version: i16, out: &mut ResponseFrame, leaders: &mut BTreeMap<BrokerId, Endpoint>) {
        let (own, Range { start, end }) = (&mut out.tail, self.offsets.unwrap_or(Range { start: -1, end: -1 }));
        own.put_i32(index);
        own.put_i16(self.error);
        // Without transactions, the last stable offset is the high watermark.
        own.put_i64(end);
        own.put_i64(end);
        if version >= 5 {
            own.put_i64(start);
        }
        match (self.lists_aborted, version) {
            (true, _) => put_length(own, 0, version),
            (false, FIRST_FLEXIBLE..) => put_varint(own, 0),
            (false, _) => own.put_i32(-1),
        }
        if version >= 11 {
            own.put_i32(self.preferred_replica.map_or(-1, |replica| replica.0));
        }
        put_length(own, self.batches.iter().map(Bytes::len).sum(), version);
        self.batches.into_iter().for_each(|batch| out.share(batch));
        let Some(hint) = self.leader.filter(|_| version >= FIRST_WITH_HINTS) else {
            return end_structure(&mut out.tail, version);
        };
        let leader = [&hint.endpoint.id.0.to_be_bytes()[..], &hint.epoch.to_be_bytes(), &[0]].concat();
        end_with_field(&mut out.tail, CURRENT_LEADER, &leader);
        leaders.insert(hint.endpoint.id, hint.endpoint);
    }
}

impl ResponseBody for FetchReply {
    fn write(self, version: i16, out: &mut ResponseFrame) -> Result<(), ConnectionError> {
        out.tail.put_i32(self.throttle_ms);
        if version >= 7 {
            out.tail.put_i16(self.error);
            out.tail.put_i32(self.session_id);
        }
        put_length(&mut out.tail, self.topics.len(), version);
        let mut leaders = BTreeMap::new();
        for TopicReply { key: topic, partitions } in self.topics {
            let own = &mut out.tail;
            match version {
                ..FIRST_FLEXIBLE => own.put_i16(topic.name.len() as i16),
                FIRST_FLEXIBLE => put_length(own, topic.name.len(), version),
                _ => {}
            }
            own.put_slice(if version >= FIRST_WITH_TOPIC_IDS { topic.id.as_bytes() } else { topic.name.as_bytes() });
            put_length(own, partitions.len(), version);
            partitions.into_iter().for_each(|(index, partition)| partition.write(index, version, out, &mut leaders));
            end_structure(&mut out.tail, version);
        }
        if leaders.is_empty() {
            end_structure(&mut out.tail, version);
            return Ok(());
        }
        let mut endpoints = BytesMut::new();
        put_length(&mut endpoints, leaders.len(), version);
        for Endpoint { id, host, port, rack } in leaders.into_values() {
            let endpoint = NodeEndpoint::default().with_node_id(id).with_host(host).with_port(port).with_rack(rack);
            endpoint
                .encode(&mut endpoints, version)
                .map_err(|error| ConnectionError::Unencodable(error.to_string()))?;
        }
        end_with_field(&mut out.tail, NODE_ENDPOINTS, &endpoints);
        Ok(())
    }
}

fn put_length(out: &mut BytesMut, length: usize, version: i16) {
    if version >= FIRST_FLEXIBLE { put_varint(out, length as u32 + 1) } else { out.put_i32(length as i32) }
}

/// Says that it has no tagged fields.
fn end_structure(out: &mut BytesMut, version: i16) {
    if version >= FIRST_FLEXIBLE {
        out.put_u8(0);
    }
}

/// Ends a structure that has one tagged field.
fn end_with_field(out: &mut BytesMut, tag: u32, value: &[u8]) {
    [1, tag, value.len() as u32].into_iter().for_each(|number| put_varint(out, number));
    out.put_slice(value);
}

#[cfg(test)]
mod tests {
    use kafka_protocol::messages::fetch_response::{FetchableTopicResponse, PartitionData};
    use kafka_protocol::messages::{FetchResponse, TopicName};
    use uuid::Uuid;

    use super::*;

    fn frame(reply: impl ResponseBody, version: i16) -> Vec<Bytes> {
        let (mut out, mut chunks) = (ResponseFrame::begin(), Vec::new());
        reply.write(version, &mut out).unwrap();
        out.send(&mut chunks);
        chunks
    }

    #[test]
    fn every_version_has_the_bytes_of_the_codec_and_shares_its_large_batches() {
        let (name, id) = (TopicName("orders".into()), Uuid::from_u128(77));
        let batches = [vec![1; 100], vec![2; 50_000], vec![3; 5000]].map(Bytes::from);
        for version in 4..=18 {
            let (offsets, preferred) = (Some(5..9), BrokerId(if version >= 11 { 2 } else { -1 }));
            let full = PartitionReply { offsets, lists_aborted: true, batches: batches.to_vec(), ..Default::default() };
            let refused = PartitionReply { error: 6, preferred_replica: Some(preferred), ..Default::default() };
            let (key, partitions) = (Rc::new(TopicKey { id, name: name.clone() }), vec![(3, full), (4, refused)]);
            let session_id = if version >= 7 { 8 } else { 0 };
            let ours =
                FetchReply { throttle_ms: 0, error: 70, session_id, topics: vec![TopicReply { key, partitions }] };

            let full = PartitionData::default().with_partition_index(3).with_log_start_offset(5);
            let full =
                full.with_high_watermark(9).with_last_stable_offset(9).with_records(Some(batches.concat().into()));
            let refused = PartitionData::default().with_partition_index(4).with_error_code(6).with_high_watermark(-1);
            let refused = refused.with_aborted_transactions(None).with_preferred_read_replica(preferred);
            let topic = FetchableTopicResponse::default().with_topic(name.clone()).with_topic_id(id);
            let theirs = FetchResponse::default().with_responses(vec![topic.with_partitions(vec![full, refused])]);

            let ours = frame(ours, version);
            assert_eq!(
                ours.concat(),
                frame(theirs.with_error_code(70).with_session_id(session_id), version).concat(),
                "version {version}"
            );
            assert!(ours.iter().any(|chunk| chunk.as_ptr() == batches[1].as_ptr()));
        }
    }
}
