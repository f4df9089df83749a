//! ACLs. A test writes one as `ada read topic orders`, where a final `+` makes the name a prefix. A denial starts
//! with `!`.

use corelog_protocol::ErrorCode;
use corelog_protocol::messages::{AlterUser, CreateStream, ListAcls, ListUsers};
use corelog_tests::{Wire, produce, unaltered};
use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::create_topics_request::CreatableTopic;
use kafka_protocol::messages::delete_acls_request::DeleteAclsFilter;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig};
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::offset_fetch_request::{OffsetFetchRequestGroup, OffsetFetchRequestTopics};
use kafka_protocol::messages::*;

use super::*;

const OPERATIONS: [&str; 13] = [
    "unknown",
    "any",
    "all",
    "read",
    "write",
    "create",
    "delete",
    "alter",
    "describe",
    "cluster-action",
    "describe-configs",
    "alter-configs",
    "idempotent-write",
];
const TYPES: [&str; 6] = ["unknown", "any", "topic", "group", "cluster", "transactional-id"];
const MATCH: i8 = 2;
const LITERAL: i8 = 3;
const PREFIXED: i8 = 4;
const DENY: i8 = 2;
const ALLOW: i8 = 3;

fn acl(written: &str) -> AclCreation {
    let (permission, written) = written.strip_prefix('!').map_or((ALLOW, written), |rest| (DENY, rest));
    let [user, operation, kind, name] = written.split(' ').collect::<Vec<_>>()[..] else { panic!("{written}") };
    let number = |names: &[&str], name| names.iter().position(|it| *it == name).unwrap() as i8;
    AclCreation::default()
        .with_principal(text(&format!("User:{user}")))
        .with_host(text("*"))
        .with_operation(number(&OPERATIONS, operation))
        .with_permission_type(permission)
        .with_resource_type(number(&TYPES, kind))
        .with_resource_name(text(name.trim_end_matches('+')))
        .with_resource_pattern_type(if name.ends_with('+') { PREFIXED } else { LITERAL })
}

fn written(principal: &str, (permission, operation): (i8, i8), kind: i8, name: &str, pattern: i8) -> String {
    let (user, prefixed) = (principal.strip_prefix("User:").unwrap(), if pattern == PREFIXED { "+" } else { "" });
    let denial = if permission == DENY { "!" } else { "" };
    format!("{denial}{user} {} {} {name}{prefixed}", OPERATIONS[operation as usize], TYPES[kind as usize])
}

fn anything() -> DeleteAclsFilter {
    let nameless = DeleteAclsFilter::default().with_resource_name_filter(None).with_principal_filter(None);
    let nameless = nameless.with_host_filter(None);
    nameless.with_resource_type_filter(1).with_pattern_type_filter(1).with_operation(1).with_permission_type(1)
}

fn exactly(written: &str) -> DeleteAclsFilter {
    let acl = acl(written);
    anything()
        .with_principal_filter(Some(acl.principal))
        .with_operation(acl.operation)
        .with_resource_type_filter(acl.resource_type)
        .with_resource_name_filter(Some(acl.resource_name))
        .with_pattern_type_filter(acl.resource_pattern_type)
}

fn produce_natively(world: &World, mut wire: Wire) -> Result<(), ErrorCode> {
    let request = produce(world.placement(TOPIC, 0).group, batch(&["a"], None));
    world.ok(wire.call(request)).partitions.remove(0).map(drop).map_err(|error| error.code)
}

