//! Automatic commits and handoffs wait for the messages that the application holds.

use std::panic::{AssertUnwindSafe, catch_unwind};

use corelog_protocol::ErrorCode;

use super::*;
use crate::{Message, Position};

/// A member that has handed out the first `count` records, and has been asked for more.
fn holding(count: u64) -> (Script, Consumer, Vec<Message>) {
    let (mut script, mut consumer) = member(ConsumerOptions::default(), &[Owned(0)]);
    feed(&mut script, 0..count);
    let messages = script.finish(consumer.recv_many(count as usize)).unwrap();
    assert!(script.try_finish(consumer.recv()).is_none());
    (script, consumer, messages)
}

/// What the next automatic commit stores, if there is one.
fn next_commit(script: &mut Script) -> Option<u64> {
    script.wait_ms(1000);
    script.has(Operation::Commit).then(|| store_commit(script)[0])
}

fn panic_with(message: Message) {
    let handle = move || {
        let _held = message;
        panic!("the handler fails");
    };
    assert!(catch_unwind(AssertUnwindSafe(handle)).is_err());
}

#[test]
fn an_automatic_commit_stops_at_the_first_held_message() {
    let (mut script, _consumer, mut messages) = holding(500);
    assert_eq!(next_commit(&mut script), None);

    messages.retain(|message| [7, 300].contains(&message.offset));
    assert_eq!(next_commit(&mut script), Some(7));
    messages.remove(0);
    assert_eq!(next_commit(&mut script), Some(300));
    messages.clear();
    assert_eq!(next_commit(&mut script), Some(500));
}

#[test]
fn a_clone_holds_its_record_and_a_field_does_not() {
    let (mut script, _consumer, messages) = holding(10);
    let clone = messages[4].clone();
    let _values: Vec<_> = messages.into_iter().map(|message| message.value).collect();
    assert_eq!(next_commit(&mut script), Some(4));

    drop(clone);
    assert_eq!(next_commit(&mut script), Some(10));
}

#[test]
fn closing_commits_only_up_to_the_first_held_message() {
    let (mut script, mut consumer) = member(ConsumerOptions::default(), &[Owned(0)]);
    feed(&mut script, 0..100);
    let _unhandled = script.finish(consumer.recv_many(100)).unwrap().split_off(40);

    let _closing = script.start(consumer.close());
    assert_eq!(offsets(&take!(script, Commit)), [40]);
}

#[test]
fn a_message_dropped_in_a_panic_is_not_passed_until_a_seek() {
    let (mut script, mut consumer, mut messages) = holding(10);
    panic_with(messages.remove(3));
    messages.clear();
    assert_eq!(next_commit(&mut script), Some(3));
    assert_eq!(next_commit(&mut script), None);

    let _seeking = script.start(async move { (consumer.seek(&orders(0), Position::Offset(4)).await, consumer) });
    find(&mut script, 4);
    assert_eq!(next_commit(&mut script), Some(4));
}

#[test]
fn a_handoff_waits_for_a_held_message_but_not_for_one_that_has_failed() {
    let (mut script, _consumer, mut messages) = holding(10);
    sync(&mut script, &[Revoking(0)]);
    panic_with(messages.remove(3));
    messages.drain(..8);
    assert_eq!(next_commit(&mut script), Some(3));
    assert!(!script.has(Operation::ReleasePartitions));

    messages.clear();
    script.wait_ms(10);
    assert!(script.has(Operation::ReleasePartitions) && !script.has(Operation::Commit));
}

#[test]
fn messages_that_a_shutdown_drops_are_not_committed() {
    let (mut script, consumer, mut messages) = holding(10);
    messages.drain(..2);
    assert_eq!(next_commit(&mut script), Some(2));

    drop((messages, consumer));
    assert_eq!(next_commit(&mut script), None);
    assert!(script.has(Operation::LeaveConsumerGroup));
}

#[test]
fn an_explicit_commit_covers_held_messages_and_is_not_taken_back() {
    let (mut script, consumer, _messages) = holding(10);
    let committing = script.start(async move { (consumer.commit().await, consumer) });
    assert_eq!(next_commit(&mut script), Some(10));

    assert_eq!(next_commit(&mut script), None);
    committing.result().0.unwrap();
}

#[test]
fn a_seek_back_is_committed_while_later_messages_are_held() {
    let (mut script, mut consumer, mut messages) = holding(10);
    messages.drain(..8);
    let seeking = script.start(async move { (consumer.seek(&orders(0), Position::Offset(2)).await, consumer) });
    script.ignore(Operation::Fetch);
    find(&mut script, 2);
    let (_, mut consumer) = seeking.result();
    feed(&mut script, 0..6);
    let again = script.finish(consumer.recv_many(10)).unwrap().split_off(1);
    script.try_finish(consumer.recv());

    assert_eq!((next_commit(&mut script), again[0].offset), (Some(3), 3));
}

#[test]
fn a_seek_back_before_asking_again_commits_no_held_message() {
    let (mut script, mut consumer, _messages) = holding(10);
    feed(&mut script, 10..11);
    receive(&mut script, &mut consumer, 1);
    let _seeking = script.start(async move { (consumer.seek(&orders(0), Position::Offset(0)).await, consumer) });
    find(&mut script, 0);

    assert_eq!(next_commit(&mut script), None);
}

#[test]
fn an_offset_cannot_be_committed_beside_automatic_commits() {
    let (mut script, consumer, _) = holding(10);

    let error = script.finish(consumer.commit_offset(&orders(0), 2)).unwrap_err();
    assert!(error.code() == Some(ErrorCode::InvalidArgument) && error.to_string().contains("manual_commit"));
}

#[test]
fn a_finished_message_can_be_kept() {
    let (mut script, _consumer, mut messages) = holding(10);
    messages[..6].iter_mut().for_each(Message::finish);

    assert_eq!(next_commit(&mut script), Some(6));
}

#[test]
fn a_message_that_a_spawned_task_drops_in_a_panic_is_not_passed() {
    let (mut script, _consumer, messages) = holding(10);
    async fn handle(message: Message) {
        tokio::task::yield_now().await;
        assert_ne!(message.offset, 6, "the handler fails");
    }
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(async {
        for task in messages.into_iter().map(|message| tokio::spawn(handle(message))).collect::<Vec<_>>() {
            let _ = task.await;
        }
    });

    assert_eq!(next_commit(&mut script), Some(6));
}

#[test]
fn a_revoked_partition_is_held_and_released_by_itself_while_the_other_flows() {
    let (mut script, mut consumer) = member(ConsumerOptions::default().manual_commit(), &[Owned(0), Owned(1)]);
    feed(&mut script, 0..1);
    receive(&mut script, &mut consumer, 2);
    sync(&mut script, &[Revoking(0), Owned(1)]);
    assert_eq!(script.finish(consumer.next_event(1)).unwrap(), Event::Revoked(vec![orders(0)]));
    let hold = consumer.hold(&orders(0)).unwrap();
    feed(&mut script, 1..2);
    assert_eq!(receive(&mut script, &mut consumer, 2), [(1, 1)]);
    script.wait_ms(1000);
    assert!(!script.has(Operation::ReleasePartitions));

    let committing = script.start(async move { hold.commit_offset(1).await });
    assert_eq!(next_commit(&mut script), Some(1));
    committing.result().unwrap();
    assert_eq!(take!(script, ReleasePartitions).call.partitions[0].partition, 0);
}
