//! The client's map of a topic.

use corelog_client::{ClientOptions, Position, Table, TableOptions};
use corelog_tests::Application;

use super::fixture::*;

/// A table on a host of its own.
fn open(cluster: &TableCluster, options: TableOptions) -> (Application, Table) {
    let app = cluster.add_application();
    let client = cluster.ok(app.connect(ClientOptions::default()));
    (app, cluster.ok(client.table(TOPIC, options)))
}

fn rows(table: &Table) -> String {
    Vec::from_iter(table.snapshot().iter().map(|(key, value)| format!("{}={}", text(key), text(value)))).join(" ")
}

#[track_caller]
fn assert_catches_up(cluster: &TableCluster, table: &Table, expected: &str) {
    cluster.ok(table.caught_up());
    assert_eq!(rows(table), expected);
}

#[test]
fn a_table_loads_its_topic_and_follows_it_through_a_failover() {
    let cluster = TableCluster::new(1, compacted());
    cluster.write("a=1 b=1 c=1 a=2 b");
    cluster.compact();
    cluster.write("d=1");
    let (_app, table) = open(&cluster, TableOptions::default());
    cluster.run_until(|| table.is_loaded());
    assert_eq!((rows(&table).as_str(), table.len(), table.get("b")), ("a=2 c=1 d=1", 3, None));

    assert!(cluster.run_within(secs(5), table.changed()).is_none());
    cluster.ok(cluster.producer.send(record("c")));
    cluster.ok(table.changed());
    assert_eq!(rows(&table), "a=2 d=1");

    cluster.cut_power(cluster.leader());
    cluster.write("a=3");
    assert_catches_up(&cluster, &table, "a=3 d=1");
}

#[test]
fn a_table_catches_up_with_a_topic_that_is_empty_purged_or_ends_in_a_gap() {
    let cluster = TableCluster::new(2, compacted().tombstone_retention(secs(1)));
    let assert_loads = |expected| {
        let (_app, table) = open(&cluster, TableOptions::default());
        assert_catches_up(&cluster, &table, expected);
        assert!(table.is_loaded());
    };
    assert_loads("");
    cluster.write("a=1 b=1 b");
    cluster.compact();
    cluster.run_for(secs(3));
    assert_loads("a=1");
    cluster.ok(cluster.admin.purge_topic(TOPIC));
    assert_loads("");
}

#[test]
fn a_table_holds_the_partitions_that_it_names_or_all_that_there_come_to_be() {
    let cluster = TableCluster::new(3, compacted().partitions(2));
    let write = |word, partition| {
        let producer = cluster.producer(TOPIC);
        cluster.ok(async { producer.send(record(word).partition(partition)).await?.await })
    };
    let [all, second] = [TableOptions::default(), TableOptions::default().partitions([1])].map(|it| open(&cluster, it));
    write("a=0", 0);
    write("b=1", 1);
    cluster.ok(cluster.admin.add_partitions(TOPIC, 3));
    write("c=2", 2);
    assert_catches_up(&cluster, &all.1, "a=0 b=1 c=2");
    assert_catches_up(&cluster, &second.1, "b=1");

    cluster.ok(cluster.admin.remove_partitions(TOPIC, 2));
    cluster.eventually(|| rows(&all.1) == "a=0 b=1");
}

#[test]
fn a_table_that_was_away_for_longer_than_a_tombstone_stays_drops_its_key() {
    for (seed, later) in [(4, "c=2"), (5, "c")] {
        let cluster = TableCluster::new(seed, compacted().tombstone_retention(secs(1)));
        cluster.write("a=1 b=1 c=1");
        let (app, table) = open(&cluster, TableOptions::default());
        assert_catches_up(&cluster, &table, "a=1 b=1 c=1");

        cluster.nodes().for_each(|node| cluster.separate(app.host(), cluster.host(node)));
        // This answers the fetch that waits.
        cluster.write("d=1");
        cluster.write(&format!("a {later}"));
        cluster.compact();
        cluster.run_for(secs(3));
        cluster.sim().heal();

        assert_catches_up(&cluster, &table, if later == "c" { "b=1 d=1" } else { "b=1 c=2 d=1" });
    }
}

#[test]
fn a_table_drops_the_keys_that_retention_deletes() {
    let cluster = TableCluster::new(6, compacted());
    cluster.write("a=1 b=1 c=1 a=2");
    let (_app, table) = open(&cluster, TableOptions::default());
    assert_catches_up(&cluster, &table, "a=2 b=1 c=1");
    cluster.ok(cluster.admin.delete_records(TOPIC, None, Position::Offset(2)));
    cluster.eventually(|| rows(&table) == "a=2 c=1");
}

#[test]
fn a_table_of_a_deleted_topic_fails_those_who_wait() {
    let cluster = TableCluster::new(7, compacted());
    let (_app, table) = open(&cluster, TableOptions::default());
    cluster.ok(table.caught_up());
    cluster.ok(cluster.admin.delete_topic(TOPIC));
    cluster.run_for(secs(10));
    assert_fails(cluster.run(table.changed()), ErrorCode::PartitionNotFound, "it was deleted");
    assert_fails(cluster.run(table.caught_up()), ErrorCode::TopicNotFound, TOPIC);
}
