//! Who may commit what, and what the others are told.

use corelog_protocol::messages::MeasureShard;
use corelog_tests::secs;

use super::super::groups::{at, hand_over};
use super::*;

/// `both` owns partition `own`, and commits the other one too.
fn commit_both_partitions(both: &mut Committer, owner: &mut Committer, own: i32) {
    let other = 1 - own;
    let stored = |client: &mut Committer| {
        let partitions = client.fetch(Some(&[own, other])).topics.remove(0).partitions;
        [partitions[0].committed_offset, partitions[1].committed_offset]
    };
    assert_eq!(owner.commit(TOPIC, &[(other, 6)]), [None]);
    assert_eq!(both.commit(TOPIC, &[(own, 3), (other, 2)]), [None; 2]);
    assert_eq!(stored(both), [3, 6]);
    assert_eq!(both.commit(TOPIC, &[(own, 2), (other, 8)]), [None; 2]);
    assert_eq!(stored(both), [2, 8]);
    assert_eq!(owner.commit(TOPIC, &[(other, 7)]), [None]);
    assert_eq!(stored(owner), [2, 7]);
}

#[test]
fn a_classic_member_that_commits_anothers_partition_stays_and_never_moves_it_back() {
    let world = filled(1, |_| ());
    let (mut first, mut second) = (at(&world, 1), at(&world, 2));
    first.take(&[0, 1]);
    hand_over(&world, &mut first, &mut second);
    commit_both_partitions(&mut Committer::of_classic(&world, &first), &mut Committer::of_classic(&world, &second), 1);
    assert_eq!([first.heartbeat(), second.heartbeat()], [Ok(()); 2]);
}

#[test]
fn a_member_of_the_consumer_protocol_that_commits_anothers_partition_never_moves_it_back() {
    let world = filled(2, |_| ());
    let mut members = ["a", "b"].map(|id| Committer::joining(&world, id, &[TOPIC]));
    (0..3).for_each(|_| members.iter_mut().for_each(|member| member.heartbeat(None)));
    let [both, owner] = &mut members;
    let own = both.owned[0].partitions[0];
    commit_both_partitions(both, owner, own);
}

#[test]
fn a_member_commits_a_topic_that_nobody_reads() {
    let world = filled(3, |_| ());
    world.create_topic("refunds", 1);
    let mut member = Committer::joining(&world, "a", &[TOPIC]);
    assert_eq!([5, 0].map(|next| member.commit("refunds", &[(0, next)])), [[None]; 2]);
    assert_eq!(member.offsets(), ["refunds/0=0"]);

    (0..2).for_each(|_| member.heartbeat(Some(&[TOPIC, "refunds"])));
    assert_eq!(member.commit("refunds", &[(0, 2)]), [None]);
    assert_eq!(member.offsets(), ["refunds/0=2"]);
}

#[test]
fn the_offsets_and_the_lag_of_a_topic_whose_only_reader_has_stopped_stay_shown() {
    let world = filled(4, |_| ());
    drop(with_a_stopped_reader(&world));
    world.nodes().for_each(|node| world.kill(node));
    world.start_all();
    world.run_for(secs(2));

    assert_eq!(Committer::at(&world, 1).offsets(), ["orders/0=10", "orders/1=10", "refunds/0=1"]);
    let status = world.ok(world.client().describe_group(GROUP));
    let lags = Vec::from_iter(status.partitions.iter().map(|it| (&*it.topic, it.lag)));
    assert_eq!(lags, [(TOPIC, 0), (TOPIC, 0), ("refunds", 2)]);
    world.run_for(secs(5));
    let (node, shard) = world.leading_shard("refunds", 0);
    let measures = world.ok(world.wire(node, shard).call(MeasureShard { rows: 10 }));
    assert_eq!(measures.groups.iter().map(|group| group.lag).sum::<u64>(), 2);
}

#[test]
fn mistakes_get_kafkas_codes() {
    let world = filled(5, |_| ());
    let mut stranger = Committer { member: "stranger".into(), epoch: 3, ..Committer::at(&world, 1) };
    assert_eq!(stranger.commit(TOPIC, &[(0, 1)]), [Some(Kafka::GroupIdNotFound)]);
    stranger.version = 8;
    assert_eq!(stranger.commit(TOPIC, &[(0, 1)]), [Some(Kafka::IllegalGeneration)]);
    assert_eq!(
        ["missing", "no name"].map(|it| stranger.commit(it, &[(0, 1)])),
        [[Some(Kafka::UnknownTopicOrPartition)]; 2]
    );

    let mut member = Committer::joining(&world, "a", &[TOPIC]);
    assert_eq!(stranger.commit(TOPIC, &[(0, 1)]), [Some(Kafka::UnknownMemberId)]);
    assert_eq!(stranger.fetch(Some(&[0])).error_code, Kafka::UnknownMemberId.code());
    let epoch = member.epoch;
    for wrong in [epoch - 1, epoch + 1] {
        member.epoch = wrong;
        assert_eq!(member.commit(TOPIC, &[(0, 1)]), [Some(Kafka::StaleMemberEpoch)]);
        let refused = member.fetch(Some(&[0]));
        assert_eq!((refused.error_code, refused.topics.len()), (Kafka::StaleMemberEpoch.code(), 0));
    }
    (member.epoch, member.version) = (epoch, 8);
    assert_eq!(member.commit(TOPIC, &[(0, 1)]), [Some(Kafka::UnsupportedVersion)]);
    assert_eq!(member.offsets(), [""; 0]);
}

#[test]
fn a_commit_before_the_first_assignment_is_told_of_the_rebalance() {
    let world = filled(6, |_| ());
    let mut member = at(&world, 1);
    member.join().unwrap();
    assert_eq!(member.commit(0, 1), Err(Kafka::RebalanceInProgress.code()));
}
