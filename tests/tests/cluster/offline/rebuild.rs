//! Rebuilding a cluster that has lost a majority for good.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::rc::Rc;

use corelog_client::{ConsumerOptions, ProducerOptions, Record, TopicOptions};
use corelog_node::{Forecast, OfflineError, Survivor};
use corelog_protocol::messages::{AllocateProducer, DescribePartitions, ResetConsumerGroup, WriteId};
use corelog_protocol::{ClientId, NodeId};
use corelog_runtime::sim::SimIo;
use corelog_tests::{DATA_DIR, one};

use super::fixture::*;

async fn prepare(io: SimIo, survivors: &[u32]) -> Result<Forecast, OfflineError> {
    let (survivors, tuning) = (survivors.iter().map(|node| (NodeId(*node), None)).collect(), tuning());
    let survivor = Survivor::examine(&io, Path::new(DATA_DIR), &survivors, &tuning).await?;
    let forecast = survivor.forecast().clone();
    survivor.prepare().await.map(|()| forecast)
}

impl OfflineCluster {
    pub fn prepare(&self, node: u32, survivors: &[u32]) -> Forecast {
        let forecast = self.ok(prepare(self.host(node).io(), survivors));
        self.kill(node);
        self.has_gaps.set(true);
        forecast
    }

    /// Ends every node, and starts the survivors as a rebuilt cluster.
    pub fn rebuild(&self, survivors: &[u32]) -> Vec<Forecast> {
        self.nodes().for_each(|node| self.cut_power(node));
        let forecasts = survivors.iter().map(|node| self.prepare(*node, survivors)).collect();
        survivors.iter().for_each(|node| self.start(*node));
        self.wait_until_ready();
        forecasts
    }

    /// Takes one id or epoch of every kind that a client can see. What it creates gets this name.
    pub fn take_ids(&self, name: &str, number: u64) -> BTreeMap<&'static str, u128> {
        let (client, caller) = (self.client(), self.caller());
        let topic = self.ok(client.create_topic(name, TopicOptions::default()));
        let consumer = self.ok(client.consumer(GROUP, &[TOPIC], ConsumerOptions::default()));
        let group = self.ok(client.describe_group(GROUP));
        self.ok(consumer.close());
        let write = WriteId { client: ClientId(1), number };
        let reset = self.ok(caller.call(ResetConsumerGroup { write, name: GROUP.parse().unwrap() }));
        let describe = DescribePartitions { partitions: one(self.placement(TOPIC, 0).group, ()) };
        let ids = [
            ("stream", self.ok(client.create_stream(name))),
            ("consensus group", self.placement(name, 0).group.0),
            ("consumer group", self.ok(client.create_group(name, &[TOPIC]))),
            ("member", group.members[0].id),
            ("generation", group.info.generation),
            ("epoch", reset.epoch.0),
            ("producer", self.ok(caller.call(AllocateProducer {})).id.0),
            ("term", self.ok(caller.ask(describe)).term.0.into()),
        ];
        ids.into_iter().map(|(kind, id)| (kind, id.into())).chain([("topic", topic.id)]).collect()
    }
}

