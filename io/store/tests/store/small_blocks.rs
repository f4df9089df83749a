//! What small records cost when they come singly.

use std::time::Duration;

use corelog_store::Config;

use crate::fixture::{A, TestHost, entries, entry};

const FILE_SIZE: u64 = 4 << 20;

/// Writes 2,000 entries, each in its own block, with `pause` after each.
fn trickle(pause: Duration) -> TestHost {
    let config =
        Config { file_size: FILE_SIZE, padded_file_size: FILE_SIZE / 8, reserve_bytes: 0, ..Config::default() };
    let mut test = TestHost::with_logs(Config { scrub_bytes_per_second: 0, ..config });
    for index in 1..=2000 {
        test.write(A, [entry(A, index)]);
        test.serve(pause);
    }
    test
}

#[test]
fn a_trickle_takes_less_than_one_file_and_survives_a_power_cut() {
    let mut test = trickle(Duration::from_millis(1));
    assert!(test.host.disk_usage() < FILE_SIZE, "{:?}", test.file_sizes());
    assert!(test.store.stats().recycled_files > 20);
    test.restart().unwrap();
    assert!(test.read_all(A, 1).unwrap() == entries(A, 1..=2000));
}

#[test]
fn no_zeros_go_ahead_of_blocks_that_come_seldom() {
    let mut test = TestHost::with_logs(Config::default());
    let before = test.sim.stats().bytes_written;
    for index in 1..=200 {
        test.write(A, [entry(A, index)]);
        test.wait(10);
    }
    assert_eq!(test.sim.stats().bytes_written - before, 200 * 8192);
}

#[test]
fn small_blocks_stop_waiting_for_each_other_on_a_disk_that_takes_them_side_by_side() {
    let mut test = TestHost::with_logs(Config { prime_bytes: 0, ..Config::default() });
    test.write(A, entries(A, 1..=600));
    test.wait(50);
    let before = test.sim.stats().disk_writes;
    test.host.hang_disk(true);
    for index in 601..=620 {
        test.store.append(A, entry(A, index));
        test.flush();
        test.wait(1);
    }
    assert_eq!(test.sim.stats().disk_writes - before, 4);
    test.host.hang_disk(false);
    test.commit();
    test.restart().unwrap();
    assert!(test.read_all(A, 1).unwrap() == entries(A, 1..=620));
}
