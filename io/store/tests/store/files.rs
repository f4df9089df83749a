//! Files that vanish, and descriptors that run out.

use corelog_runtime::Io;
use corelog_store::{Config, Entry, Event, StoreError};

use crate::fixture::{A, B, TestHost, entries, entry, tiny};

#[test]
fn a_scattered_read_opens_its_file_once() {
    let mut test = TestHost::with_logs(Config { file_size: 16 << 20, ..tiny() });
    for index in 1..=20 {
        test.store.append(A, entry(A, index));
        test.write(B, [Entry { payload: vec![1; 32 << 10].into(), ..entry(B, index) }]);
    }
    let before = test.sim.stats().files_opened;
    assert_eq!(test.read_all(A, 1).unwrap(), entries(A, 1..=20));
    assert_eq!(test.sim.stats().files_opened - before, 1);
}

#[test]
fn a_checkpoint_waits_for_a_descriptor_at_whichever_step_they_run_out() {
    for steps in 0..100 {
        let mut test = TestHost::with_logs(tiny());
        test.store.checkpoint();
        for _ in 0..steps {
            test.flush();
            test.sim.run_for(std::time::Duration::from_micros(50));
        }
        test.host.exhaust_descriptors(true);
        for _ in 0..3 {
            test.flush();
            test.wait(100);
        }
        test.host.exhaust_descriptors(false);
        test.settle();
        assert_eq!(test.files("checkpoint").len(), 1);
    }
}

#[test]
fn a_checkpoint_replaces_one_that_was_deleted() {
    let mut test = TestHost::with_logs(tiny());
    test.fill(1..=3);
    test.checkpoint();
    test.sim.block_on(test.host.io().remove(&test.files("checkpoint")[0])).unwrap();
    test.checkpoint();
    assert_eq!((test.files("checkpoint").len(), test.restart().unwrap()[0].last_index), (1, 3));
}

#[test]
fn deleting_the_log_file_in_use_stops_the_store() {
    let mut test = TestHost::with_logs(Config { backlog_bytes: 1 << 20, ..Config::default() });
    test.settle();
    test.sim.block_on(test.host.io().remove(&test.files("log")[0])).unwrap();
    test.wait(300);
    assert!(matches!(test.store.poll(), Some(Event::Failed(StoreError::Corrupt { .. }))));
}
