//! What a partition keeps of a commit besides its offset, and how much.

use corelog_partition::{Command, Partition};
use corelog_protocol::messages::{CommittedOffset, StoreAt, StoreRule};
use corelog_protocol::{ConsumerGroupId, Epoch, ErrorCode};

fn noted(offset: i64, metadata: &str) -> CommittedOffset {
    CommittedOffset { offset, leader_epoch: Some(2), metadata: metadata.into() }
}

fn command(group: u64, rule: StoreRule, committed: Option<CommittedOffset>) -> Command {
    Command::Store { consumer_group: ConsumerGroupId(group), at: StoreAt { epoch: Epoch(5), rule, committed } }
}

fn store(state: &mut Partition, group: u64, rule: StoreRule, committed: CommittedOffset) -> Result<(), ErrorCode> {
    state.apply_command(command(group, rule, Some(committed))).map_err(|error| error.code)
}

#[test]
fn the_entry_and_the_snapshot_keep_their_bytes() {
    let (mut state, command) = (Partition::default(), command(9, StoreRule::Anywhere(3), Some(noted(4, "m"))));
    assert_eq!(command.encode()[..], [1, 6, 9, 5, 1, 3, 1, 8, 1, 4, 1, b'm']);
    state.apply_command(command).unwrap();
    assert!(state.snapshot().ends_with(&[1, 9, 5, 3, 1, 4, 10, 7, 1, 9, 8, 1, 4, 1, b'm']));
    assert_eq!(Partition::restore(&state.snapshot()), Ok(state));
}

#[test]
fn a_commit_of_another_member_never_makes_the_owners_stale() {
    let mut state = Partition::default();
    store(&mut state, 9, StoreRule::Anywhere(1), noted(4, "owner")).unwrap();
    store(&mut state, 9, StoreRule::Forward, noted(4, "other")).unwrap();
    assert_eq!(state.committed(ConsumerGroupId(9)), Some(noted(4, "owner")));
    store(&mut state, 9, StoreRule::Forward, noted(7, "other")).unwrap();
    store(&mut state, 9, StoreRule::Anywhere(2), noted(5, "owner")).unwrap();
    assert_eq!(store(&mut state, 9, StoreRule::Anywhere(2), noted(5, "changed")), Err(ErrorCode::StaleCommit));
    assert_eq!(state.committed(ConsumerGroupId(9)), Some(noted(5, "owner")));
}

#[test]
fn long_metadata_is_bounded_for_all_groups_together_and_short_metadata_is_never_refused() {
    let (mut state, long, first) = (Partition::default(), noted(0, &"m".repeat(4096)), StoreRule::Anywhere(1));
    let full = (0..).find(|group| store(&mut state, *group, first, long.clone()).is_err()).unwrap();
    assert!(full > 1000 && state.snapshot().len() < 5 << 20);

    let mut state = Partition::restore(&state.snapshot()).unwrap();
    assert_eq!(store(&mut state, full, first, long.clone()), Err(ErrorCode::MetadataTooLarge));
    store(&mut state, full + 1, first, noted(0, &"m".repeat(64))).unwrap();
    store(&mut state, 0, StoreRule::Anywhere(2), noted(1, &"n".repeat(4096))).unwrap();
    state.apply_command(command(1, StoreRule::Anywhere(2), None)).unwrap();
    state.apply_command(Command::Forget { consumer_group: ConsumerGroupId(2) }).unwrap();
    (full..full + 2).for_each(|group| store(&mut state, group, StoreRule::Anywhere(2), long.clone()).unwrap());
}
