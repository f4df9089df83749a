//! The cluster serves again, and has all that it acknowledged.

use std::time::Duration;

use corelog_client::{ErrorCode, ErrorKind, Position};
use corelog_node::{Formation, IdentityReport, inspect_identity};
use corelog_protocol::messages::{AllocateProducer, Placement};

use crate::job::until;
use crate::seeded::faults::Nemesis;
use crate::seeded::workload::{self, Actor, PATIENT, Role};
use crate::{branch_count, branches, millis, sleep};

/// Many times what noticing a failure, an election and a recovery take together.
pub(super) const RECOVERY: Duration = Duration::from_secs(20);
/// How long after a healing an election may wait because of doubts, if it has the nodes that it needs.
const DOUBTING: Duration = Duration::from_secs(4);
/// How long the workload takes to end. A call may just have begun, with the longest timeout.
const CLOSING: Duration = Duration::from_secs(60);
/// How long the workload goes on beside an operator who has not finished.
const OVERTIME: Duration = Duration::from_secs(2);

pub(super) fn actor(nemesis: &mut Nemesis) -> Actor {
    Actor::new(&nemesis.run_state, nemesis.world.add_application(), &mut nemesis.rng)
}

/// The metadata takes a write, and so does each partition with most of its replicas on the `healed` nodes.
pub(crate) fn check_majority_serves(nemesis: &mut Nemesis, healed: Vec<u32>) {
    let healed: Vec<_> = healed.iter().copied().filter(|node| can_find_cluster(nemesis, *node, &healed)).collect();
    check_service(nemesis, move |placement, fewest| keeps_a_majority(placement, &healed, fewest));
}

/// With one link cut, the metadata takes a write, and so does each partition that can do without either end.
pub(crate) fn check_cut_link_is_survived(nemesis: &mut Nemesis, ends: [u32; 2]) {
    let without = ends.map(|end| nemesis.nodes().filter(|node| *node != end).collect::<Vec<_>>());
    check_service(nemesis, move |placement, fewest| without.iter().all(|it| keeps_a_majority(placement, it, fewest)));
    nemesis.run_state.count("check: a cut link is survived");
}

/// Whether an election goes on waiting for a node that may hold the last copy of a write which was torn elsewhere.
pub(crate) fn is_blocked_by_doubts(nemesis: &mut Nemesis) -> bool {
    let (run_state, from) = (nemesis.run_state.clone(), nemesis.world.now() + DOUBTING);
    let is_blocked = run_state.doubted_at.get() > Duration::ZERO
        && nemesis.wait_until(DOUBTING + millis(1000), || run_state.doubted_at.get() > from);
    assert!(!is_blocked || branches().contains_key("doubtful tail cut"), "an election waits for no reason");
    is_blocked
}

/// `must_serve` gets a partition, and the fewest replicas that the operator has asked for.
fn check_service(nemesis: &mut Nemesis, must_serve: impl Fn(&Placement, u32) -> bool + 'static) {
    let (actor, caller, run_state) = (actor(nemesis), nemesis.world.caller(), nemesis.run_state.clone());
    let (io, end) = (nemesis.world.io(), actor.end());
    let (watched, clock, from) = (run_state.clone(), io.clone(), nemesis.world.now() + DOUBTING);
    let blocked = async move {
        while watched.doubted_at.get() <= from {
            sleep(&clock, millis(100)).await;
        }
        assert!(branches().contains_key("doubtful tail cut"), "an election waits for no reason");
        watched.count("check: a majority waits for the last copy");
    };
    let served = nemesis.run(
        RECOVERY,
        until(blocked, async move {
            // A call that times out names its obstacle.
            let client = actor.connect(RECOVERY / 2).await;
            let created = actor.until_room(|| client.create_stream("progress"), corelog_client::Error::code).await;
            created.expect("a majority takes a metadata write");
            // A caller that has seen nothing may reach a deposed leader, which does not know of the latest moves.
            caller.call(AllocateProducer {}).await.expect("there are producer ids");
            for name in [workload::QUIET, workload::LASTING] {
                for (partition, placement) in (0..).zip(caller.placements(name).await.expect("the topic exists")) {
                    if must_serve(&placement, run_state.fleet.borrow().fewest_replicas) {
                        tracing::info!("{name}/{partition} must serve: {placement:?}");
                        while let Err(error) = workload::produce_one(&actor, &client, name, partition).await {
                            if error.code().is_none() && branch_count("a peer lacks damaged entries too") > 0 {
                                return run_state.count("check: a majority waits for the last good copy");
                            }
                            // A node takes a moment to notice that there is room again.
                            assert_eq!(error.code(), Some(ErrorCode::DiskFull), "a majority refuses a record: {error}");
                            sleep(&io, millis(100)).await;
                        }
                        run_state.count("check: a majority serves a partition");
                    }
                }
            }
        }),
    );
    served.expect("a healed majority makes progress");
    end();
}

