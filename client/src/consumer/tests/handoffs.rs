use corelog_protocol::ErrorCode;

use super::*;
use crate::Position;
use crate::engine::script::refusal;

#[test]
fn a_partition_is_released_only_after_what_was_handed_out_is_finished_and_committed() {
    let (mut script, mut consumer) = member(ConsumerOptions::default(), &[Owned(0)]);
    feed(&mut script, 0..10);
    assert_eq!(receive(&mut script, &mut consumer, 2), [(0, 0), (0, 1)]);
    sync(&mut script, &[Revoking(0)]);
    assert!(!script.has(Operation::Commit) && !script.has(Operation::ReleasePartitions));

    assert!(script.try_finish(consumer.recv()).is_none(), "the prefetched records are dropped");
    let commit = take!(script, Commit);
    assert_eq!(offsets(&commit), [2]);
    assert!(!script.has(Operation::ReleasePartitions));

    script.answer_each(&commit, Ok(Done {}));
    assert_eq!(take!(script, ReleasePartitions).call.partitions[0].epoch, Epoch(8));
    assert_eq!(script.finish(consumer.next_event(1)).unwrap(), Event::Revoked(vec![orders(0)]));
}

#[test]
fn a_partition_whose_last_commit_is_refused_stays_until_it_is_taken() {
    let (mut script, mut consumer) = reading(ConsumerOptions::default(), 2, 2);
    sync(&mut script, &[Revoking(0)]);
    script.try_finish(consumer.recv());
    let commit = take!(script, Commit);
    script.answer_each(&commit, Err(refusal(ErrorCode::LimitExceeded)));
    assert!(!script.has(Operation::ReleasePartitions));

    sync(&mut script, &[]);
    assert_eq!(script.finish(consumer.commit()).unwrap_err().code(), Some(ErrorCode::Fenced));
}

#[test]
fn a_busy_application_does_not_hold_up_a_partition_that_it_has_no_records_of() {
    let (mut script, mut consumer) = member(ConsumerOptions::default(), &[Owned(0), Owned(1)]);
    feed(&mut script, 0..2);
    assert_eq!(receive(&mut script, &mut consumer, 1), [(0, 0)]);
    sync(&mut script, &[Owned(0), Revoking(1)]);

    assert_eq!(take!(script, ReleasePartitions).call.partitions[0].partition, 1);
    assert_eq!(receive(&mut script, &mut consumer, 10), [(0, 1)]);
}

#[test]
fn a_cancelled_revocation_goes_on_after_the_last_record_handed_out() {
    let (mut script, mut consumer) = reading(ConsumerOptions::default(), 10, 3);
    script.ignore(Operation::Fetch);
    sync(&mut script, &[Revoking(0)]);
    sync(&mut script, &[Owned(0)]);

    feed(&mut script, 0..10);
    assert_eq!(receive(&mut script, &mut consumer, 1), [(0, 3)]);
}

#[test]
fn a_released_epoch_is_never_read_again() {
    let (mut script, consumer) = member(ConsumerOptions::default(), &[Owned(0)]);
    script.ignore(Operation::Fetch);
    sync(&mut script, &[Revoking(0)]);
    assert!(script.has(Operation::ReleasePartitions));
    sync(&mut script, &[Owned(0)]);

    assert!(!script.has(Operation::Claim) && !script.has(Operation::Fetch));
    assert_eq!(consumer.assignment(), []);
}

#[test]
fn with_manual_commits_the_release_waits_until_the_application_has_had_its_chance() {
    let (mut script, mut consumer) = reading(ConsumerOptions::default().manual_commit(), 4, 4);
    sync(&mut script, &[Revoking(0)]);
    assert_eq!(script.finish(consumer.next_event(1)).unwrap(), Event::Revoked(vec![orders(0)]));
    assert!(!script.has(Operation::Commit));

    let committing = script.start(async move { (consumer.commit().await, consumer) });
    assert_eq!(store_commit(&mut script), [4]);
    let (committed, mut consumer) = committing.result();
    assert!(committed.is_ok() && !script.has(Operation::ReleasePartitions));

    script.try_finish(consumer.recv());
    assert!(script.has(Operation::ReleasePartitions));
}