#[test]
fn one_of_three_goes_on_with_what_it_had_and_the_cluster_grows_again() {
    let mut cluster = OfflineCluster::running(1, &[2, 1, 3]);
    cluster.create_replicated("single", 3, 1);
    (0..3).for_each(|partition| _ = cluster.produce("single", partition, &["only"]));
    let survives = |partition: &u32| cluster.placement("single", *partition).replicas == [NodeId(1)];
    let (kept, gone): (Vec<_>, Vec<_>) = (0..3).partition(survives);
    cluster.fill(2);
    cluster.consume();
    cluster.fill(1);
    cluster.run_for(millis(300));

    // The survivor misses records, commits, elections, and ids of every kind.
    cluster.stop(1);
    cluster.fill(2);
    cluster.consume();
    for node in [2, 3, 2] {
        cluster.restart(node);
        cluster.wait_until_ready();
    }
    let given = cluster.take_ids("lost", 1);
    cluster.written.set(3);

    let losses = cluster.rebuild(&[1]).remove(0).losses;
    assert_eq!((losses.nodes, losses.metadata_at_risk, losses.intact), (vec![NodeId(2), NodeId(3)], true, 1));
    assert_eq!(losses.at_risk, [(TOPIC.parse().unwrap(), Vec::from_iter(0..PARTITIONS))].into());
    assert_eq!(losses.emptied, [("single".parse().unwrap(), gone.clone())].into());
    cluster.assert_whole();
    cluster.fill(1);
    assert_eq!(cluster.consume(), cluster.expected(2));
    assert_eq!(cluster.values("single", kept[0]), ["only"]);
    assert_eq!(cluster.produce("single", kept[0], &["more"]), 1);
    assert!(cluster.produce("single", gone[0], &["anew"]) > 0);
    assert_eq!(cluster.values("single", gone[0]), ["anew"]);

    // One machine comes back empty, and another takes the place of the third.
    cluster.wipe(2);
    [2, cluster.add_node(2, 1)].into_iter().for_each(|node| cluster.start(node));
    cluster.wait_until_ready();
    let nodes = cluster.ok(cluster.client().cluster_status()).nodes;
    assert_eq!(Vec::from_iter(nodes.iter().map(|node| node.id)), [1, 2, 4]);
    cluster.await_in_sync(3);
    for (kind, id) in cluster.take_ids("later", 2) {
        assert!(id > given[kind], "the {kind} {id} is not above {}", given[kind]);
    }
    cluster.cut_power(1);
    cluster.fill(1);
    cluster.assert_whole();
}

#[test]
fn two_of_five_go_on_from_the_more_complete_copy_with_the_same_clients() {
    for (seed, behind) in [(2, 2), (3, 5)] {
        let cluster = OfflineCluster::empty(seed, 5, 0);
        cluster.start_all();
        cluster.create_replicated(TOPIC, PARTITIONS, 5);
        cluster.has_gaps.set(true);
        let (seen, client) = (Rc::new(RefCell::new(BTreeSet::new())), cluster.client());
        let (mut consumer, noted) =
            (cluster.ok(client.consumer(GROUP, &[TOPIC], cluster.consumer_options())), seen.clone());
        cluster.spawn(async move {
            while let Some(message) = consumer.recv().await.unwrap() {
                noted.borrow_mut().insert(text(message));
            }
        });
        let load = Load::start(&cluster);
        cluster.run_for(millis(300));
        cluster.kill(behind);
        cluster.run_for(secs(1));
        cluster.create_replicated("late", 2, 5);
        cluster.produce("late", 1, &["kept"]);
        // From here on, nothing is acknowledged without the other survivor.
        cluster.kill(1);
        cluster.run_for(millis(500));

        let forecasts = cluster.rebuild(&[2, 5]);
        assert_ne!(forecasts[0].revision, forecasts[1].revision);
        cluster.await_in_sync(2);
        load.finish(&cluster);
        assert_eq!(cluster.values("late", 1), ["kept"]);
        cluster.eventually(|| seen.borrow().iter().eq(&cluster.expected(0)));

        [1, 3, 4].into_iter().for_each(|node| cluster.wipe(node));
        cluster.start_all();
        cluster.await_in_sync(5);
        cluster.run_for(secs(1));
        [2, 5].into_iter().for_each(|node| cluster.kill(node));
        cluster.fill(1);
        cluster.assert_whole();
    }
}

