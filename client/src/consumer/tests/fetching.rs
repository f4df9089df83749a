use corelog_protocol::{ErrorCode, Revision};

use super::*;
use crate::engine::script::refusal;
use crate::{ErrorKind, Position, Reader, ReaderOptions, ResetPolicy};

/// A reader of one partition, whose lookups find these offsets.
fn reader(options: ReaderOptions, found: &[u64]) -> (Script, Result<Reader>) {
    let (mut script, client) = Script::new(1);
    let opening = script.start(async move { client.reader("orders", options).await });
    found.iter().for_each(|offset| find(&mut script, *offset));
    (script, opening.result())
}

#[test]
fn partitions_take_turns_batch_by_batch() {
    let (mut script, mut consumer) = member(ConsumerOptions::default(), &[Owned(0), Owned(1)]);
    feed(&mut script, 0..1);
    feed(&mut script, 1..2);

    assert_eq!(receive(&mut script, &mut consumer, 10), [(0, 0), (1, 0), (0, 1), (1, 1)]);
}

#[test]
fn a_full_prefetch_stops_fetching_until_the_application_takes_from_it() {
    let (mut script, mut consumer) = member(ConsumerOptions::default().prefetch_bytes(100), &[Owned(0)]);
    feed(&mut script, 0..40);
    assert!(!script.has(Operation::Fetch));

    assert_eq!(receive(&mut script, &mut consumer, 100).len(), 40);
    assert_eq!(wanted(&take!(script, Fetch)), [(0, 40)]);
}

#[test]
fn a_paused_partition_goes_on_where_it_stopped() {
    let (mut script, mut consumer) = reading(ConsumerOptions::default(), 10, 4);
    consumer.pause(&orders(0)).unwrap();
    feed(&mut script, 10..20);
    assert!(script.try_finish(consumer.recv()).is_none());

    consumer.resume(&orders(0)).unwrap();
    script.try_finish(consumer.recv());
    assert_eq!(wanted(&take!(script, Fetch)), [(0, 4)]);
}

#[test]
fn an_expired_offset_is_reported_and_follows_the_policy() {
    let (mut script, mut consumer) = member(ConsumerOptions::default(), &[Owned(0)]);
    answer_fetch(&mut script, Err(refusal(ErrorCode::OffsetExpired)));
    find(&mut script, 20);

    assert_eq!(script.finish(consumer.next_event(1)).unwrap(), Event::Reset { partition: orders(0), from: 0, to: 20 });
    assert_eq!(wanted(&take!(script, Fetch)), [(0, 20)]);
}

#[test]
fn a_reset_is_committed_only_after_the_application_has_come_to_it() {
    let (mut script, mut consumer) = member(ConsumerOptions::default(), &[Owned(0)]);
    answer_fetch(&mut script, Err(refusal(ErrorCode::OffsetExpired)));
    find(&mut script, 20);
    script.wait_ms(1000);
    script.finish(consumer.commit()).unwrap();
    assert!(!script.has(Operation::Commit));

    assert!(matches!(script.finish(consumer.next_event(1)), Ok(Event::Reset { .. })));
    script.wait_ms(1000);
    assert_eq!(take!(script, Commit).call.partitions[0].ask.offset, Offset(20));
}

#[test]
fn closing_before_a_reset_is_reported_commits_what_came_before_it() {
    for (abandon, committed) in [(false, 2), (true, 1)] {
        let (mut script, mut consumer) = member(ConsumerOptions::default(), &[Owned(0)]);
        feed(&mut script, 0..2);
        assert_eq!(receive(&mut script, &mut consumer, 1), [(0, 0)]);
        assert_eq!(receive(&mut script, &mut consumer, 1), [(0, 1)]);
        answer_fetch(&mut script, Ok(gap_until(7)));

        let _closing =
            script.start(async move { if abandon { consumer.abandon().await } else { consumer.close().await } });
        assert_eq!(take!(script, Commit).call.partitions[0].ask.offset, Offset(committed));
    }
}

#[test]
fn lost_records_are_reported_after_those_before_them_and_then_skipped() {
    let (mut script, mut consumer) = member(ConsumerOptions::default(), &[Owned(0)]);

    feed(&mut script, 0..2);
    answer_fetch(&mut script, Ok(gap_until(7)));
    assert_eq!(receive(&mut script, &mut consumer, 10), [(0, 0), (0, 1)]);
    script.wait_ms(200);
    answer_fetch(&mut script, Ok(gap_until(7)));

    assert_eq!(script.finish(consumer.next_event(1)).unwrap(), Event::Reset { partition: orders(0), from: 2, to: 7 });
    assert_eq!(wanted(&take!(script, Fetch)), [(0, 7)]);
}

#[test]
fn the_failing_policy_returns_the_error_and_stays_put() {
    let (mut script, mut consumer) = member(ConsumerOptions::default().reset(ResetPolicy::Fail), &[Owned(0)]);
    answer_fetch(&mut script, Err(refusal(ErrorCode::OffsetExpired)));

    assert_eq!(script.finish(consumer.recv()).unwrap_err().code(), Some(ErrorCode::OffsetExpired));
    script.wait_ms(1000);
    assert_eq!(wanted(&take!(script, Fetch)), [(0, 0)]);
}

