//! Who gets which partitions.

use corelog_client::{ConsumerOptions, ErrorKind, Event, TopicPartition};
use corelog_protocol::messages::{Joined, LeaveConsumerGroup};
use corelog_protocol::{ErrorCode, MemberId};

use super::fixture::*;
use super::member::Member;
use super::traffic::{TICK, Traffic};
use super::worker::{Worker, assert_each_once, settle};

fn start_workers(cluster: &ScenarioCluster, count: usize) -> Vec<Worker> {
    (0..count).map(|_| Worker::start(cluster)).collect()
}

#[test]
fn joining_twice_changes_nothing() {
    let cluster = ScenarioCluster::new(1, 4);
    let first = Member::join(&cluster, 1);
    let before = (cluster.membership(), first.grants());
    assert_eq!(Member::join(&cluster, 1).session, first.session);
    cluster.kill(cluster.metadata_leader());
    assert_eq!(Member::join(&cluster, 1).session, first.session);
    assert_eq!((cluster.membership(), first.grants()), before);
}

#[test]
fn leaving_as_a_non_member_is_an_error_that_says_so() {
    let cluster = ScenarioCluster::new(2, 1);
    let member = Member::join(&cluster, 1);
    let stranger = Joined { member: MemberId(999), ..member.session };
    let left = cluster.call(LeaveConsumerGroup { write: write(1), session: stranger });
    assert_refused(left, ErrorCode::NotAMember, "`billing` has no member 999");
    member.leave(2).unwrap();
    assert_refused(member.leave(3), ErrorCode::NotAMember, "has no member");
}

#[test]
fn an_error_says_whether_the_stream_the_topic_or_the_group_is_missing() {
    let cluster = ScenarioCluster::new(3, 1);
    let join = |group, topics| cluster.run(cluster.admin.consumer(group, topics, ConsumerOptions::default()));
    assert_fails(join("nowhere/billing", &[TOPIC]), ErrorCode::StreamNotFound, "stream `nowhere`");
    assert_fails(join(GROUP, &["nowhere/orders"]), ErrorCode::StreamNotFound, "stream `nowhere`");
    assert_fails(join(GROUP, &[TOPIC, "refunds"]), ErrorCode::TopicNotFound, "topic `refunds`");
    assert_fails(join(GROUP, &[]), ErrorCode::ConsumerGroupNotFound, "group `billing`");
    assert_fails(cluster.run(cluster.admin.describe_group(GROUP)), ErrorCode::ConsumerGroupNotFound, "group `billing`");
    assert_fails(cluster.run(cluster.admin.delete_group(GROUP)), ErrorCode::ConsumerGroupNotFound, "group `billing`");
}

#[test]
fn a_second_member_gets_two_of_four_partitions() {
    let cluster = ScenarioCluster::new(4, 4);
    let (traffic, first) = (Traffic::start(&cluster), Worker::start(&cluster));
    assert_eq!(settle(&cluster, [&first]), [4]);
    cluster.run_for(millis(200));
    let second = Worker::start(&cluster);
    assert_eq!(settle(&cluster, [&first, &second]), [2, 2]);
    cluster.run_for(millis(200));
    traffic.stop(&cluster);
    assert_each_once(&cluster, TOPIC, 0, [&first, &second]);
    let moved = second.notes.borrow().assignment.clone();
    let revoked = |event| if let Event::Revoked(partitions) = event { partitions } else { Vec::new() };
    let mut told: Vec<_> = first.take_events().into_iter().flat_map(revoked).collect();
    told.sort();
    assert_eq!(told, moved);
}

#[test]
fn sixteen_members_that_join_at_once_get_one_of_sixteen_partitions_each() {
    let cluster = ScenarioCluster::filled(5, 16, 2);
    let workers = start_workers(&cluster, 16);
    assert_eq!(settle(&cluster, &workers), [1; 16]);
    cluster.fill(TOPIC, 2);
    assert_each_once(&cluster, TOPIC, 0, &workers);
}

#[test]
fn twelve_partitions_end_as_four_each_when_a_third_member_joins_during_the_first_handoff() {
    let cluster = ScenarioCluster::filled(6, 12, 2);
    let (app, mut busy) = cluster.consumer(ConsumerOptions::default());
    cluster.run_for(millis(200));
    assert_eq!(cluster.ok(busy.recv_many(100)).len(), 24);
    let mut workers = start_workers(&cluster, 1);
    cluster.eventually(|| cluster.revoking().len() == 6);
    workers.push(Worker::start(&cluster));
    cluster.eventually(|| cluster.revoking().len() == 8);

    workers.push(Worker::adopt(app, busy));
    assert_eq!(settle(&cluster, &workers), [4, 4, 4]);
    cluster.fill(TOPIC, 2);
    assert_each_once(&cluster, TOPIC, 2, &workers);
}

