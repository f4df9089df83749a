//! Members that freeze, die, restart or lose their node.

use corelog_client::{ClientOptions, ConsumerOptions, ErrorKind, Event, TopicPartition};

use super::stage::*;
use super::worker::{Worker, assert_each_once, settle};

fn short_session() -> ConsumerOptions {
    ConsumerOptions::default().session_timeout(secs(3))
}

fn connected_to(stage: &Stage, node: u32) -> Worker {
    let app = stage.add_application();
    let client = stage.ok(app.connect_through(&stage.address(node), ClientOptions::default()));
    Worker::adopt(app, stage.ok(client.consumer(GROUP, &[TOPIC], short_session())))
}

#[test]
fn a_frozen_member_that_wakes_and_commits_is_refused_is_told_and_joins_again() {
    let stage = Stage::new(1, 1);
    stage.fill(TOPIC, 5);
    let (app, mut frozen) = stage.consumer(short_session().manual_commit());
    assert_eq!(stage.take(&mut frozen, 3), [0, 1, 2]);
    let former = frozen.member_id();
    app.host().pause();
    stage.eventually(|| stage.membership().members.is_empty());
    app.host().resume();

    assert_eq!(stage.run(frozen.commit()).unwrap_err().kind(), ErrorKind::Lost);
    assert_eq!(stage.committed(), [None]);
    let partition = vec![TopicPartition::new(TOPIC, 0)];
    assert_eq!(stage.ok(frozen.next_event(1)), Event::Lost(partition.clone()));
    assert_eq!(stage.ok(frozen.next_event(1)), Event::Assigned(partition));
    assert!(frozen.member_id() > former);
    assert_eq!(stage.take(&mut frozen, 5), [0, 1, 2, 3, 4]);
}

#[test]
fn members_keep_their_sessions_and_partitions_whichever_node_dies() {
    let stage = Stage::new(2, 6);
    let workers: Vec<_> = stage.nodes().map(|node| connected_to(&stage, node)).collect();
    assert_eq!(settle(&stage, &workers), [2, 2, 2]);
    workers.iter().for_each(|worker| drop(worker.take_events()));
    let (before, leader) = (stage.membership(), stage.metadata_leader());
    let [second, third] = stage.others(leader);
    for node in [leader, second, third] {
        stage.cut_power(node);
        stage.run_for(secs(6));
        assert_ne!(stage.metadata_leader(), node);
        assert_eq!(stage.membership(), before);
        stage.fill(TOPIC, 1);
        stage.start(node);
        stage.wait_until_ready();
    }
    assert_each_once(&stage, TOPIC, 0, &workers);
    assert!(workers.iter().all(|worker| worker.take_events().is_empty()));
}

#[test]
fn a_member_that_dies_with_its_node_expires() {
    for on_the_leader in [false, true] {
        let stage = Stage::new(3, 4);
        let leader = stage.metadata_leader();
        let [follower, other] = stage.others(leader);
        let node = if on_the_leader { leader } else { follower };
        let (doomed, survivor) = (connected_to(&stage, node), connected_to(&stage, other));
        settle(&stage, [&doomed, &survivor]);
        let member = survivor.member();
        stage.kill(node);
        doomed.app.host().kill();
        stage.run_for(secs(1));
        assert_eq!(stage.membership().members.len(), 2, "a session outlives its connection");
        assert_eq!((settle(&stage, [&survivor]), survivor.member()), (vec![4], member));
        stage.fill(TOPIC, 2);
        assert_each_once(&stage, TOPIC, 0, [&survivor]);
    }
}

#[test]
fn an_application_that_stops_polling_loses_its_partitions_though_its_heartbeats_go_on() {
    let stage = Stage::new(4, 1);
    stage.fill(TOPIC, 3);
    let (_app, mut stuck) = stage.consumer(short_session().max_poll_interval(secs(8)));
    assert_eq!(stage.take(&mut stuck, 2), [0, 1]);
    let spare = Worker::start(&stage);
    stage.run_for(secs(7));
    assert_eq!(stage.group().partitions[0].owner, Some(stuck.member_id().unwrap()), "heartbeats have kept it");
    stage.run_for(secs(4));
    assert_eq!(settle(&stage, [&spare]), [1]);
    assert_eq!(spare.offsets(0), [1, 2]);
    assert_eq!(stage.ok(stuck.next_event(1)), Event::Lost(vec![TopicPartition::new(TOPIC, 0)]));
}

#[test]
fn when_all_members_die_their_successors_read_each_uncommitted_record_again() {
    let stage = Stage::new(5, 4);
    stage.fill(TOPIC, 2);
    let (_app, mut early) = stage.consumer(ConsumerOptions::default());
    stage.take(&mut early, 8);
    stage.ok(early.close());
    let doomed = [(); 2].map(|()| Worker::with(&stage, &[TOPIC], short_session().manual_commit()));
    settle(&stage, &doomed);
    stage.fill(TOPIC, 3);
    assert_each_once(&stage, TOPIC, 2, &doomed);
    doomed.iter().for_each(|worker| worker.app.host().kill());
    assert_eq!(stage.committed(), [Some(2); 4]);

    let successors = [(); 3].map(|()| Worker::start(&stage));
    assert_eq!(settle(&stage, &successors), [1, 1, 2]);
    assert_each_once(&stage, TOPIC, 2, &successors);
}

fn instance(stage: &Stage, name: &str) -> Worker {
    Worker::with(stage, &[TOPIC], ConsumerOptions::default().instance(name))
}

#[test]
fn an_instance_that_restarts_gets_its_partitions_back_with_no_rebalance() {
    let stage = Stage::new(6, 4);
    let (other, mut lives) = (instance(&stage, "other"), vec![instance(&stage, "pod")]);
    settle(&stage, [&other, &lives[0]]);
    other.take_events();
    let (generation, partitions) = (stage.membership().summary.generation, lives[0].partitions());
    for (life, gracefully) in [true, false].into_iter().enumerate() {
        stage.fill(TOPIC, 2);
        stage.eventually(|| stage.group().partitions.iter().all(|partition| partition.lag == 0));
        if gracefully {
            lives[life].close(&stage)
        } else {
            lives[life].app.host().kill()
        }
        stage.fill(TOPIC, 1);
        stage.run_for(secs(2));
        lives.push(instance(&stage, "pod"));
        settle(&stage, [&other, &lives[life + 1]]);
        assert_eq!(lives[life + 1].partitions(), partitions);
    }
    assert_eq!((stage.membership().summary.generation, other.take_events()), (generation, Vec::new()));
    assert_each_once(&stage, TOPIC, 0, lives.iter().chain([&other]));
}

#[test]
fn an_instance_fences_its_predecessor() {
    let stage = Stage::new(7, 1);
    stage.fill(TOPIC, 3);
    let options = ConsumerOptions::default().instance("pod").manual_commit();
    let (app, mut predecessor) = stage.consumer(options.clone());
    stage.take(&mut predecessor, 3);
    app.host().pause();
    let (_app, mut successor) = stage.consumer(options);
    assert_eq!(stage.take(&mut successor, 1), [0]);
    app.host().resume();

    assert_eq!(stage.run(predecessor.commit()).unwrap_err().kind(), ErrorKind::Lost);
    assert_fails(stage.run(predecessor.recv()), corelog_client::ErrorCode::InstanceReplaced, "instance name");
    stage.run_for(secs(2));
    assert_eq!((stage.group().partitions[0].owner, stage.committed()), (successor.member_id(), vec![None]));
}
