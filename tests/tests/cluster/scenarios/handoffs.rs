//! A partition on its way from one member to another.

use corelog_client::{Consumer, ConsumerOptions, ErrorKind, Event, TopicPartition};
use corelog_protocol::messages::Grant;
use corelog_protocol::{ErrorCode, Offset};
use corelog_tests::Application;

use super::fixture::*;
use super::member::Member;
use super::worker::{Worker, assert_each_once, settle};

/// An owner that is busy with three records of each of four partitions, and a target that waits for two of them.
struct Revocation {
    app: Application,
    owner: Consumer,
    target: Worker,
    moving: Vec<u32>,
}

impl Revocation {
    fn begin(cluster: &ScenarioCluster, options: ConsumerOptions) -> Self {
        cluster.fill(TOPIC, 3);
        let (app, mut owner) = cluster.consumer(options);
        cluster.run_for(millis(200));
        assert_eq!(cluster.ok(owner.recv_many(100)).len(), 12);
        let target = Worker::start(cluster);
        cluster.eventually(|| cluster.revoking().len() == 2);
        cluster.run_for(millis(100));
        cluster.fill(TOPIC, 2);
        cluster.run_for(millis(200));
        let moving = cluster.revoking();
        assert!(moving.len() == 2 && target.notes.borrow().records.is_empty());
        assert_eq!(cluster.committed(), [None; 4]);
        Self { app, owner, target, moving }
    }

    /// Lets the owner go on. Nothing is repeated or skipped, and the members end with these shares.
    #[track_caller]
    fn finish(self, cluster: &ScenarioCluster, mut workers: Vec<Worker>, shares: &[usize]) {
        assert!(!cluster.revoking().is_empty(), "the handoff is still pending");
        workers.extend([self.target, Worker::adopt(self.app, self.owner)]);
        assert_eq!(settle(cluster, &workers), shares);
        cluster.fill(TOPIC, 1);
        assert_each_once(cluster, TOPIC, 3, &workers);
    }
}

#[test]
fn a_handoff_waits_for_the_owners_records_and_the_target_starts_at_the_next() {
    let cluster = ScenarioCluster::new(1, 4);
    let Revocation { app, owner, target, moving } = Revocation::begin(&cluster, ConsumerOptions::default());
    cluster.run_for(secs(3));
    assert!(cluster.revoking() == moving && target.notes.borrow().records.is_empty());

    let owner = Worker::adopt(app, owner);
    assert_eq!(settle(&cluster, [&owner, &target]), [2, 2]);
    assert_each_once(&cluster, TOPIC, 3, [&owner, &target]);
    for partition in moving {
        assert_eq!((owner.offsets(partition), target.offsets(partition)), (vec![], vec![3, 4]));
    }
}

#[test]
fn a_revoking_partition_takes_its_owners_commit_and_gives_records_to_nobody() {
    let cluster = ScenarioCluster::filled(2, 2, 5);
    let owner = Member::join(&cluster, 1);
    for grant in owner.grants() {
        owner.claim(&grant).unwrap();
        assert_eq!(owner.fetch(&grant, 0).unwrap().batches.len(), 1);
    }
    let target = Member::join(&cluster, 2);
    let moving = owner.grants().into_iter().find(|grant| grant.revoking).unwrap();
    assert!(target.grants().is_empty());
    assert_refused(owner.fetch(&moving, 3), ErrorCode::Revoking, "commit and release");
    assert_refused(target.fetch(&moving, 0), ErrorCode::Revoking, "");
    assert_refused(target.claim(&moving), ErrorCode::Fenced, "another member");

    owner.commit(&moving, 1, 3).unwrap();
    owner.release();
    assert_eq!(target.claim(&target.grants()[0]).unwrap().committed, Some(Offset(3)));
    assert_refused(owner.fetch(&moving, 3), ErrorCode::Fenced, "");
}

#[test]
fn a_partition_whose_owner_never_commits_moves_at_the_deadline() {
    let cluster = ScenarioCluster::new(3, 4);
    let options = ConsumerOptions::default().revocation_timeout(secs(3));
    let Revocation { mut owner, target, moving, .. } = Revocation::begin(&cluster, options);
    cluster.run_for(secs(2));
    assert_eq!(cluster.revoking(), moving);
    cluster.run_for(secs(1));
    assert_eq!(target.partitions(), moving);
    assert!(moving.iter().all(|partition| target.offsets(*partition) == [0, 1, 2, 3, 4]));

    assert_eq!(cluster.run(owner.commit()).unwrap_err().kind(), ErrorKind::Lost);
    let lost = moving.iter().map(|partition| TopicPartition::new(TOPIC, *partition)).collect();
    assert_eq!(cluster.ok(owner.next_event(1)), Event::Lost(lost));
}