#[test]
fn spare_members_wait_quietly_until_they_are_needed() {
    let cluster = ScenarioCluster::new(7, 2);
    let mut workers = start_workers(&cluster, 4);
    assert_eq!(settle(&cluster, &workers), [0, 0, 1, 1]);
    cluster.run_for(secs(3));
    workers.iter().for_each(|worker| drop(worker.take_events()));
    let before = (cluster.membership(), cluster.sim().stats().disk_writes);
    cluster.run_for(secs(12));
    assert_eq!((cluster.membership(), cluster.sim().stats().disk_writes), before);
    assert!(workers.iter().all(|worker| worker.take_events().is_empty()));

    workers.sort_by_key(|worker| worker.partitions().len());
    workers.split_off(2).iter().for_each(|owner| owner.close(&cluster));
    assert_eq!(settle(&cluster, &workers), [1, 1]);
    cluster.fill(TOPIC, 1);
    assert_each_once(&cluster, TOPIC, 0, &workers);
}

#[test]
fn when_one_of_three_leaves_only_its_partitions_move_and_the_others_deliver_without_a_gap() {
    let cluster = ScenarioCluster::new(8, 6);
    let workers = start_workers(&cluster, 3);
    assert_eq!(settle(&cluster, &workers), [2, 2, 2]);
    let (traffic, before) = (Traffic::start(&cluster), workers.iter().map(Worker::partitions).collect::<Vec<_>>());
    cluster.run_for(millis(300));
    workers.iter().for_each(|worker| drop(worker.take_events()));
    workers[2].close(&cluster);
    assert_eq!(settle(&cluster, &workers[..2]), [3, 3]);
    cluster.run_for(millis(300));
    traffic.stop(&cluster);

    let mut moved = Vec::new();
    for (worker, kept) in workers.iter().zip(&before).take(2) {
        let [Event::Assigned(new)] = &worker.take_events()[..] else { panic!("one assignment, and no other event") };
        moved.extend(new.iter().map(|new| new.partition));
        assert!(kept.iter().all(|partition| worker.longest_gap(*partition) < TICK + millis(15)));
    }
    moved.sort();
    assert_eq!(moved, before[2]);
    assert_each_once(&cluster, TOPIC, 0, &workers);
}

#[test]
fn a_group_shares_out_several_topics_evenly() {
    let cluster = ScenarioCluster::new(9, 4);
    cluster.ok(cluster.admin.create_stream("shop"));
    cluster.create_topic("shop/refunds", 2);
    let workers = [(); 2].map(|()| Worker::with(&cluster, &[TOPIC, "shop/refunds"], ConsumerOptions::default()));
    assert_eq!(settle(&cluster, &workers), [3, 3]);
    for topic in [TOPIC, "shop/refunds"] {
        cluster.fill(topic, 3);
        assert_each_once(&cluster, topic, 0, &workers);
    }
}

fn lost(workers: &[Worker]) -> Vec<TopicPartition> {
    let lost = |event| if let Event::Lost(partitions) = event { partitions } else { Vec::new() };
    let mut all: Vec<_> = workers.iter().flat_map(Worker::take_events).flat_map(lost).collect();
    all.sort();
    all
}

#[test]
fn removed_partitions_are_lost_and_start_afresh_when_they_are_added_again() {
    let cluster = ScenarioCluster::new(10, 4);
    let workers = start_workers(&cluster, 2);
    settle(&cluster, &workers);
    cluster.fill(TOPIC, 3);
    assert_each_once(&cluster, TOPIC, 0, &workers);
    cluster.eventually(|| cluster.committed() == [Some(3); 4]);
    cluster.ok(cluster.admin.remove_partitions(TOPIC, 2));
    assert_eq!(settle(&cluster, &workers), [1, 1]);
    assert_eq!(lost(&workers), [2, 3].map(|partition| TopicPartition::new(TOPIC, partition)));

    workers.iter().for_each(|worker| worker.notes.borrow_mut().records.retain(|(_, from, _)| from.partition < 2));
    cluster.ok(cluster.admin.add_partitions(TOPIC, 4));
    assert_eq!(settle(&cluster, &workers), [2, 2]);
    cluster.fill(TOPIC, 1);
    assert_each_once(&cluster, TOPIC, 0, &workers);
}

#[test]
fn a_group_reads_on_when_one_topic_is_deleted_and_fails_when_the_last_is() {
    let cluster = ScenarioCluster::new(11, 2);
    cluster.create_topic("refunds", 2);
    let workers = [(); 2].map(|()| Worker::with(&cluster, &[TOPIC, "refunds"], ConsumerOptions::default()));
    settle(&cluster, &workers);
    cluster.ok(cluster.admin.delete_topic("refunds"));
    assert_eq!(settle(&cluster, &workers), [1, 1]);
    assert_eq!(lost(&workers), [0, 1].map(|partition| TopicPartition::new("refunds", partition)));
    cluster.fill(TOPIC, 2);
    assert_each_once(&cluster, TOPIC, 0, &workers);

    cluster.ok(cluster.admin.delete_topic(TOPIC));
    cluster.eventually(|| workers.iter().all(|worker| !worker.notes.borrow().errors.is_empty()));
    assert!(workers.iter().all(|worker| worker.notes.borrow().errors[0].kind() == ErrorKind::NotFound));
}
