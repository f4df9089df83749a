//! Commits and claims are entries of a partition's log, and must not pile up there.

use corelog_client::{ConsumerOptions, Event, TopicPartition};
use corelog_store::inspect;

use super::*;

const LIMIT: u64 = 16 << 10;

/// Logs `count` commits, which go back and forth between the first two offsets that the partition ever had.
fn commit_in_turns(cluster: &ScenarioCluster, count: u64) {
    let (_app, mut consumer) = cluster.consumer(ConsumerOptions::default().manual_commit());
    while !matches!(cluster.ok(consumer.next_event(1)), Event::Assigned { .. }) {}
    for turn in 0..count {
        cluster.ok(consumer.commit_offset(&TopicPartition::new(TOPIC, 0), turn % 2));
    }
    cluster.ok(consumer.close());
    cluster.run_for(secs(2));
}

/// Stops the nodes, and returns the most bytes that a replica's entries take.
fn stored_bytes(cluster: &ScenarioCluster) -> u64 {
    let group = cluster.placement(TOPIC, 0).group;
    cluster.nodes().for_each(|node| cluster.stop(node));
    let stores = cluster.nodes().flat_map(|node| {
        let logs = cluster.host(node).files().into_iter().filter(|path| path.extension().is_some_and(|it| it == "log"));
        logs.map(move |path| cluster.run(inspect(cluster.host(node).io(), path.parent().unwrap())))
    });
    stores.flat_map(|store| store.logs).filter(|log| log.id.group == group.0).map(|log| log.bytes).max().unwrap()
}

#[test]
fn commits_count_towards_a_size_and_go_with_the_records() {
    let cluster = cluster_with(1, TopicOptions::default().retention_size(LIMIT));
    cluster.produce(TOPIC, 0, &["a", "b"]);
    commit_in_turns(&cluster, 1500);
    assert_eq!((held(&cluster), cluster.committed()), (2..2, vec![Some(1)]));
    assert!(stored_bytes(&cluster) <= LIMIT);
}

#[test]
fn the_metadata_of_commits_counts_too() {
    let cluster = cluster_with(1, TopicOptions::default().retention_size(LIMIT));
    cluster.produce(TOPIC, 0, &["a", "b"]);
    let (_app, mut consumer) = cluster.consumer(ConsumerOptions::default().manual_commit());
    let partition = cluster.ok(consumer.recv()).unwrap().topic_partition();
    for turn in 0..30 {
        cluster.ok(consumer.commit_with_metadata(&partition, turn % 2, &"m".repeat(4000)));
    }
    cluster.run_for(secs(2));
    assert_eq!(held(&cluster), 2..2);
}

#[test]
fn only_as_many_records_go_as_make_room_for_the_commits_after_them() {
    let cluster = cluster_with(2, TopicOptions::default().retention_size(LIMIT));
    let kilobytes = |count| (0..count).map(|_| Record::new(vec![7; 950]));
    store(&cluster, kilobytes(15));
    commit_in_turns(&cluster, 170);
    assert!((6..=8).contains(&held(&cluster).start), "{:?}", held(&cluster));
    // Once the commits are the oldest entries, they take no record's place.
    store(&cluster, kilobytes(15));
    assert_held_after(&cluster, secs(2), 15..30);
}

#[test]
fn a_few_commits_do_not_cost_the_newest_batch_however_small_the_size() {
    let cluster = cluster_with(3, TopicOptions::default().retention_size(1));
    cluster.produce(TOPIC, 0, &["a", "b"]);
    commit_in_turns(&cluster, 100);
    assert_eq!(held(&cluster), 0..2);
}

#[test]
fn a_partition_that_never_had_a_record_keeps_no_pile_of_claims() {
    let cluster = cluster_with(4, TopicOptions::default());
    let (_app, consumer) = cluster.consumer(ConsumerOptions::default());
    cluster.ok(consumer.close());
    (0..400)
        .for_each(|_| _ = cluster.ok(cluster.admin.seek_group(GROUP, TOPIC, None, corelog_client::Position::Latest)));
    assert!(stored_bytes(&cluster) <= LIMIT);
    cluster.start_all();
    assert_eq!((cluster.committed(), cluster.produce(TOPIC, 0, &["first"])), (vec![Some(0)], 0));
}
