//! The first rebalance of a classic group, its generations, and how it is shown.

use corelog_tests::{millis, secs};
use kafka_protocol::ResponseError::*;

use super::fixture::*;

#[test]
fn members_that_start_together_share_the_first_generation() {
    let world = with_orders(1, 2);
    let mut members = [(); 3].map(|()| Classic::new(Connection::open(&world, 1, GROUP)));
    for member in &mut members {
        member.begin_join();
        world.run_for(secs(2));
    }
    assert_eq!(members.each_mut().map(Classic::joined), [Ok(3), Ok(0), Ok(0)]);
    assert_eq!(members.each_ref().map(|member| member.generation), [1; 3]);

    // Later rebalances wait for nobody else.
    members[2].leave();
    let began = world.now();
    members[..2].iter_mut().for_each(Classic::begin_join);
    assert!(members[0].joined() == Ok(2) && world.now() - began < millis(100));
}

#[test]
fn generations_rise_through_an_empty_group_a_restart_and_another_protocol() {
    let world = with_orders(2, 1);
    let new = || Classic::new(Connection::open(&world, 1, GROUP));
    let mut member = new();
    member.take(&[TOPIC]).unwrap();
    member.leave();
    // This generation gets no assignment.
    member.begin_join();
    assert_eq!((member.joined(), member.generation), (Ok(1), 3));
    member.leave();

    let mut consumer = Consumer::at(&world, "a", &[TOPIC]);
    consumer.beat().and_then(|()| consumer.leave(-1)).unwrap();
    world.restart(1);
    world.wait_until_ready();
    let mut member = new();
    assert_eq!((member.take(&[TOPIC]), member.generation), (Ok(()), 5));
}

#[test]
fn a_generation_that_was_never_given_is_illegal_and_disturbs_nobody() {
    let world = with_orders(3, 1);
    let mut member = Classic::new(Connection::open(&world, 1, GROUP));
    member.take(&[TOPIC]).unwrap();
    member.generation += 5;
    assert_eq!([member.heartbeat(), member.commit(TOPIC)], [IllegalGeneration.code(); 2]);
    member.generation -= 5;
    assert_eq!(member.heartbeat(), 0);
}

#[test]
fn a_group_is_shown_from_its_first_join_on_and_keeps_its_type_when_it_is_empty() {
    let world = with_orders(4, 1);
    let (mut admin, mut member) =
        (Connection::open(&world, 1, GROUP), Classic::new(Connection::open(&world, 1, GROUP)));
    member.begin_join();
    world.run_for(millis(100));
    assert_eq!(admin.list(&["preparingrebalance"], &["Classic"]), ["billing consumer PreparingRebalance classic"]);
    assert_eq!(admin.delete(), NonEmptyGroup.code());
    member.joined().unwrap();
    assert_eq!(member.commit(TOPIC), RebalanceInProgress.code());
    let group = admin.describe_classic(6);
    assert_eq!((&*group.group_state, &*group.protocol_data), ("CompletingRebalance", ""));
    let shown = &group.members[0];
    assert_eq!((&shown.member_id, &*shown.client_id, shown.member_metadata.len()), (&member.id, "tests", 0));
    assert!(shown.client_host.strip_prefix('/').unwrap().parse::<std::net::IpAddr>().is_ok());

    member.take(&[TOPIC]).unwrap();
    world.restart(1);
    world.wait_until_ready();
    let mut admin = Connection::open(&world, 1, GROUP);
    let stable = admin.describe_classic(6);
    assert_eq!((&*stable.group_state, &stable.members[0].client_host), ("Stable", &shown.client_host));

    Classic { connection: Connection::open(&world, 1, GROUP), ..member }.leave();
    assert_eq!(Connection::open(&world, 1, "simple").commit(&text(""), -1, TOPIC), 0);
    assert_eq!(admin.list(&["Empty"], &[]), ["billing consumer Empty classic", "simple  Empty classic"]);
    assert_eq!((admin.list(&[], &["consumer"]).len(), admin.describe().error_code), (0, GroupIdNotFound.code()));

    let mut consumer = Consumer::at(&world, "a", &[TOPIC]);
    consumer.beat().and_then(|()| consumer.leave(-1)).unwrap();
    assert_eq!(admin.list(&[], &["consumer"]), ["billing consumer Empty consumer"]);
    assert_eq!([5, 6].map(|version| admin.describe_classic(version).error_code), [0, GroupIdNotFound.code()]);
}
