//! Members that freeze, die, restart or lose their node.

use corelog_client::{ClientOptions, ConsumerOptions, ErrorKind, Event, TopicPartition};

use super::fixture::*;
use super::worker::{Worker, assert_each_once, settle};

fn short_session() -> ConsumerOptions {
    ConsumerOptions::default().session_timeout(secs(3))
}

fn connected_to(cluster: &ScenarioCluster, node: u32) -> Worker {
    let app = cluster.add_application();
    let client = cluster.ok(app.connect_through(&cluster.address(node), ClientOptions::default()));
    Worker::adopt(app, cluster.ok(client.consumer(GROUP, &[TOPIC], short_session())))
}

#[test]
fn a_frozen_member_that_wakes_and_commits_is_refused_is_told_and_joins_again() {
    let cluster = ScenarioCluster::filled(1, 1, 5);
    let (app, mut frozen) = cluster.consumer(short_session().manual_commit());
    assert_eq!(cluster.take(&mut frozen, 3), [0, 1, 2]);
    let former = frozen.member_id();
    app.host().pause();
    cluster.eventually(|| cluster.membership().members.is_empty());
    app.host().resume();

    assert_eq!(cluster.run(frozen.commit()).unwrap_err().kind(), ErrorKind::Lost);
    assert_eq!(cluster.committed(), [None]);
    let partition = vec![TopicPartition::new(TOPIC, 0)];
    assert_eq!(cluster.ok(frozen.next_event(1)), Event::Lost(partition.clone()));
    assert_eq!(cluster.ok(frozen.next_event(1)), Event::Assigned(partition));
    assert!(frozen.member_id() > former);
    assert_eq!(cluster.take(&mut frozen, 5), [0, 1, 2, 3, 4]);
}

#[test]
fn members_keep_their_sessions_and_partitions_whichever_node_dies() {
    let cluster = ScenarioCluster::new(2, 6);
    let workers: Vec<_> = cluster.nodes().map(|node| connected_to(&cluster, node)).collect();
    assert_eq!(settle(&cluster, &workers), [2, 2, 2]);
    workers.iter().for_each(|worker| drop(worker.take_events()));
    let (before, leader) = (cluster.membership(), cluster.metadata_leader());
    let [second, third] = cluster.others(leader);
    for node in [leader, second, third] {
        cluster.cut_power(node);
        cluster.run_for(secs(6));
        assert_ne!(cluster.metadata_leader(), node);
        assert_eq!(cluster.membership(), before);
        cluster.fill(TOPIC, 1);
        cluster.start_and_wait(node);
    }
    assert_each_once(&cluster, TOPIC, 0, &workers);
    assert!(workers.iter().all(|worker| worker.take_events().is_empty()));
}

#[test]
fn a_member_that_dies_with_its_node_expires() {
    for on_the_leader in [false, true] {
        let cluster = ScenarioCluster::new(3, 4);
        let leader = cluster.metadata_leader();
        let [follower, other] = cluster.others(leader);
        let node = if on_the_leader { leader } else { follower };
        let (doomed, survivor) = (connected_to(&cluster, node), connected_to(&cluster, other));
        settle(&cluster, [&doomed, &survivor]);
        let member = survivor.member();
        cluster.kill(node);
        doomed.app.host().kill();
        cluster.run_for(secs(1));
        assert_eq!(cluster.membership().members.len(), 2, "a session outlives its connection");
        assert_eq!((settle(&cluster, [&survivor]), survivor.member()), (vec![4], member));
        cluster.fill(TOPIC, 2);
        assert_each_once(&cluster, TOPIC, 0, [&survivor]);
    }
}