#[test]
fn when_the_owner_leaves_during_a_revocation_the_target_gets_everything() {
    let cluster = ScenarioCluster::new(4, 4);
    let Revocation { owner, target, .. } = Revocation::begin(&cluster, ConsumerOptions::default());
    cluster.ok(owner.close());
    assert_eq!(settle(&cluster, [&target]), [4]);
    assert_each_once(&cluster, TOPIC, 3, [&target]);
}

#[test]
fn when_the_target_leaves_during_a_revocation_the_owner_reads_on() {
    let cluster = ScenarioCluster::new(5, 4);
    let Revocation { app, owner, target, .. } = Revocation::begin(&cluster, ConsumerOptions::default());
    target.close(&cluster);
    assert!(cluster.revoking().is_empty());
    let owner = Worker::adopt(app, owner);
    assert_eq!(settle(&cluster, [&owner]), [4]);
    assert_each_once(&cluster, TOPIC, 3, [&owner]);
}

#[test]
fn each_partition_ends_with_one_owner_when_another_member_joins_during_a_revocation() {
    let cluster = ScenarioCluster::new(6, 4);
    let revocation = Revocation::begin(&cluster, ConsumerOptions::default());
    let third = Worker::start(&cluster);
    cluster.run_until(|| third.member().is_some());
    revocation.finish(&cluster, vec![third], &[1, 1, 2]);
}

#[test]
fn each_partition_ends_with_one_owner_when_partitions_are_added_during_a_revocation() {
    let cluster = ScenarioCluster::new(7, 4);
    let revocation = Revocation::begin(&cluster, ConsumerOptions::default());
    cluster.ok(cluster.admin.add_partitions(TOPIC, 6));
    for added in [4, 5] {
        cluster.produce(TOPIC, added, &["a", "b", "c"]);
        cluster.eventually(|| revocation.target.offsets(added) == [0, 1, 2]);
    }
    revocation.target.notes.borrow_mut().records.clear();
    revocation.finish(&cluster, Vec::new(), &[3, 3]);
}

#[test]
fn each_partition_ends_with_one_owner_when_the_metadata_leader_dies_during_a_revocation() {
    let cluster = ScenarioCluster::new(8, 4);
    let revocation = Revocation::begin(&cluster, ConsumerOptions::default());
    cluster.cut_power(cluster.metadata_leader());
    revocation.finish(&cluster, Vec::new(), &[2, 2]);
}

#[test]
fn a_new_metadata_leader_still_takes_a_partition_by_force() {
    let cluster = ScenarioCluster::new(9, 4);
    let revocation = Revocation::begin(&cluster, ConsumerOptions::default().revocation_timeout(secs(2)));
    cluster.kill(cluster.metadata_leader());
    assert_eq!(cluster.revoking(), revocation.moving);
    cluster.eventually(|| revocation.target.partitions() == revocation.moving);
}

#[test]
fn each_partition_ends_with_one_owner_when_its_leader_dies_during_a_revocation() {
    let cluster = ScenarioCluster::new(10, 4);
    let revocation = Revocation::begin(&cluster, ConsumerOptions::default());
    let mut leaders = revocation.moving.iter().map(|partition| cluster.home(*partition).0);
    cluster.cut_power(leaders.find(|node| *node != cluster.metadata_leader()).unwrap());
    revocation.finish(&cluster, Vec::new(), &[2, 2]);
}

#[test]
fn a_commit_of_a_kept_partition_succeeds_at_every_step_of_any_rebalance() {
    let cluster = ScenarioCluster::filled(11, 6, 20);
    let keeper = Member::join(&cluster, 1);
    let first: Vec<Grant> = keeper.grants();
    first.iter().for_each(|grant| assert_eq!(keeper.claim(grant).unwrap().committed, None));
    let mut number = 0;
    let mut commit_kept = |pending: bool| {
        assert_eq!(!cluster.revoking().is_empty(), pending);
        number += 1;
        let kept: Vec<_> = first.iter().filter(|grant| keeper.grants().contains(grant)).collect();
        assert!(!kept.is_empty());
        for grant in kept {
            keeper.commit(grant, number, number).unwrap();
            assert_eq!(cluster.committed()[grant.partition as usize], Some(number));
        }
    };
    let second = Member::join(&cluster, 2);
    commit_kept(true);
    let third = Member::join(&cluster, 3);
    commit_kept(true);
    cluster.ok(cluster.admin.add_partitions(TOPIC, 7));
    commit_kept(true);
    cluster.kill(cluster.metadata_leader());
    commit_kept(true);
    keeper.release();
    commit_kept(false);
    second.leave(1).unwrap();
    commit_kept(false);
    third.leave(2).unwrap();
    cluster.ok(cluster.admin.remove_partitions(TOPIC, 5));
    commit_kept(false);
}