/// A node that has yet to record its admission knows nobody but the node that it joins through.
fn can_find_cluster(nemesis: &mut Nemesis, node: u32, healed: &[u32]) -> bool {
    let world = nemesis.world;
    let Formation::Join(contact) = &world.config(node).formation else { return true };
    if healed.iter().any(|it| world.config(*it).peer_listen.to_string() == *contact) {
        return true;
    }
    let (io, dir) = (world.host(node).io(), world.config(node).data_dir.clone());
    let identity = nemesis.run(RECOVERY, async move { inspect_identity(&io, &dir).await });
    !matches!(identity, Some(Ok(None | Some(IdentityReport { cluster: None, .. }))))
}

/// Whether most voters are healed before, during and after a move, and also if the replicas fall to `fewest`.
fn keeps_a_majority(Placement { replicas, moving, .. }: &Placement, healed: &[u32], fewest: u32) -> bool {
    let broken = replicas.iter().filter(|node| !healed.contains(&node.0)).count();
    let has_majority = |absent| {
        let voters = || replicas.iter().filter(|node| Some(**node) != absent);
        2 * voters().filter(|node| healed.contains(&node.0)).count() > voters().count()
    };
    let absentees = [None, moving.and_then(|it| it.from), moving.and_then(|it| it.to)];
    absentees.into_iter().all(has_majority) && 2 * broken < fewest as usize
}

/// Lets the operator finish, and ends every application.
pub(crate) fn end_workload(nemesis: &mut Nemesis) {
    let actors = std::mem::take(&mut nemesis.actors);
    nemesis.wait_until(OVERTIME, || actors.iter().all(|actor| actor.role != Role::Operator || actor.has_ended()));
    nemesis.run_state.closing.set(true);
    nemesis.wait_until(CLOSING, || actors.iter().all(|actor| actor.has_ended()));
    let stuck: Vec<_> = actors.iter().filter(|actor| !actor.has_ended()).map(|actor| actor.role).collect();
    assert!(stuck.is_empty(), "the calls of {stuck:?} have not ended in a healed cluster");
    // What they left on its way would still be a write, and a consumer that was dropped still leaves.
    actors.iter().for_each(|actor| actor.app.host().kill());
}

/// Waits until every replica is in sync, and reads everything back.
pub(crate) fn check_nothing_is_lost(nemesis: &mut Nemesis) {
    let (actor, run_state) = (actor(nemesis), nemesis.run_state.clone());
    let checked = nemesis.run(RECOVERY, async move {
        let client = actor.connect(PATIENT).await;
        actor.await_in_sync(&client).await;
        let topics = run_state.model.borrow().records.live_topics();
        let listed = client.list_topics().await.expect("a healed cluster answers");
        let count = topics.len() + usize::from(run_state.plan.table.is_some());
        assert_eq!(listed.len(), count, "the cluster has {listed:?}, not {topics:?}");
        for (topic, name) in topics {
            let read = workload::read_to_end(&actor, &client, topic, name).await;
            read.unwrap_or_else(|error| panic!("a healed cluster does not serve {name}: {error}"));
        }
    });
    checked.expect("a healed cluster gets all replicas in sync, and serves everything");
}

pub(crate) fn check_group_finishes(nemesis: &mut Nemesis) {
    let actor = actor(nemesis);
    let finished = nemesis.run(RECOVERY, async move {
        let client = actor.connect(PATIENT).await;
        if client.describe_group(workload::GROUP).await.is_ok() {
            workload::drain_group(&actor, &client).await;
        }
    });
    finished.expect("a healed cluster serves a consumer group to the end");
}

pub(crate) fn check_kafka_groups_finish(nemesis: &mut Nemesis) {
    for protocol in nemesis.run_state.plan.kafka_groups.clone() {
        let actor = actor(nemesis);
        let finished = nemesis.run(RECOVERY, async move {
            let ends = actor.connect(PATIENT).await.find_offsets(workload::LASTING, Position::Latest).await;
            workload::drain_kafka_group(actor, protocol, ends.expect("a healed cluster answers")).await;
        });
        finished.unwrap_or_else(|| panic!("a healed cluster does not serve a {protocol:?} group to the end"));
    }
}

/// After damage to more than a minority, a topic is read whole, or the read fails or stalls. It is never just short.
pub(crate) fn check_nothing_wrong_is_served(nemesis: &mut Nemesis) {
    nemesis.run_state.closing.set(true);
    nemesis.actors.drain(..).for_each(|actor| actor.app.host().kill());
    // A deposed leader may still tell an old end.
    nemesis.wait(millis(1000));
    let topics = nemesis.run_state.model.borrow().records.live_topics();
    for (topic, name) in topics {
        let actor = actor(nemesis);
        let read = nemesis.run(millis(1500), async move {
            workload::read_to_end(&actor, &actor.connect(PATIENT).await, topic, name).await
        });
        nemesis.run_state.count(match read {
            Some(Ok(())) => "check: after reckless damage, a topic is whole",
            Some(Err(error)) => {
                assert_ne!(error.kind(), ErrorKind::NotFound, "damage has deleted {name}: {error}");
                "check: after reckless damage, a read fails"
            }
            None => "check: after reckless damage, a topic is unavailable",
        });
    }
}
