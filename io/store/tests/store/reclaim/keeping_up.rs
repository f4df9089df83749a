//! Freeing under a load that never pauses.

use std::time::Duration;

use bytes::Bytes;
use corelog_store::{Config, Entry};

use crate::fixture::{A, B, TestHost, entry};

const FILE: u64 = 16 << 20;
const BATCH: u64 = 4 << 20;

fn test() -> TestHost {
    TestHost::with_logs(Config { file_size: FILE, checkpoint_bytes: FILE, ..super::reclaiming() })
}

/// Writes batches to [`B`] back to back, keeps only the last, and returns the most space that was used.
fn load(test: &mut TestHost, indexes: impl IntoIterator<Item = u64>) -> u64 {
    let (payload, mut most) = (Bytes::from(vec![0; BATCH as usize]), 0);
    for index in indexes {
        test.store.append(B, Entry { payload: payload.clone(), ..entry(B, index) });
        test.trim(B, index - 1);
        test.commit();
        test.serve(Duration::ZERO);
        most = most.max(test.host.disk_usage());
    }
    most
}

#[test]
fn a_backlog_of_dead_files_shrinks_under_full_load() {
    let mut test = test();
    test.write(B, (1..=80).map(|index| Entry { payload: vec![0; BATCH as usize].into(), ..entry(B, index) }));
    load(&mut test, 81..=200);
    let most = load(&mut test, 201..=260);
    assert!(most < 20 * FILE, "{} files", most / FILE);
}

#[test]
fn a_long_rewrite_does_not_hold_up_freeing() {
    let mut test = test();
    for index in 1..=16 {
        let [kept, dropped] = [A, B].map(|log| Entry { payload: Bytes::new(), ..entry(log, index) });
        test.store.append(B, Entry { payload: vec![0; 3 << 20].into(), ..dropped });
        for index in 16 * (kept.index - 1) + 1..=16 * kept.index {
            test.store.append(A, Entry { payload: vec![0; 60 << 10].into(), ..entry(A, index) });
        }
        test.commit();
    }
    let most = load(&mut test, 17..=300);
    assert!(most < 24 * FILE && test.store.stats().rewritten_bytes > 0, "{} files", most / FILE);
    assert_eq!(test.read_all(A, 1).unwrap().len(), 256);
}
