//! Commits and claims are entries of a partition's log, and must not pile up there.

use corelog_client::{ConsumerOptions, Event, TopicPartition};
use corelog_store::inspect;

use super::*;

const LIMIT: u64 = 16 << 10;

/// Logs `count` commits, which go back and forth between the first two offsets that the partition ever had.
fn commit_in_turns(stage: &Stage, count: u64) {
    let (_app, mut consumer) = stage.consumer(ConsumerOptions::default().manual_commit());
    while !matches!(stage.ok(consumer.next_event(1)), Event::Assigned { .. }) {}
    for turn in 0..count {
        stage.ok(consumer.commit_offset(&TopicPartition::new(TOPIC, 0), turn % 2));
    }
    stage.ok(consumer.close());
    stage.run_for(secs(2));
}

/// Stops the nodes, and returns the most bytes that a replica's entries take.
fn stored_bytes(stage: &Stage) -> u64 {
    let group = stage.placement(TOPIC, 0).group;
    stage.nodes().for_each(|node| stage.stop(node));
    let stores = stage.nodes().flat_map(|node| {
        let logs = stage.host(node).files().into_iter().filter(|path| path.extension().is_some_and(|it| it == "log"));
        logs.map(move |path| stage.run(inspect(stage.host(node).io(), path.parent().unwrap())))
    });
    stores.flat_map(|store| store.logs).filter(|log| log.id.group == group.0).map(|log| log.bytes).max().unwrap()
}

#[test]
fn commits_count_towards_a_size_and_go_with_the_records() {
    let stage = stage_with(1, TopicOptions::default().retention_size(LIMIT));
    stage.produce(TOPIC, 0, &["a", "b"]);
    commit_in_turns(&stage, 1500);
    assert_eq!((held(&stage), stage.committed()), (2..2, vec![Some(1)]));
    assert!(stored_bytes(&stage) <= LIMIT);
}

#[test]
fn only_as_many_records_go_as_make_room_for_the_commits_after_them() {
    let stage = stage_with(2, TopicOptions::default().retention_size(LIMIT));
    let kilobytes = |count| (0..count).map(|_| Record::new(vec![7; 950]));
    store(&stage, kilobytes(15));
    commit_in_turns(&stage, 170);
    assert!((6..=8).contains(&held(&stage).start), "{:?}", held(&stage));
    // Once the commits are the oldest entries, they take no record's place.
    store(&stage, kilobytes(15));
    stage.run_for(secs(2));
    assert_eq!(held(&stage), 15..30);
}

#[test]
fn a_few_commits_do_not_cost_the_newest_batch_however_small_the_size() {
    let stage = stage_with(3, TopicOptions::default().retention_size(1));
    stage.produce(TOPIC, 0, &["a", "b"]);
    commit_in_turns(&stage, 100);
    assert_eq!(held(&stage), 0..2);
}

#[test]
fn a_partition_that_never_had_a_record_keeps_no_pile_of_claims() {
    let stage = stage_with(4, TopicOptions::default());
    let (_app, consumer) = stage.consumer(ConsumerOptions::default());
    stage.ok(consumer.close());
    (0..400).for_each(|_| _ = stage.ok(stage.admin.seek_group(GROUP, TOPIC, None, corelog_client::Position::Latest)));
    assert!(stored_bytes(&stage) <= LIMIT);
    stage.nodes().for_each(|node| stage.start(node));
    stage.wait_until_ready();
    assert_eq!((stage.committed(), stage.produce(TOPIC, 0, &["first"])), (vec![Some(0)], 0));
}
