//! The requests that the stories send, each in its last version before compact lengths.

use corelog_protocol::batch::Records;

use super::client::{Reply, Request};

pub const ALL_ACKS: i16 = -1;
pub const LATEST: i64 = -1;
pub const EARLIEST: i64 = -2;
pub const ANY_EPOCH: i32 = -1;

#[derive(Debug)]
pub struct Metadata {
    pub brokers: Vec<(i32, String, i32)>,
    pub topics: Vec<(String, Result<Vec<Partition>, i16>)>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Partition {
    pub error: i16,
    pub leader: i32,
    pub epoch: i32,
    pub replicas: Vec<i32>,
    pub in_sync: Vec<i32>,
    pub offline: Vec<i32>,
}

#[derive(Clone, Copy)]
pub struct FetchOptions {
    pub wait_ms: i32,
    pub min_bytes: i32,
    pub max_bytes: i32,
    pub partition_bytes: i32,
}

pub const AT_ONCE: FetchOptions =
    FetchOptions { wait_ms: 0, min_bytes: 1, max_bytes: 50 << 20, partition_bytes: 1 << 20 };
pub const PATIENT: FetchOptions = FetchOptions { wait_ms: 5000, ..AT_ONCE };

fn unless<T>(error: i16, value: T) -> Result<T, i16> {
    if error == 0 { Ok(value) } else { Err(error) }
}

/// `None` asks for all topics.
pub fn metadata(topics: Option<&[&str]>, create: bool) -> Request {
    let request = Request::new(3, 7);
    let request = match topics {
        Some(topics) => request.list(topics, |request, topic| request.text(topic)),
        None => request.i32(-1),
    };
    request.i8(create.into())
}

pub fn init_producer_id(transactional_id: Option<&str>) -> Request {
    let request = || Request::new(22, 1);
    transactional_id.map_or(request().i16(-1), |id| request().text(id)).i32(60_000)
}

pub fn produce(acks: i16, topic: &str, batches: &[(i32, &[u8])]) -> Request {
    let request = Request::new(0, 8).i16(-1).i16(acks).i32(30_000).i32(1).text(topic);
    request.list(batches, |request, (partition, batch)| request.i32(*partition).bytes(batch))
}

pub fn fetch(options: FetchOptions, topic: &str, offsets: &[(i32, i64)]) -> Request {
    let request = Request::new(1, 11).i32(-1).i32(options.wait_ms).i32(options.min_bytes).i32(options.max_bytes).i8(1);
    let from = |request: Request, &(partition, offset): &(i32, i64)| {
        request.i32(partition).i32(ANY_EPOCH).i64(offset).i64(-1).i32(options.partition_bytes)
    };
    request.i32(0).i32(-1).i32(1).text(topic).list(offsets, from).i32(0).text("")
}

/// Of partition 0.
pub fn list_offsets(topic: &str, known_epoch: i32, time: i64) -> Request {
    Request::new(2, 5).i32(-1).i8(0).i32(1).text(topic).i32(1).i32(0).i32(known_epoch).i64(time)
}

/// Of partition 0.
pub fn offset_for_epoch(topic: &str, known_epoch: i32, epoch: i32) -> Request {
    Request::new(23, 3).i32(-1).i32(1).text(topic).i32(1).i32(0).i32(known_epoch).i32(epoch)
}

impl Reply {
    pub fn metadata(mut self) -> Metadata {
        let brokers = self.skip(4).list(|it| ((it.i32(), it.text(), it.i32()), it.text()).0);
        let (_cluster, controller) = (self.text(), self.i32());
        assert!(brokers.iter().any(|(id, ..)| *id == controller));
        let partition = |it: &mut Self| Partition {
            error: it.i16(),
            leader: it.skip(4).i32(),
            epoch: it.i32(),
            replicas: it.list(Self::i32),
            in_sync: it.list(Self::i32),
            offline: it.list(Self::i32),
        };
        let topics = self.list(|it| {
            let (error, name) = (it.i16(), it.text());
            (name, unless(error, it.skip(1).list(partition)))
        });
        Metadata { brokers, topics }
    }

    /// The producer's id and epoch.
    pub fn producer(mut self) -> Result<(i64, i16), i16> {
        unless(self.skip(4).i16(), (self.i64(), self.i16()))
    }

    /// The offset of each batch.
    pub fn produced(mut self) -> Vec<Result<i64, i16>> {
        self.partitions(|it| {
            let (error, offset) = (it.skip(4).i16(), it.i64());
            assert_eq!(it.skip(16).i32(), 0);
            assert_eq!(it.text().is_empty(), error == 0, "a refusal says why");
            unless(error, offset)
        })
    }

    /// The values of each partition, and its high watermark.
    pub fn fetched(mut self) -> Vec<Result<(Vec<String>, i64), i16>> {
        assert_eq!((self.skip(4).i16(), self.i32()), (0, 0), "there is no error, and no session");
        self.partitions(|it| {
            let (error, end) = (it.skip(4).i16(), it.i64());
            let (mut batches, mut values) = (it.skip(24).bytes(), Vec::new());
            while let Some(length) = batches.get(8..12) {
                let batch = batches.split_to(12 + u32::from_be_bytes(length.try_into().unwrap()) as usize);
                let records = Records::new(batch).unwrap().map(|record| record.unwrap().value.unwrap());
                values.extend(records.map(|value| String::from_utf8(value.into()).unwrap()));
            }
            unless(error, (values, end))
        })
    }

    /// The bytes of the first partition's batches.
    pub fn fetched_bytes(mut self) -> Vec<u8> {
        self.skip(10).partitions(|it| it.skip(38).bytes().to_vec()).remove(0)
    }

    /// The timestamp and the offset.
    pub fn listed(mut self) -> Result<(i64, i64), i16> {
        self.skip(4).partitions(|it| unless(it.skip(4).i16(), (it.i64(), it.i64()))).remove(0)
    }

    /// The epoch and the offset at which it ends.
    pub fn epoch_end(mut self) -> Result<(i32, i64), i16> {
        self.skip(4).partitions(|it| unless(it.i16(), (it.skip(4).i32(), it.i64()))).remove(0)
    }
}
