//! Subscriptions by regular expression, and to many topics.

use corelog_client::ConsumerOptions;
use corelog_protocol::messages::CreateTopic;
use corelog_tests::{World, millis, new_topic, secs};
use kafka_protocol::ResponseError::*;

use super::fixture::*;

fn matching<'a>(connection: Connection<'a>, pattern: &str) -> Consumer<'a> {
    Consumer::new(connection, "a", &[]).with(|it| it.subscribed_topic_regex = Some(text(pattern)))
}

#[test]
fn a_pattern_follows_the_topics_as_they_come_and_go_and_through_a_failover() {
    let world = cluster(1, &[1, 1, 1], |_| ());
    [TOPIC, "old-orders"].into_iter().for_each(|topic| world.create_topic(topic, 1));
    let leader = world.metadata_leader();
    let mut member = matching(Connection::open(&world, leader % 3 + 1, GROUP), "ord.*");
    assert_eq!(settle([&mut member]), [1]);
    assert_eq!(member.connection.describe().members[0].subscribed_topic_regex, Some(text("ord.*")));
    world.create_topic("orders-eu", 2);
    assert_eq!(settle([&mut member]), [3]);
    world.run_for(secs(3));
    let writes = world.sim().stats().disk_writes;
    assert_eq!((settle([&mut member]), world.sim().stats().disk_writes), ([3], writes));

    world.kill(leader);
    world.run_for(secs(5));
    world.ok(world.client().delete_topic(TOPIC));
    assert_eq!(settle([&mut member]), [2]);
    member.next.subscribed_topic_regex = Some(text("("));
    assert_eq!(member.beat(), Err(InvalidRegularExpression.code()));
    member.next.subscribed_topic_regex = Some(text(""));
    assert_eq!(settle([&mut member]), [0]);
}

#[test]
fn a_pattern_matches_only_what_its_user_may_consume() {
    let world = cluster(2, &[1], World::secure);
    [(TOPIC, 1), ("wages", 2)].into_iter().for_each(|(topic, partitions)| world.create_topic(topic, partitions));
    world.add_user("ada", &["consume group:billing", "consume topic:orders", "describe topic:wages"]);
    world.run_for(millis(100));
    let mut member = matching(Connection::of(&world, "ada", GROUP), ".*");
    assert_eq!(settle([&mut member]), [1]);
    world.grant("ada", &["consume topic:wages"]);
    assert_eq!(settle([&mut member]), [3]);
    world.revoke("ada", &["consume topic:orders"]);
    assert_eq!(settle([&mut member]), [2]);
}

#[test]
fn a_new_member_gets_its_named_topics_before_its_matches() {
    let world = with_orders(5, 2);
    world.create_topic("wages", 1);
    let mut member = Consumer::at(&world, "a", &["wages"]).with(|it| it.subscribed_topic_regex = Some(text("ord.*")));
    assert_eq!((member.beat(), member.held()), (Ok(()), vec![vec![0]]));
    assert_eq!(settle([&mut member]), [3]);
}

#[test]
fn a_new_topic_is_shared_at_once_among_all_that_name_or_match_it() {
    let world = with_orders(6, 1);
    let pattern = |id| Consumer::at(&world, id, &[]).with(|it| it.subscribed_topic_regex = Some(text("wag.*")));
    let (mut a, mut b, mut c) = (pattern("a"), pattern("b"), Consumer::at(&world, "c", &["wages"]));
    let mut other = Consumer::at(&world, "d", &["none"]);
    assert_eq!(settle([&mut a, &mut b, &mut c, &mut other]), [0; 4]);
    world.create_topic("wages", 6);
    let first_told = [&mut a, &mut b, &mut c, &mut other].map(|it| it.beat().map(|()| it.held().concat().len()));
    assert_eq!(first_told, [2, 2, 2, 0].map(Ok));
}

#[test]
fn an_illegal_name_in_a_subscription_is_ignored() {
    let world = cluster(3, &[1], World::secure);
    world.create_topic(TOPIC, 2);
    world.add_user("ada", &["consume group:billing", "consume topic:orders*"]);
    world.run_for(millis(100));
    let mut member = Consumer::new(Connection::of(&world, "ada", GROUP), "a", &["no such!", TOPIC, "", "orders?"]);
    assert_eq!(settle([&mut member]), [2]);
    let shown = member.connection.describe().members.remove(0).subscribed_topic_names;
    assert_eq!(Vec::from_iter(shown.iter().map(|name| name.as_str())), [TOPIC, "orders?"]);
}

#[test]
fn a_group_reads_a_thousand_topics_however_it_names_them() {
    let world = cluster(4, &[1], |_| ());
    let names = Vec::from_iter((0..1_010).map(|number| format!("t{number}")));
    for name in &names {
        world.write(|write| CreateTopic { replicas: Some(1), ..new_topic(write, name, 1) }).unwrap();
    }
    let names = Vec::from_iter(names.iter().map(String::as_str));

    let mut classic = Classic::new(Connection::open(&world, 1, "classic"));
    assert_eq!((classic.take(&names), classic.commit("t1009")), (Ok(()), 0));
    assert_eq!(settle([&mut Consumer::at(&world, "a", &names)]), [names.len()]);
    assert_eq!(settle([&mut matching(Connection::open(&world, 1, "pattern"), r"t\d+")]), [names.len()]);

    world.produce("t1009", 0, &["paid"]);
    let client = world.client();
    let mut native = world.ok(client.consumer("native", &["t*"], ConsumerOptions::default()));
    assert_eq!(&*world.ok(native.recv()).unwrap().topic, "t1009");
    assert_eq!(Vec::from_iter(world.ok(client.list_groups()).iter().map(|it| it.topics.len())), [names.len(); 4]);
    assert_eq!(classic.connection.list(&[], &[]).len(), 4);
}
