//! The offsets that a reset skips were never handed out.

use corelog_protocol::ErrorCode;

use super::*;
use crate::engine::script::refusal;
use crate::{ErrorKind, Position, ResetPolicy, Skipped};

/// A member that has committed records 0 and 1, and has yet to hear that it goes on from 7.
fn before_a_gap(options: ConsumerOptions) -> (Script, Consumer) {
    let (mut script, consumer) = reading(options, 2, 2);
    let committing = script.start(async move { (consumer.commit().await, consumer) });
    store_commit(&mut script);
    answer_fetch(&mut script, Ok(gap_until(7)));
    (script, committing.result().1)
}

#[test]
fn a_seek_is_committed_although_a_reset_waits() {
    for to in [0, 9] {
        let (mut script, mut consumer) = before_a_gap(ConsumerOptions::default());
        let _closing = script.start(async move {
            consumer.seek(&orders(0), Position::Offset(to)).await?;
            consumer.close().await
        });
        find(&mut script, 20);
        assert_eq!(offsets(&take!(script, Commit)), [to]);
    }
}

#[test]
fn a_lost_partition_forfeits_nothing_for_its_gap() {
    let (mut script, consumer) = before_a_gap(ConsumerOptions::default());
    script.refuse(Operation::SyncConsumerGroup, ErrorCode::NotAMember);

    script.finish(consumer.commit()).unwrap();
}

#[test]
fn a_handoff_waits_for_no_manual_commit_of_a_gap() {
    let (mut script, mut consumer) =
        before_a_gap(ConsumerOptions::default().manual_commit().reset(ResetPolicy::Earliest));
    assert!(script.try_finish(consumer.recv()).is_none());
    sync(&mut script, &[Revoking(0)]);
    assert!(script.try_finish(consumer.recv()).is_none());

    assert!(script.has(Operation::ReleasePartitions));
}

#[test]
fn a_handoff_waits_for_the_manual_commit_of_records_after_a_gap() {
    let (mut script, mut consumer) =
        before_a_gap(ConsumerOptions::default().manual_commit().reset(ResetPolicy::Earliest));
    feed(&mut script, 7..8);
    assert_eq!(receive(&mut script, &mut consumer, 1), [(0, 7)]);
    sync(&mut script, &[Revoking(0)]);
    assert!(script.try_finish(consumer.recv()).is_none());

    assert!(!script.has(Operation::ReleasePartitions));
}

/// A member that finds the records before 100 deleted.
fn after_a_purge(options: ConsumerOptions, committed: Option<u64>) -> (Script, Consumer) {
    let (mut script, joining) = begin_joining(options);
    sync(&mut script, &[Owned(0)]);
    claim(&mut script, committed);
    answer_fetch(&mut script, Err(refusal(ErrorCode::OffsetExpired)));
    find(&mut script, 100);
    feed(&mut script, 100..101);
    (script, joining.result().unwrap())
}

#[test]
fn deleted_records_are_an_error_once() {
    let (mut script, mut consumer) = after_a_purge(ConsumerOptions::default(), Some(10));

    let error = script.finish(consumer.recv()).unwrap_err();
    assert!(error.to_string().contains("offsets 10 to 99 of partition 0 of `orders`"), "{error}");
    let skipped = Skipped { partition: orders(0), offsets: 10..100 };
    assert_eq!((error.kind(), error.skipped()), (ErrorKind::Skipped, Some(&skipped)));
    assert_eq!(receive(&mut script, &mut consumer, 1), [(0, 100)]);
}

#[test]
fn a_gap_of_any_width_is_an_error_once() {
    const AFTER: u64 = 1 << 32;
    let (mut script, mut consumer) = member(ConsumerOptions::default(), &[Owned(0)]);
    answer_fetch(&mut script, Ok(gap_until(AFTER)));
    feed(&mut script, AFTER..AFTER + 1);

    let error = script.finish(consumer.recv()).unwrap_err();
    assert!(error.to_string().contains("offsets 0 to 4294967295"), "{error}");
    assert_eq!(receive(&mut script, &mut consumer, 1), [(0, AFTER)]);
}

#[test]
fn a_chosen_policy_and_a_start_at_the_earliest_offset_are_quiet() {
    let chosen = ConsumerOptions::default().reset(ResetPolicy::Earliest);
    for (options, committed) in [(chosen, Some(10)), (ConsumerOptions::default(), None)] {
        let (mut script, mut consumer) = after_a_purge(options, committed);
        assert_eq!(receive(&mut script, &mut consumer, 1), [(0, 100)]);
    }
}
