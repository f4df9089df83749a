//! The disk space that deleted records leave, and the rewriting that frees it.

use std::time::Duration;

use corelog_client::{Client, Message, Producer, ReaderOptions};
use corelog_protocol::ErrorCode;
use corelog_tests::{World, branch_count, branches};

use super::*;

/// A topic that keeps everything, and whose records lie among those of `orders`.
const KEPT: &str = "ledger";
const DISK: u64 = 8 << 20;
const LARGE: usize = 32 << 10;
const SMALL: usize = 2 << 10;

/// Three nodes on small disks, which read everything from there.
struct SmallCluster {
    world: World,
    client: Client,
    orders: Producer,
    ledger: Producer,
    kept: u64,
}

fn value(topic: &str, number: u64, bytes: usize) -> String {
    let word = format!("<{topic} {number:07}>");
    word.repeat(bytes / word.len())
}

impl SmallCluster {
    fn new(seed: u64, orders: TopicOptions) -> Self {
        let mut tuning = World::tuning();
        let store = &mut tuning.store;
        (store.file_size, store.reserve_bytes, store.cache_bytes) = (256 << 10, 512 << 10, 0);
        (store.reclaim_after, store.erase_within) = (millis(200), secs(30));
        let world = World::running(seed, &[1, 1, 1], tuning);
        world.nodes().for_each(|node| world.host(node).set_disk_capacity(DISK));
        let client = world.client();
        let [orders, ledger] = [(TOPIC, orders), (KEPT, TopicOptions::default())].map(|(name, options)| {
            world.ok(client.create_topic(name, options));
            world.ok(client.producer(name, ProducerOptions::default()))
        });
        Self { world, client, orders, ledger, kept: 0 }
    }

    fn send(&self, producer: &Producer, value: String) -> corelog_client::Result<()> {
        self.world.run(async { producer.send(Record::new(value)).await?.await }).map(drop)
    }

    /// In each round, a small record is kept beside two large ones of `orders`.
    fn interleave(&mut self, rounds: u64) -> corelog_client::Result<()> {
        for _ in 0..rounds {
            self.send(&self.ledger, value(KEPT, self.kept, SMALL))?;
            self.kept += 1;
            (0..2).try_for_each(|_| self.send(&self.orders, value(TOPIC, self.kept, LARGE)))?;
        }
        Ok(())
    }

    fn purge(&self) {
        self.world.ok(self.client.purge_topic(TOPIC));
    }

    /// Until reclaiming finds no more room either.
    fn fill_up(&mut self) {
        loop {
            let before = self.kept;
            assert_fails(self.interleave(DISK / LARGE as u64), ErrorCode::DiskFull, "make room");
            if self.kept == before {
                return;
            }
            self.world.run_for(secs(20));
        }
    }

    fn holders(&self, topic: &str) -> Vec<u32> {
        self.world.nodes().filter(|node| !self.world.find_on_disk(*node, &format!("<{topic} ")).is_empty()).collect()
    }

    #[track_caller]
    fn assert_ledger_is(&self, messages: &[Message]) {
        let is_right = |(message, number): (&Message, u64)| {
            message.offset == number && message.value.as_deref() == Some(value(KEPT, number, SMALL).as_bytes())
        };
        assert_eq!(messages.len() as u64, self.kept);
        assert_eq!(messages.iter().zip(0..).position(|pair| !is_right(pair)), None);
    }

    /// Each node in turn is left with a peer that is behind, so that it must lead and serve its own copy.
    #[track_caller]
    fn assert_ledger_is_whole_on_every_node(&mut self) {
        for node in self.world.nodes() {
            let (behind, other) = (node % 3 + 1, (node + 1) % 3 + 1);
            self.world.wait_for_status(|status| status.leaderless + status.under_replicated == 0);
            self.world.kill(behind);
            self.send(&self.ledger, value(KEPT, self.kept, SMALL)).unwrap();
            self.kept += 1;
            self.world.kill(other);
            self.world.start(behind);
            self.assert_ledger_is(&self.world.read_all(KEPT));
            assert_eq!(self.world.leader_of(KEPT, 0), node);
            self.world.start_and_wait(other);
        }
    }
}

