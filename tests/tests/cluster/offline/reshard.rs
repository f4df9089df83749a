//! Changing the shard count of stopped nodes.

use std::path::Path;

use corelog_client::ReaderOptions;
use corelog_node::{NodeError, OfflineError, Resharded, reshard};
use corelog_runtime::Io;
use corelog_store::KIND_LOST;
use corelog_tests::{DATA_DIR, World};

use super::fixture::*;

impl OfflineCluster {
    pub fn reshard(&self, node: u32, shards: u16) -> Result<Resharded, OfflineError> {
        let (io, tuning, mut last) = (self.host(node).io(), &self.config(node).tuning, None);
        let outcome = self.run(reshard(&io, Path::new(DATA_DIR), shards, tuning, |progress| last = Some(progress)));
        assert!(outcome.is_err() || last.is_none_or(|last| last.done == last.total), "{last:?}");
        self.host(node).kill();
        outcome
    }

    fn shard_counts(&self) -> Vec<u16> {
        self.ok(self.client().cluster_status()).nodes.iter().map(|node| node.shards).collect()
    }

    fn has_staged_files(&self) -> bool {
        self.host(1).files().iter().any(|path| path.to_string_lossy().contains("staged"))
    }
}

#[test]
fn the_only_node_keeps_its_records_and_offsets_through_more_and_fewer_shards() {
    let cluster = OfflineCluster::running(1, &[2]);
    for (from, shards) in [(2, 5), (5, 1), (1, 3)] {
        cluster.fill(2);
        cluster.consume();
        cluster.fill(1);
        cluster.stop(1);
        assert_eq!(cluster.reshard(1, shards).unwrap().from, from);
        cluster.start_all();
        assert_eq!(cluster.shard_counts(), [shards]);
        cluster.assert_whole();
        assert_eq!(cluster.consume(), cluster.expected(cluster.written.get() - 1));
    }
}

#[test]
fn nodes_are_resharded_in_turn_under_load() {
    let cluster = OfflineCluster::running(2, &[2, 1, 3]);
    let load = Load::start(&cluster);
    for (node, shards) in [(1, 3), (2, 4), (3, 1)] {
        cluster.run_for(millis(300));
        cluster.stop(node);
        cluster.reshard(node, shards).unwrap();
        cluster.start_all();
        cluster.await_in_sync(3);
    }
    load.finish(&cluster);
    assert_eq!(cluster.shard_counts(), [3, 4, 1]);
}

#[test]
fn a_producer_outlives_the_resharding_of_all_nodes_at_once() {
    for (seed, before, after) in [(3, [4, 4, 4], [3, 2, 1]), (4, [2, 1, 3], [3, 6, 4])] {
        let cluster = OfflineCluster::running(seed, &before);
        let load = Load::start(&cluster);
        cluster.run_for(millis(300));
        cluster.nodes().for_each(|node| cluster.ask_to_stop(node));
        cluster.nodes().for_each(|node| cluster.stop(node));
        cluster.nodes().zip(after).for_each(|(node, shards)| _ = cluster.reshard(node, shards).unwrap());
        cluster.start_all();
        cluster.await_in_sync(3);
        load.finish(&cluster);
        assert_eq!(cluster.shard_counts(), after);
    }
}

/// A node with a purged topic, a placeholder, a group's offsets, and a topic that its checkpoint does not know.
fn eventful() -> OfflineCluster {
    let cluster = OfflineCluster::running(5, &[2]);
    cluster.fill(2);
    cluster.consume();
    cluster.create_topic("purged", 1);
    cluster.produce("purged", 0, &["gone"]);
    cluster.ok(cluster.client().purge_topic("purged"));
    cluster.produce("purged", 0, &["rotten"]);
    cluster.produce("purged", 0, &["kept"]);
    cluster.stop(1);
    cluster.rot(1, "rotten");
    cluster.start_all();
    let client = cluster.client();
    cluster.run(async { client.reader("purged", ReaderOptions::default()).await?.recv().await }).unwrap_err();
    assert_eq!(cluster.ok(client.accept_loss("purged", None)).len(), 1);
    cluster.create_topic("late", 3);
    cluster.produce("late", 2, &["new"]);
    cluster.run_for(millis(200));
    cluster.kill(1);
    cluster
}

