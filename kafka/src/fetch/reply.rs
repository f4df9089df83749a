//! The reply to a Fetch. It is encoded here, since the codec would copy the batches, twice.

use bytes::{BufMut, Bytes, BytesMut};
use kafka_protocol::messages::TopicName;
use uuid::Uuid;

use super::FIRST_WITH_TOPIC_IDS;
use crate::ConnectionError;
use crate::codec::{ResponseBody, ResponseFrame, put_varint};

const FIRST_FLEXIBLE: i16 = 12;

pub(crate) struct FetchReply {
    pub throttle_ms: i32,
    pub error: i16,
    pub topics: Vec<TopicReply>,
}

pub(crate) struct TopicReply {
    pub name: TopicName,
    pub id: Uuid,
    pub partitions: Vec<PartitionReply>,
}

pub(crate) struct PartitionReply {
    pub index: i32,
    pub error: i16,
    pub start: i64,
    pub end: i64,
    pub batches: Vec<Bytes>,
}

impl PartitionReply {
    pub fn new(index: i32, error: i16) -> Self {
        Self { index, error, start: -1, end: -1, batches: Vec::new() }
    }

    fn write(self, version: i16, out: &mut ResponseFrame) {
        let own = &mut out.tail;
        own.put_i32(self.index);
        own.put_i16(self.error);
        // Without transactions, the last stable offset is the high watermark.
        own.put_i64(self.end);
        own.put_i64(self.end);
        if version >= 5 {
            own.put_i64(self.start);
        }
        let (aborted_transactions, preferred_read_replica) = (0, -1);
        put_length(own, aborted_transactions, version);
        if version >= 11 {
            own.put_i32(preferred_read_replica);
        }
        put_length(own, self.batches.iter().map(Bytes::len).sum(), version);
        self.batches.into_iter().for_each(|batch| out.share(batch));
        end_structure(&mut out.tail, version);
    }
}

impl ResponseBody for FetchReply {
    fn write(self, version: i16, out: &mut ResponseFrame) -> Result<(), ConnectionError> {
        let session_id = 0;
        out.tail.put_i32(self.throttle_ms);
        if version >= 7 {
            out.tail.put_i16(self.error);
            out.tail.put_i32(session_id);
        }
        put_length(&mut out.tail, self.topics.len(), version);
        for topic in self.topics {
            let own = &mut out.tail;
            match version {
                ..FIRST_FLEXIBLE => own.put_i16(topic.name.len() as i16),
                FIRST_FLEXIBLE => put_length(own, topic.name.len(), version),
                _ => {}
            }
            own.put_slice(if version >= FIRST_WITH_TOPIC_IDS { topic.id.as_bytes() } else { topic.name.as_bytes() });
            put_length(own, topic.partitions.len(), version);
            topic.partitions.into_iter().for_each(|partition| partition.write(version, out));
            end_structure(&mut out.tail, version);
        }
        end_structure(&mut out.tail, version);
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

#[cfg(test)]
mod tests {
    use kafka_protocol::messages::FetchResponse;
    use kafka_protocol::messages::fetch_response::{FetchableTopicResponse, PartitionData};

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
        for version in 4..=17 {
            let full = PartitionReply { index: 3, error: 0, start: 5, end: 9, batches: batches.to_vec() };
            let partitions = vec![full, PartitionReply::new(4, 6)];
            let ours = FetchReply {
                throttle_ms: 0,
                error: 70,
                topics: vec![TopicReply { name: name.clone(), id, partitions }],
            };

            let full = PartitionData::default().with_partition_index(3).with_log_start_offset(5);
            let full =
                full.with_high_watermark(9).with_last_stable_offset(9).with_records(Some(batches.concat().into()));
            let refused = PartitionData::default().with_partition_index(4).with_error_code(6).with_high_watermark(-1);
            let topic = FetchableTopicResponse::default().with_topic(name.clone()).with_topic_id(id);
            let theirs = FetchResponse::default().with_responses(vec![topic.with_partitions(vec![full, refused])]);

            let ours = frame(ours, version);
            assert_eq!(ours.concat(), frame(theirs.with_error_code(70), version).concat(), "version {version}");
            assert!(ours.iter().any(|chunk| chunk.as_ptr() == batches[1].as_ptr()));
        }
    }
}