impl Connection<'_> {
    fn create_acls(&mut self, acls: Vec<AclCreation>) -> Vec<i16> {
        let results = self.call(CreateAclsRequest::default().with_creations(acls), 3).results;
        assert!(results.iter().all(|it| (it.error_code == 0) == it.error_message.is_none()), "a refusal says why");
        results.iter().map(|result| result.error_code).collect()
    }

    #[track_caller]
    pub(super) fn allow(&mut self, acls: &[&str]) {
        assert_eq!(self.create_acls(acls.iter().copied().map(acl).collect()), vec![0; acls.len()]);
    }

    /// In the order of the text.
    fn acls(&mut self, filter: DeleteAclsFilter) -> Result<Vec<String>, i16> {
        let request = DescribeAclsRequest::default()
            .with_resource_type_filter(filter.resource_type_filter)
            .with_resource_name_filter(filter.resource_name_filter)
            .with_pattern_type_filter(filter.pattern_type_filter)
            .with_principal_filter(filter.principal_filter)
            .with_host_filter(filter.host_filter);
        let response =
            self.call(request.with_operation(filter.operation).with_permission_type(filter.permission_type), 2);
        let mut found = Vec::new();
        for on in &response.resources {
            for it in &on.acls {
                assert_eq!(it.host.as_str(), "*");
                let what = (it.permission_type, it.operation);
                found.push(written(&it.principal, what, on.resource_type, &on.resource_name, on.pattern_type));
            }
        }
        found.sort();
        if response.error_code == 0 { Ok(found) } else { Err(response.error_code) }
    }

    fn delete_acls(&mut self, filter: DeleteAclsFilter) -> Result<Vec<(String, i16)>, i16> {
        let result = self.call(DeleteAclsRequest::default().with_filters(vec![filter]), 1).filter_results.remove(0);
        let found = result.matching_acls.iter().map(|it| {
            let what = (it.permission_type, it.operation);
            (written(&it.principal, what, it.resource_type, &it.resource_name, it.pattern_type), it.error_code)
        });
        if result.error_code == 0 { Ok(found.collect()) } else { Err(result.error_code) }
    }

    fn may_create(&mut self, name: &str) -> bool {
        let new = CreatableTopic::default().with_name(topic(name)).with_num_partitions(1).with_replication_factor(1);
        is_allowed(self.call(CreateTopicsRequest::default().with_topics(vec![new]), 5).topics[0].error_code)
    }

    /// Tries all that Kafka lets a client do to a topic, and deletes it last.
    fn abilities(&mut self, name: &str) -> Vec<&'static str> {
        let named = MetadataRequestTopic::default().with_name(Some(topic(name)));
        let describe = MetadataRequest::default().with_topics(Some(vec![named]));
        let grown = CreatePartitionsTopic::default().with_name(topic(name)).with_count(2).with_assignments(None);
        let grow = CreatePartitionsRequest::default().with_topics(vec![grown]);
        let setting = AlterableConfig::default().with_name(text("retention.ms")).with_value(Some(text("99999999")));
        let resource = AlterConfigsResource::default().with_resource_type(2).with_resource_name(text(name));
        let set = IncrementalAlterConfigsRequest::default().with_resources(vec![resource.with_configs(vec![setting])]);
        let delete = DeleteTopicsRequest::default().with_topic_names(vec![topic(name)]);
        let settings = DescribeConfigsResource::default().with_resource_type(2).with_resource_name(text(name));
        let settings = DescribeConfigsRequest::default().with_resources(vec![settings]);
        let tried = [
            ("describe", is_allowed(self.call(describe, 9).topics[0].error_code)),
            ("write", self.may_produce(name)),
            ("read", self.may_fetch(name)),
            ("create", self.may_create(&format!("{name}-new"))),
            ("alter", is_allowed(self.call(grow, 2).results[0].error_code)),
            ("describe-configs", is_allowed(self.call(settings, 4).results[0].error_code)),
            ("alter-configs", is_allowed(self.call(set, 1).responses[0].error_code)),
            ("delete", is_allowed(self.call(delete, 4).responses[0].error_code)),
        ];
        tried.into_iter().filter(|(_, is_allowed)| *is_allowed).map(|(ability, _)| ability).collect()
    }
}

#[test]
fn each_operation_allows_what_it_does_in_kafka_and_nothing_once_it_is_deleted() {
    let world = secured(1);
    let (mut root, mut ada) = (Connection::of(&world, "root"), Connection::of(&world, "ada"));
    let cases: [(&str, &[&str]); 14] = [
        ("describe-configs topic NAME", &["describe-configs"]),
        ("describe topic NAME+", &["describe"]),
        ("read topic NAME+", &["describe", "read"]),
        ("write topic NAME", &["describe", "write"]),
        ("write topic *", &["describe", "write"]),
        ("create topic NAME+", &["create"]),
        ("alter topic NAME+", &["describe", "alter"]),
        ("alter-configs topic NAME+", &["describe-configs", "alter-configs"]),
        ("delete topic NAME+", &["describe", "delete"]),
        (
            "all topic NAME+",
            &["describe", "write", "read", "create", "alter", "describe-configs", "alter-configs", "delete"],
        ),
        ("all group *", &[]),
        ("describe cluster kafka-cluster", &[]),
        ("alter cluster kafka-cluster", &[]),
        ("all cluster kafka-cluster", &["create"]),
    ];
    for (number, (allowed, abilities)) in cases.into_iter().enumerate() {
        let (name, other) = (format!("t{number}-"), format!("t{number}-other"));
        [&name, &other].into_iter().for_each(|name| world.create_topic(name, 1));
        let allowed = format!("ada {}", allowed.replace("NAME", &name));
        root.allow(&[&allowed]);
        assert_eq!(ada.abilities(&name), abilities, "{allowed}");
        assert_eq!(root.delete_acls(exactly(&allowed)), Ok(vec![(allowed.clone(), 0)]));
        assert_eq!(ada.abilities(&other), [""; 0], "{allowed}");
    }
}

