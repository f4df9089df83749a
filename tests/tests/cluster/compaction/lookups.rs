//! Asking for the latest record of a key.

use corelog_protocol::messages::Get;
use corelog_protocol::{Call, limits};

use super::fixture::*;

#[test]
fn a_lookup_sees_each_write_in_the_log_and_in_the_history_also_of_a_plain_topic() {
    let cluster = TableCluster::new(1, TopicOptions::default());
    assert_eq!(cluster.get("a"), None);
    for (words, found) in
        [("a=1 b=1", Some("0:a=1")), ("a=2 a= c=1", Some("3:a=")), ("a", None), ("a=3", Some("6:a=3"))]
    {
        cluster.write(words);
        assert_eq!(cluster.get("a").as_deref(), found);
    }
    cluster.ok(cluster.admin.set_compaction(TOPIC, true));
    for words in ["c", "b=2 d=1", "c=2 a"] {
        cluster.write(words);
        cluster.assert_finds_all();
        cluster.compact();
        cluster.assert_finds_all();
    }
    assert_fails(cluster.run(cluster.admin.get("missing", "a")), ErrorCode::TopicNotFound, "missing");
}

#[test]
fn many_keys_are_answered_in_order_from_all_partitions() {
    let cluster = TableCluster::new(2, compacted().partitions(4));
    let count = 5 * limits::KEYS_PER_REQUEST;
    (0..count).step_by(2).for_each(|key| _ = cluster.ok(cluster.producer.send(record(&format!("k{key}={key}")))));
    cluster.ok(cluster.producer.flush());
    let found = cluster.ok(cluster.admin.get_many(TOPIC, (0..count).chain([0]).map(|key| format!("k{key}"))));
    let values = found.iter().map(|it| it.as_ref().map(|it| text(it.value.as_ref().unwrap()).parse().unwrap()));
    assert!(values.eq((0..count).chain([0]).map(|key| (key % 2 == 0).then_some(key))));

    let home = found[0].as_ref().unwrap().partition;
    for partition in 0..4 {
        let reader = cluster.ok(cluster.admin.key_reader(TOPIC)).partition(partition);
        assert_eq!(cluster.ok(reader.get("k0")).is_some(), partition == home);
    }
}

#[test]
fn values_that_overfill_a_reply_all_come_and_a_key_that_fits_no_request_is_refused() {
    let cluster = TableCluster::new(3, TopicOptions::default());
    (0..4).for_each(|key| cluster.write(&format!("k{key}={}", "x".repeat(limits::FETCH_BYTES / 3))));
    cluster.assert_finds_all();
    let huge = vec![0; limits::REQUEST_CONTROL_BYTES];
    assert_fails(cluster.run(cluster.admin.get(TOPIC, huge)), ErrorCode::LimitExceeded, "read the topic instead");
}

#[test]
fn a_new_leader_finds_every_key() {
    let cluster = TableCluster::new(4, compacted());
    for round in 0..3 {
        cluster.overwrite((0..300).step_by(round as usize + 1), round);
        cluster.compact();
        cluster.write(&format!("k{round} k{}=new", round + 100));
        let leader = cluster.leader();
        cluster.cut_power(leader);
        cluster.assert_finds_all();
        cluster.start_and_wait(leader);
    }
}

#[test]
fn a_leader_that_has_not_heard_of_its_successor_gives_no_stale_value() {
    let cluster = TableCluster::new(5, compacted());
    cluster.write("a=1");
    let ((leader, shard), get) = (cluster.leading_shard(TOPIC, 0), Get { partitions: one(cluster.group, "a".into()) });
    let mut wire = cluster.wire(leader, shard);
    assert!(cluster.ask_on(&mut wire, get.clone()).unwrap().record.is_some());
    cluster.isolate(leader);
    cluster.host(leader).pause();
    cluster.write("a=2");
    let id = cluster.ok(wire.send(get));
    cluster.host(leader).resume();
    let answer = cluster.ok(wire.answer_to(id)).result;
    let outcome = answer.and_then(|reply| Get::unwrap(reply).unwrap().partitions.remove(0));
    assert!(outcome.as_ref().is_err_and(|error| error.code.is_retriable()), "{outcome:?}");
}

#[test]
fn lookups_beside_passes_find_every_key() {
    let cluster = TableCluster::tuned(6, compacted(), |tuning| tuning.store.cache_bytes = 0);
    cluster.overwrite(0..300, 0);
    for round in 1..8 {
        cluster.overwrite((0..300).step_by(round as usize), round);
        let admin = cluster.admin.clone();
        let pass = cluster.spawn(async move { admin.compact_topic(TOPIC, drop).await });
        while !pass.is_done() {
            cluster.assert_finds_all();
        }
        cluster.join(pass).unwrap();
    }
    assert!(branch_count("a lookup starts again") > 0);
}

#[test]
fn a_cold_key_takes_at_most_three_reads_and_a_missing_one_none() {
    let cluster = TableCluster::tuned(7, compacted(), |tuning| tuning.store.cache_bytes = 0);
    cluster.overwrite(0..1_000, 0);
    cluster.compact();
    cluster.overwrite(1_000..1_500, 0);
    cluster.run_for(secs(3));
    cluster.get("k0");
    for (key, most) in [("k3", 3), ("k777", 3), ("k1234", 3), ("k1500", 0)] {
        let before = cluster.sim().stats().disk_reads;
        assert_eq!(cluster.get(key).is_some(), most > 0);
        assert!(cluster.sim().stats().disk_reads - before <= most, "{key}");
    }
}
