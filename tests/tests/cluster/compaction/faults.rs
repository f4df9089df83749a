//! Passes that are interrupted, replicas that miss them, and histories that rot.

use corelog_client::{ErrorKind, Position, ReaderOptions};
use corelog_tests::Job;

use super::fixture::*;

/// With a history of a dozen chunks, and records that supersede half of it.
fn half_dirty(seed: u64) -> TableCluster {
    let cluster = TableCluster::new(seed, compacted());
    cluster.overwrite(0..200, 0);
    cluster.compact();
    cluster.overwrite((0..200).step_by(2), 1);
    cluster.write("k1 k2");
    cluster
}

fn begin_pass(cluster: &TableCluster) -> Job<corelog_client::Result<()>> {
    let (admin, before) = (cluster.admin.clone(), branch_count(BEGUN));
    let pass = cluster.spawn(async move { admin.compact_topic(TOPIC, drop).await });
    cluster.run_until(|| branch_count(BEGUN) > before);
    pass
}

/// Strikes at even steps from the beginning of a pass until just after its switch.
fn interrupt_passes(strike: impl Fn(&TableCluster, u32)) {
    let mut repeated = 0;
    for step in 0..8 {
        let cluster = half_dirty(step.into());
        let (leader, rehearsal, began) = (cluster.leader(), begin_pass(&cluster), cluster.now());
        cluster.run_until(|| branch_count(SWITCHED) == 2);
        let duration = cluster.now() - began;
        cluster.join(rehearsal).unwrap();
        cluster.overwrite((0..200).step_by(3), 2);
        let pass = begin_pass(&cluster);
        match step {
            7 => cluster.run_until(|| branch_count(SWITCHED) == 3),
            _ => cluster.run_for(duration * step / 5),
        }

        strike(&cluster, leader);

        cluster.assert_finds_all();
        cluster.join(pass).unwrap();
        repeated += u32::from(branch_count(BEGUN) > 3);
        cluster.sim().heal();
        cluster.start_all();
        cluster.on_every_replica(TableCluster::assert_compacted);
    }
    assert!(repeated > 0, "no pass was interrupted");
}

#[test]
fn a_pass_survives_a_power_cut_of_its_leader() {
    interrupt_passes(|cluster, leader| cluster.cut_power(leader));
}

#[test]
fn a_pass_survives_a_power_cut_of_all_nodes() {
    interrupt_passes(|cluster, _| {
        cluster.nodes().for_each(|node| cluster.cut_power(node));
        cluster.start_all();
    });
}

#[test]
fn a_pass_survives_its_leader_being_cut_off() {
    interrupt_passes(|cluster, leader| cluster.isolate(leader));
}

#[test]
fn a_pass_survives_a_handover() {
    interrupt_passes(|cluster, leader| cluster.hand_to(leader % 3 + 1));
}

#[test]
fn a_topic_is_purged_or_deleted_during_its_pass() {
    let cluster = half_dirty(1);
    let pass = begin_pass(&cluster);
    cluster.ok(cluster.admin.purge_topic(TOPIC));
    cluster.write("a=1");
    cluster.join(pass).unwrap();
    cluster.on_every_replica(|it| assert_eq!(it.held(), "302:a=1"));

    cluster.overwrite(0..1_000, 2);
    let pass = begin_pass(&cluster);
    cluster.ok(cluster.admin.delete_topic(TOPIC));
    assert_eq!(cluster.join(pass).unwrap_err().kind(), ErrorKind::NotFound);
    cluster.run_for(secs(3));
    assert!(cluster.nodes().all(|node| cluster.is_running(node)));
}

#[test]
fn no_deleted_key_returns_with_a_replica_that_has_missed_its_tombstone_or_lost_its_disk() {
    for is_wiped in [false, true] {
        let cluster = TableCluster::new(2, compacted().tombstone_retention(secs(1)));
        cluster.write("a=1 b=1");
        cluster.compact();
        let absent = cluster.leader() % 3 + 1;
        cluster.stop(absent);
        cluster.write("a c=1");
        cluster.compact();
        cluster.eventually(|| cluster.held() == "1:b=1 3:c=1");
        if is_wiped {
            cluster.wipe(absent);
        }
        cluster.start_all();
        cluster.on_every_replica(|it| assert_eq!((it.held(), it.get("a")), ("1:b=1 3:c=1".into(), None)));
    }
}

/// Flips a bit of every copy of `text` on these nodes, while they are stopped.
fn rot(cluster: &TableCluster, nodes: &[u32], text: &str) {
    cluster.run_for(secs(1));
    for &node in nodes {
        cluster.stop(node);
        let places = cluster.find_on_disk(node, text);
        assert!(!places.is_empty(), "node {node} does not hold `{text}`");
        places.into_iter().for_each(|(path, position)| cluster.host(node).flip_bit(path, position));
    }
    cluster.start_all();
}

#[test]
fn a_history_that_rots_on_one_replica_is_repaired() {
    let cluster = half_dirty(3);
    cluster.compact();
    let node = cluster.leader();
    rot(&cluster, &[node], &mark(101, 0));
    cluster.hand_to(node);
    cluster.assert_compacted();
    cluster.write("k3=new");
    cluster.compact();
    cluster.on_every_replica(TableCluster::assert_compacted);
}

#[test]
fn a_history_that_rots_on_every_replica_fails_alone_and_stops_passes_until_it_is_given_up() {
    let cluster = TableCluster::tuned(4, compacted(), |tuning| tuning.compaction_backoff = secs(15));
    cluster.overwrite(0..1_000, 0);
    cluster.compact();
    rot(&cluster, &[1, 2, 3], &mark(500, 0));

    cluster.write("k999=new");
    assert_fails(cluster.run(cluster.admin.compact_topic(TOPIC, drop)), ErrorCode::Damaged, "accept-loss");
    assert_fails(cluster.run(cluster.admin.get(TOPIC, "k500")), ErrorCode::Damaged, "offset");
    assert_eq!(cluster.get("k999").unwrap(), "1000:k999=new");
    assert_eq!(cluster.read_with(ReaderOptions::default().from(Position::Offset(900))).len(), 101);
    let lost = Vec::from_iter(cluster.ok(cluster.admin.accept_loss(TOPIC, None)).into_iter().map(|it| it.offsets));
    let lost = lost[0].start..lost[lost.len() - 1].end;
    assert!(lost.contains(&500) && lost.end - lost.start < 300, "{lost:?}");

    let offset = |row: &String| row.split(':').next().unwrap().parse().unwrap();
    let expected = Vec::from_iter(cluster.survivors().into_iter().filter(|row| !lost.contains(&offset(row))));
    cluster.compact();
    cluster.on_every_replica(|it| {
        let (rows, gaps): (Vec<_>, Vec<_>) =
            it.read_with(ReaderOptions::default()).into_iter().partition(|it| it.contains(':'));
        assert_eq!((gaps, rows.len()), (vec![format!("{lost:?}")], expected.len()));
        assert!(rows == expected && it.get("k500").is_none());
    });
}
