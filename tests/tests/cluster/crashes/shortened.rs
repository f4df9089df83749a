//! Log files that lose their end, or vanish, while their node is down.

use corelog_runtime::SECTOR;

use super::rig::*;

#[test]
fn a_node_whose_newest_log_file_was_cut_or_deleted_does_not_start_and_nothing_is_lost() {
    for (seed, deletes) in [(1, false), (2, true)] {
        let rig = Rig::new(seed, &[1, 1, 1], 1, |tuning| tuning.store.file_size = 64 << 20);
        rig.stop(2);
        rig.start_all();
        rig.await_in_sync(3);
        rig.stop(3);
        rig.fill(100);
        rig.run_for(secs(1));
        [1, 2].into_iter().for_each(|node| rig.kill(node));
        let (path, position) = rig.places(2, &value(0)).remove(0);
        let (host, len) = (rig.host(2), position - position % SECTOR as u64);
        if deletes { host.delete_file(&path) } else { host.cut_file(&path, len) }.unwrap();
        assert!(!rig.is_sound(2));

        let files = host.files();
        [2, 3].into_iter().for_each(|node| rig.start(node));
        let error = rig.failure(2).to_string();
        assert!(error.contains(path.to_str().unwrap()) && error.contains("set the data directory aside"), "{error}");
        assert_eq!(host.files(), files);

        rig.start(1);
        rig.fill(1);
        rig.wipe(2);
        rig.start_all();
        rig.await_in_sync(3);
        rig.assert_serves_from(0);
        rig.assert_whole_from(2, 0);
    }
}
