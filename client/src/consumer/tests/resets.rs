//! The offsets that a reset skips were never handed out.

use corelog_protocol::ErrorCode;

use super::*;
use crate::Position;

/// A member that has committed records 0 and 1, and has yet to hear that it goes on from 7.
fn before_a_gap(options: ConsumerOptions) -> (Script, Consumer) {
    let (mut script, mut consumer) = member(options, &[Owned(0)]);
    feed(&mut script, 0..2);
    receive(&mut script, &mut consumer, 2);
    let committing = script.start(async move { (consumer.commit().await, consumer) });
    let commit = take!(script, Commit);
    script.answer_each(&commit, Ok(Done {}));
    let fetch = take!(script, Fetch);
    script.answer_each(&fetch, Ok(Fetched { lost_until: Some(Offset(7)), ..fetched(Vec::new()) }));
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
    let sync = take!(script, SyncConsumerGroup);
    script.refuse(&sync, ErrorCode::NotAMember);

    script.finish(consumer.commit()).unwrap();
}

#[test]
fn a_handoff_waits_for_no_manual_commit_of_a_gap() {
    let (mut script, mut consumer) = before_a_gap(ConsumerOptions::default().manual_commit());
    assert!(script.try_finish(consumer.recv()).is_none());
    sync(&mut script, &[Revoking(0)]);
    assert!(script.try_finish(consumer.recv()).is_none());

    assert!(script.has(Operation::ReleasePartitions));
}

#[test]
fn a_handoff_waits_for_the_manual_commit_of_records_after_a_gap() {
    let (mut script, mut consumer) = before_a_gap(ConsumerOptions::default().manual_commit());
    feed(&mut script, 7..8);
    assert_eq!(receive(&mut script, &mut consumer, 1), [(0, 7)]);
    sync(&mut script, &[Revoking(0)]);
    assert!(script.try_finish(consumer.recv()).is_none());

    assert!(!script.has(Operation::ReleasePartitions));
}
