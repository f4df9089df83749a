//! What one user can learn of another's requests, and of topics that it may not see.

use super::*;

#[test]
fn an_answer_is_remembered_for_its_user_alone() {
    let mut world = World::secured();
    let [ada, bob] = ["ada", "bob"].map(|user| world.add_user(user, &[&format!("manage stream:{user}")]));
    let write = world.write();
    let create = |name: &str| CreateStream { write, name: name.into() };
    let first = world.send(ada, |_| create("ada")).unwrap();
    world.restart();

    assert_ne!(world.send(bob, |_| create("bob")).unwrap(), first);
    assert_eq!(world.send(ada, |_| create("ada")), Ok(first));
}

#[test]
fn a_repeated_join_is_recognised_for_its_user_alone() {
    let mut world = World::secured();
    world.by_root(|write| creation(write, name("orders"), 1)).unwrap();
    let [ada, bob] = ["ada", "bob"].map(|user| world.add_user(user, &["consume stream:default"]));
    let join = world.join_request(&["orders"]);
    let session = world.send(ada, |_| join.clone()).unwrap();
    world.send(ada, |write| LeaveConsumerGroup { write, session }).unwrap();

    assert_ne!(world.send(bob, |_| join.clone()).unwrap(), session);
    assert_eq!(world.send(ada, |_| join.clone()), Ok(session));
}

/// A subscription or an assignment of Kafka's consumers, in which `each` follows each topic.
fn layout(topics: &[&str], each: &[u8], user_data: &[u8]) -> Vec<u8> {
    let named = topics.iter().flat_map(|topic| [&[0, topic.len() as u8], topic.as_bytes(), each].concat());
    [0, 0, 0, 0, 0, topics.len() as u8].into_iter().chain(named).chain(user_data.iter().copied()).collect()
}

#[test]
fn the_description_of_a_classic_member_names_only_topics_that_the_caller_may_see() {
    let mut world = World::secured();
    let ada = world.add_user("ada", &["describe group:billing", "describe topic:orders"]);
    let (partition, user_data, none) = (b"\0\0\0\x01\0\0\0\x07", b"\0\0\0\x06secret", [0xff; 4]);
    let member = ClassicMember {
        id: "m".into(),
        user: USER,
        instance: None,
        client: "c".into(),
        session_timeout_ms: 1000,
        rebalance_timeout_ms: 1000,
        metadata: layout(&["orders", "secret"], &[], user_data),
        assignment: layout(&["secret", "orders"], partition, user_data),
        partitions: Vec::new(),
    };
    let (kind, assignor, leader, members) = ("consumer".into(), "range".into(), "m".into(), vec![member.clone()]);
    let generation = Some(ClassicGeneration { number: 1, kind, assignor, leader, members });
    world
        .apply(RecordGeneration { name: name("billing"), group: None, generation, hosts: Vec::new(), empty: None })
        .unwrap();

    let root = world.login(ROOT_USER);
    let mut shown = |to| {
        let group = world.send(to, |_| DescribeConsumerGroup { name: name("billing") }).unwrap();
        group.members[0].kafka.clone().map(|member| (member.metadata, member.assignment)).unwrap()
    };
    assert_eq!(shown(ada), (layout(&["orders"], &[], &none), layout(&["orders"], partition, &none)));
    assert_eq!(shown(root), (member.metadata, member.assignment));
}

#[test]
fn an_answer_from_before_the_switch_serves_its_retry_and_is_forgotten_an_hour_later() {
    let mut world = World::upgrading();
    world.send(Principal::NODE, |_| seed("root", false)).unwrap();
    let create = CreateStream { write: world.write(), name: "shop".into() };
    let first = world.by_root(|_| create.clone());
    world.finish_upgrade();
    assert!(world.by_root(|_| create.clone()) == first && world.metadata.needs_clock());

    world.apply(AdvanceClock {}).unwrap();
    world.restart();
    assert_refused(world.by_root(|_| create), ErrorCode::AlreadyExists, "`shop`");
    assert!(!world.metadata.needs_clock());
}

#[test]
fn a_member_needs_and_hears_of_its_own_topics_only() {
    let mut world = World::secured();
    ["log-a", "log-b", "log-c"].into_iter().for_each(|topic| _ = world.create_topic(topic, 1).unwrap());
    world.join_reading(&["log-b"]).unwrap();
    let ada = world.add_user("ada", &["consume group:billing", "consume topic:log-a", "describe topic:log-c"]);
    let join = world.join_request(&[]);
    let session = world.send(ada, |_| Subscribe { join, renewal: false, prefixes: vec![name("log-")] }).unwrap();

    let synced = world.send(ada, |_| SyncConsumerGroup { session, known: Revision(0), max_wait_ms: 0 }).unwrap();
    assert!(synced.topics.unwrap().iter().map(|topic| &topic.name).eq([&name("log-a")]));
}