#[test]
fn an_application_that_stops_polling_loses_its_partitions_though_its_heartbeats_go_on() {
    let cluster = ScenarioCluster::filled(4, 1, 3);
    let (_app, mut stuck) = cluster.consumer(short_session().max_poll_interval(secs(8)));
    assert_eq!(cluster.take(&mut stuck, 2), [0, 1]);
    let spare = Worker::start(&cluster);
    cluster.run_for(secs(7));
    assert_eq!(cluster.group().partitions[0].owner, Some(stuck.member_id().unwrap()), "heartbeats have kept it");
    cluster.run_for(secs(4));
    assert_eq!(settle(&cluster, [&spare]), [1]);
    assert_eq!(spare.offsets(0), [1, 2]);
    assert_eq!(cluster.ok(stuck.next_event(1)), Event::Lost(vec![TopicPartition::new(TOPIC, 0)]));
}

#[test]
fn when_all_members_die_their_successors_read_each_uncommitted_record_again() {
    let cluster = ScenarioCluster::filled(5, 4, 2);
    let (_app, mut early) = cluster.consumer(ConsumerOptions::default());
    cluster.take(&mut early, 8);
    cluster.ok(early.close());
    let doomed = [(); 2].map(|()| Worker::with(&cluster, &[TOPIC], short_session().manual_commit()));
    settle(&cluster, &doomed);
    cluster.fill(TOPIC, 3);
    assert_each_once(&cluster, TOPIC, 2, &doomed);
    doomed.iter().for_each(|worker| worker.app.host().kill());
    assert_eq!(cluster.committed(), [Some(2); 4]);

    let successors = [(); 3].map(|()| Worker::start(&cluster));
    assert_eq!(settle(&cluster, &successors), [1, 1, 2]);
    assert_each_once(&cluster, TOPIC, 2, &successors);
}

fn instance(cluster: &ScenarioCluster, name: &str) -> Worker {
    Worker::with(cluster, &[TOPIC], ConsumerOptions::default().instance(name))
}

#[test]
fn an_instance_that_restarts_gets_its_partitions_back_with_no_rebalance() {
    let cluster = ScenarioCluster::new(6, 4);
    let (other, mut lives) = (instance(&cluster, "other"), vec![instance(&cluster, "pod")]);
    settle(&cluster, [&other, &lives[0]]);
    other.take_events();
    let (generation, partitions) = (cluster.membership().summary.generation, lives[0].partitions());
    for (life, gracefully) in [true, false].into_iter().enumerate() {
        cluster.fill(TOPIC, 2);
        cluster.eventually(|| cluster.group().partitions.iter().all(|partition| partition.lag == 0));
        if gracefully {
            lives[life].close(&cluster)
        } else {
            lives[life].app.host().kill()
        }
        cluster.fill(TOPIC, 1);
        cluster.run_for(secs(2));
        lives.push(instance(&cluster, "pod"));
        settle(&cluster, [&other, &lives[life + 1]]);
        assert_eq!(lives[life + 1].partitions(), partitions);
    }
    assert_eq!((cluster.membership().summary.generation, other.take_events()), (generation, Vec::new()));
    assert_each_once(&cluster, TOPIC, 0, lives.iter().chain([&other]));
}

#[test]
fn an_instance_fences_its_predecessor() {
    let cluster = ScenarioCluster::filled(7, 1, 3);
    let options = ConsumerOptions::default().instance("pod").manual_commit();
    let (app, mut predecessor) = cluster.consumer(options.clone());
    cluster.take(&mut predecessor, 3);
    app.host().pause();
    let (_app, mut successor) = cluster.consumer(options);
    assert_eq!(cluster.take(&mut successor, 1), [0]);
    app.host().resume();

    assert_eq!(cluster.run(predecessor.commit()).unwrap_err().kind(), ErrorKind::Lost);
    assert_fails(cluster.run(predecessor.recv()), corelog_client::ErrorCode::InstanceReplaced, "instance name");
    cluster.run_for(secs(2));
    assert_eq!((cluster.group().partitions[0].owner, cluster.committed()), (successor.member_id(), vec![None]));
}
