//! Changing the shard count of stopped nodes.

use std::path::Path;

use corelog_client::ReaderOptions;
use corelog_node::NodeError;
use corelog_node::{OfflineError, Resharded, reshard};
use corelog_runtime::Io;
use corelog_store::KIND_LOST;
use corelog_tests::{DATA_DIR, World};

use super::site::*;

impl Site {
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
    let site = Site::running(1, &[2]);
    for (from, shards) in [(2, 5), (5, 1), (1, 3)] {
        site.fill(2);
        site.consume();
        site.fill(1);
        site.stop(1);
        assert_eq!(site.reshard(1, shards).unwrap().from, from);
        site.start_all();
        assert_eq!(site.shard_counts(), [shards]);
        site.assert_whole();
        assert_eq!(site.consume(), site.expected(site.written.get() - 1));
    }
}

#[test]
fn nodes_are_resharded_in_turn_under_load() {
    let site = Site::running(2, &[2, 1, 3]);
    let load = Load::start(&site);
    for (node, shards) in [(1, 3), (2, 4), (3, 1)] {
        site.run_for(millis(300));
        site.stop(node);
        site.reshard(node, shards).unwrap();
        site.start_all();
        site.await_in_sync(3);
    }
    load.finish(&site);
    assert_eq!(site.shard_counts(), [3, 4, 1]);
}

#[test]
fn a_producer_outlives_the_resharding_of_all_nodes_at_once() {
    for (seed, before, after) in [(3, [4, 4, 4], [3, 2, 1]), (4, [2, 1, 3], [3, 6, 4])] {
        let site = Site::running(seed, &before);
        let load = Load::start(&site);
        site.run_for(millis(300));
        site.nodes().for_each(|node| site.ask_to_stop(node));
        site.nodes().for_each(|node| site.stop(node));
        site.nodes().zip(after).for_each(|(node, shards)| _ = site.reshard(node, shards).unwrap());
        site.start_all();
        site.await_in_sync(3);
        load.finish(&site);
        assert_eq!(site.shard_counts(), after);
    }
}

/// A node with a purged topic, a placeholder, a group's offsets, and a topic that its checkpoint does not know.
fn eventful() -> Site {
    let site = Site::running(5, &[2]);
    site.fill(2);
    site.consume();
    site.create_topic("purged", 1);
    site.produce("purged", 0, &["gone"]);
    site.ok(site.client().purge_topic("purged"));
    site.produce("purged", 0, &["rotten"]);
    site.produce("purged", 0, &["kept"]);
    site.stop(1);
    site.rot(1, "rotten");
    site.start_all();
    let client = site.client();
    site.run(async { client.reader("purged", ReaderOptions::default()).await?.recv().await }).unwrap_err();
    assert_eq!(site.ok(client.accept_loss("purged", None)).len(), 1);
    site.create_topic("late", 3);
    site.produce("late", 2, &["new"]);
    site.run_for(millis(200));
    site.kill(1);
    site
}

#[test]
fn a_crash_at_any_disk_operation_leaves_either_count_and_everything() {
    let original = eventful();
    let (files, (_, logs)) = (original.back_up(1), original.logs(1));
    assert!(logs.values().any(|(log, entries)| log.base.index > 0 && entries.iter().any(|e| e.kind == KIND_LOST)));
    let mut counts = Vec::new();
    for step in 0.. {
        let site = Site::empty(step.into(), 1, original.written.get());
        site.restore(1, &files);
        let ended = site.interrupt(1, step, |io| async move {
            reshard(&io, Path::new(DATA_DIR), 3, &tuning(), |_| ()).await.unwrap();
        });
        // Either a start or the command itself comes next.
        if step % 3 == 0 {
            site.reshard(1, 3).unwrap();
            site.cut_power(1);
        }
        let (shards, found) = site.logs(1);
        assert!(found == logs, "the logs differ after a crash at step {step}");
        assert!(!site.has_staged_files() && (shards == 3 || shards == 2 && step % 3 != 0 && !ended));
        counts.extend((step % 3 != 0).then_some(shards));
        if step % 16 == 0 || ended {
            site.start_all();
            site.assert_whole();
            assert_eq!(site.values("late", 2), ["new"]);
            assert_eq!(site.consume(), [""; 0]);
        }
        if ended {
            break;
        }
    }
    assert!([2, 3].iter().all(|count| counts.iter().filter(|shards| *shards == count).count() > 10), "{counts:?}");
}

