//! Members that speak Kafka's consumer protocol.

use std::collections::BTreeSet;
use std::time::Duration;

use corelog_metadata::Plan;
use corelog_protocol::messages::{
    ConsumerAssigned, ConsumerHeartbeat, ExpireMember, HeartbeatDetails, KafkaSession, PrepareCommit, ServerAssignor,
};
use corelog_protocol::{ErrorCode, Reply, TopicId, UserId};

use crate::world::{LEADER, Outcome, USER, World, assert_refused, name};

type Partitions = BTreeSet<(TopicId, u32)>;

/// As Kafka's clients do, it sends its topics and its partitions only when they have changed.
pub struct Client {
    id: String,
    instance: Option<String>,
    assignor: Option<ServerAssignor>,
    epoch: i32,
    topics: Vec<String>,
    topics_sent: bool,
    /// What it was last told to hold.
    told: Partitions,
    held: Partitions,
    held_sent: bool,
}

impl Client {
    pub fn new(id: &str, topics: &[&str]) -> Self {
        let (id, (told, held)) = (id.to_owned(), Default::default());
        let topics = topics.iter().map(ToString::to_string).collect();
        Self { id, instance: None, assignor: None, epoch: 0, topics, topics_sent: false, told, held, held_sent: false }
    }

    fn subscribe(&mut self, topics: &[&str]) {
        (self.topics, self.topics_sent) = (topics.iter().map(ToString::to_string).collect(), false);
    }

    fn request(&self) -> ConsumerHeartbeat {
        ConsumerHeartbeat {
            name: name("billing"),
            member: self.id.clone(),
            client: "test".to_owned(),
            epoch: self.epoch,
            instance: self.instance.clone(),
            session_timeout_ms: 45_000,
            revocation_timeout_ms: 300_000,
            topics: (!self.topics_sent).then(|| self.topics.clone()),
            owned: (!self.held_sent).then(|| self.held.iter().map(|(topic, number)| (*topic, vec![*number])).collect()),
            details: Box::new(HeartbeatDetails {
                assignor: self.assignor.filter(|_| !self.topics_sent),
                ..Default::default()
            }),
        }
    }

    pub fn beat(&mut self, world: &mut World) -> Outcome<ConsumerAssigned> {
        let answer = world.call(self.request())?;
        (self.epoch, self.topics_sent, self.held_sent) = (answer.epoch, true, true);
        if let Some(topics) = &answer.partitions {
            self.told = topics.iter().flat_map(|(topic, numbers)| numbers.iter().map(|n| (*topic, *n))).collect();
        }
        Ok(answer)
    }

    fn reconcile(&mut self) {
        self.held_sent &= self.held == self.told;
        self.held = self.told.clone();
    }

    fn leave(mut self, world: &mut World, epoch: i32) {
        self.epoch = epoch;
        assert_eq!(self.beat(world).unwrap().epoch, epoch);
    }
}

/// Lets them follow their heartbeats, and returns how many partitions each holds then.
fn settle<'a>(world: &mut World, clients: impl IntoIterator<Item = &'a mut Client>) -> Vec<usize> {
    let mut clients: Vec<_> = clients.into_iter().collect();
    for _ in 0..6 {
        for client in &mut clients {
            client.beat(world).unwrap();
            client.reconcile();
        }
    }
    world.restart();
    assert!(world.ownerships().values().all(|(owner, target)| owner == target), "a handoff has stalled");
    clients.iter().map(|client| client.held.len()).collect()
}

fn topics_of_group(world: &mut World) -> Vec<String> {
    world.billing().summary.topics.iter().map(|(_, name)| name.to_string()).collect()
}

#[test]
fn a_partition_moves_only_once_its_holder_has_reported_it_gone() {
    let mut world = World::with_orders(4);
    let (mut a, mut b) = (Client::new("a", &["orders"]), Client::new("b", &["orders"]));
    assert_eq!(settle(&mut world, [&mut a]), [4]);

    assert!(b.beat(&mut world).unwrap().awaiting);
    a.beat(&mut world).unwrap();
    assert_eq!(a.told.len(), 2);
    // It has reconnected, and so repeats what it still holds.
    a.held_sent = false;
    a.beat(&mut world).unwrap();
    b.beat(&mut world).unwrap();
    assert_eq!(b.told.len(), 0);

    a.reconcile();
    a.beat(&mut world).unwrap();
    assert!(!b.beat(&mut world).unwrap().awaiting);
    assert!(b.told.len() == 2 && b.told.is_disjoint(&a.held));
}

