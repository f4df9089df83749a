//! When passes run, and what a topic's settings have them keep.

use corelog_client::Position;

use super::fixture::*;

#[track_caller]
fn assert_held_after(cluster: &TableCluster, seconds: u64, held: &str) {
    cluster.run_for(secs(seconds));
    assert_eq!(cluster.held(), held);
}

fn prompt(seed: u64, options: TopicOptions) -> TableCluster {
    TableCluster::tuned(seed, options, |tuning| tuning.compaction_backoff = secs(4))
}

#[test]
fn a_pass_starts_by_itself_after_the_back_off_and_the_next_only_at_the_dirty_ratio() {
    let cluster = prompt(1, compacted());
    (0..2).for_each(|round| cluster.overwrite(0..100, round));
    cluster.run_for(secs(3));
    assert_eq!(branch_count(BEGUN), 0);
    cluster.run_for(secs(2));
    cluster.assert_compacted();

    cluster.overwrite(0..80, 2);
    cluster.run_for(secs(30));
    assert_eq!(branch_count(BEGUN), 1);
    cluster.overwrite(0..40, 3);
    cluster.run_for(secs(5));
    cluster.assert_compacted();

    cluster.overwrite(0..20, 4);
    cluster.ok(cluster.admin.alter_topic_settings(TOPIC, &[("min.cleanable.dirty.ratio", Some("0.1"))]));
    cluster.run_for(secs(5));
    cluster.assert_compacted();
    assert_eq!(branch_count(BEGUN), 3);
}

#[test]
fn a_large_backlog_does_not_wait_for_the_back_off() {
    let cluster = TableCluster::new(2, compacted());
    for round in 0..40 {
        cluster.overwrite(0..100, round);
        cluster.run_for(millis(200));
    }
    let (held, passes) = (cluster.read_all(TOPIC).len(), branch_count(BEGUN));
    assert!(held < 1_500 && passes == 3, "{passes} passes have left {held} records");
}

#[test]
fn a_tombstone_stays_for_its_retention_after_its_first_pass_also_under_a_new_leader() {
    let cluster = TableCluster::new(3, compacted().tombstone_retention(secs(20)));
    cluster.write("a=1 b=1 a");
    cluster.run_for(secs(30));
    cluster.compact();
    assert_held_after(&cluster, 10, "1:b=1 2:a");
    cluster.hand_to(cluster.leader() % 3 + 1);
    cluster.write("b=2");
    cluster.compact();
    assert_held_after(&cluster, 8, "2:a 3:b=2");
    assert_held_after(&cluster, 4, "3:b=2");
}

#[test]
fn a_young_record_is_left_alone_and_supersedes_nothing() {
    let cluster = prompt(4, compacted().compaction_lag(secs(20)).setting("min.cleanable.dirty.ratio", "0"));
    cluster.write("a=1 a=2 b=1");
    cluster.run_for(secs(15));
    cluster.write("b=2 b=3");
    cluster.compact();
    assert_held_after(&cluster, 3, "0:a=1 1:a=2 2:b=1 3:b=2 4:b=3");
    assert_held_after(&cluster, 14, "1:a=2 2:b=1 3:b=2 4:b=3");
    assert_held_after(&cluster, 8, "1:a=2 4:b=3");
    assert_eq!(branch_count(BEGUN), 2);
}

#[test]
fn the_longest_lag_starts_a_pass_below_the_ratio() {
    let cluster = TableCluster::new(5, compacted().setting("max.compaction.lag.ms", "10000"));
    cluster.overwrite(0..100, 0);
    cluster.compact();
    cluster.run_for(secs(30));
    cluster.write("k7=new");
    cluster.run_for(secs(9));
    assert_eq!(branch_count(BEGUN), 1);
    cluster.run_for(secs(2));
    cluster.assert_compacted();
}

#[test]
fn retention_by_age_counts_from_when_a_record_was_logged_and_not_from_its_last_pass() {
    let cluster = TableCluster::new(6, compacted().retention(secs(20)));
    cluster.write("a=1 a=2 b=1");
    cluster.run_for(secs(10));
    cluster.write("b=2 c=1");
    cluster.run_for(secs(5));
    cluster.compact();
    assert_held_after(&cluster, 3, "1:a=2 3:b=2 4:c=1");
    cluster.write("d=1");
    assert_held_after(&cluster, 5, "3:b=2 4:c=1 5:d=1");
    assert_eq!(cluster.get("a"), None);
    assert_held_after(&cluster, 10, "5:d=1");
    assert_held_after(&cluster, 10, "");
}