#[test]
fn acls_read_back_as_declared_at_every_node_and_after_a_restart() {
    let world = cluster(2, &[1, 1, 1], World::secure);
    let declared = [
        "!* alter topic pay+",
        "app create topic orders",
        "app describe topic orders",
        "app idempotent-write cluster kafka-cluster",
        "app write topic orders",
        "bob all topic *",
        "bob describe-configs topic ord+",
        "bob read group *",
        "bob read group billing+",
    ];
    Connection::of(&world, "root").allow(&declared);
    for node in [2, 3] {
        let mut root = Connection::plain(&world, node, "root", &password_of("root")).unwrap();
        assert_eq!(root.acls(anything()).unwrap(), declared);
    }
    [1, 2, 3].into_iter().for_each(|node| world.stop(node));
    world.start_all();
    let mut root = Connection::of(&world, "root");
    assert_eq!(root.acls(anything()).unwrap(), declared);

    let orders = anything().with_resource_type_filter(2).with_resource_name_filter(Some(text("orders")));
    let applying = [1, 2, 4, 5, 6].map(|position| declared[position]);
    assert_eq!(root.acls(orders.clone().with_pattern_type_filter(MATCH)).unwrap(), applying);
    assert_eq!(root.acls(orders).unwrap(), applying[..3]);
    assert_eq!(
        root.acls(anything().with_pattern_type_filter(PREFIXED)).unwrap(),
        [declared[0], declared[6], declared[8]]
    );
    assert_eq!(root.acls(anything().with_permission_type(DENY)).unwrap(), [declared[0]]);
    assert_eq!(root.acls(anything().with_operation(0)), Err(Kafka::InvalidRequest.code()));
    assert_eq!(world.write(|_| ListUsers { after: None }).unwrap().items.len(), 1, "an ACL makes no user");
}

#[test]
fn an_acl_that_cannot_be_enforced_is_refused_and_changes_nothing() {
    let world = secured(3);
    let mut root = Connection::of(&world, "root");
    let good = || acl("eve read topic orders");
    let inexact = vec![
        good().with_permission_type(1),
        good().with_host(text("192.0.2.1")),
        good().with_principal(text("Group:eve")),
        good().with_resource_pattern_type(MATCH),
        acl("CN=eve read topic orders"),
        acl("!root read topic orders"),
        acl("eve any topic orders"),
        acl("eve read topic *+"),
        acl("eve read topic +"),
        acl("eve read topic shop/orders"),
        acl("eve write transactional-id a"),
        acl("eve cluster-action cluster kafka-cluster"),
        acl("eve alter cluster another"),
    ];
    let mut expected = vec![Kafka::InvalidRequest.code(); inexact.len()];
    expected.push(0);
    assert_eq!(root.create_acls([inexact, vec![acl("ada read topic orders")]].concat()), expected);
    assert_eq!(root.acls(anything()).unwrap(), ["ada read topic orders"]);
}

#[test]
fn a_denial_beats_a_permission_on_both_ports_until_it_is_deleted() {
    let world = secured(4);
    world.grant("ada", &["manage stream:default"]);
    let (mut root, mut ada) = (Connection::of(&world, "root"), Connection::of(&world, "ada"));
    assert_eq!(root.acls(anything()), Ok(Vec::new()), "a permission is no ACL");

    root.allow(&["!* write topic ord+", "ada write topic orders"]);
    assert!(ada.may_fetch(TOPIC) && !ada.may_produce(TOPIC) && root.may_produce(TOPIC));
    assert_eq!(produce_natively(&world, world.wire_as("ada", 1, 0)), Err(ErrorCode::Denied));

    assert_eq!(root.delete_acls(anything()).unwrap().len(), 2);
    assert!(ada.may_produce(TOPIC));
    assert_eq!(produce_natively(&world, world.wire_as("ada", 1, 0)), Ok(()));
}

