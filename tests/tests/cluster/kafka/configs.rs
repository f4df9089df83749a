//! The settings of topics and brokers: how they are checked, changed and read back.

use corelog_protocol::messages::Formats;
use corelog_tests::{millis, secs};
use kafka_protocol::ResponseError::{InvalidConfig, InvalidRequest, UnknownTopicOrPartition, UnsupportedVersion};
use kafka_protocol::messages::alter_configs_request::{AlterConfigsResource, AlterableConfig};
use kafka_protocol::messages::{AlterConfigsRequest, ListConfigResourcesRequest};

use super::admin::*;
use super::{TOPIC, cluster, two_shards};

#[test]
fn a_repartition_topic_of_kafka_streams_reads_back_as_declared_at_every_node_after_a_restart() {
    let world = cluster(60, &[1, 2, 1], |_| ());
    let settings = [
        ("cleanup.policy", "delete"),
        ("message.timestamp.type", "CreateTime"),
        ("retention.ms", "-1"),
        ("segment.bytes", "52428800"),
    ];
    assert_eq!(Admin::connect(&world, 2).create(topic(TOPIC, &settings)), Ok(()));
    world.nodes().for_each(|node| world.stop(node));
    world.start_all();
    for node in world.nodes() {
        assert_eq!(
            Admin::connect(&world, node).declared(TOPIC),
            settings.map(|(name, value)| format!("{name}={value}"))
        );
    }
    for version in [3, 4] {
        let described = Admin::connect(&world, 1).describe(ORDERS, version);
        let segment = described.iter().find(|it| it.name.as_str() == "segment.bytes").unwrap();
        let synonyms = segment.synonyms.iter().map(|it| (it.name.as_str(), it.value.as_deref().unwrap(), it.source));
        assert_eq!(
            Vec::from_iter(synonyms),
            [("segment.bytes", "52428800", 1), ("log.segment.bytes", "1073741824", 5)]
        );
        assert_eq!((segment.config_type, segment.read_only), (3, false));
    }
}

#[test]
fn all_that_is_described_can_be_declared() {
    let world = two_shards(61);
    let mut admin = Admin::connect(&world, 1);
    let described = admin.describe(ORDERS, 4);
    let settings: Vec<_> = described.iter().map(|it| (it.name.as_str(), it.value.as_deref().unwrap())).collect();
    assert_eq!(admin.create(topic("copy", &settings)), Ok(()));
    assert_eq!(admin.declared("copy"), Vec::from_iter(settings.iter().map(|(name, value)| format!("{name}={value}"))));
}

#[test]
fn a_value_that_kafka_refuses_or_that_promises_more_than_is_kept_changes_nothing() {
    let world = cluster(62, &[1, 1, 1], |_| ());
    world.create_topic(TOPIC, 1);
    let mut admin = Admin::connect(&world, 1);
    let refused = [
        ("segment.size", "1"),
        ("segment.bytes", "1000"),
        ("segment.ms", "soon"),
        ("retention.ms", "-2"),
        ("compression.type", "LZ4"),
        ("min.cleanable.dirty.ratio", "1.5"),
        ("leader.replication.throttled.replicas", "0"),
        ("cleanup.policy", "delete,shred"),
        ("min.insync.replicas", "3"),
        ("max.message.bytes", "8388609"),
        ("remote.storage.enable", "true"),
    ];
    for (validate_only, (name, value)) in [true, false].into_iter().flat_map(|only| refused.map(|it| (only, it))) {
        admin.validate_only = validate_only;
        assert_eq!(admin.create(topic("other", &[(name, value)])), Err(InvalidConfig), "{name}");
        assert_eq!(admin.alter(ORDERS, &[("flush.ms", SET, "5"), (name, SET, value)]), Err(InvalidConfig), "{name}");
    }
    assert_eq!(admin.alter(ORDERS, &[("flush.ms", APPEND, "5")]), Err(InvalidConfig));
    assert_eq!(admin.alter(ORDERS, &[("flush.ms", SET, "5"), ("flush.ms", SET, "6")]), Err(InvalidRequest));
    assert_eq!(admin.alter((ORDERS.0, "other"), &[("flush.ms", SET, "5")]), Err(UnknownTopicOrPartition));
    admin.validate_only = true;
    assert_eq!(admin.alter(ORDERS, &[("flush.ms", SET, "5")]), Ok(()));
    assert_eq!(admin.declared(TOPIC), [""; 0]);
}

