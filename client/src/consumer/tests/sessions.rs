use std::time::Duration;

use corelog_protocol::ErrorCode;

use super::*;
use crate::ErrorKind;
use crate::engine::script::refusal;

/// A member that has finished with records 0 and 1, and holds record 2.
fn busy_member(options: ConsumerOptions) -> (Script, Consumer) {
    let (mut script, mut consumer) = reading(options, 10, 2);
    receive(&mut script, &mut consumer, 1);
    (script, consumer)
}

#[test]
fn automatic_commits_cover_only_what_is_finished_and_have_rising_numbers() {
    let (mut script, mut consumer) = busy_member(ConsumerOptions::default());
    script.wait_ms(1000);
    let first = take!(script, Commit);
    script.answer_each(&first, Ok(Done {}));
    script.wait_ms(1000);
    assert!(!script.has(Operation::Commit));
    receive(&mut script, &mut consumer, 1);
    script.wait_ms(1000);

    let commits = [first, take!(script, Commit)].map(|asked| asked.call.partitions[0].ask);
    assert_eq!(commits.map(|at| (at.number, at.offset.0)), [(1, 2), (2, 3)]);
}

#[test]
fn closing_commits_first_and_leaves_second() {
    let (mut script, consumer) = busy_member(ConsumerOptions::default());
    let closing = script.start(consumer.close());
    let commit = take!(script, Commit);
    assert!(offsets(&commit) == [3] && !script.has(Operation::LeaveConsumerGroup));

    script.answer_each(&commit, Ok(Done {}));
    let leave = take!(script, LeaveConsumerGroup);
    script.answer(&leave, Done {});
    closing.result().unwrap();
}

#[test]
fn abandoning_and_dropping_leave_the_last_handout_uncommitted() {
    for abandon in [true, false] {
        let (mut script, consumer) = busy_member(ConsumerOptions::default());
        script.start(async move { if abandon { consumer.abandon().await } else { Ok(()) } });
        assert!(store_commit(&mut script) == [2] && script.has(Operation::LeaveConsumerGroup));
    }
}

#[test]
fn a_member_with_an_instance_name_stays_when_it_closes() {
    let (mut script, consumer) = member(ConsumerOptions::default().instance("till-1"), &[Owned(0)]);

    script.finish(consumer.close()).unwrap();
    assert!(!script.has(Operation::LeaveConsumerGroup));
}

#[test]
fn an_expelled_member_reports_its_loss_and_joins_again() {
    let (mut script, mut consumer) = busy_member(ConsumerOptions::default());
    script.refuse(Operation::SyncConsumerGroup, ErrorCode::NotAMember);

    assert_eq!(script.finish(consumer.commit()).unwrap_err().kind(), ErrorKind::Lost);
    assert_eq!(script.finish(consumer.next_event(1)).unwrap(), Event::Lost(vec![orders(0)]));
    assert_eq!(take!(script, JoinConsumerGroup).call.rejoining, Some(SESSION.group));
}

#[test]
fn a_deleted_group_is_an_error_from_every_call() {
    let (mut script, mut consumer) = busy_member(ConsumerOptions::default());
    script.refuse(Operation::SyncConsumerGroup, ErrorCode::ConsumerGroupNotFound);

    for _ in 0..2 {
        assert_eq!(script.finish(consumer.recv()).unwrap_err().code(), Some(ErrorCode::ConsumerGroupNotFound));
    }
}

#[test]
fn a_member_whose_application_stops_asking_leaves_and_rejoins_when_it_asks_again() {
    let options = ConsumerOptions::default().max_poll_interval(Duration::from_secs(2));
    let (mut script, mut consumer) = member(options, &[Owned(0)]);
    script.wait_ms(2600);
    let leave = take!(script, LeaveConsumerGroup);
    script.answer(&leave, Done {});
    script.wait_ms(5000);
    assert!(!script.has(Operation::JoinConsumerGroup));

    assert_eq!(script.finish(consumer.next_event(1)).unwrap(), Event::Lost(vec![orders(0)]));
    assert!(script.has(Operation::JoinConsumerGroup));
}

#[test]
fn a_named_member_rejoins_only_when_its_former_session_has_ended() {
    let options = ConsumerOptions::default().instance("till-1").max_poll_interval(Duration::from_secs(2));
    let (mut script, mut consumer) = member(options, &[Owned(0)]);
    script.wait_ms(35_000);
    assert_eq!(script.finish(consumer.recv()).unwrap_err().kind(), ErrorKind::TimedOut);
    script.ignore(Operation::LeaveConsumerGroup);
    script.try_finish(consumer.recv());
    script.wait_ms(10_000);
    assert!(!script.has(Operation::JoinConsumerGroup), "its own session would count as another process");

    script.refuse(Operation::LeaveConsumerGroup, ErrorCode::NotAMember);
    assert!(script.has(Operation::JoinConsumerGroup));
}

#[test]
fn a_commit_fails_for_records_whose_loss_was_only_logged() {
    let (mut script, mut consumer) = busy_member(ConsumerOptions::default());
    sync(&mut script, &[]);
    assert!(script.try_finish(consumer.recv()).is_none());

    assert_eq!(script.finish(consumer.commit()).unwrap_err().kind(), ErrorKind::Lost);
    assert!(script.finish(consumer.commit()).is_ok());
}

#[test]
fn commits_go_on_failing_until_the_loss_has_come_up_in_its_turn() {
    let (mut script, mut consumer) = busy_member(ConsumerOptions::default().manual_commit());
    sync(&mut script, &[]);

    assert_eq!(script.finish(consumer.commit()).unwrap_err().kind(), ErrorKind::Lost);
    assert_eq!(script.finish(consumer.commit()).unwrap_err().kind(), ErrorKind::Lost);
    assert!(matches!(script.finish(consumer.next_event(1)), Ok(Event::Lost(_))));
    assert!(script.finish(consumer.commit()).is_ok());
}

#[test]
fn waiting_for_records_counts_as_asking() {
    let options = ConsumerOptions::default().max_poll_interval(Duration::from_secs(2));
    let (mut script, mut consumer) = member(options, &[Owned(0)]);
    script.start(async move { consumer.recv().await });
    script.wait_ms(10_000);

    assert!(!script.has(Operation::LeaveConsumerGroup));
}

#[test]
fn until_end_waits_for_a_pending_handoff_but_ends_for_a_spare_member() {
    for (target, ends) in [(SESSION.member, false), (MemberId(1), true)] {
        let (mut script, joining) = begin_joining(ConsumerOptions::default().until_end(true));
        sync(&mut script, &[]);
        describe_group(&mut script, target);
        find(&mut script, END);
        let mut consumer = joining.result().unwrap();
        let receiving = script.start(async move { consumer.recv().await });
        describe_group(&mut script, target);

        assert_eq!(receiving.is_done(), ends);
    }
}

#[test]
fn a_refused_commit_is_reported_and_tried_again() {
    let (mut script, mut consumer) = busy_member(ConsumerOptions::default());
    script.wait_ms(1000);
    let refused = take!(script, Commit);
    script.answer_each(&refused, Err(refusal(ErrorCode::DiskFull)));
    script.wait_ms(1000);

    assert_eq!(offsets(&take!(script, Commit)), [2]);
    assert_eq!(script.finish(consumer.recv()).unwrap_err().code(), Some(ErrorCode::DiskFull));
}