#[test]
fn damage_is_refused_until_the_node_has_repaired_it() {
    let mut site = Site::running(6, &[2, 2, 2]);
    site.fill(3);
    site.await_in_sync(3);
    site.stop(1);
    site.rot(1, &value(4, 1));
    assert!(matches!(site.reshard(1, 3), Err(OfflineError::Unreadable { .. })));
    assert!(!site.has_staged_files());

    site.config_mut(1).tuning.store.scrub_pause = millis(100);
    site.start_all();
    site.run_for(secs(3));
    site.stop(1);
    assert_eq!(site.reshard(1, 3).unwrap().from, 2);
}

#[test]
fn a_log_that_the_metadata_does_not_know_is_refused() {
    let site = Site::running(7, &[2]);
    site.stop(1);
    let mut files = site.back_up(1);
    site.start_all();
    site.create_topic("late", 2);
    site.stop(1);
    // As if shard 1 had written its log, and shard 0 not yet the entry that made the topic.
    files.retain(|path, _| !path.starts_with("/data/shard-1"));
    files.extend(site.back_up(1).into_iter().filter(|(path, _)| path.starts_with("/data/shard-1")));
    site.restore(1, &files);
    assert!(matches!(site.reshard(1, 3), Err(OfflineError::Unplaced(_))));
}

#[test]
fn after_a_crash_no_log_is_placed_by_an_entry_that_may_never_have_been_committed() {
    let site = Site::running(11, &[2, 2, 2]);
    site.fill(1);
    site.cut_power(1);
    assert!(matches!(site.reshard(1, 3), Err(OfflineError::Unplaced(_))));
    site.start_all();
    site.stop(1);
    site.reshard(1, 3).unwrap();
    site.start_all();
    site.await_in_sync(3);
}

#[test]
fn a_disk_without_room_for_a_second_copy_keeps_its_count() {
    let site = Site::running(8, &[2]);
    site.fill(2);
    site.stop(1);
    let host = site.host(1);
    host.set_disk_capacity(host.disk_usage() + (256 << 10));
    assert!(matches!(site.reshard(1, 3), Err(OfflineError::NoSpace { .. })));

    // Another program takes the space once the copy has begun.
    host.set_disk_capacity(1 << 30);
    let (io, tuning) = (host.io(), tuning());
    let fill_up = |_| host.set_disk_capacity(host.disk_usage());
    assert!(matches!(site.run(reshard(&io, Path::new(DATA_DIR), 3, &tuning, fill_up)), Err(OfflineError::FilledUp)));
    host.kill();
    assert!(!site.has_staged_files());
    host.set_disk_capacity(1 << 30);
    site.start_all();
    assert_eq!(site.shard_counts(), [2]);
    site.assert_whole();
}

#[test]
fn a_running_node_and_a_folder_that_is_no_node_are_refused() {
    let site = Site::running(9, &[2]);
    let (io, tuning) = (site.host(1).io(), tuning());
    let attempt = |dir: &str, shards| site.run(reshard(&io, Path::new(dir), shards, &tuning, |_| ())).unwrap_err();
    assert!(matches!(attempt(DATA_DIR, 3), OfflineError::Node(NodeError::Locked(_))));
    assert!(matches!(attempt(DATA_DIR, 0), OfflineError::ShardCount(0)));
    site.ok(io.create_dir(Path::new("/other")));
    assert!(matches!(attempt("/other", 3), OfflineError::NoNode(_)));
    site.fill(1);
}

#[test]
fn a_new_node_on_a_full_disk_is_told_to_free_space() {
    let world = World::stopped(10, &[1], tuning());
    world.host(1).set_disk_capacity(0);
    world.start(1);
    world.run_until(|| !world.is_running(1));
    let error = world.take_errors(1)[0].to_string();
    assert!(error.contains("free some space") && !error.contains("permissions"), "{error}");
}