#[test]
fn settings_are_set_extended_reduced_deleted_and_replaced() {
    let world = two_shards(63);
    let (mut admin, throttled) = (Admin::connect(&world, 1), "leader.replication.throttled.replicas");
    admin
        .alter(ORDERS, &[("preallocate", SET, " TRUE "), (throttled, APPEND, "0:1, 1:1"), ("flush.ms", SET, "7")])
        .unwrap();
    admin.alter(ORDERS, &[(throttled, SUBTRACT, "0:1"), ("flush.ms", DELETE, ""), ("no.such", DELETE, "")]).unwrap();
    assert_eq!(admin.declared(TOPIC), [&format!("{throttled}=1:1"), "preallocate=true"]);

    let config = AlterableConfig::default().with_name("segment.ms".into()).with_value(Some("9".into()));
    let resource = AlterConfigsResource::default().with_resource_type(ORDERS.0).with_resource_name(TOPIC.into());
    admin.call(AlterConfigsRequest::default().with_resources(vec![resource.with_configs(vec![config])]), 2);
    assert_eq!(admin.declared(TOPIC), ["segment.ms=9"]);
}

#[test]
fn a_retention_of_zero_deletes_all_unless_the_cleanup_policy_is_empty() {
    let world = cluster(64, &[1, 1, 1], |_| ());
    world.create_topic(TOPIC, 1);
    world.produce(TOPIC, 0, &["kept"]);
    let mut admin = Admin::connect(&world, 1);
    admin.alter(ORDERS, &[("cleanup.policy", SUBTRACT, "delete"), ("retention.ms", SET, "0")]).unwrap();
    world.run_for(secs(3));
    assert_eq!(world.values(TOPIC, 0), ["kept"]);

    admin.alter(ORDERS, &[("cleanup.policy", DELETE, "")]).unwrap();
    world.run_for(millis(1500));
    assert_eq!(world.values(TOPIC, 0), [""; 0]);
    assert_eq!(admin.declared(TOPIC), ["retention.ms=0"]);
}

#[test]
fn a_brokers_own_value_ranks_above_that_for_all_brokers() {
    let world = cluster(65, &[1, 1, 1], |_| ());
    let (rate, [mut first, mut second]) =
        ("leader.replication.throttled.rate", [1, 2].map(|it| Admin::connect(&world, it)));
    let (all, one, two) = ((4, ""), (4, "1"), (4, "2"));
    assert_eq!(first.alter(one, &[(rate, DELETE, "")]), Ok(()));
    first.alter(all, &[(rate, SET, "5000")]).unwrap();
    first.alter(one, &[(rate, SET, "1000")]).unwrap();
    assert_eq!(first.with_source(one, 2), [format!("{rate}=1000")]);
    assert_eq!(second.with_source(two, 3), [format!("{rate}=5000")]);
    assert_eq!(second.describe(all, 4).len(), 1);

    assert_eq!(first.alter(two, &[(rate, SET, "1")]), Err(InvalidRequest));
    assert_eq!(first.alter(one, &[("log.retention.ms", SET, "1")]), Err(InvalidRequest));
}

#[test]
fn the_resources_that_have_settings_are_listed_by_type() {
    let world = two_shards(66);
    let mut admin = Admin::connect(&world, 1);
    let mut list = |types: &[i8], version| {
        let listed = admin.call(ListConfigResourcesRequest::default().with_resource_types(types.into()), version);
        Vec::from_iter(listed.config_resources.iter().map(|it| format!("{} {}", it.resource_type, it.resource_name)))
    };
    assert_eq!(list(&[], 1), ["4 1", "2 orders"]);
    assert_eq!(list(&[2], 1), ["2 orders"]);
    assert_eq!(list(&[], 0), [""; 0]);
}

#[test]
fn during_an_upgrade_only_the_retention_can_differ_from_the_defaults() {
    let world = cluster(67, &[1], |world| world.config_mut(1).tuning.formats = Formats { oldest: 1, newest: 1 });
    let mut admin = Admin::connect(&world, 1);
    assert_eq!(admin.create(topic(TOPIC, &[("segment.ms", "5")])), Err(UnsupportedVersion));
    admin.create(topic(TOPIC, &[("cleanup.policy", "delete"), ("retention.ms", "9000")])).unwrap();
    admin.alter(ORDERS, &[("retention.ms", SET, "-1"), ("retention.bytes", SET, "4096")]).unwrap();
    assert_eq!(admin.alter(ORDERS, &[("retention.ms", SET, "0")]), Err(UnsupportedVersion));
    assert_eq!(admin.alter((4, "1"), &[("leader.replication.throttled.rate", DELETE, "")]), Ok(()));
    assert_eq!(admin.declared(TOPIC), ["retention.bytes=4096"]);
}
