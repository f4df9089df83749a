//! The settings of topics and nodes.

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
