//! Files that vanish, and descriptors that run out.

use corelog_runtime::Io;
use corelog_store::{Config, Entry, Event, StoreError};

use crate::rig::{A, B, Rig, entries, entry, tiny};

#[test]
fn a_scattered_read_opens_its_file_once() {
    let mut rig = Rig::with_logs(Config { file_size: 16 << 20, ..tiny() });
    for index in 1..=20 {
        rig.store.append(A, entry(A, index));
        rig.store.append(B, Entry { payload: vec![1; 32 << 10].into(), ..entry(B, index) });
        rig.commit();
    }
    let before = rig.sim.stats().files_opened;
    assert_eq!(rig.read_all(A, 1).unwrap(), entries(A, 1..=20));
    assert_eq!(rig.sim.stats().files_opened - before, 1);
}

#[test]
fn a_checkpoint_waits_for_a_descriptor_at_whichever_step_they_run_out() {
    for steps in 0..100 {
        let mut rig = Rig::with_logs(tiny());
        rig.store.checkpoint();
        for _ in 0..steps {
            rig.flush();
            rig.sim.run_for(std::time::Duration::from_micros(50));
        }
        rig.host.exhaust_descriptors(true);
        for _ in 0..3 {
            rig.flush();
            rig.wait(100);
        }
        rig.host.exhaust_descriptors(false);
        rig.settle();
        assert_eq!(rig.files("checkpoint").len(), 1);
    }
}

#[test]
fn a_checkpoint_replaces_one_that_was_deleted() {
    let mut rig = Rig::with_logs(tiny());
    rig.fill(1..=3);
    rig.checkpoint();
    rig.sim.block_on(rig.host.io().remove(&rig.files("checkpoint")[0])).unwrap();
    rig.checkpoint();
    assert_eq!((rig.files("checkpoint").len(), rig.restart().unwrap()[0].last_index), (1, 3));
}

#[test]
fn deleting_the_log_file_in_use_stops_the_store() {
    let mut rig = Rig::with_logs(Config { backlog_bytes: 1 << 20, ..Config::default() });
    rig.settle();
    rig.sim.block_on(rig.host.io().remove(&rig.files("log")[0])).unwrap();
    rig.wait(300);
    assert!(matches!(rig.store.poll(), Some(Event::Failed(StoreError::Corrupt { .. }))));
}