#[test]
fn small_disks_take_many_times_their_capacity_under_a_size_or_an_age() {
    let limits = [TopicOptions::default().retention_size(1 << 20), TopicOptions::default().retention(millis(500))];
    for (seed, options) in (1..).zip(limits) {
        let mut cluster = SmallCluster::new(seed, options);
        for _ in 0..4 * DISK / (2 * LARGE as u64) {
            cluster.interleave(1).unwrap();
            cluster.world.run_for(millis(30));
        }
        assert!(branch_count("rewrite") > 0 && branch_count("file recycled") > 0, "{:?}", branches());
        cluster.assert_ledger_is_whole_on_every_node();
    }
}

#[test]
fn a_full_cluster_takes_records_again_after_a_purge() {
    let mut cluster = SmallCluster::new(3, TopicOptions::default());
    cluster.fill_up();

    cluster.purge();
    cluster.world.run_for(secs(3));

    cluster.interleave(40).unwrap();
    cluster.assert_ledger_is_whole_on_every_node();
}

#[test]
fn a_full_cluster_takes_records_again_after_a_topic_is_deleted() {
    let mut cluster = SmallCluster::new(4, TopicOptions::default());
    cluster.fill_up();

    cluster.world.ok(cluster.client.delete_topic(TOPIC));
    cluster.world.run_for(secs(3));

    cluster.world.create_topic(TOPIC, 1);
    cluster.orders = cluster.world.ok(cluster.client.producer(TOPIC, ProducerOptions::default()));
    cluster.interleave(40).unwrap();
    cluster.assert_ledger_is_whole_on_every_node();
}

#[test]
fn a_power_cut_of_all_nodes_during_rewriting_loses_nothing() {
    for step in 0..12 {
        let mut cluster = SmallCluster::new(step, TopicOptions::default());
        cluster.interleave(16).unwrap();
        let before = branch_count("rewrite");
        cluster.purge();
        cluster.world.run_until(|| branch_count("rewrite") > before);
        cluster.world.run_for(Duration::from_micros(250 * step * step));

        cluster.world.nodes().for_each(|node| cluster.world.cut_power(node));

        cluster.world.start_all();
        cluster.assert_ledger_is_whole_on_every_node();
        assert_eq!(cluster.world.produce(TOPIC, 0, &["paid"]), 32);
        assert_eq!(cluster.world.values(TOPIC, 0), ["paid"]);
    }
}

#[test]
fn a_consumer_of_old_records_gets_them_all_while_they_are_rewritten() {
    let mut cluster = SmallCluster::new(5, TopicOptions::default());
    cluster.interleave(50).unwrap();
    let (world, mut reads_beside_a_rewrite, mut reads_beside_a_removal) = (&cluster.world, 0, 0);

    cluster.purge();
    let end = world.now() + secs(1);
    while world.now() < end {
        let before = (branch_count("rewrite"), branch_count("file removed"));
        let options = ReaderOptions::default().prefetch_bytes(4 * SMALL).until_end(true);
        let mut reader = world.ok(cluster.client.reader(KEPT, options));
        cluster.assert_ledger_is(&Vec::from_iter(std::iter::from_fn(|| world.ok(reader.recv()))));
        reads_beside_a_rewrite += u32::from(branch_count("rewrite") > before.0);
        reads_beside_a_removal += u32::from(branch_count("file removed") > before.1);
    }

    assert!(reads_beside_a_rewrite > 0 && reads_beside_a_removal > 0, "{:?}", branches());
}

#[test]
fn purged_bytes_leave_the_files_of_every_node_in_time() {
    let mut cluster = SmallCluster::new(6, TopicOptions::default());
    // Files that are mostly dead, files that are mostly live, and the one that is being written.
    cluster.interleave(8).unwrap();
    cluster.world.create_topic("archive", 1);
    for number in 0..16 {
        cluster.world.produce("archive", 0, &[&value("archive", number, 2 * LARGE)]);
        cluster.send(&cluster.orders, value(TOPIC, number, SMALL)).unwrap();
    }
    cluster.world.run_for(secs(1));
    assert_eq!(cluster.holders(TOPIC), [1, 2, 3]);

    cluster.purge();
    cluster.world.run_for(cluster.world.config(1).tuning.store.erase_within);

    assert_eq!((cluster.holders(TOPIC), cluster.holders(KEPT)), (vec![], vec![1, 2, 3]));
    assert_eq!(cluster.world.values("archive", 0), Vec::from_iter((0..16).map(|it| value("archive", it, 2 * LARGE))));
    cluster.assert_ledger_is_whole_on_every_node();
}
