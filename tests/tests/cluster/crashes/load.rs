//! Producers that run through faults, and remember what was acknowledged.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::rc::Rc;

use corelog_client::{ErrorKind, Message, ProducerOptions, ReaderOptions, Record};
use corelog_tests::{Job, sleep};

use super::fixture::*;

const LANES: u32 = 4;

/// A partition, an offset and a value.
type Stored = (u32, u64, Vec<u8>);

pub struct Load {
    stop: Rc<Cell<bool>>,
    lanes: Vec<Job<Vec<Stored>>>,
}

impl Load {
    pub fn start(cluster: &CrashCluster) -> Self {
        let (producer, stop) =
            (cluster.ok(cluster.client().producer(TOPIC, ProducerOptions::default())), Rc::<Cell<bool>>::default());
        let lane = |lane| {
            let (producer, stop, io) = (producer.clone(), stop.clone(), cluster.io());
            cluster.spawn(async move {
                let (partition, mut stored) = (lane % producer.partitions(), Vec::new());
                while !stop.get() {
                    let value = format!("load-{lane}-{}", stored.len());
                    let delivery = producer.send(Record::new(value.clone()).partition(partition)).await.unwrap();
                    stored.push((partition, delivery.await.unwrap().offset, value.into_bytes()));
                    sleep(&io, millis(20)).await;
                }
                stored
            })
        };
        Self { lanes: (0..LANES).map(lane).collect(), stop }
    }

    /// Stops, and finds each acknowledged record once, at its offset.
    #[track_caller]
    pub fn assert_kept(self, cluster: &CrashCluster) {
        self.stop.set(true);
        let acknowledged: BTreeSet<_> = self.lanes.into_iter().flat_map(|lane| cluster.join(lane)).collect();
        assert!(acknowledged.len() > 2 * LANES as usize, "there was hardly any load");
        let read = cluster.read_past_gaps().into_iter().map(|it| (it.partition, it.offset, it.value.unwrap().to_vec()));
        assert_eq!(read.filter(|(.., value)| value.starts_with(b"load")).collect::<BTreeSet<_>>(), acknowledged);
    }
}

impl CrashCluster {
    /// A write that is torn on every replica leaves a gap.
    fn read_past_gaps(&self) -> Vec<Message> {
        let mut reader = self.ok(self.client().reader(TOPIC, ReaderOptions::default().until_end(true)));
        let mut messages = Vec::new();
        loop {
            match self.run(reader.recv()) {
                Ok(Some(message)) => messages.push(message),
                Ok(None) => return messages,
                Err(error) => assert_eq!(error.kind(), ErrorKind::Skipped, "{error}"),
            }
        }
    }
}
