//! Decoding a Produce. Each batch stays in the memory that it arrived in.

use std::ops::Range;

use bytes::{Buf, BytesMut};
use kafka_protocol::messages::{ProduceRequest, TopicName};
use kafka_protocol::protocol::Decodable;

use super::FIRST_WITH_BATCHES;
use crate::ConnectionError;
use crate::codec::RequestBody;
use crate::names::text;

/// A Produce whose batches are each writable in place, so that their leaders can stamp them.
pub(crate) struct ProduceBatches {
    /// The request, with its records taken out.
    pub(super) request: ProduceRequest,
    /// One for each partition of the request.
    pub(super) batches: Vec<BytesMut>,
}

impl RequestBody for ProduceBatches {
    fn read(mut body: BytesMut, version: i16) -> Result<(Self, usize), ConnectionError> {
        if version < FIRST_WITH_BATCHES {
            // These versions lack only the transactional id.
            body = BytesMut::from(&[&[0xff, 0xff], &body[..]].concat()[..]);
        }
        let whole = body.freeze();
        let mut rest = whole.clone();
        let mut request = ProduceRequest::decode(&mut rest, version.max(FIRST_WITH_BATCHES))
            .map_err(|error| ConnectionError::Malformed(error.to_string()))?;
        let left = rest.len();
        drop(rest);

        // Whatever still shares the frame would make it read-only, and every batch would be copied.
        request.transactional_id = request.transactional_id.take().map(|_| Default::default());
        request.unknown_tagged_fields.clear();
        let mut ranges: Vec<Range<usize>> = Vec::new();
        for topic in &mut request.topic_data {
            topic.name = TopicName(text(topic.name.as_str()));
            topic.unknown_tagged_fields.clear();
            for partition in &mut topic.partition_data {
                partition.unknown_tagged_fields.clear();
                let after = ranges.last().map_or(0, |range| range.end);
                ranges.push(partition.records.take().filter(|batch| !batch.is_empty()).map_or(after..after, |batch| {
                    let start = batch.as_ptr().addr() - whole.as_ptr().addr();
                    start..start + batch.len()
                }));
            }
        }
        let (mut frame, mut passed) = (BytesMut::from(whole), 0);
        let cut = |range: Range<usize>| {
            frame.advance(range.start - passed);
            passed = range.end;
            frame.split_to(range.len())
        };
        Ok((Self { request, batches: ranges.into_iter().map(cut).collect() }, left))
    }
}

#[cfg(test)]
mod tests {
    use bytes::BufMut;

    use super::*;

    #[test]
    fn every_batch_stays_where_it_arrived() {
        let mut body = BytesMut::from(&b"\xff\xff\0\x01\0\0\0\0\0\0\0\x01\0\x01t\0\0\0\x03"[..]);
        let mut starts = Vec::new();
        for batch in [&b"first"[..], b"", b"third"] {
            body.put_i32(0);
            body.put_i32(batch.len() as i32);
            starts.push(body.len());
            body.put_slice(batch);
        }
        let start = body.as_ptr().addr();
        let (ProduceBatches { batches, .. }, _) = ProduceBatches::read(body, 8).unwrap();
        assert_eq!(batches, [&b"first"[..], b"", b"third"]);
        assert_eq!([0, 2].map(|at| batches[at].as_ptr().addr() - start), [starts[0], starts[2]]);
    }
}
