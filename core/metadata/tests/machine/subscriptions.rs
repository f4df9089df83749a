//! Native members that read different topics.

use corelog_protocol::ErrorCode::*;
use corelog_protocol::Revision;
use corelog_protocol::messages::*;

use crate::world::*;

/// The topics that a sync lists, each with how many of its partitions the member owns.
fn held(world: &World, session: Joined) -> Vec<(String, usize)> {
    let topics = world.view().sync(session, Revision(0)).unwrap().topics.unwrap();
    topics.into_iter().map(|topic| (topic.name.to_string(), topic.grants.len())).collect()
}

fn of(topics: &[(&str, usize)]) -> Vec<(String, usize)> {
    topics.iter().map(|(topic, count)| (topic.to_string(), *count)).collect()
}

fn with_topics(mut world: World) -> World {
    ["a", "b"].into_iter().for_each(|topic| _ = world.create_topic(topic, 4).unwrap());
    world
}

#[test]
fn a_rolling_deploy_adds_a_topic_and_moves_nothing_that_can_stay() {
    let mut world = with_topics(World::new());
    let old = world.join_reading(&["a"]).unwrap();
    let grants = world.grants(old);
    let new = world.join_reading(&["a", "b"]).unwrap();
    world.restart();
    assert_eq!((world.grants(old), held(&world, old)), (grants, of(&[("a", 4)])));
    assert_eq!(held(&world, new), of(&[("a", 0), ("b", 4)]));

    world.leave(old).unwrap();
    let second = world.join_reading(&["a", "b"]).unwrap();
    world.settle();
    world.restart();
    assert_eq!([new, second].map(|it| held(&world, it)), [(); 2].map(|()| of(&[("a", 2), ("b", 2)])));
}

#[test]
fn a_restart_under_an_instance_name_may_change_the_topics() {
    let mut world = with_topics(World::new());
    let other = world.join_reading(&["a"]).unwrap();
    for topic in ["a", "b"] {
        let session = world.join_as("i", &[topic]).unwrap();
        assert_eq!(held(&world, session), of(&[(topic, if topic == "a" { 0 } else { 4 })]));
        world.settle();
        world.restart();
    }
    assert_eq!(held(&world, other), of(&[("a", 4)]));
}

#[test]
fn a_topic_leaves_the_group_with_its_last_reader() {
    let mut world = with_topics(World::new());
    let [stays, goes] = ["a", "b"].map(|topic| world.join_reading(&[topic]).unwrap());
    world.leave(goes).unwrap();
    world.restart();
    assert_eq!((held(&world, stays), world.billing().summary.topics.len()), (of(&[("a", 4)]), 1));
}

#[test]
fn members_may_not_differ_before_the_switch_to_format_2() {
    let mut world = with_topics(World::upgrading());
    world.join_reading(&["a"]).unwrap();
    let request = world.join_request(&["a", "b"]);
    assert_refused(world.call(request.clone()), Conflict, "finish the upgrade");
    assert_refused(world.apply(request), Conflict, "other topics");
}

#[test]
fn a_prefix_stands_for_the_topics_that_exist_and_a_renewal_adds_new_ones() {
    let mut world = with_topics(World::new());
    let subscribe = Subscribe { join: world.join_request(&[]), renewal: false, prefixes: vec![name("log")] };
    let renew = Subscribe { renewal: true, ..subscribe.clone() };
    let session = world.call(subscribe).unwrap();
    let other = world.join_reading(&["a"]).unwrap();
    assert_eq!(held(&world, session), []);

    ["log", "log-eu", "lot"].into_iter().for_each(|topic| _ = world.create_topic(topic, 2).unwrap());
    assert_eq!((world.call(renew.clone()), world.changed()), (Ok(session), vec![session]));
    world.restart();
    assert_eq!([session, other].map(|it| held(&world, it)), [of(&[("log", 2), ("log-eu", 2)]), of(&[("a", 4)])]);

    let revision = world.view().revision();
    assert_eq!((world.call(renew.clone()), world.view().revision()), (Ok(session), revision));
    world.leave(session).unwrap();
    assert_refused(world.call(renew), NotAMember, "join again");
}