#[test]
fn a_longer_log_of_an_earlier_term_gives_way() {
    let cluster = OfflineCluster::empty(4, 5, 0);
    cluster.start_all();
    cluster.create_replicated(TOPIC, 1, 5);
    cluster.produce(TOPIC, 0, &["shared"]);
    let deposed = cluster.leader_of(TOPIC, 0);
    let abandoned = cluster.add_application();
    let options = ProducerOptions::default().in_flight(5);
    let doomed = cluster.ok(async { abandoned.connect(Default::default()).await?.producer(TOPIC, options).await });
    cluster.ok(async { doomed.send(Record::new("sent")).await?.await });
    cluster.isolate(deposed);
    for _ in 0..5 {
        cluster.ok(doomed.send_batch(Some(0), [Record::new("never acknowledged")]));
        cluster.run_for(millis(20));
    }
    abandoned.host().kill();
    cluster.kill(deposed);
    assert!(!cluster.find_on_disk(deposed, "never").is_empty());
    cluster.produce(TOPIC, 0, &["acknowledged"]);
    cluster.run_for(millis(300));
    cluster.sim().heal();

    let other = deposed % 5 + 1;
    cluster.rebuild(&[deposed, other]);
    cluster.await_in_sync(2);
    assert_eq!(cluster.values(TOPIC, 0), ["shared", "sent", "acknowledged"]);
    // A second rebuild shows what the deposed leader holds by now.
    cluster.rebuild(&[deposed]);
    assert_eq!(cluster.values(TOPIC, 0), ["shared", "sent", "acknowledged"]);
}

#[test]
fn moves_that_are_under_way_neither_lose_records_nor_hang() {
    // Replicas are moving from node 1 to node 4.
    for (seed, survivors) in [(8, &[1, 2][..]), (9, &[1, 4]), (10, &[1, 2, 3, 4]), (11, &[4])] {
        let mut cluster = OfflineCluster::running(seed, &[1, 1, 1]);
        cluster.fill(3);
        cluster.await_in_sync(3);
        for node in cluster.nodes() {
            cluster.config_mut(node).tuning.move_bytes_per_second = 1;
            cluster.restart(node);
        }
        cluster.add_node(2, 1);
        cluster.start_all();
        cluster.ok(cluster.client().drain_node(1));
        let moving = |cluster: &OfflineCluster| {
            (0..PARTITIONS).rfind(|number| cluster.placement(TOPIC, *number).moving.is_some())
        };
        cluster.eventually(|| moving(&cluster).is_some());
        cluster.run_for(secs(1));
        let stuck = moving(&cluster).unwrap();
        cluster.nodes().for_each(|node| cluster.config_mut(node).tuning = tuning());

        let losses = cluster.rebuild(survivors).pop().unwrap().losses;
        let mut reported = losses.at_risk.values().chain(losses.emptied.values()).flatten();
        assert_eq!(reported.any(|partition| *partition == stuck), survivors.len() < 4, "{losses:?}");
        cluster.await_in_sync(survivors.len().min(3));
        cluster.eventually(|| moving(&cluster).is_none());
        if survivors.contains(&1) {
            cluster.fill(1);
            cluster.assert_whole();
        } else {
            let had = cluster.values(TOPIC, stuck);
            assert_eq!(had, Vec::from_iter((0..had.len() as u64).map(|offset| value(stuck, offset))));
            assert!(cluster.produce(TOPIC, stuck, &["next"]) > 3);
        }
    }
}

#[test]
fn lost_nodes_that_come_back_stop_and_change_nothing() {
    let cluster = OfflineCluster::running(5, &[2, 1, 3]);
    cluster.fill(2);
    cluster.run_for(millis(300));
    cluster.rebuild(&[2]);
    cluster.fill(1);

    // Out of the survivor's reach they are a majority, and take records.
    cluster.isolate(2);
    [1, 3].into_iter().for_each(|node| cluster.start(node));
    cluster.wait_until_ready();
    let stray = cluster.add_application();
    cluster.ok(async {
        let client = stray.connect_through(stray.server(1), Default::default()).await?;
        client.delete_topic(TOPIC).await
    });
    cluster.sim().heal();
    for _ in 0..2 {
        for node in [1, 3] {
            assert!(cluster.failure(node).to_string().contains("has been rebuilt without"));
        }
        cluster.fill(1);
        cluster.assert_whole();
        [1, 3].into_iter().for_each(|node| cluster.start(node));
    }
}

