//! The cluster serves again, and has all that it acknowledged.

use std::time::Duration;

use corelog_client::{ErrorCode, ErrorKind};

use crate::seeded::faults::Director;
use crate::seeded::plan::millis;
use crate::seeded::workload::{self, Desk, PATIENT};
use crate::sleep;

/// Many times what noticing a failure, an election and a recovery take together.
const RECOVERY: Duration = Duration::from_secs(20);
/// How long the workload takes to end. A call may just have begun, with the longest timeout.
const CLOSING: Duration = Duration::from_secs(60);

fn desk(director: &mut Director) -> Desk {
    Desk::new(&director.stage, director.world.add_application(), &mut director.rng)
}

/// The metadata takes a write, and so does each partition with most of its replicas on the `healed` nodes.
pub(crate) fn check_majority_serves(director: &mut Director, healed: Vec<u32>) {
    let (desk, caller, stage) = (desk(director), director.world.caller(), director.stage.clone());
    let io = director.world.io();
    let served = director.run(RECOVERY, async move {
        // A call that times out names its obstacle.
        let client = desk.connect(RECOVERY / 2).await;
        client.create_stream("progress").await.expect("a majority takes a metadata write");
        for name in [workload::QUIET, workload::LASTING] {
            for (partition, placement) in (0..).zip(caller.placements(name).await.expect("the topic exists")) {
                let replicas = &placement.replicas;
                if 2 * replicas.iter().filter(|node| healed.contains(&node.0)).count() > replicas.len() {
                    tracing::info!("{name}/{partition}, group {} on {replicas:?}, must serve", placement.group);
                    while let Err(error) = workload::produce_one(&desk, &client, name, partition).await {
                        // A node takes a moment to notice that there is room again.
                        assert_eq!(error.code(), Some(ErrorCode::DiskFull), "a majority refuses a record: {error}");
                        sleep(&io, millis(100)).await;
                    }
                    stage.count("check: a majority serves a partition");
                }
            }
        }
    });
    served.expect("a healed majority makes progress");
}

/// Ends the workload, waits until every replica is in sync, and reads everything back.
pub(crate) fn check_nothing_is_lost(director: &mut Director) {
    director.stage.closing.set(true);
    let actors = std::mem::take(&mut director.actors);
    director.wait_until(CLOSING, || actors.iter().all(|actor| actor.has_ended()));
    let stuck: Vec<_> = actors.iter().filter(|actor| !actor.has_ended()).map(|actor| actor.role).collect();
    assert!(stuck.is_empty(), "the calls of {stuck:?} have not ended in a healed cluster");
    // What they left on its way would still be a write, and a consumer that was dropped still leaves.
    actors.iter().for_each(|actor| actor.app.host().kill());

    let (desk, stage, io) = (desk(director), director.stage.clone(), director.world.io());
    let checked = director.run(RECOVERY, async move {
        let client = desk.connect(PATIENT).await;
        loop {
            let status = client.cluster_status().await.expect("a healed cluster answers");
            if status.leaderless + status.under_replicated == 0 && status.nodes.iter().all(|node| node.alive) {
                break;
            }
            tracing::info!("waiting for {status:?}");
            sleep(&io, millis(100)).await;
        }
        let topics = stage.model.borrow().records.live_topics();
        let listed = client.list_topics().await.expect("a healed cluster answers");
        assert_eq!(listed.len(), topics.len(), "the cluster has {listed:?}, not {topics:?}");
        for (topic, name) in topics {
            let read = workload::read_to_end(&desk, &client, topic, name).await;
            read.unwrap_or_else(|error| panic!("a healed cluster does not serve {name}: {error}"));
        }
        if client.describe_group(workload::GROUP).await.is_ok() {
            workload::drain_group(&desk, &client).await;
        }
    });
    checked.expect("a healed cluster gets all replicas in sync, and serves everything");
}

/// After damage to more than a minority, a topic is read whole, or the read fails or stalls. It is never just short.
pub(crate) fn check_nothing_wrong_is_served(director: &mut Director) {
    director.stage.closing.set(true);
    director.actors.drain(..).for_each(|actor| actor.app.host().kill());
    // A deposed leader may still tell an old end.
    director.wait(millis(1000));
    let topics = director.stage.model.borrow().records.live_topics();
    for (topic, name) in topics {
        let desk = desk(director);
        let read = director.run(millis(1500), async move {
            workload::read_to_end(&desk, &desk.connect(PATIENT).await, topic, name).await
        });
        director.stage.count(match read {
            Some(Ok(())) => "check: after reckless damage, a topic is whole",
            Some(Err(error)) => {
                assert_ne!(error.kind(), ErrorKind::NotFound, "damage has deleted {name}: {error}");
                "check: after reckless damage, a read fails"
            }
            None => "check: after reckless damage, a topic is unavailable",
        });
    }
}