#[test]
fn retention_by_size_counts_what_compaction_has_left() {
    let cluster = TableCluster::new(7, compacted());
    (0..5).for_each(|round| cluster.overwrite(0..200, round));
    cluster.compact();
    cluster.ok(cluster.admin.set_retention_size(TOPIC, Some(250 * VALUE_BYTES as u64)));
    cluster.run_for(secs(3));
    cluster.assert_compacted();

    cluster.overwrite(200..300, 5);
    cluster.run_for(secs(3));
    let held = cluster.read_with(Default::default());
    assert!((200..250).contains(&held.len()) && cluster.survivors().ends_with(&held), "{}", held.len());
}

#[test]
fn records_that_are_deleted_from_the_history_do_not_return_with_the_next_pass() {
    let cluster = TableCluster::new(8, compacted());
    cluster.write("a=1 b=1 c=1 c=2");
    cluster.compact();
    cluster.ok(cluster.admin.delete_records(TOPIC, None, Position::Offset(1)));
    assert_eq!((cluster.held(), cluster.get("a")), ("1:b=1 3:c=2".into(), None));
    cluster.write("c=3");
    cluster.compact();
    cluster.on_every_replica(|it| assert_eq!(it.held(), "1:b=1 4:c=3"));
}

#[test]
fn compaction_is_switched_on_and_off_in_a_topic_that_is_in_use() {
    let cluster = prompt(9, TopicOptions::default().tombstone_retention(secs(10)));
    cluster.write("a=1 a=2");
    cluster.produce(TOPIC, 0, &["keyless"]);
    cluster.write("b");
    assert_fails(cluster.run(cluster.admin.compact_topic(TOPIC, drop)), ErrorCode::InvalidArgument, "not compacted");
    assert_held_after(&cluster, 10, "0:a=1 1:a=2 2:=keyless 3:b");

    cluster.ok(cluster.admin.set_compaction(TOPIC, true));
    assert_held_after(&cluster, 6, "1:a=2 2:=keyless 3:b");

    cluster.ok(cluster.admin.set_compaction(TOPIC, false));
    cluster.write("a=3 a=4");
    cluster.produce(TOPIC, 0, &["again"]);
    assert_held_after(&cluster, 30, "1:a=2 2:=keyless 3:b 4:a=3 5:a=4 6:=again");

    cluster.ok(cluster.admin.set_compaction(TOPIC, true));
    assert_held_after(&cluster, 6, "2:=keyless 5:a=4 6:=again");
}

#[test]
fn a_pass_on_demand_tells_its_progress_over_all_partitions() {
    let cluster = TableCluster::new(10, compacted().partitions(5));
    for key in (0..1_000).map(|number| number % 400) {
        cluster.ok(cluster.producer.send(record(&format!("k{key}={}", mark(key, 0)))));
    }
    cluster.ok(cluster.producer.flush());
    let mut told = Vec::new();
    cluster.ok(cluster.admin.compact_topic(TOPIC, |progress| told.push((progress.done, progress.percent))));
    assert!(told.is_sorted() && told[0].1 < 100 && told.last() == Some(&(5, 100)), "{told:?}");
    assert_eq!(cluster.read_all(TOPIC).len(), 400);
}

#[test]
fn idle_compacted_partitions_cost_what_other_idle_ones_do() {
    let [plain, table] = [false, true].map(|is_compacted| {
        let options = TopicOptions::default().compact(is_compacted).partitions(30);
        let cluster = prompt(11, options.setting("max.compaction.lag.ms", "5000"));
        for key in (0..400).map(|number| number % 200) {
            cluster.ok(cluster.producer.send(record(&format!("k{key}{}", if key % 9 == 0 { "" } else { "=1" }))));
        }
        cluster.ok(cluster.producer.flush());
        cluster.run_for(secs(30));
        let before = (cluster.sim().stats(), branch_count(BEGUN));
        cluster.assert_idle_for(secs(60));
        let after = cluster.sim().stats();
        assert_eq!(branch_count(BEGUN), before.1);
        (before.1, after.polls - before.0.polls, after.bytes_sent - before.0.bytes_sent)
    });
    assert!(table.0 >= 30 && table.1 <= plain.1 * 21 / 20 && table.2 <= plain.2 * 21 / 20, "{table:?} {plain:?}");
}
