//! Reads from memory and from the disk.

use corelog_store::{Base, Config, Entry, Event, LogId, Read, ReadError, ReadFrom, Records};

use crate::fixture::{A, B, TestHost, entries, entry, snapshot, tiny};

fn ready(test: &mut TestHost, from: ReadFrom) -> Vec<Entry> {
    match test.store.read(A, from, u64::MAX, usize::MAX) {
        Read::Ready(result) => result.unwrap(),
        Read::Pending(_) => panic!("{from:?} went to the disk"),
    }
}

#[test]
fn an_entry_is_readable_before_it_is_durable_and_shares_its_payload() {
    let mut test = TestHost::with_logs(tiny());
    test.fill(1..=2);
    let staged = entry(A, 3);
    test.store.append(A, staged.clone());
    for _ in ["staged", "in flight"] {
        for from in [
            ReadFrom::Index(3),
            ReadFrom::Offset(30),
            ReadFrom::Offset(39),
            ReadFrom::RecordTime(3),
            ReadFrom::LoggedTime(1003),
        ] {
            assert_eq!(ready(&mut test, from)[0].payload.as_ptr(), staged.payload.as_ptr());
        }
        assert_eq!(ready(&mut test, ReadFrom::Offset(40)), []);
        test.flush();
    }
}

#[test]
fn what_recovery_replayed_is_read_from_memory() {
    let mut test = TestHost::with_logs(Config::default());
    test.fill(1..=5);
    test.restart().unwrap();
    assert_eq!(ready(&mut test, ReadFrom::Index(1)), entries(A, 1..=5));
}

#[test]
fn a_cold_read_leaves_the_recent_entries_in_memory() {
    let mut test = TestHost::with_logs(Config { cache_bytes: 2000, ..tiny() });
    test.fill(1..=60);
    test.start_cold_read(A, ReadFrom::Index(40));
    assert_eq!(test.read_all(A, 1).unwrap(), entries(A, 1..=60));
    assert_eq!(ready(&mut test, ReadFrom::Offset(585)), entries(A, 58..=60));
}

#[test]
fn a_read_by_time_starts_at_the_first_entry_that_late_though_times_fall() {
    let mut test = TestHost::with_logs(tiny());
    for (index, max_time) in (1..).zip([5, 3, 9, 2, 9, 12, 1, 1, 1, 4]) {
        let records = (index != 4).then_some(Records { first_offset: index, count: 1, max_time });
        test.write(A, [Entry { records, ..entry(A, index) }]);
    }
    test.checkpoint();
    let mut indexes = |time| -> Vec<_> {
        test.read(A, ReadFrom::RecordTime(time), usize::MAX).unwrap().iter().map(|entry| entry.index).collect()
    };
    assert_eq!(indexes(6), [3, 5, 6, 7, 8, 9, 10]);
    assert_eq!(indexes(13), []);
}

#[test]
fn an_entry_larger_than_the_limit_is_returned_alone() {
    let mut test = TestHost::with_logs(tiny());
    test.fill(1..=3);
    assert_eq!(test.read(A, ReadFrom::Offset(25), 0).unwrap(), entries(A, [2]));
}

#[test]
fn a_read_outside_a_log_says_why() {
    let mut test = TestHost::with_logs(tiny());
    test.fill(1..=5);
    test.store.set_snapshot(A, snapshot(5), Base { index: 3, term: 1 });
    assert_eq!(test.read_all(A, 3), Err(ReadError::Compacted { first_index: 4 }));
    assert_eq!(test.read(A, ReadFrom::Offset(0), usize::MAX).unwrap(), entries(A, 4..=5));
    let unknown = LogId { replica: 11, ..A };
    assert_eq!(test.read_all(unknown, 1), Err(ReadError::NoLog(unknown)));
}

#[test]
fn a_pending_read_fails_if_its_log_is_cut_installed_or_removed() {
    let changes: [fn(&mut TestHost); 3] = [
        |test| test.store.truncate(A, 3),
        |test| test.store.install(A, Base { index: 2, term: 1 }, snapshot(2)),
        |test| test.store.remove(A),
    ];
    for change in changes {
        for millis in [0, 50] {
            let mut test = TestHost::with_logs(tiny());
            test.fill(1..=5);
            let id = test.start_cold_read(A, ReadFrom::Index(1));
            test.wait(millis);
            change(&mut test);
            assert_eq!(test.finish_read(id), Err(ReadError::Changed));
        }
    }
}

#[test]
fn a_truncation_into_sealed_files_hides_the_old_entries_from_every_kind_of_read() {
    let mut test = TestHost::with_logs(tiny());
    test.fill(1..=40);
    test.checkpoint();
    let new = Entry { term: 2, records: Some(Records { first_offset: 30, count: 500, max_time: 20 }), ..entry(B, 3) };
    test.store.truncate(A, 3);
    test.write(A, [new.clone()]);
    for _ in ["running", "replayed", "from a checkpoint"] {
        for from in [ReadFrom::Index(3), ReadFrom::Offset(45), ReadFrom::RecordTime(4), ReadFrom::LoggedTime(1003)] {
            assert_eq!(test.read(A, from, usize::MAX).unwrap(), std::slice::from_ref(&new));
        }
        assert_eq!(test.read(A, ReadFrom::RecordTime(21), usize::MAX).unwrap(), []);
        assert_eq!(test.restart().unwrap()[0].terms, [(1, 1), (3, 2)]);
        test.checkpoint();
    }
}

#[test]
fn neighbouring_extents_share_requests_and_index_pages_are_cached() {
    let mut test = TestHost::with_logs(Config { cache_bytes: 0, ..Config::default() });
    test.fill(1..=120);
    test.checkpoint();
    // 120 blocks of 8 KiB are four requests of 256 KiB.
    for requests in [3 + 4, 4] {
        let before = test.sim.stats().disk_reads;
        assert_eq!(test.read(A, ReadFrom::Index(1), usize::MAX).unwrap(), entries(A, 1..=120));
        assert_eq!(test.sim.stats().disk_reads - before, requests);
    }
}

#[test]
fn cold_reads_beyond_either_bound_queue() {
    for config in [Config { reads_in_flight: 2, ..tiny() }, Config { read_bytes: 3 * 4096, ..tiny() }] {
        let mut test = TestHost::with_logs(config);
        test.fill(1..=20);
        test.settle();
        test.read_all(A, 1).unwrap();
        let before = test.sim.stats().disk_reads;
        test.host.hang_disk(true);
        for index in (1..20).step_by(2) {
            test.store.read(A, ReadFrom::Index(index), index, 0);
        }
        test.wait(100);
        assert_eq!(test.sim.stats().disk_reads - before, 2);
        test.host.hang_disk(false);
        let events = test.run(|_, events| events.len() == 10);
        assert!(events.iter().all(|event| matches!(event, Event::Read { result: Ok(read), .. } if read.len() == 1)));
    }
}
