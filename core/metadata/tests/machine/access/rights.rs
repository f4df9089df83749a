//! What a privilege covers, and what a user gets to see.

use corelog_protocol::ErrorCode::*;
use corelog_protocol::batch::{BatchBuilder, Compression, ProducerStamp, seal};
use proptest::prelude::*;

use super::*;

const STREAMS: [&str; 3] = ["default", "shop", "shop-eu"];
const NAMES: [&str; 4] = ["a", "order", "orders", "z"];

/// Every name, as a topic and as a group that reads it, in every stream.
fn market() -> World {
    let mut world = World::secured();
    STREAMS[1..].iter().for_each(|stream| _ = world.create_stream(stream).unwrap());
    for it in STREAMS.iter().flat_map(|stream| NAMES.map(|it| format!("{stream}/{it}"))) {
        world.create_topic(&it, 1).unwrap();
        world.create_group(&it, &[&it]).unwrap();
    }
    world
}

fn part<T>(world: &World, topic: &str, ask: T) -> Part<T> {
    Part { group: world.topic(topic).partitions[0].group, ask }
}

fn refused(world: &World, by: Principal, request: impl Into<Request>) -> Vec<(usize, ErrorCode)> {
    world.view().authorize(by, &request.into(), NOW).unwrap().into_iter().map(|(at, error)| (at, error.code)).collect()
}

#[test]
fn a_scope_covers_what_it_names_and_no_more() {
    let mut world = market();
    let topics = ["order", "orders", "shop/a", "shop/order", "shop/orders", "shop-eu/orders"];
    let cases: [(_, &[usize]); 10] = [
        ("describe cluster", &[0, 1, 2, 3, 4, 5]),
        ("consume cluster", &[]),
        ("manage stream:shop*", &[0, 1]),
        ("consume stream:shop", &[0, 1, 5]),
        ("consume topic:shop/*", &[0, 1, 5]),
        ("consume topic:shop/order*", &[0, 1, 2, 5]),
        ("consume topic:shop/order", &[0, 1, 2, 4, 5]),
        ("consume topic:orders", &[0, 2, 3, 4, 5]),
        ("manage group:*", &[0, 1, 2, 3, 4, 5]),
        ("produce cluster", &[0, 1, 2, 3, 4, 5]),
    ];
    for (number, (grant, denied)) in cases.into_iter().enumerate() {
        let user = world.add_user(&number.to_string(), &[grant]);
        let find = FindOffsets { partitions: topics.map(|topic| part(&world, topic, OffsetSpec::End)).into() };
        assert_eq!(refused(&world, user, find), Vec::from_iter(denied.iter().map(|at| (*at, Denied))), "{grant}");
    }
}

#[test]
fn a_refusal_tells_nothing_of_what_is_hidden() {
    let mut world = market();
    let ada = world.add_user("ada", &["consume group:shop/a"]);
    let mut describe =
        |topic| world.send(ada, |_| DescribeTopic { name: name(topic), known: Revision(0) }).unwrap_err();
    assert_eq!(describe("shop/z").message.replace("shop/z", "none/y"), describe("none/y").message);

    let find = FindOffsets { partitions: vec![part(&world, "shop/z", OffsetSpec::End)] };
    let mut errors: Vec<_> =
        world.view().authorize(ada, &find.into(), NOW).unwrap().into_iter().map(|it| it.1).collect();
    let join = JoinConsumerGroup { name: name("shop/a"), ..world.join_request(&[]) };
    errors.push(world.send(ada, |_| join).unwrap_err());
    let session = Joined { group: ConsumerGroupId(8), member: MemberId(1) };
    errors.push(world.send(ada, |write| LeaveConsumerGroup { write, session }).unwrap_err());
    assert!(
        errors.len() == 3 && errors.iter().all(|it| it.code == Denied && !it.message.contains("shop")),
        "{errors:?}"
    );

    let group = world.send(ada, |_| DescribeConsumerGroup { name: name("shop/a") }).unwrap();
    assert!(group.summary.topics.is_empty() && group.partitions.is_empty());
    assert_eq!(world.send(ada, |_| ListConsumerGroups { after: None }).unwrap().items, [group.summary]);
}