#[test]
fn a_steady_heartbeat_is_not_logged_and_a_lost_reply_is_given_again() {
    let mut world = World::with_orders(2);
    let mut a = Client::new("a", &["orders"]);
    let lost = world.call(a.request()).unwrap();
    let logged = world.logged_bytes;
    assert_eq!(a.beat(&mut world).unwrap(), lost);
    assert_eq!(a.beat(&mut world).unwrap().partitions, None);
    assert_eq!(world.logged_bytes, logged);

    world.grow("orders", 3).unwrap();
    world.call(a.request()).unwrap();
    a.beat(&mut world).unwrap();
    assert_eq!(a.told.len(), 3);
}

#[test]
fn a_member_commits_only_what_it_owns_and_under_an_epoch_that_knows_the_grant() {
    let mut world = World::with_orders(2);
    let partitions: Vec<_> = world.topic("orders").partitions.iter().map(|partition| partition.group).collect();
    let permitted = |world: &World, generation| {
        let session = Some(KafkaSession { member: "a".to_owned(), instance: None, generation });
        let commit = PrepareCommit { name: name("billing"), session, partitions: partitions.clone() };
        let plan = world.view().plan_commit(USER, &commit, 1).unwrap();
        let Plan::Answer(Reply::PrepareCommit(prepared)) = plan else { panic!("{plan:?}") };
        prepared.permit.unwrap().epochs.iter().flatten().count()
    };
    let (mut a, mut b) = (Client::new("a", &["orders"]), Client::new("b", &["orders"]));
    a.beat(&mut world).unwrap();
    a.reconcile();
    let first = a.epoch;

    b.beat(&mut world).unwrap();
    a.beat(&mut world).unwrap();
    assert_eq!([first, a.epoch].map(|epoch| permitted(&world, epoch)), [2, 2]);
    settle(&mut world, [&mut a, &mut b]);
    assert_eq!([first, a.epoch].map(|epoch| permitted(&world, epoch)), [1, 1]);
    b.leave(&mut world, ConsumerHeartbeat::LEAVE);
    settle(&mut world, [&mut a]);
    assert_eq!([first, a.epoch].map(|epoch| permitted(&world, epoch)), [1, 2]);
}

#[test]
fn another_user_can_use_neither_a_members_id_nor_its_instance_name() {
    let mut world = World::with_orders(1);
    let mut a = Client { instance: Some("east".to_owned()), ..Client::new("a", &["orders"]) };
    let join = a.request();
    a.beat(&mut world).unwrap();

    let leave = ConsumerHeartbeat { epoch: ConsumerHeartbeat::LEAVE, ..a.request() };
    for beat in [a.request(), leave, join.clone(), ConsumerHeartbeat { member: "b".to_owned(), ..join }] {
        assert_eq!(world.view().consumer_groups.heartbeat_session(UserId(8), &beat), None);
        assert_refused(world.metadata.plan(UserId(8), beat.into(), LEADER), ErrorCode::Denied, "another");
    }
}

#[test]
fn an_expired_member_is_told_so_and_joins_again_under_its_id() {
    let mut world = World::with_orders(2);
    let mut a = Client::new("a", &["orders"]);
    settle(&mut world, [&mut a]);
    let ahead = ConsumerHeartbeat { epoch: a.epoch + 1, ..a.request() };
    assert_refused(world.call(ahead), ErrorCode::Fenced, "join again");

    let session = world.view().consumer_groups.heartbeat_session(USER, &a.request()).unwrap();
    world.call(ExpireMember { session }).unwrap();

    assert_refused(a.beat(&mut world), ErrorCode::NotAMember, "join again");
    assert_eq!(settle(&mut world, [&mut Client::new("a", &["orders"])]), [2]);
}

#[test]
fn a_static_member_hands_its_partitions_to_its_successor_with_no_rebalance() {
    let mut world = World::with_orders(4);
    let named = |id| Client { instance: Some("east".to_owned()), ..Client::new(id, &["orders"]) };
    let (mut a, mut other) = (named("a"), Client::new("other", &["orders"]));
    settle(&mut world, [&mut a, &mut other]);
    let (held, generation) = (a.held.clone(), world.billing().summary.generation);

    a.leave(&mut world, ConsumerHeartbeat::PAUSE);
    let (mut b, mut c) = (named("b"), named("c"));
    b.beat(&mut world).unwrap();
    assert_refused(c.beat(&mut world), ErrorCode::InstanceInUse, "has not stopped");
    let (told, late) = (b.told.clone(), b.request());
    b.leave(&mut world, ConsumerHeartbeat::PAUSE);
    world.restart();
    assert_refused(world.call(late.clone()), ErrorCode::Fenced, "join again");
    c.beat(&mut world).unwrap();

    assert_eq!((&told, &c.told, world.billing().summary.generation), (&held, &held, generation));
    assert_refused(world.call(late), ErrorCode::InstanceReplaced, "instance name");
}

