//! The settings of topics and nodes.

use std::time::Duration;

use corelog_metadata::Compaction;
use corelog_protocol::ErrorCode::*;
use corelog_protocol::NodeId;
use corelog_protocol::messages::*;

use crate::world::*;

fn set(settings: &[(&str, &str)]) -> Vec<(String, SettingChange)> {
    settings.iter().map(|&(name, value)| (name.into(), SettingChange::Set(value.into()))).collect()
}

/// Goes on from a snapshot afterwards.
fn alter(world: &mut World, settings: &[(&str, &str)]) -> Outcome<Done> {
    let outcome =
        world.submit(|write| AlterTopic { write, name: name("orders"), replace: false, changes: set(settings) });
    world.restart();
    outcome
}

#[test]
fn settings_change_together_or_not_at_all() {
    let mut world = World::with_orders(1);
    alter(&mut world, &[("retention.ms", "5"), ("retention.bytes", "6"), ("max.message.bytes", "7")]).unwrap();
    assert_refused(alter(&mut world, &[("retention.ms", "9"), ("size", "1")]), InvalidSetting, "no setting \"size\"");
    let settings = world.topic("orders").settings;
    assert_eq!(settings.retention(), Retention { age: Some(5), bytes: Some(6) });
    assert_eq!(settings.rules().batch_bytes, Some(7));
}

#[test]
fn a_retention_has_one_value_by_either_name() {
    let mut world = World::with_orders(1);
    alter(&mut world, &[("retention.ms", "0")]).unwrap();
    world.submit(|write| SetRetention { write, name: name("orders"), age: Some(None), bytes: Some(Some(8)) }).unwrap();
    let settings = world.topic("orders").settings;
    assert_eq!(["retention.ms", "retention.bytes"].map(|it| settings.declared(it)), [None, Some("8".into())]);

    alter(&mut world, &[("retention.bytes", "-1")]).unwrap();
    assert_eq!(world.topic("orders").settings.retention(), Retention::default());
}

#[test]
fn the_cleanup_policy_decides_whether_compaction_and_retention_apply() {
    let mut world = World::with_orders(1);
    for (policy, compacts, age) in
        [("compact", true, None), ("compact,delete", true, Some(5)), ("delete", false, Some(5)), ("", false, None)]
    {
        alter(&mut world, &[("cleanup.policy", policy), ("retention.ms", "5")]).unwrap();
        let settings = world.topic("orders").settings;
        let applied = (settings.compaction().is_some(), settings.rules().needs_keys, settings.retention().age);
        assert_eq!(applied, (compacts, compacts, age), "{policy}");
    }
}

#[test]
fn compaction_has_the_defaults_of_kafka_and_takes_each_of_its_settings() {
    let (mut world, millis) = (World::with_orders(1), Duration::from_millis);
    alter(&mut world, &[("cleanup.policy", "compact")]).unwrap();
    let defaults =
        Compaction { tombstone_retention: millis(86_400_000), min_lag: millis(0), max_lag: None, dirty_ratio: 0.5 };
    assert_eq!(world.topic("orders").settings.compaction(), Some(defaults));

    let lags = [("min.compaction.lag.ms", "2"), ("max.compaction.lag.ms", "3")];
    alter(&mut world, &[("delete.retention.ms", "1"), ("min.cleanable.dirty.ratio", "0.0001"), lags[0], lags[1]])
        .unwrap();
    assert_refused(alter(&mut world, &[("min.compaction.lag.ms", "4")]), InvalidSetting, "max.compaction.lag.ms");
    let set = Compaction {
        tombstone_retention: millis(1),
        min_lag: millis(2),
        max_lag: Some(millis(3)),
        dirty_ratio: 0.0001,
    };
    assert_eq!(world.topic("orders").settings.compaction(), Some(set));
}

#[test]
fn a_limit_on_a_compacted_topic_applies_and_wakes_no_other() {
    let mut world = World::with_orders(1);
    alter(&mut world, &[("cleanup.policy", "compact"), ("retention.ms", "5")]).unwrap();
    world.submit(|write| SetRetention { write, name: name("orders"), age: None, bytes: Some(Some(8)) }).unwrap();
    let settings = world.topic("orders").settings;
    assert_eq!(settings.retention(), Retention { age: None, bytes: Some(8) });
    assert_eq!(settings.declared("cleanup.policy").unwrap(), "compact,delete");
}

#[test]
fn a_fraction_reads_back_as_java_spells_it() {
    let mut world = World::with_orders(1);
    for (given, read) in [("1", "1.0"), (".250", "0.25"), ("0.0001", "1.0E-4"), ("0", "0.0")] {
        alter(&mut world, &[("min.cleanable.dirty.ratio", given)]).unwrap();
        assert_eq!(world.topic("orders").settings.declared("min.cleanable.dirty.ratio").unwrap(), read);
    }
}

#[test]
fn no_change_of_the_replicas_breaks_the_promise_of_min_insync_replicas() {
    let mut world = World::with_shards(&[1; 5]);
    let settings = vec![("min.insync.replicas".to_owned(), "3".to_owned())];
    let topic = CreateTopic { replicas: Some(5), ..creation(world.write(), name("orders"), 1) };
    let declare = DeclareTopic { topic, settings, nodes: Vec::new() };
    let created = world.call(declare.clone()).unwrap();
    assert_eq!(world.call(declare), Ok(created), "a retry gets the first answer");
    let narrowed = world.submit(|write| SetReplicas { write, name: name("orders"), replicas: 3 });
    assert_refused(narrowed, InvalidSetting, "once 2 hold it");

    let mut alone = World::with_shards(&[1]);
    alone.create_topic("orders", 1).unwrap();
    assert_refused(alter(&mut alone, &[("min.insync.replicas", "3")]), InvalidSetting, "a write to 3 replicas");
}

#[test]
fn a_nodes_rate_ranks_above_that_for_all_and_survives_a_snapshot() {
    let mut world = World::with_shards(&[1, 1]);
    let mut limit = |node: Option<u32>, rate| {
        let changes = set(&[("leader.replication.throttled.rate", rate)]);
        world.submit(|write| AlterNode { write, node: node.map(NodeId), replace: false, changes })
    };
    limit(None, "10").and(limit(Some(2), "20")).unwrap();
    assert_refused(limit(Some(3), "30"), NodeNotFound, "no node 3");
    world.restart();
    assert_eq!([1, 2].map(|node| world.view().nodes.settings.move_rate(NodeId(node))), [Some(10), Some(20)]);
}
