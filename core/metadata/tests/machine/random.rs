//! Random logs, in which plans are applied late, twice or never.

use std::collections::{BTreeMap, BTreeSet};

use corelog_metadata::{GrantState, Metadata, Plan};
use corelog_protocol::messages::*;
use corelog_protocol::*;
use proptest::prelude::*;

use crate::formats::busy_world;
use crate::world::*;

/// Picks a request, and the things that it names.
type Choice = [u8; 3];

fn request(world: &mut World, [kind, x, y]: Choice) -> Request {
    let write = world.write();
    let topic = |choice: u8| name(["orders", "refunds", "shop/orders"][usize::from(choice % 3)]);
    let group = name(["billing", "shop/audit"][usize::from(x % 2)]);
    let (topics, total) = ((y / 64..y / 64 + y % 3).map(topic).collect(), u32::from(y % 9));
    let sessions: Vec<_> = world.view().consumer_groups.sessions().collect();
    let session = sessions.get(usize::from(x) % sessions.len().max(1)).copied();
    let node = NodeId(1 + u32::from(x % 4));
    let partition = world.partitions().nth(usize::from(y % 8));
    let (target, revised) = partition.map_or_else(Default::default, |it| (it.group, it.revised));
    let end = |choice: u8| (!choice.is_multiple_of(5)).then_some(NodeId(u32::from(choice % 5)));
    let step = |step| Rearrange { steps: vec![(target, step)] }.into();
    match (kind % 44, session) {
        (0, _) => CreateStream { write, name: "shop".into() }.into(),
        (1, _) => DeleteStream { write, name: "shop".into() }.into(),
        (2..=4, _) => CreateTopic { replicas: Some(1 + x % 2), ..creation(write, topic(x), total) }.into(),
        (5, _) => DeleteTopic { write, name: topic(x) }.into(),
        (6 | 7, _) => AddPartitions { write, name: topic(x), total }.into(),
        (8, _) => RemovePartitions { write, name: topic(x), total }.into(),
        (9, _) => with_new_disk(1 + u32::from(x % 4), 1 + u16::from(y % 3), y.into()).into(),
        (10, _) => CreateConsumerGroup { write, name: group, topics }.into(),
        (11, _) => DeleteConsumerGroup { write, name: group }.into(),
        (12, _) => ResetConsumerGroup { write, name: group }.into(),
        (13, _) => AllocateProducer {}.into(),
        (14 | 15, Some(session)) => LeaveConsumerGroup { write, session }.into(),
        (16, Some(session)) => ExpireMember { session }.into(),
        (17 | 18, Some(session)) => ForceTransfer { session, since: Revision(y.into()) }.into(),
        (19..=23, Some(session)) => ReleasePartitions { session, partitions: world.revoking(session) }.into(),
        (32..=35, _) => step(Step::Start(Move { from: end(x), to: end(x / 5) })),
        (36, _) => step(Step::Divert(node)),
        (37, _) => step(Step::Prefer(node)),
        (38 | 39, _) => FinishMoves { arrived: vec![(target, revised)] }.into(),
        (40, _) => SetReplicas { write, name: topic(x), replicas: y % 5 }.into(),
        (41 | 42, _) => {
            let state = [NodeState::Active, NodeState::Draining, NodeState::Removing][usize::from(y % 3)];
            SetNodeState { write, node, state }.into()
        }
        (30 | 31, _) => {
            let join = JoinConsumerGroup { name: group, token: (y % 4).into(), ..world.join_request(&[]) };
            Subscribe { join, renewal: x % 4 > 1, prefixes: vec![topic(x / 4)] }.into()
        }
        (27..=29, _) => {
            let nodes = [end(x), end(x / 5), end(y / 8)].into_iter().flatten().collect();
            let wish = [Reassignment::Cancel, Reassignment::Unpin].into_iter().nth(usize::from(y / 32));
            let partitions = vec![(u32::from(y % 5), wish.unwrap_or(Reassignment::To(nodes)))];
            Reassign { write, name: topic(0), partitions }.into()
        }
        (43, _) => ForgetNode { node }.into(),
        _ => {
            let instance = (x % 3 == 0).then(|| format!("i{}", y % 2));
            JoinConsumerGroup { name: group, topics, instance, ..world.join_request(&[]) }.into()
        }
    }
}

