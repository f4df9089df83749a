//! Rebuilds that follow another, or start from less than the cluster had.

use std::path::Path;

use corelog_client::{Position, ReaderOptions, ResetPolicy};
use corelog_node::{Formation, Stranded};
use corelog_protocol::messages::Formats;
use corelog_protocol::{ConsensusGroupId, NodeId};
use corelog_tests::DATA_DIR;

use super::fixture::*;

#[test]
fn a_survivor_that_never_caught_up_reports_that_records_may_be_missing() {
    let cluster = OfflineCluster::running(1, &[1, 1, 1]);
    cluster.fill(1);
    cluster.run_for(millis(300));
    cluster.stop(2);
    cluster.fill(1);
    [1, 3].into_iter().for_each(|node| cluster.stop(node));
    [1, 2].into_iter().for_each(|node| _ = cluster.prepare(node, &[1, 2]));

    let identity = || cluster.host(2).read_file("/data/identity").unwrap();
    let prepared = identity();
    [1, 2].into_iter().for_each(|node| cluster.start(node));
    cluster.run_until(|| identity() != prepared);
    let losses = cluster.rebuild(&[2]).remove(0).losses;
    assert_eq!(cluster.values(TOPIC, 0), [value(0, 0)]);
    assert_eq!((losses.nodes.len(), losses.intact), (1, 0), "{losses:?}");
}

#[test]
fn without_a_founder_the_report_warns_and_their_machines_join() {
    let mut cluster = OfflineCluster::running(2, &[1]);
    cluster.add_node(1, 1);
    cluster.add_node(1, 1);
    cluster.start_all();
    cluster.await_in_sync(3);
    cluster.run_for(secs(1));
    cluster.fill(1);
    cluster.run_for(millis(300));
    assert!(!cluster.rebuild(&[1, 2])[1].founders_lost);
    assert!(cluster.rebuild(&[2])[0].founders_lost);

    let newcomer = cluster.add_node(1, 2);
    cluster.config_mut(1).formation = cluster.config(newcomer).formation.clone();
    cluster.wipe(1);
    [1, newcomer].into_iter().for_each(|node| cluster.start(node));
    cluster.wait_until_ready();
    cluster.await_in_sync(3);
    cluster.assert_whole();
}

#[test]
fn logs_that_damaged_metadata_does_not_reach_are_reported_and_kept_until_they_are_discarded() {
    let cluster = OfflineCluster::running(3, &[2]);
    cluster.fill(1);
    cluster.create_replicated("latecomer", 2, 1);
    (0..2).for_each(|partition| _ = cluster.produce("latecomer", partition, &["precious"]));
    let groups = [0, 1].map(|partition| cluster.placement("latecomer", partition).group);
    cluster.ok(cluster.client().create_stream("later"));
    cluster.run_for(millis(300));
    cluster.kill(1);
    cluster.rot(1, "latecomer");

    for damaged in [true, false] {
        let forecast = cluster.rebuild(&[1]).remove(0);
        assert_eq!((forecast.damaged, forecast.losses.stranded), (damaged, groups.into()));
        cluster.fill(1);
        cluster.assert_whole();
        cluster.stop(1);
        cluster.reshard(1, 3).unwrap();
        let mut logs = cluster.logs(1).1;
        logs.retain(|_, (_, entries)| entries.iter().any(|entry| entry.payload.windows(8).any(|it| it == b"precious")));
        assert_eq!(Vec::from_iter(logs.keys().map(|log| ConsensusGroupId(log.group))), groups);
    }

    let (io, tuning) = (cluster.host(1).io(), tuning());
    let stranded = cluster.ok(Stranded::find(&io, Path::new(DATA_DIR), &tuning));
    assert_eq!(stranded.groups(), groups);
    cluster.ok(stranded.discard());
    cluster.cut_power(1);
    assert!(cluster.logs(1).1.keys().all(|log| !groups.contains(&ConsensusGroupId(log.group))));
    cluster.start_all();
    cluster.assert_whole();
    cluster.run_for(secs(60));
    assert!(cluster.find_on_disk(1, "precious").is_empty());
}

