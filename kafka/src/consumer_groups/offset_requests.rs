//! Decoding what the codec cannot: the requests for offsets that name topics by id, and metadata that is not UTF-8.

use bytes::BytesMut;
use kafka_protocol::messages::offset_commit_request::{OffsetCommitRequestPartition, OffsetCommitRequestTopic};
use kafka_protocol::messages::offset_fetch_request::{OffsetFetchRequestGroup, OffsetFetchRequestTopics};
use kafka_protocol::messages::{GroupId, OffsetCommitRequest, OffsetFetchRequest, TopicName};
use kafka_protocol::protocol::StrBytes;
use uuid::Uuid;

use crate::codec::RequestBody;
use crate::validation::Validator;
use crate::{ConnectionError, names};

/// From this version on, both requests name topics by id.
pub(super) const BY_ID: i16 = 10;

type Decoded<T> = Result<T, ConnectionError>;

pub(crate) struct CommitRequest(pub OffsetCommitRequest);

pub(crate) struct FetchRequest(pub OffsetFetchRequest);

impl RequestBody for CommitRequest {
    fn read(body: BytesMut, version: i16) -> Decoded<(Self, usize)> {
        let partition = |it: &mut Validator| {
            Ok(OffsetCommitRequestPartition::default()
                .with_partition_index(number(it)?)
                .with_committed_offset(i64::from_be_bytes(it.array()?))
                .with_committed_leader_epoch(if version >= 6 { number(it)? } else { -1 })
                .with_committed_metadata(Some(text(it)?)))
        };
        let topic = |it: &mut Validator| {
            let topic = OffsetCommitRequestTopic::default();
            let topic = match version {
                BY_ID.. => topic.with_topic_id(Uuid::from_bytes(it.array()?)),
                _ => topic.with_name(TopicName(text(it)?)),
            };
            Ok(topic.with_partitions(rows(it.length()?, it, partition)?))
        };
        let it = &mut Validator::new(&body, version, version >= 8);
        let mut request = OffsetCommitRequest::default()
            .with_group_id(GroupId(text(it)?))
            .with_generation_id_or_member_epoch(number(it)?)
            .with_member_id(text(it)?);
        match version {
            ..=4 => request.retention_time_ms = i64::from_be_bytes(it.array()?),
            5 | 6 => {}
            _ => request.group_instance_id = Some(text(it)?).filter(|id| !id.is_empty()),
        }
        request.topics = rows(it.length()?, it, topic)?;
        it.fields(&[]).map(|()| (Self(request), it.left()))
    }
}

impl RequestBody for FetchRequest {
    fn read(body: BytesMut, version: i16) -> Decoded<(Self, usize)> {
        if version < BY_ID {
            return OffsetFetchRequest::read(body, version).map(|(request, left)| (Self(request), left));
        }
        let topic = |it: &mut Validator| {
            let topic = OffsetFetchRequestTopics::default().with_topic_id(Uuid::from_bytes(it.array()?));
            Ok(topic.with_partition_indexes((0..it.length()?).map(|_| number(it)).collect::<Decoded<_>>()?))
        };
        let group = |it: &mut Validator| {
            let group = OffsetFetchRequestGroup::default()
                .with_group_id(GroupId(text(it)?))
                .with_member_id(Some(text(it)?))
                .with_member_epoch(number(it)?);
            let count = it.varint()?.checked_sub(1);
            Ok(group.with_topics(count.map(|count| rows(count as usize, it, topic)).transpose()?))
        };
        let it = &mut Validator::new(&body, version, true);
        let request = OffsetFetchRequest::default().with_groups(rows(it.length()?, it, group)?);
        let request = request.with_require_stable(it.array()? != [0]);
        it.fields(&[]).map(|()| (Self(request), it.left()))
    }
}

fn rows<T>(count: usize, it: &mut Validator, row: impl Fn(&mut Validator) -> Decoded<T>) -> Decoded<Vec<T>> {
    (0..count).map(|_| row(it).and_then(|row| it.fields(&[]).map(|()| row))).collect()
}

fn number(it: &mut Validator) -> Decoded<i32> {
    it.array().map(i32::from_be_bytes)
}

/// As in Kafka, bytes that are not UTF-8 become U+FFFD. librdkafka lets an application commit any.
fn text(it: &mut Validator) -> Decoded<StrBytes> {
    it.text().map(|bytes| names::text(String::from_utf8_lossy(bytes)))
}