#[test]
fn the_names_in_an_acl_are_those_that_its_user_sees() {
    let world = secured(5);
    world.write(|write| CreateStream { write, name: "shop".into() }).unwrap();
    world.create_topic("shop/orders", 1);
    world.write(|write| AlterUser { home: Some("shop".into()), ..unaltered(write, "ada") }).unwrap();
    Connection::of(&world, "root").allow(&["ada write topic *"]);
    assert!(Connection::of(&world, "ada").may_produce(TOPIC));
    let stored = world.write(|_| ListAcls { after: None }).unwrap().items;
    assert_eq!(Vec::from_iter(stored.iter().map(ToString::to_string)), ["allow ada produce on topic:shop/*"]);

    world.write(|write| AlterUser { home: Some("default".into()), ..unaltered(write, "ada") }).unwrap();
    assert!(!Connection::of(&world, "ada").may_produce(TOPIC));
    assert_eq!(Connection::of(&world, "root").acls(anything()), Ok(Vec::new()));
}

#[test]
fn only_who_may_alter_the_cluster_changes_acls_and_each_attempt_is_audited() {
    let world = secured(6);
    world.grant("ada", &["describe cluster", "manage stream:*"]);
    let (mut root, mut ada) = (Connection::of(&world, "root"), Connection::of(&world, "ada"));
    changes();
    assert_eq!(ada.acls(anything()), Err(DENIED));
    assert_eq!(ada.create_acls(vec![acl("ada all cluster kafka-cluster"), acl("eve read topic a")]), [DENIED; 2]);
    assert_eq!(ada.delete_acls(anything()), Err(DENIED));
    let lines = changes();
    assert!(
        lines.len() == 2 && lines.iter().all(|it| it.contains("user=\"ada\"") && it.contains("Denied")),
        "{lines:?}"
    );

    root.allow(&["ada describe cluster kafka-cluster"]);
    assert!(ada.acls(anything()).is_ok() && ada.delete_acls(anything()) == Err(DENIED));
    root.allow(&["ada alter cluster kafka-cluster"]);
    changes();
    ada.allow(&["eve create topic a"]);
    ada.delete_acls(exactly("eve create topic a")).unwrap();
    let lines = changes();
    assert_eq!(lines.len(), 2, "{lines:?}");
    for (line, operation) in lines.iter().zip(["CreateAcls", "DeleteAcls"]) {
        assert!(line.contains(&format!("user=\"ada\" operation={operation}")) && line.contains("done"), "{line}");
        assert!(line.contains("allow eve create on topic:a"), "{line}");
    }
}

#[test]
fn each_denied_change_to_a_topic_is_audited() {
    let world = secured(10);
    let mut ada = Connection::of(&world, "ada");
    changes();
    assert_eq!(ada.abilities(TOPIC), [""; 0]);
    let lines = changes();
    assert_eq!(lines.len(), 4, "{lines:?}");
    for (line, operation) in lines.iter().zip(["CreateTopic", "AddPartitions", "AlterTopic", "DeleteTopic"]) {
        let start = format!("user=\"ada\" operation={operation} what=\"topic orders");
        assert!(line.contains(&start) && line.contains("Denied"), "{line}");
    }
}

#[test]
fn authorized_operations_follow_the_acls() {
    let world = secured(7);
    let operations = |user| {
        let request = MetadataRequest::default().with_topics(None).with_include_topic_authorized_operations(true);
        let response = Connection::of(&world, user).call(request.with_include_cluster_authorized_operations(true), 10);
        let named = |bits: i32| Vec::from_iter((0..13).filter(|bit| bits & 1 << bit != 0).map(|bit| OPERATIONS[bit]));
        [response.topics[0].topic_authorized_operations, response.cluster_authorized_operations]
            .map(|it| named(it).join(" "))
    };
    let allowed = ["ada write topic orders", "ada create topic orders", "ada idempotent-write cluster kafka-cluster"];
    Connection::of(&world, "root").allow(&allowed);
    assert_eq!(operations("ada"), ["write create describe", "idempotent-write"]);
    let all = [
        "read write create delete alter describe describe-configs alter-configs",
        "create alter describe cluster-action describe-configs alter-configs idempotent-write",
    ];
    assert_eq!(operations("root"), all);
}