/// What the leader would log. Its own requests are logged as they are.
fn plan(world: &World, request: Request) -> Option<Request> {
    if matches!(request, Request::Rearrange(_) | Request::ForgetNode(_)) {
        return Some(request);
    }
    if let Ok(Plan::Log(plan)) = world.metadata.plan(USER, request, LEADER) { Some(plan) } else { None }
}

/// What each member gets from a sync.
fn told(world: &World) -> BTreeMap<Joined, Synced> {
    let sync = |session| {
        let mut synced = world.view().sync(session, Revision(0)).unwrap();
        // A move is no change to the group. Members find a partition that has moved as any client does.
        for grant in synced.topics.iter_mut().flatten().flat_map(|topic| &mut topic.grants) {
            (grant.placement.replicas, grant.placement.moving) = (Vec::new(), None);
        }
        (session, synced)
    };
    world.view().consumer_groups.sessions().map(sync).collect()
}

fn assert_exactly_the_affected_are_told(world: &World, before: &BTreeMap<Joined, Synced>) {
    let after = told(world);
    let differs = |session: &&Joined| before.get(session).map(|s| &s.topics) != after.get(session).map(|s| &s.topics);
    let affected: BTreeSet<_> = before.keys().chain(after.keys()).filter(differs).copied().collect();
    assert_eq!(world.changed(), Vec::from_iter(affected.iter().copied()));
    for (session, synced) in &after {
        let version = if affected.contains(session) { world.view().revision() } else { before[session].version };
        assert_eq!(synced.version, version);
    }
}

/// The last grant of each partition in each group.
type LastGrants = BTreeMap<(ConsumerGroupId, ConsensusGroupId), (Epoch, MemberId)>;

fn assert_one_owner_and_rising_epochs(world: &mut World, last_grants: &mut LastGrants) {
    let mut owned = BTreeSet::new();
    for session in world.view().consumer_groups.sessions() {
        for (topic, Grant { partition, placement, epoch, revoking }) in world.grants(session) {
            let key = (session.group, placement.group);
            assert!(owned.insert(key), "two owners");
            let last = last_grants.insert(key, (epoch, session.member));
            assert!(last.is_none_or(|last| last == (epoch, session.member) || last.0 < epoch));
            let state = GrantState { member: Some(session.member), revoking };
            assert_eq!(world.view().check_grant(session.group, topic, partition, epoch), Ok(state));
        }
    }
    for group in world.call(ListConsumerGroups { after: None }).unwrap().items {
        for ownership in world.call(DescribeConsumerGroup { name: group.name }).unwrap().partitions.concat() {
            assert_eq!(owned.contains(&(group.id, ownership.placement.group)), group.members > 0);
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(96))]

    #[test]
    fn any_log_keeps_the_invariants_and_any_snapshot_goes_on_alike(
        steps in prop::collection::vec((any::<Choice>(), any::<u8>()), 1..120),
    ) {
        let mut world = World::with_orders(5);
        let mut restarting = world.clone();
        let (mut plans, mut last_grants) = (Vec::new(), LastGrants::new());
        for (choice, fate) in steps {
            let request = request(&mut world, choice);
            plans.extend(plan(&world, request));
            let age = if fate < 192 { 0 } else { usize::from(fate % 8) };
            let Some(plan) = plans.iter().rev().nth(age) else { continue };
            let before = told(&world);
            restarting.restart();

            prop_assert_eq!(world.apply(plan.clone()), restarting.apply(plan.clone()));

            prop_assert!(world.metadata == restarting.metadata && world.changes == restarting.changes);
            assert_exactly_the_affected_are_told(&world, &before);
            assert_one_owner_and_rising_epochs(&mut world, &mut last_grants);
        }
    }
}

#[test]
fn a_damaged_snapshot_is_refused_or_harmless() {
    let mut world = busy_world();
    let snapshot = world.metadata.snapshot();
    assert!((0..snapshot.len()).all(|length| Metadata::restore(&snapshot[..length]).is_err()));

    for (position, flip) in (0..snapshot.len()).flat_map(|position| [(position, 1), (position, 2), (position, 0x80)]) {
        let mut damaged = snapshot.to_vec();
        damaged[position] ^= flip;
        let Ok(metadata) = Metadata::restore(&damaged) else { continue };
        world.metadata = metadata;
        for kind in (0..26).chain(35..44).rev() {
            let request = request(&mut world, [kind, position as u8, (position / 3) as u8]);
            if let Some(plan) = plan(&world, request) {
                world.apply(plan).ok();
            }
        }
        world.restart();
    }
}