#[test]
fn a_producer_id_is_no_use_to_another_user() {
    let mut world = market();
    let [ada, bob] = ["ada", "bob"].map(|user| world.add_user(user, &["produce topic:a"]));
    let ids = [ada, bob].map(|by| Some(world.send(by, |_| AllocateProducer {}).unwrap().id));
    let batch = |id: Option<ProducerId>| {
        let mut builder = BatchBuilder::with_capacity(0);
        builder.push(Timestamp(0), None, None, &[]);
        let mut batch = builder.finish(Compression::None);
        seal(&mut batch, id.map(|id| ProducerStamp { id, epoch: 0, sequence: 0 }));
        part(&world, "a", batch.into())
    };
    let produce = Produce { partitions: [ids[0], ids[1], None].map(batch).into() };
    assert_eq!(refused(&world, ada, produce.clone()), [(1, Denied)]);
    assert_eq!(refused(&world, world.login(ROOT_USER), produce), [(0, Denied), (1, Denied)]);
}

#[test]
fn a_member_is_no_use_to_another_user_and_needs_its_topics() {
    let mut world = market();
    let [ada, bob] = ["ada", "bob"].map(|user| world.add_user(user, &["consume group:a", "consume topic:a"]));
    let join = JoinConsumerGroup { name: name("a"), ..world.join_request(&["a", "z"]) };
    assert_refused(world.send(ada, |_| join.clone()), Denied, "topic `z`");
    let session = world.send(ada, |_| JoinConsumerGroup { topics: vec![name("a")], ..join }).unwrap();
    let epoch = world.grants(session)[0].1.epoch;
    let at = CommitAt { epoch, number: 1, offset: Offset(0) };
    let commit = Commit { consumer_group: session.group, partitions: vec![part(&world, "a", at)] };
    let partitions = vec![part(&world, "a", epoch)];
    let claim = Claim { consumer_group: session.group, member: Some(session.member), partitions };
    for request in [Request::from(commit), claim.into()] {
        assert_eq!([ada, bob].map(|by| refused(&world, by, request.clone())), [vec![], vec![(0, Fenced)]]);
    }
    assert_refused(world.send(bob, |write| LeaveConsumerGroup { write, session }), NotAMember, "another user's");

    let sync = |_| SyncConsumerGroup { session, known: Revision(0), max_wait_ms: 0 };
    assert_refused(world.send(bob, sync), NotAMember, "another user's");
    world.send(ada, sync).unwrap();
    world
        .by_root(|write| RevokeAccess { write, user: "ada".into(), privileges: privileges(&["consume topic:a"]) })
        .unwrap();
    assert_refused(world.send(ada, sync), Denied, "a topic of that consumer group");
    world.send(ada, |write| LeaveConsumerGroup { write, session }).unwrap();
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(64))]

    #[test]
    fn a_listing_holds_just_what_may_be_described(
        scopes in prop::collection::vec("(stream:(default|sho|shop|shop-eu)|(topic|group):(shop/|shop-eu/)?(a|or|order|z))\\*?", 1..5),
        skipped in 0..12_usize,
    ) {
        let mut world = market();
        let grants: Vec<_> = scopes.iter().map(|scope| format!("produce {scope}")).collect();
        let ada = world.add_user("ada", &grants.iter().map(String::as_str).collect::<Vec<_>>());
        let all: Vec<_> = STREAMS.iter().flat_map(|stream| NAMES.map(|it| name(&format!("{stream}/{it}")))).collect();
        let after = all[..skipped].last().cloned();

        let mut topics = all.clone();
        topics.retain(|it| world.send(ada, |_| DescribeTopic { name: it.clone(), known: Revision(0) }).is_ok());
        let listed = world.send(ada, |_| ListTopics { after: after.clone() }).unwrap().items;
        prop_assert!(listed.iter().map(|it| &it.name).eq(topics.iter().filter(|it| Some(*it) > after.as_ref())));

        let mut groups = all;
        groups.retain(|it| world.send(ada, |_| DescribeConsumerGroup { name: it.clone() }).is_ok());
        let listed = world.send(ada, |_| ListConsumerGroups { after: after.clone() }).unwrap().items;
        prop_assert!(listed.iter().map(|it| &it.name).eq(groups.iter().filter(|it| Some(*it) > after.as_ref())));

        let streams = world.send(ada, |_| ListStreams { after: None }).unwrap().items;
        let counts = streams.iter().fold((0, 0), |sum, it| (sum.0 + it.topics, sum.1 + it.consumer_groups));
        prop_assert_eq!(counts, (topics.len() as u32, groups.len() as u32));
        let is_named = |stream: &str| scopes.iter().any(|it| it.contains(stream) || it.starts_with("stream:sho"));
        prop_assert!(streams.iter().all(|it| it.name == "default" || is_named(&it.name)));
    }
}