#[test]
fn a_survivor_that_went_back_to_the_old_release_is_not_locked_out() {
    let mut cluster = OfflineCluster::running(4, &[1, 1, 1]);
    cluster.fill(1);
    cluster.stop(1);
    cluster.config_mut(1).tuning.formats.newest += 1;
    cluster.start_all();
    cluster.run_for(secs(1));
    cluster.stop(1);
    cluster.config_mut(1).tuning.formats = Formats::CURRENT;
    cluster.rebuild(&[1]);
    cluster.fill(1);
    cluster.assert_whole();
}

#[test]
fn a_later_rebuild_from_the_same_state_gives_higher_ids_and_prevails() {
    let cluster = OfflineCluster::running(5, &[1, 1, 1]);
    cluster.fill(1);
    cluster.consume();
    cluster.run_for(millis(300));
    cluster.rebuild(&[1]);
    let given = cluster.take_ids("first", 1);

    cluster.host(2).jump_clock(60_000);
    cluster.rebuild(&[2]);
    for (kind, id) in cluster.take_ids("second", 2) {
        assert!(id > given[kind], "the {kind} {id} is not above {}", given[kind]);
    }
    cluster.start(1);
    assert!(cluster.failure(1).to_string().contains("has been rebuilt without"));
    cluster.assert_whole();
}

#[test]
fn no_rebuild_gives_an_offset_out_again() {
    for mut cluster in [OfflineCluster::running(6, &[1, 1, 1]), OfflineCluster::of_format_1(7, &[1, 1, 1])] {
        cluster.create_replicated("single", 3, 1);
        let emptied = (0..3).find(|partition| cluster.placement("single", *partition).replicas == [NodeId(3)]).unwrap();
        let produce = |cluster: &OfflineCluster| {
            [cluster.produce(TOPIC, 0, &["next"]), cluster.produce("single", emptied, &["next"])]
        };
        cluster.run_for(millis(300));
        cluster.stop(1);
        let mut given = produce(&cluster);
        cluster.nodes().for_each(|node| cluster.config_mut(node).tuning = tuning());

        // The second rebuild starts from a survivor that knows nothing of the first.
        for survivor in [1, 2] {
            cluster.host(survivor).jump_clock(60_000 * i64::from(survivor));
            cluster.rebuild(&[survivor]);
            let offsets = produce(&cluster);
            assert!(offsets[0] > given[0] && offsets[1] > given[1], "{offsets:?} after {given:?}");
            given = offsets;
        }

        // The third follows the second at once, and loses what that has taken since.
        cluster.wipe(3);
        cluster.config_mut(3).formation = Formation::Join(cluster.config(2).peer_listen.to_string());
        cluster.start(3);
        cluster.await_in_sync(2);
        cluster.run_for(secs(1));
        let last = cluster.produce(TOPIC, 0, &["next"]);
        cluster.wipe(1);
        cluster.config_mut(1).formation = cluster.config(3).formation.clone();
        cluster.start(1);
        cluster.await_in_sync(3);
        cluster.run_for(secs(1));
        cluster.stop(3);
        assert_eq!(cluster.produce(TOPIC, 0, &["lost"]), last + 1);
        cluster.rebuild(&[3]);
        assert!(cluster.produce(TOPIC, 0, &["next"]) > last + 1);
    }
}

#[test]
fn a_reader_that_was_ahead_of_the_survivor_is_told_of_the_gap() {
    let cluster = OfflineCluster::running(8, &[1, 1, 1]);
    cluster.fill(1);
    cluster.run_for(millis(300));
    cluster.stop(1);
    cluster.fill(2);
    cluster.rebuild(&[1]);
    (0..5).for_each(|_| _ = cluster.produce(TOPIC, 0, &["new"]));

    let options = ReaderOptions::default().partitions([0]).from(Position::Offset(3)).reset(ResetPolicy::Fail);
    let mut reader = cluster.ok(cluster.client().reader(TOPIC, options));
    let error = cluster.run(reader.recv()).unwrap_err().to_string();
    assert!(error.contains("lost"), "{error}");
}
