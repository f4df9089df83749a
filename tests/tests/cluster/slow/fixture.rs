//! A cluster under steady load, and what its producers get.

use std::cell::RefCell;
use std::ops::Deref;
use std::rc::Rc;
use std::time::Duration;

use corelog_client::Record;
pub use corelog_node::Tuning;
use corelog_runtime::Io;
pub use corelog_runtime::sim::Throttle;
use corelog_tests::sleep;
pub use corelog_tests::{World, branch_count, millis, secs};

pub const TOPIC: &str = "orders";
/// How long producers may suffer.
pub const SETTLING: Duration = Duration::from_secs(5);
pub const LONG_STOPS: Throttle = Throttle { run: Duration::from_millis(50), period: Duration::from_millis(850) };
/// Its period is that of the heartbeats, which therefore all come on time.
pub const SHORT_STOPS: Throttle = Throttle { run: Duration::from_millis(20), period: Duration::from_millis(100) };
const PAUSE: Duration = Duration::from_millis(20);

pub fn tuning() -> Tuning {
    Tuning { balance: true, ..World::tuning() }
}

/// Each partition gets one record at a time. Any error of a producer fails the test.
pub struct LoadedCluster {
    world: World,
    partitions: u32,
    latencies: Rc<RefCell<Vec<Duration>>>,
}

/// What the producers got in two seconds.
#[derive(Clone, Copy, Debug)]
pub struct Service {
    records: usize,
    p99: Duration,
}

impl Deref for LoadedCluster {
    type Target = World;

    fn deref(&self) -> &World {
        &self.world
    }
}

impl LoadedCluster {
    pub fn new(seed: u64, shards: &[u16]) -> Self {
        Self::on(World::running(seed, shards, tuning()), 10)
    }

    /// Gives each node two partitions to lead, and sends records of `bytes`.
    pub fn on(world: World, bytes: usize) -> Self {
        let (partitions, latencies) = (2 * world.nodes().count() as u32, Rc::<RefCell<Vec<_>>>::default());
        world.create_topic(TOPIC, partitions);
        for partition in 0..partitions {
            let (producer, io, latencies) = (world.producer(TOPIC), world.io(), latencies.clone());
            world.spawn(async move {
                for offset in 0.. {
                    let (record, sent) = (Record::new(vec![0; bytes]).partition(partition), io.now());
                    assert_eq!(producer.send(record).await.unwrap().await.unwrap().offset, offset);
                    latencies.borrow_mut().push(io.now() - sent);
                    sleep(&io, PAUSE).await;
                }
            });
        }
        world.run_for(secs(1));
        Self { world, partitions, latencies }
    }

    pub fn measure(&self) -> Service {
        self.latencies.take();
        self.run_for(secs(2));
        let mut latencies = self.latencies.take();
        latencies.sort();
        Service { records: latencies.len(), p99: latencies[latencies.len() * 99 / 100] }
    }

    /// Brings about a fault, and finds the service restored once it has settled.
    #[track_caller]
    pub fn assert_unnoticed(&self, fault: impl FnOnce()) {
        let before = self.measure();
        fault();
        self.run_for(SETTLING);
        let after = self.measure();
        println!("{before:?}, then {after:?}");
        assert!(after.records * 10 >= before.records * 9 && after.p99 <= 2 * before.p99, "{before:?}, then {after:?}");
    }

    /// The node that leads each partition.
    pub fn leaders(&self) -> Vec<u32> {
        (0..self.partitions).map(|partition| self.leader_of(TOPIC, partition)).collect()
    }

    /// A node that does not lead the metadata group.
    pub fn metadata_follower(&self) -> u32 {
        self.metadata_leader() % self.nodes().count() as u32 + 1
    }

    /// Lets `duration` pass, in which no group may elect a leader.
    #[track_caller]
    pub fn assert_nothing_moves_for(&self, duration: Duration) {
        let elections = branch_count("elected");
        self.run_for(duration);
        assert_eq!(branch_count("elected"), elections, "leadership has moved");
    }
}