#[test]
fn survivors_wait_until_all_of_them_are_prepared_alike() {
    let cluster = OfflineCluster::empty(6, 5, 0);
    cluster.start_all();
    cluster.create_replicated(TOPIC, PARTITIONS, 5);
    cluster.fill(2);
    cluster.run_for(millis(300));
    cluster.nodes().for_each(|node| cluster.kill(node));
    assert!(matches!(cluster.run(prepare(cluster.host(1).io(), &[2])), Err(OfflineError::NotASurvivor(_))));
    assert!(matches!(cluster.run(prepare(cluster.host(1).io(), &[1, 9])), Err(OfflineError::UnknownSurvivor(_))));
    cluster.kill(1);
    cluster.prepare(1, &[1, 2]);
    cluster.start(1);
    let assert_waits = || {
        cluster.start(2);
        cluster.run_for(secs(3));
        assert!([1, 2].into_iter().all(|node| cluster.is_running(node) && !cluster.is_ready(node)));
        cluster.stop(2);
    };
    assert_waits();
    cluster.prepare(2, &[1, 2, 3]);
    assert_waits();
    cluster.prepare(2, &[1, 2]);
    cluster.start_and_wait(2);
    cluster.fill(1);

    // Run again on one alone, it must not act on what the other had before the first rebuild.
    cluster.stop(2);
    cluster.prepare(2, &[1, 2]);
    cluster.start(2);
    cluster.run_for(secs(3));
    assert!(cluster.is_running(1) && !cluster.is_ready(2));
    cluster.stop(1);
    cluster.prepare(1, &[1, 2]);
    cluster.start_and_wait(1);
    cluster.assert_whole();
}

/// The directories of nodes 1 and 2 of three. The first is behind.
fn two_survivors() -> OfflineCluster {
    let cluster = OfflineCluster::running(7, &[2, 1, 1]);
    cluster.fill(1);
    cluster.stop(1);
    cluster.fill(1);
    [2, 3].into_iter().for_each(|node| cluster.stop(node));
    cluster.prepare(2, &[1, 2]);
    cluster
}

#[test]
fn the_command_may_crash_at_any_disk_operation() {
    let original = two_survivors();
    let files = [1, 2].map(|node| original.back_up(node));
    for step in 0.. {
        let cluster = OfflineCluster::empty(step.into(), 3, original.written.get());
        cluster.restore(1, &files[0]);
        let ended = cluster.interrupt(1, step, async |io| _ = prepare(io, &[1, 2]).await.unwrap());
        // Until it makes a file of its own it has only opened the stores, as any start does.
        if cluster.host(1).files().iter().any(|path| path.to_string_lossy().contains("testimony")) {
            cluster.prepare(1, &[1, 2]);
            cluster.restore(2, &files[1]);
            [1, 2].into_iter().for_each(|node| cluster.start(node));
            cluster.assert_whole();
        }
        if ended {
            return assert!(cluster.is_running(1));
        }
    }
}

#[test]
fn a_survivor_may_crash_at_any_disk_operation_of_its_start() {
    let original = two_survivors();
    original.prepare(1, &[1, 2]);
    let files = [1, 2].map(|node| original.back_up(node));
    let mut reads = 0;
    for step in 0.. {
        let cluster = OfflineCluster::empty(7, 3, original.written.get());
        cluster.has_gaps.set(true);
        [1, 2].into_iter().zip(&files).for_each(|(node, files)| cluster.restore(node, files));
        // Node 2 hears node 1 only at its next attempt, so it is the last to finish.
        cluster.start(2);
        cluster.run_for(millis(100));
        cluster.start(1);
        cluster.interrupt(1, step, |_| std::future::pending());
        let rebuilt = cluster.host(1).read_file("/data/identity").unwrap() != files[0][Path::new("/data/identity")];
        // A crash in a read leaves what one in the operation before it does.
        let stats = cluster.sim().stats();
        if std::mem::replace(&mut reads, stats.disk_reads + stats.files_opened) == reads || rebuilt {
            cluster.start(1);
            cluster.assert_whole();
        }
        if rebuilt {
            return cluster.fill(1);
        }
    }
}
