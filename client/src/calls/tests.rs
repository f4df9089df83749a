use corelog_protocol::messages::{FoundOffset, Outcomes, StreamCreated};
use corelog_protocol::{ErrorCode, Offset, Operation, Revision, StreamId, limits};

use crate::engine::script::{Script, Started, led_by, refusal, take};
use crate::{Client, ErrorKind, Position, Result};

fn create_stream(script: &mut Script, client: &Client) -> Started<Result<u64>> {
    let client = client.clone();
    script.start(async move { client.create_stream("shop").await })
}

fn find_ends(script: &mut Script, client: &Client) -> Started<Result<Vec<u64>>> {
    let client = client.clone();
    script.start(async move { client.find_offsets("orders", Position::Latest).await })
}

fn found(offset: u64) -> FoundOffset {
    FoundOffset { offset: Offset(offset), ..FoundOffset::default() }
}

#[test]
fn connecting_fails_within_two_seconds_and_names_every_address_that_refused() {
    let (mut script, connecting) = Script::unconnected(1);
    script.dead.extend([1, 2]);
    let connecting = script.start(connecting);
    script.wait_ms(2000);

    let error = connecting.result().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unreachable);
    assert!(["node:1", "node:2", "corelog serve"].iter().all(|part| error.to_string().contains(part)), "{error}");
}

#[test]
fn a_node_too_slow_for_the_first_handshake_is_given_longer() {
    let (mut script, connecting) = Script::unconnected(1);
    script.frozen.extend([1, 2]);
    let connecting = script.start(connecting);
    script.wait_ms(6000);
    script.frozen.clear();
    script.wait_ms(300);

    assert!(connecting.result().is_ok());
}

#[test]
fn a_silent_node_is_pinged_with_a_hello_and_keeps_its_request() {
    let (mut script, client) = Script::new(1);
    let created = create_stream(&mut script, &client);
    let asked = take!(script, CreateStream);
    script.routine.clear();
    script.wait_ms(1700);
    assert_eq!(script.routine, [corelog_protocol::Operation::Hello; 3]);

    script.answer(&asked, StreamCreated { id: StreamId(4) });
    assert!(created.result().is_ok());
}

#[test]
fn a_write_is_retried_through_another_node_under_the_same_id() {
    let (mut script, client) = Script::new(1);
    let created = create_stream(&mut script, &client);
    let first = take!(script, CreateStream);
    script.cut(&first);
    script.wait_ms(10);

    let second = take!(script, CreateStream);
    assert_ne!(second.node, first.node);
    assert_eq!(second.call.write, first.call.write);
    script.answer(&second, StreamCreated { id: StreamId(4) });
    assert_eq!(created.result().unwrap(), 4);
}

#[test]
fn a_refusal_is_not_written_unless_an_earlier_try_was_in_doubt() {
    for (earlier, unknown) in [(ErrorCode::Unavailable, false), (ErrorCode::OutcomeUnknown, true)] {
        let (mut script, client) = Script::new(1);
        let created = create_stream(&mut script, &client);
        for code in [earlier, ErrorCode::Overloaded, ErrorCode::AlreadyExists] {
            script.refuse(Operation::CreateStream, code);
            script.wait_ms(50);
        }

        let error = created.result().unwrap_err();
        assert_eq!((error.code(), error.outcome_unknown()), (Some(ErrorCode::AlreadyExists), unknown));
        assert!(error.to_string().starts_with("the node says AlreadyExists"));
    }
}

#[test]
fn later_writes_cannot_push_an_open_one_out_of_the_clusters_memory() {
    let (mut script, client) = Script::new(1);
    (0..65).for_each(|_| drop(create_stream(&mut script, &client)));
    let oldest = take!(script, CreateStream);
    for _ in 1..64 {
        let asked = take!(script, CreateStream);
        script.answer(&asked, StreamCreated { id: StreamId(1) });
    }
    assert!(!script.has(Operation::CreateStream));

    script.answer(&oldest, StreamCreated { id: StreamId(1) });
    assert_eq!(take!(script, CreateStream).call.write.number, 65);
}

#[test]
fn a_request_carries_the_highest_revision_of_any_answer() {
    let (mut script, client) = Script::new(1);
    for revision in [40, 30] {
        script.revision = Revision(revision);
        script.finish(client.topic("orders")).unwrap();
    }
    create_stream(&mut script, &client);

    assert_eq!(take!(script, CreateStream).seen, Revision(40));
}

#[test]
fn only_the_partition_that_has_moved_follows_the_hint() {
    let (mut script, client) = Script::new(2);
    let ends = find_ends(&mut script, &client);
    let both = take!(script, FindOffsets);
    script.answer(&both, Outcomes { partitions: vec![Err(led_by(3)), Ok(found(20))] });

    let moved = take!(script, FindOffsets);
    assert_eq!((both.node, moved.node, moved.call.partitions.len()), (1, 3, 1));
    script.answer_each(&moved, Ok(found(10)));
    assert_eq!(ends.result().unwrap(), [10, 20]);
}

#[test]
fn a_replica_that_keeps_naming_a_dead_leader_does_not_hide_the_new_one() {
    let (mut script, client) = Script::new(1);
    script.dead.insert(1);
    find_ends(&mut script, &client);
    script.wait_ms(10);
    let stale = take!(script, FindOffsets);
    script.answer_each(&stale, Err(led_by(1)));
    script.wait_ms(10);

    assert_eq!((stale.node, take!(script, FindOffsets).node), (2, 3));
}

#[test]
fn more_partitions_than_a_request_may_name_go_in_two() {
    let (mut script, client) = Script::new(limits::PARTITIONS_PER_REQUEST as u32 + 1);
    find_ends(&mut script, &client);

    let sizes = [(); 2].map(|()| take!(script, FindOffsets).call.partitions.len());
    assert_eq!(sizes, [limits::PARTITIONS_PER_REQUEST, 1]);
}

#[test]
fn a_call_that_runs_out_of_time_names_the_last_refusal() {
    let (mut script, client) = Script::new(1);
    let ends = find_ends(&mut script, &client);
    let asked = take!(script, FindOffsets);
    script.answer_each(&asked, Err(refusal(ErrorCode::Unavailable)));
    script.wait_ms(30_200);

    let error = ends.result().unwrap_err();
    assert_eq!((error.kind(), error.code()), (ErrorKind::TimedOut, Some(ErrorCode::Unavailable)));
    assert!(!error.outcome_unknown());
}

#[test]
fn the_status_counts_a_frozen_node_as_dead_and_its_partitions_as_leaderless() {
    let (mut script, client) = Script::new(3);
    script.frozen.insert(3);
    let status = script.start(async move { client.cluster_status().await });
    script.wait_ms(2000);

    let status = status.result().unwrap();
    assert_eq!(status.nodes.iter().map(|node| node.alive).collect::<Vec<_>>(), [true, true, false]);
    assert_eq!(status.leaderless, 1);
}