#[test]
fn a_damaged_batch_is_reported_and_fetched_again() {
    let (mut script, mut consumer) = member(ConsumerOptions::default(), &[Owned(0)]);
    let mut damaged = batch(0..2).into_mut();
    *damaged.last_mut().unwrap() ^= 1;
    answer_fetch(&mut script, Ok(fetched(vec![damaged.freeze().into(), batch(2..4)])));
    script.ignore(Operation::Fetch);

    assert_eq!(script.finish(consumer.recv()).unwrap_err().kind(), ErrorKind::Damaged);
    script.wait_ms(1000);
    assert_eq!(wanted(&take!(script, Fetch)), [(0, 0)]);
}

#[test]
fn damage_on_every_replica_is_reported_after_the_records_before_it_and_holds_up_nothing_else() {
    let (mut script, mut consumer) = member(ConsumerOptions::default(), &[Owned(0), Owned(1)]);
    let fail_first = |script: &mut Script, other: Vec<Payload>| {
        let fetch = take!(script, Fetch);
        let outcome = |(partition, _)| match partition {
            0 => Err(ServerError::new(ErrorCode::Damaged, "offsets 2 to 7")),
            _ => Ok(fetched(other.clone())),
        };
        script.answer(&fetch, Outcomes { partitions: wanted(&fetch).into_iter().map(outcome).collect() });
    };
    feed(&mut script, 0..2);
    fail_first(&mut script, Vec::new());
    assert_eq!(receive(&mut script, &mut consumer, 10), [(0, 0), (0, 1), (1, 0), (1, 1)]);

    script.wait_ms(200);
    fail_first(&mut script, vec![batch(2..3)]);
    fail_first(&mut script, Vec::new());
    fail_first(&mut script, Vec::new());
    let error = script.finish(consumer.recv()).unwrap_err();
    assert_eq!(error.to_string(), "cannot read partition 0 of `orders`: offsets 2 to 7");
    assert_eq!(receive(&mut script, &mut consumer, 10), [(1, 2)]);

    script.ignore(Operation::Fetch);
    let _seeking = script.start(async move { (consumer.seek(&orders(0), Position::Offset(7)).await, consumer) });
    find(&mut script, 7);
    assert_eq!(wanted(&take!(script, Fetch)), [(0, 7)]);
}

#[test]
fn an_unreachable_partition_is_an_error_that_the_reader_survives() {
    let (mut script, reader) = reader(ReaderOptions::default(), &[0]);
    let mut reader = reader.unwrap();
    script.dead.extend([1, 2, 3]);
    let fetch = take!(script, Fetch);
    script.cut(&fetch);
    script.wait_ms(30_500);
    assert_eq!(script.finish(reader.recv()).unwrap_err().kind(), ErrorKind::TimedOut);

    script.dead.clear();
    script.wait_ms(1000);
    feed(&mut script, 0..1);
    assert_eq!(script.finish(reader.recv()).unwrap().unwrap().offset, 0);
}

#[test]
fn a_reader_starts_and_ends_in_the_middle_of_a_batch() {
    let (mut script, reader) = reader(ReaderOptions::default().from(Position::Offset(3)).until_end(true), &[3, 5]);
    let mut reader = reader.unwrap();
    feed(&mut script, 0..10);

    let offsets = [(); 3].map(|()| script.finish(reader.recv()).unwrap().map(|message| message.offset));
    assert_eq!(offsets, [Some(3), Some(4), None]);
}

#[test]
fn a_reader_cannot_start_beyond_the_end() {
    let (_, reader) = reader(ReaderOptions::default().from(Position::Offset(99)), &[END]);

    assert_eq!(reader.unwrap_err().code(), Some(ErrorCode::OffsetAhead));
}

#[test]
fn a_reader_takes_on_an_added_partition_from_its_start() {
    let (mut script, _reader) = reader(ReaderOptions::default().from(Position::Latest), &[END]);
    script.ignore(Operation::Fetch);
    (script.partitions, script.revision) = (2, Revision(2));
    script.wait_ms(1000);
    find(&mut script, 0);

    assert_eq!(wanted(&take!(script, Fetch)), [(1, 0)]);
}

#[test]
fn with_a_backlog_in_many_partitions_fetches_name_a_few_in_turn_and_the_quiet_ones_now_and_then() {
    let grants: Vec<_> = (0..1000).map(Owned).collect();
    let (mut script, _consumer) = member(ConsumerOptions::default(), &grants);
    // The first 20 partitions that have records fill a fetch. Those from 500 on are empty.
    let serve = |script: &mut Script| {
        let (fetch, mut served) = (take!(script, Fetch), Vec::new());
        let outcome = |(partition, offset)| match partition {
            500.. => Ok(Fetched { end: Offset(0), ..fetched(Vec::new()) }),
            _ if served.len() == 20 => Ok(fetched(Vec::new())),
            _ => {
                served.push(partition);
                Ok(fetched(vec![batch(offset..offset + 1)]))
            }
        };
        script.answer(&fetch, Outcomes { partitions: wanted(&fetch).into_iter().map(outcome).collect() });
        assert!(script.has(Operation::Fetch));
        (fetch.call.partitions.len(), served)
    };

    let (named, served): (Vec<_>, Vec<_>) = (0..25).map(|_| serve(&mut script)).unzip();
    assert!(named[0] == 1000 && named[1..].iter().all(|count| *count < 100), "{named:?}");
    assert!(served.concat().into_iter().eq(0..500));

    script.wait_ms(20);
    serve(&mut script);
    assert!((500..600).contains(&serve(&mut script).0) && serve(&mut script).0 < 100);
}
