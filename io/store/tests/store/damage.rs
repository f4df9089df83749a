//! Bad bits and bad sectors in each kind of structure.

use std::path::Path;

use bytes::Bytes;
use corelog_runtime::SECTOR;
use corelog_store::{Base, LogId, ReadError, ReadFrom, RecoveredLog, StoreError};

use crate::fixture::{A, B, TestHost, entries, entry, snapshot, tiny};

const C: LogId = LogId { group: 3, replica: 30 };
const LAST: u64 = 12;

/// A stopped store with sealed entries, an index, a checkpoint, and every kind of record to replay.
fn stopped_store() -> (TestHost, Vec<RecoveredLog>) {
    let mut test = TestHost::with_logs(tiny());
    test.fill(1..=10);
    test.store.set_snapshot(A, snapshot(10), Base::default());
    test.checkpoint();
    test.store.set_state(B, Bytes::from_static(b"<vote>"));
    test.store.set_state(C, Bytes::new());
    test.store.install(C, Base { index: 5, term: 1 }, snapshot(5));
    test.fill(11..=LAST);
    test.write(A, [entry(A, LAST + 1)]);
    test.store.truncate(A, LAST + 1);
    test.settle();
    let logs = test.restart().unwrap();
    (test, logs)
}

/// Reads each entry by itself. All are right or reported as damaged, and the latter are returned.
fn damaged_entries(test: &mut TestHost) -> Vec<(LogId, u64)> {
    let mut damaged = Vec::new();
    for (log, index) in [A, B].into_iter().flat_map(|log| (1..=LAST).map(move |index| (log, index))) {
        match test.read(log, ReadFrom::Index(index), 0) {
            Err(ReadError::Damaged { first_index, .. }) if first_index == index => damaged.push((log, index)),
            read => assert_eq!(read, Ok(entries(log, [index]))),
        }
    }
    damaged
}

fn flip_in_both_copies(test: &TestHost, path: &Path, position: u64) {
    test.host.flip_bit(path, position);
    test.host.flip_bit(path, position + SECTOR as u64);
}

#[test]
fn one_bad_sector_anywhere_hides_only_the_entries_in_it() {
    let (sample, expected) = stopped_store();
    let places: Vec<_> = (1..=LAST).map(|index| (index, sample.position_of(A, index))).collect();
    for (path, bytes) in sample.disk_image() {
        for position in (0..bytes.len() as u64).step_by(SECTOR) {
            let (mut test, _) = stopped_store();
            test.host.overwrite_file(&path, position, &[0xA5; SECTOR]).unwrap();
            assert_eq!(test.restart().unwrap(), expected, "{path:?} at {position}");
            let hit = places.iter().filter(|(_, place)| place.0 == path && place.1 / 4096 == position / 4096);
            let hit: Vec<_> = hit.flat_map(|(index, _)| [(A, *index), (B, *index)]).collect();
            assert_eq!(damaged_entries(&mut test), hit, "{path:?} at {position}");
        }
    }
}

#[test]
fn a_flipped_bit_in_one_copy_of_a_vote_or_a_snapshot_changes_nothing() {
    for text in [&b"<vote>"[..], b"<state A>", b"<snapshot 5>", b"<snapshot 10>", b"CORELOG\0\x01"] {
        let places = stopped_store().0.find(text);
        assert!(places.len() >= 2);
        for (path, position) in places {
            let (mut test, expected) = stopped_store();
            test.host.flip_bit(path, position + text.len() as u64 - 1);
            assert_eq!(test.restart().unwrap(), expected);
        }
    }
}

#[test]
fn a_flipped_bit_in_both_copies_of_a_vote_or_a_snapshot_fails_the_opening() {
    for text in [&b"<vote>"[..], b"<snapshot 5>", b"<snapshot 10>", b"CORELOG"] {
        let (mut test, _) = stopped_store();
        test.flip_all(text);
        assert!(matches!(test.restart(), Err(StoreError::Corrupt { .. })));
    }
}

#[test]
fn a_flipped_bit_in_a_sealed_entry_fails_that_entry_alone() {
    let (mut test, _) = stopped_store();
    let (path, position) = test.position_of(B, 4);
    test.host.flip_bit(path, position);
    assert_eq!(damaged_entries(&mut test), [(B, 4)]);
}

#[test]
fn an_index_page_lost_twice_fails_its_range_and_the_rest_is_served() {
    let (mut test, expected) = stopped_store();
    flip_in_both_copies(&test, &test.files("index")[0], 2 * SECTOR as u64 + 30);
    assert_eq!(test.restart().unwrap(), expected);
    let Err(ReadError::Damaged { first_index: 1, last_index, .. }) = test.read_all(A, 1) else { panic!("served") };
    assert!(last_index < 10);
    assert_eq!(test.read_all(A, last_index + 1).unwrap(), entries(A, last_index + 1..=LAST));
}

#[test]
fn garbage_in_the_files_is_refused_or_reported_but_never_served() {
    let mut outcomes = [0, 0];
    for seed in 0..150 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (mut test, expected) = stopped_store();
        for _ in 0..random.usize(1..4) {
            let path = random.choice(test.host.files()).unwrap();
            let mut garbage = vec![0; random.usize(1..20_000)];
            random.fill(&mut garbage);
            let position = if random.u8(..8) == 0 { 0 } else { random.u64(..test.host.file_size(&path).unwrap()) };
            test.host.overwrite_file(path, position, &garbage).unwrap();
        }
        match test.restart() {
            Ok(logs) => {
                assert_eq!(logs, expected, "seed {seed}");
                outcomes[0] += usize::from(!damaged_entries(&mut test).is_empty());
            }
            Err(StoreError::Corrupt { .. }) => outcomes[1] += 1,
            Err(error) => panic!("seed {seed}: {error}"),
        }
    }
    assert!(outcomes.iter().all(|count| *count > 10), "{outcomes:?}");
}