/// A member with manual commits that has records 0 to 3 uncommitted, and has passed over their revocation.
fn unaware_member() -> (Script, Consumer) {
    let (mut script, mut consumer) = reading(ConsumerOptions::default().manual_commit(), 4, 4);
    sync(&mut script, &[Revoking(0)]);
    assert!(script.try_finish(consumer.recv()).is_none());
    assert!(!script.has(Operation::ReleasePartitions));
    (script, consumer)
}

#[test]
fn a_revocation_that_the_application_was_not_shown_waits_for_its_commit() {
    let (mut script, consumer) = unaware_member();
    let committing = script.start(async move { (consumer.commit().await, consumer) });
    let commit = take!(script, Commit);
    assert!(offsets(&commit) == [4] && !script.has(Operation::ReleasePartitions));

    script.answer_each(&commit, Ok(Done {}));
    assert!(script.has(Operation::ReleasePartitions) && committing.result().0.is_ok());
}

#[test]
fn a_commit_after_the_revocation_deadline_fails() {
    let (mut script, mut consumer) = unaware_member();
    sync(&mut script, &[]);
    assert!(script.try_finish(consumer.recv()).is_none());

    assert_eq!(script.finish(consumer.commit()).unwrap_err().code(), Some(ErrorCode::Fenced));
}

#[test]
fn a_revocation_that_the_application_was_not_shown_can_be_called_off() {
    let (mut script, _consumer) = unaware_member();
    script.ignore(Operation::Fetch);
    sync(&mut script, &[Owned(0)]);

    assert_eq!(wanted(&take!(script, Fetch)), [(0, 4)]);
}

#[test]
fn an_application_that_was_shown_the_revocation_may_choose_not_to_commit() {
    let (mut script, mut consumer) = reading(ConsumerOptions::default().manual_commit(), 4, 4);
    sync(&mut script, &[Revoking(0)]);
    assert_eq!(script.finish(consumer.next_event(1)).unwrap(), Event::Revoked(vec![orders(0)]));
    script.try_finish(consumer.next_event(1));

    assert!(script.has(Operation::ReleasePartitions) && !script.has(Operation::Commit));
}

#[test]
fn a_partition_that_is_added_later_starts_at_its_beginning_for_every_owner() {
    let (mut script, _consumer) = member(ConsumerOptions::default().start(Position::Latest), &[Owned(0)]);
    assert_eq!(offsets(&take!(script, Commit)), [END]);
    script.ignore(Operation::Fetch);
    sync(&mut script, &[Owned(0), Owned(1)]);
    claim(&mut script, None);

    assert_eq!(wanted(&take!(script, Fetch)), [(1, 0)]);
    assert_eq!(offsets(&take!(script, Commit)), [0]);
}

#[test]
fn a_start_at_the_end_is_committed_before_the_partition_moves_on() {
    let (mut script, _consumer) = member(ConsumerOptions::default().start(Position::Latest), &[Revoking(0)]);
    let commit = take!(script, Commit);
    assert!(offsets(&commit) == [END] && !script.has(Operation::ReleasePartitions));

    script.answer_each(&commit, Ok(Done {}));
    assert!(script.has(Operation::ReleasePartitions));
}

#[test]
fn a_new_grant_starts_at_the_committed_offset_beside_the_parked_fetch() {
    let (mut script, _consumer) = member(ConsumerOptions::default(), &[Owned(0)]);
    let parked = take!(script, Fetch);
    sync(&mut script, &[Owned(0), Owned(1)]);
    claim(&mut script, Some(30));
    let beside = take!(script, Fetch);
    assert_eq!((wanted(&parked), wanted(&beside)), (vec![(0, 0)], vec![(1, 30)]));

    script.answer_each(&beside, Ok(fetched(vec![batch(30..32)])));
    assert_eq!(wanted(&take!(script, Fetch)), [(0, 0), (1, 32)]);
}

#[test]
fn a_fenced_partition_is_lost_and_the_commit_of_its_records_fails() {
    let (mut script, mut consumer) = reading(ConsumerOptions::default().manual_commit(), 4, 2);
    answer_fetch(&mut script, Err(refusal(ErrorCode::Fenced)));

    assert_eq!(script.finish(consumer.commit()).unwrap_err().code(), Some(ErrorCode::Fenced));
    assert_eq!(script.finish(consumer.next_event(1)).unwrap(), Event::Lost(vec![orders(0)]));
}
