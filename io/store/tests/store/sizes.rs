//! The size of a log's records, and finding an entry without reading it.

use corelog_store::{Base, Entry, Read, ReadFrom};

use crate::fixture::{A, TestHost, entry, snapshot, tiny};

/// Entries of 100 bytes, three to an extent, under nodes.
fn filled() -> TestHost {
    let mut test = TestHost::with_logs(tiny());
    for index in 1..=90 {
        test.store.append(A, Entry { payload: format!("{index:>100}").into(), ..entry(A, index) });
        if index % 3 == 0 {
            test.commit();
        }
    }
    test.checkpoint();
    test
}

fn locate(test: &mut TestHost, from: ReadFrom, through_index: u64) -> Option<Entry> {
    let result = match test.store.locate(A, from, through_index) {
        Read::Ready(result) => result,
        Read::Pending(id) => test.finish_read(id),
    };
    let mut entries = result.unwrap();
    assert!(entries.len() <= 1 && entries.iter().all(|entry| entry.payload.is_empty()));
    entries.pop()
}

#[test]
fn record_bytes_follow_the_base_a_truncation_and_a_restart() {
    let mut test = filled();
    test.store.append(A, Entry { records: None, ..entry(A, 91) });
    assert_eq!(test.store.record_bytes(A), 9000);
    test.store.set_snapshot(A, snapshot(50), Base { index: 10, term: 1 });
    test.store.truncate(A, 81);
    test.wait(100);
    assert_eq!(test.store.record_bytes(A), 7000);
    test.checkpoint();
    test.restart().unwrap();
    test.wait(100);
    assert_eq!(test.store.record_bytes(A), 7000);
}

#[test]
fn the_newest_bytes_start_at_the_exact_entry() {
    let mut test = filled();
    for (bytes, through, index) in [(99, 90, None), (100, 90, Some(90)), (4099, 80, Some(41)), (1 << 40, 90, Some(1))] {
        assert_eq!(locate(&mut test, ReadFrom::Newest(bytes), through).map(|entry| entry.index), index);
    }
    assert_eq!(test.read(A, ReadFrom::Newest(250), usize::MAX).unwrap().len(), 2);
}

#[test]
fn an_entry_is_located_in_damaged_data() {
    let mut test = filled();
    test.store.append(A, entry(A, 91));
    test.settle();
    let found = locate(&mut test, ReadFrom::LoggedTime(1041), u64::MAX).unwrap();
    assert_eq!((found.index, found.logged_at, found.records), (41, 1041, entry(A, 41).records));

    let (path, position) = test.find(format!("{:>100}", 41).as_bytes()).remove(0);
    test.host.flip_bit(path, position);
    let found = locate(&mut test, ReadFrom::LoggedTime(1041), u64::MAX).unwrap();
    assert_eq!((found.index, found.records.map(|it| (it.first_offset, it.count))), (40, Some((400, 30))));

    let reads = test.sim.stats().disk_reads;
    assert_eq!(locate(&mut test, ReadFrom::Offset(915), u64::MAX).unwrap().records, entry(A, 91).records);
    assert_eq!(test.sim.stats().disk_reads, reads);
}