#[test]
fn a_group_and_a_brokers_settings_take_their_own_acls() {
    let world = secured(9);
    let (mut root, mut ada) = (Connection::of(&world, "root"), Connection::of(&world, "ada"));
    let group = || GroupId(text("Order Service"));
    let mut codes = || {
        let broker = DescribeConfigsResource::default().with_resource_type(4).with_resource_name(text("1"));
        let join = ConsumerGroupHeartbeatRequest::default().with_group_id(group()).with_member_id(text("m"));
        let join = join.with_rebalance_timeout_ms(60_000).with_topic_partitions(Some(Vec::new()));
        [
            ada.call(FindCoordinatorRequest::default().with_key(group().0), 3).error_code,
            ada.call(join.with_subscribed_topic_names(Some(vec![topic(TOPIC)])), 1).error_code,
            ada.call(DeleteGroupsRequest::default().with_groups_names(vec![group()]), 2).results[0].error_code,
            ada.call(DescribeConfigsRequest::default().with_resources(vec![broker]), 4).results[0].error_code,
        ]
    };
    let [on_group, on_topic] = [Kafka::GroupAuthorizationFailed, Kafka::TopicAuthorizationFailed].map(|it| it.code());
    assert_eq!(codes(), [on_group, on_group, on_group, DENIED]);
    assert_eq!(root.create_acls(vec![acl("ada read group g").with_resource_name(group().0)]), [0]);
    assert_eq!(codes(), [0, on_topic, on_group, DENIED]);
    root.allow(&["ada read topic orders", "ada delete group Order+", "ada describe-configs cluster kafka-cluster"]);
    assert_eq!(codes(), [0, 0, Kafka::NonEmptyGroup.code(), 0]);
}

#[test]
fn a_cluster_without_logins_allows_what_is_not_denied() {
    let world = cluster(8, &[1], |_| ());
    world.create_topic(TOPIC, 1);
    let mut anyone = Connection::open(&world, 1);
    anyone.allow(&["ada read topic orders", "!ada all topic *"]);
    assert!(anyone.may_produce(TOPIC) && anyone.may_fetch(TOPIC));

    anyone.allow(&["!ANONYMOUS write topic orders", "!* all cluster kafka-cluster"]);
    assert!(!anyone.may_produce(TOPIC) && anyone.may_fetch(TOPIC));
    assert_eq!(produce_natively(&world, world.wire(1, 0)), Err(ErrorCode::Denied));
    assert_eq!(anyone.create_acls(vec![acl("bob read topic orders")]), [DENIED]);

    world.stop(1);
    world.start_all();
    let mut anyone = Connection::open(&world, 1);
    assert!(!anyone.may_produce(TOPIC));
    assert_eq!(anyone.delete_acls(anything()).unwrap().len(), 4);
    assert!(anyone.may_produce(TOPIC));
}

#[test]
fn a_member_that_may_only_describe_a_topic_fails_when_it_fetches() {
    let world = secured(11);
    Connection::of(&world, "root").allow(&["ada read group g", "ada describe topic orders"]);
    let (mut ada, group) = (Connection::of(&world, "ada"), GroupId(text("g")));
    let join = ConsumerGroupHeartbeatRequest::default().with_group_id(group.clone()).with_member_id(text("m"));
    let join = join.with_rebalance_timeout_ms(60_000).with_topic_partitions(Some(Vec::new()));
    let joined = ada.call(join.with_subscribed_topic_names(Some(vec![topic(TOPIC)])), 1);
    assert_eq!((joined.error_code, joined.assignment.map(|it| it.topic_partitions.len())), (0, Some(1)));

    let orders = OffsetFetchRequestTopics::default().with_name(topic(TOPIC)).with_partition_indexes(vec![0]);
    let asked = OffsetFetchRequestGroup::default().with_group_id(group).with_topics(Some(vec![orders]));
    let asked = asked.with_member_id(Some(text("m"))).with_member_epoch(joined.member_epoch);
    let offsets = ada.call(OffsetFetchRequest::default().with_groups(vec![asked]), 9).groups.remove(0);
    assert_eq!((offsets.error_code, offsets.topics[0].partitions[0].error_code), (0, 0));
    assert!(!ada.may_fetch(TOPIC));
}