#[test]
fn a_crash_at_any_disk_operation_leaves_either_count_and_everything() {
    let original = eventful();
    let (files, (_, logs)) = (original.back_up(1), original.logs(1));
    assert!(logs.values().any(|(log, entries)| log.base.index > 0 && entries.iter().any(|e| e.kind == KIND_LOST)));
    let mut counts = Vec::new();
    for step in 0.. {
        let cluster = OfflineCluster::empty(step.into(), 1, original.written.get());
        cluster.restore(1, &files);
        let ended = cluster.interrupt(1, step, |io| async move {
            reshard(&io, Path::new(DATA_DIR), 3, &tuning(), |_| ()).await.unwrap();
        });
        // Either a start or the command itself comes next.
        if step % 3 == 0 {
            cluster.reshard(1, 3).unwrap();
            cluster.cut_power(1);
        }
        let (shards, found) = cluster.logs(1);
        assert!(found == logs, "the logs differ after a crash at step {step}");
        assert!(!cluster.has_staged_files() && (shards == 3 || shards == 2 && step % 3 != 0 && !ended));
        counts.extend((step % 3 != 0).then_some(shards));
        if step % 16 == 0 || ended {
            cluster.start_all();
            cluster.assert_whole();
            assert_eq!(cluster.values("late", 2), ["new"]);
            assert_eq!(cluster.consume(), [""; 0]);
        }
        if ended {
            break;
        }
    }
    assert!([2, 3].iter().all(|count| counts.iter().filter(|shards| *shards == count).count() > 10), "{counts:?}");
}

#[test]
fn damage_is_refused_until_the_node_has_repaired_it() {
    let mut cluster = OfflineCluster::running(6, &[2, 2, 2]);
    cluster.fill(3);
    cluster.await_in_sync(3);
    cluster.stop(1);
    cluster.rot(1, &value(4, 1));
    assert!(matches!(cluster.reshard(1, 3), Err(OfflineError::Unreadable { .. })));
    assert!(!cluster.has_staged_files());

    cluster.config_mut(1).tuning.store.scrub_pause = millis(100);
    cluster.start_all();
    cluster.run_for(secs(3));
    cluster.stop(1);
    assert_eq!(cluster.reshard(1, 3).unwrap().from, 2);
}

#[test]
fn a_log_that_the_metadata_does_not_know_is_refused() {
    let cluster = OfflineCluster::running(7, &[2]);
    cluster.stop(1);
    let mut files = cluster.back_up(1);
    cluster.start_all();
    cluster.create_topic("late", 2);
    cluster.stop(1);
    // As if shard 1 had written its log, and shard 0 not yet the entry that made the topic.
    files.retain(|path, _| !path.starts_with("/data/shard-1"));
    files.extend(cluster.back_up(1).into_iter().filter(|(path, _)| path.starts_with("/data/shard-1")));
    cluster.restore(1, &files);
    assert!(matches!(cluster.reshard(1, 3), Err(OfflineError::Unplaced(_))));
}

#[test]
fn after_a_crash_no_log_is_placed_by_an_entry_that_may_never_have_been_committed() {
    let cluster = OfflineCluster::running(11, &[2, 2, 2]);
    cluster.fill(1);
    cluster.cut_power(1);
    assert!(matches!(cluster.reshard(1, 3), Err(OfflineError::Unplaced(_))));
    cluster.start_all();
    cluster.stop(1);
    cluster.reshard(1, 3).unwrap();
    cluster.start_all();
    cluster.await_in_sync(3);
}

#[test]
fn a_disk_without_room_for_a_second_copy_keeps_its_count() {
    let cluster = OfflineCluster::running(8, &[2]);
    cluster.fill(2);
    cluster.stop(1);
    let host = cluster.host(1);
    host.set_disk_capacity(host.disk_usage() + (256 << 10));
    assert!(matches!(cluster.reshard(1, 3), Err(OfflineError::NoSpace { .. })));

    // Another program takes the space once the copy has begun.
    host.set_disk_capacity(1 << 30);
    let (io, tuning) = (host.io(), tuning());
    let fill_up = |_| host.set_disk_capacity(host.disk_usage());
    assert!(matches!(cluster.run(reshard(&io, Path::new(DATA_DIR), 3, &tuning, fill_up)), Err(OfflineError::FilledUp)));
    host.kill();
    assert!(!cluster.has_staged_files());
    host.set_disk_capacity(1 << 30);
    cluster.start_all();
    assert_eq!(cluster.shard_counts(), [2]);
    cluster.assert_whole();
}

#[test]
fn a_running_node_and_a_folder_that_is_no_node_are_refused() {
    let cluster = OfflineCluster::running(9, &[2]);
    let (io, tuning) = (cluster.host(1).io(), tuning());
    let attempt = |dir: &str, shards| cluster.run(reshard(&io, Path::new(dir), shards, &tuning, |_| ())).unwrap_err();
    assert!(matches!(attempt(DATA_DIR, 3), OfflineError::Node(NodeError::Locked(_))));
    assert!(matches!(attempt(DATA_DIR, 0), OfflineError::ShardCount(0)));
    cluster.ok(io.create_dir(Path::new("/other")));
    assert!(matches!(attempt("/other", 3), OfflineError::NoNode(_)));
    cluster.fill(1);
}

#[test]
fn a_new_node_on_a_full_disk_is_told_to_free_space() {
    let world = World::stopped(10, &[1], tuning());
    world.host(1).set_disk_capacity(0);
    world.start(1);
    let error = world.failure(1).to_string();
    assert!(error.contains("free some space") && !error.contains("permissions"), "{error}");
}