#[test]
fn a_former_process_that_joins_again_does_not_take_its_instance_name_back() {
    let named = |id| Client { instance: Some("east".to_owned()), ..Client::new(id, &["orders"]) };
    // Only format 1 lets a successor take the name of a member that runs.
    for (mut world, expires, code) in
        [(World::new(), true, ErrorCode::InstanceInUse), (World::upgrading(), false, ErrorCode::InstanceReplaced)]
    {
        world.create_topic("orders", 2).unwrap();
        let (mut frozen, mut successor) = (named("a"), named("b"));
        settle(&mut world, [&mut frozen]);
        if expires {
            let session = world.view().consumer_groups.heartbeat_session(USER, &frozen.request()).unwrap();
            world.call(ExpireMember { session }).unwrap();
        }
        settle(&mut world, [&mut successor]);

        assert_refused(named("a").beat(&mut world), code, "instance name");
        assert_eq!(settle(&mut world, [&mut successor]), [2]);
        successor.leave(&mut world, ConsumerHeartbeat::LEAVE);
        assert_eq!(settle(&mut world, [&mut named("a")]), [2]);
    }
}

#[test]
fn a_topic_is_assigned_once_it_exists_and_again_when_it_is_made_anew() {
    let mut world = World::new();
    let mut a = Client::new("a", &["orders"]);
    assert_eq!(settle(&mut world, [&mut a]), [0]);
    world.create_topic("orders", 3).unwrap();
    assert_eq!(settle(&mut world, [&mut a]), [3]);
    world.delete_topic("orders").unwrap();
    world.create_topic("orders", 2).unwrap();
    assert_eq!(settle(&mut world, [&mut a]), [2]);
}

#[test]
fn members_change_their_topics_one_by_one() {
    let mut world = World::with_orders(4);
    let refunds = world.create_topic("refunds", 2).unwrap().id;
    let (mut a, mut b) = (Client::new("a", &["orders"]), Client::new("b", &["orders"]));
    assert_eq!(settle(&mut world, [&mut a, &mut b]), [2, 2]);

    a.subscribe(&["orders", "refunds"]);
    assert_eq!(settle(&mut world, [&mut a, &mut b]), [3, 3]);
    assert!(b.held.iter().all(|(topic, _)| *topic != refunds));
    a.subscribe(&["refunds"]);
    assert_eq!(settle(&mut world, [&mut a, &mut b]), [2, 4]);

    // The last reader can still commit the topic that it gives up.
    b.subscribe(&["refunds"]);
    b.beat(&mut world).unwrap();
    assert_eq!(topics_of_group(&mut world), ["orders", "refunds"]);
    assert_eq!(settle(&mut world, [&mut a, &mut b]), [1, 1]);
    assert_eq!(topics_of_group(&mut world), ["refunds"]);
}

#[test]
fn native_members_share_a_group_and_are_given_no_other_topics() {
    let mut world = World::upgrading();
    world.create_topic("orders", 4).unwrap();
    world.create_topic("refunds", 2).unwrap();
    let native = world.join();
    let mut a = Client::new("a", &["orders"]);
    a.beat(&mut world).unwrap();
    world.release_revoking(native);

    assert_eq!((settle(&mut world, [&mut a]), world.counts(&[native])), (vec![2], vec![2]));
    assert_refused(Client::new("b", &["refunds"]).beat(&mut world), ErrorCode::Conflict, "native members");

    let (mut upgraded, mut b) = (world.clone(), Client::new("b", &["refunds"]));
    upgraded.finish_upgrade();
    assert_eq!((settle(&mut upgraded, [&mut b]), upgraded.grants(native)), (vec![2], world.grants(native)));
    upgraded.restart();
}

