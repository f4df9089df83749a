//! Log files that lose their end, or vanish, while their node is down.

use corelog_runtime::SECTOR;

use super::fixture::*;

#[test]
fn a_node_whose_newest_log_file_was_cut_or_deleted_does_not_start_and_nothing_is_lost() {
    for (seed, deletes) in [(1, false), (2, true)] {
        let cluster = CrashCluster::new(seed, &[1, 1, 1], 1, |tuning| tuning.store.file_size = 64 << 20);
        cluster.stop(2);
        cluster.start_all();
        cluster.await_in_sync(3);
        cluster.stop(3);
        cluster.fill(100);
        cluster.run_for(secs(1));
        [1, 2].into_iter().for_each(|node| cluster.kill(node));
        let (path, position) = cluster.places(2, &value(0)).remove(0);
        let (host, len) = (cluster.host(2), position - position % SECTOR as u64);
        if deletes { host.delete_file(&path) } else { host.cut_file(&path, len) }.unwrap();
        assert!(!cluster.is_sound(2));

        let files = host.files();
        [2, 3].into_iter().for_each(|node| cluster.start(node));
        let error = cluster.failure(2).to_string();
        assert!(error.contains(path.to_str().unwrap()) && error.contains("set the data directory aside"), "{error}");
        assert_eq!(host.files(), files);

        cluster.start(1);
        cluster.fill(1);
        cluster.wipe(2);
        cluster.start_all();
        cluster.await_in_sync(3);
        cluster.assert_serves_from(0);
        cluster.assert_whole_from(2, 0);
    }
}
