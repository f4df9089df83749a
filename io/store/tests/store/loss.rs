//! Giving up entries of which no good copy is left.

use std::ops::Range;

use corelog_runtime::SECTOR;
use corelog_store::{Entry, KIND_LOST, ReadFrom, Records};

use crate::fixture::{A, TestHost, damage_events, entries, entry, tiny};
use crate::repair::{rotten, with_known_damage};

/// The offsets that `lost`, which are placeholders, cover without a gap.
fn covered(lost: &[Entry]) -> Range<u64> {
    assert!(
        lost.iter().all(|entry| entry.kind == KIND_LOST && entry.records == Records::of_placeholder(&entry.payload))
    );
    let ranges =
        lost.iter().filter_map(|entry| entry.records).map(|r| r.first_offset..r.first_offset + u64::from(r.count));
    let join = |all: Range<u64>, next: Range<u64>| {
        assert_eq!(all.end, next.start);
        all.start..next.end
    };
    ranges.reduce(join).unwrap_or(0..0)
}

#[test]
fn placeholders_keep_the_indexes_terms_and_offsets_of_lost_entries() {
    let mut test = with_known_damage(1);
    let [damage] = test.store.damage(A).try_into().unwrap();
    assert_eq!((damage.offsets, damage.has_entries_without_records), (30..80, false));
    test.store.accept_loss(A, 1, 9);
    assert_eq!(damage_events(&test.settle()), [("repaired", A, 3, 7)]);
    for _ in ["as accepted", "from the log", "from a checkpoint"] {
        let all = test.read_all(A, 1).unwrap();
        assert!(all.iter().map(|entry| (entry.index, entry.term)).eq((1..=9).map(|index| (index, 1))));
        assert_eq!(
            (&all[..2], covered(&all[2..7]), &all[7..]),
            (&entries(A, 1..=2)[..], 30..80, &entries(A, 8..=9)[..])
        );
        assert_eq!(covered(&test.read(A, ReadFrom::Offset(42), 0).unwrap()), 30..80);
        test.restart().unwrap();
        test.checkpoint();
    }
}

#[test]
fn only_what_no_peer_had_is_lost() {
    let mut test = with_known_damage(1);
    test.store.repair(A, entries(A, [3]));
    test.settle();
    test.store.repair(A, entries(A, [7]));
    test.store.accept_loss(A, 4, 5);
    assert_eq!(test.store.stats().lost_entries, 0, "the offsets of 4 and 5 alone are unknown");
    test.store.accept_loss(A, 4, 6);
    test.settle();
    let all = test.read_all(A, 3).unwrap();
    assert_eq!((&all[0], covered(&all[1..4]), &all[4]), (&entry(A, 3), 40..70, &entry(A, 7)));
}

#[test]
fn the_offsets_of_truncated_entries_are_not_lost() {
    let mut test = rotten(1);
    test.store.truncate(A, 6);
    test.write(A, (6..=20).map(|index| Entry { term: 2, ..entry(A, index) }));
    test.checkpoint();
    test.restart().unwrap();
    test.read_all(A, 1).unwrap_err();
    test.store.accept_loss(A, 3, 5);
    test.settle();
    assert_eq!(covered(&test.read_all(A, 3).unwrap()[..3]), 30..60);
}

#[test]
fn a_peer_takes_placeholders_by_repair_or_by_append() {
    let mut leader = with_known_damage(1);
    leader.store.accept_loss(A, 3, 7);
    leader.settle();
    let all = leader.read_all(A, 1).unwrap();

    let mut damaged = with_known_damage(2);
    assert_eq!(damaged.store.repair(A, all.clone()), 5);
    let mut behind = TestHost::with_logs(tiny());
    behind.fill(1..=4);
    all[4..].iter().for_each(|entry| behind.store.append(A, entry.clone()));
    for (mut test, first) in [(damaged, 1), (behind, 5)] {
        test.settle();
        test.restart().unwrap();
        assert_eq!(test.read_all(A, first).unwrap(), all[first as usize - 1..]);
    }
}

#[test]
fn a_loss_of_more_entries_than_a_block_takes_and_more_records_than_an_entry_holds_is_covered() {
    const COUNT: u64 = 20_000;
    let mut test = TestHost::with_logs(tiny());
    for index in 1..=COUNT {
        let records = (index > 1).then_some(Records { first_offset: index << 20, count: 1 << 20, max_time: 0 });
        test.store.append(A, Entry { records, term: 1 + (index / 5000) as u32, ..entry(A, index) });
    }
    test.commit();
    test.checkpoint();
    [2, 3].into_iter().for_each(|sector| test.host.flip_bit(&test.files("index")[0], sector * SECTOR as u64));
    test.read_all(A, 1).unwrap_err();
    assert!(test.store.damage(A)[0].has_entries_without_records);
    test.store.accept_loss(A, 1, COUNT);
    assert_eq!(damage_events(&test.settle()).len(), 2);
    let all = test.read_all(A, 1).unwrap();
    assert!(all.iter().map(|entry| entry.term).eq((1..=COUNT).map(|index| 1 + (index / 5000) as u32)));
    assert_eq!(covered(&all), 2 << 20..(COUNT + 1) << 20);
}