#[test]
fn no_two_hold_a_partition_and_no_handoff_stalls_whatever_the_order() {
    const CHOICES: [&[&str]; 5] = [&["orders"], &["orders"], &["refunds"], &["orders", "refunds"], &["none"]];
    for seed in 0..150 {
        let mut state: u64 = seed;
        let mut below = |bound: usize| {
            state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
            (state >> 33) as usize % bound
        };
        let mut world = World::with_orders(5);
        world.create_topic("refunds", 3).unwrap();
        let choices = &CHOICES[..if seed % 3 == 0 { 1 } else { CHOICES.len() }];
        let mut clients: Vec<Client> = Vec::new();
        for step in 0..120 {
            let (at, topics) = (below(clients.len() + 1), choices[below(choices.len())]);
            match (clients.get_mut(at), below(20)) {
                (None, ..8) => {
                    let votes = [None, Some(ServerAssignor::Uniform), Some(ServerAssignor::Range)];
                    let assignor = if seed % 2 == 0 { None } else { votes[below(3)] };
                    clients.push(Client { assignor, ..Client::new(&step.to_string(), topics) });
                    clients[at].beat(&mut world).unwrap();
                }
                (None, _) => {}
                (Some(_), 0) => clients.remove(at).leave(&mut world, ConsumerHeartbeat::LEAVE),
                (Some(client), 1 | 2) => client.subscribe(topics),
                // A lost reply. The client then says everything again.
                (Some(client), 3) => {
                    client.reconcile();
                    world.call(client.request()).unwrap();
                    (client.topics_sent, client.held_sent) = (false, false);
                }
                (Some(client), _) => {
                    client.beat(&mut world).unwrap();
                    // It takes partitions up at once, and may be slow to give them up.
                    client.held_sent &= client.told.is_subset(&client.held);
                    client.held.extend(&client.told);
                    if below(2) == 0 {
                        client.reconcile();
                    }
                }
            }
            if step % 10 == 0 {
                world.restart();
            }
            let held: Vec<_> = clients.iter().flat_map(|client| &client.held).collect();
            assert_eq!(held.len(), BTreeSet::from_iter(&held).len(), "seed {seed}, step {step}");
        }
        if !clients.is_empty() {
            let is_read = |topic| clients.iter().any(|client| client.topics.iter().any(|name| name == topic));
            let wanted = 5 * usize::from(is_read("orders")) + 3 * usize::from(is_read("refunds"));
            assert_eq!(settle(&mut world, &mut clients).iter().sum::<usize>(), wanted, "seed {seed}");
        }
    }
}

#[test]
fn a_member_that_lags_behind_a_grant_hears_of_its_revocation_only_after_taking_it_up() {
    let mut world = World::with_orders(2);
    let (mut a, mut b) = (Client::new("a", &["orders"]), Client::new("b", &["orders"]));
    a.beat(&mut world).unwrap();
    b.beat(&mut world).unwrap();

    a.held_sent = false;
    a.beat(&mut world).unwrap();
    b.beat(&mut world).unwrap();

    assert_eq!((a.told.len(), b.told.len()), (2, 0));
    a.reconcile();
    assert_eq!(settle(&mut world, [&mut a, &mut b]), [1, 1]);
}

#[test]
fn a_costly_pattern_is_matched_over_several_heartbeats_and_nobody_else_states_its_matches() {
    let mut world = World::new();
    let ids = (0..40).map(|number| world.create_topic(&format!("{number:0200}"), 1).unwrap().id);
    let (ids, mut matcher) = (Vec::from_iter(ids), corelog_metadata::PatternMatcher::default());
    let mut beat = Client::new("a", &[]).request();
    beat.details.matched = Some(ids.clone());
    assert_eq!(
        (matcher.resolve(USER, &mut beat, world.view(), Duration::ZERO), beat.details.matched.take()),
        (Ok(true), None)
    );

    beat.details.pattern = Some("(0?){300}1?[0-9]".into());
    let heartbeats = (1..).find(|_| matcher.resolve(USER, &mut beat, world.view(), Duration::ZERO).unwrap()).unwrap();
    assert!(heartbeats > 3, "{heartbeats}");
    assert_eq!(beat.details.matched.as_deref(), Some(&ids[..20]));
    world.call(beat.clone()).unwrap();
    world.restart();
    assert_eq!(
        (matcher.resolve(USER, &mut beat, world.view(), Duration::ZERO), beat.details.matched.take()),
        (Ok(true), None)
    );
}

#[test]
fn a_pattern_takes_on_a_new_topic_at_once_and_those_that_follow_it_together() {
    let (mut world, mut matcher) = (World::new(), corelog_metadata::PatternMatcher::default());
    let mut beat = Client::new("a", &[]).request();
    beat.details.pattern = Some("t.*".into());
    matcher.resolve(USER, &mut beat, world.view(), Duration::ZERO).unwrap();
    world.call(beat.clone()).unwrap();
    let mut matches_at = |world: &World, millis| {
        matcher.resolve(USER, &mut beat, world.view(), Duration::from_millis(millis)).unwrap();
        beat.details.matched.as_ref().map(Vec::len)
    };
    for (topic, millis) in [("t1", 1000), ("t2", 1100), ("t3", 3900)] {
        world.create_topic(topic, 1).unwrap();
        assert_eq!(matches_at(&world, millis), Some(1));
    }
    assert_eq!(matches_at(&world, 4000), Some(3));
}
