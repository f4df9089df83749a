//! Rebuilds that follow another, or start from less than the cluster had.

use std::path::Path;

use corelog_client::{Position, ReaderOptions, ResetPolicy};
use corelog_node::Formation;
use corelog_node::Stranded;
use corelog_protocol::messages::Formats;
use corelog_protocol::{ConsensusGroupId, NodeId};
use corelog_tests::DATA_DIR;

use super::site::*;

#[test]
fn a_survivor_that_never_caught_up_reports_that_records_may_be_missing() {
    let site = Site::running(1, &[1, 1, 1]);
    site.fill(1);
    site.run_for(millis(300));
    site.stop(2);
    site.fill(1);
    [1, 3].into_iter().for_each(|node| site.stop(node));
    [1, 2].into_iter().for_each(|node| _ = site.prepare(node, &[1, 2]));

    let identity = || site.host(2).read_file("/data/identity").unwrap();
    let prepared = identity();
    [1, 2].into_iter().for_each(|node| site.start(node));
    site.run_until(|| identity() != prepared);
    let losses = site.rebuild(&[2]).remove(0).losses;
    assert_eq!(site.values(TOPIC, 0), [value(0, 0)]);
    assert_eq!((losses.nodes.len(), losses.intact), (1, 0), "{losses:?}");
}

#[test]
fn without_a_founder_the_report_warns_and_their_machines_join() {
    let mut site = Site::running(2, &[1]);
    site.add_node(1, 1);
    site.add_node(1, 1);
    site.start_all();
    site.await_in_sync(3);
    site.run_for(secs(1));
    site.fill(1);
    site.run_for(millis(300));
    assert!(!site.rebuild(&[1, 2])[1].founders_lost);
    assert!(site.rebuild(&[2])[0].founders_lost);

    let newcomer = site.add_node(1, 2);
    site.config_mut(1).formation = site.config(newcomer).formation.clone();
    site.wipe(1);
    [1, newcomer].into_iter().for_each(|node| site.start(node));
    site.wait_until_ready();
    site.await_in_sync(3);
    site.assert_whole();
}

#[test]
fn logs_that_damaged_metadata_does_not_reach_are_reported_and_kept_until_they_are_discarded() {
    let site = Site::running(3, &[2]);
    site.fill(1);
    site.create("latecomer", 2, 1);
    (0..2).for_each(|partition| _ = site.produce("latecomer", partition, &["precious"]));
    let groups = [0, 1].map(|partition| site.placement("latecomer", partition).group);
    site.ok(site.client().create_stream("later"));
    site.run_for(millis(300));
    site.kill(1);
    site.rot(1, "latecomer");

    for damaged in [true, false] {
        let forecast = site.rebuild(&[1]).remove(0);
        assert_eq!((forecast.damaged, forecast.losses.stranded), (damaged, groups.into()));
        site.fill(1);
        site.assert_whole();
        site.stop(1);
        site.reshard(1, 3).unwrap();
        let mut logs = site.logs(1).1;
        logs.retain(|_, (_, entries)| entries.iter().any(|entry| entry.payload.windows(8).any(|it| it == b"precious")));
        assert_eq!(Vec::from_iter(logs.keys().map(|log| ConsensusGroupId(log.group))), groups);
    }

    let (io, tuning) = (site.host(1).io(), tuning());
    let stranded = site.ok(Stranded::find(&io, Path::new(DATA_DIR), &tuning));
    assert_eq!(stranded.groups(), groups);
    site.ok(stranded.discard());
    site.cut_power(1);
    assert!(site.logs(1).1.keys().all(|log| !groups.contains(&ConsensusGroupId(log.group))));
    site.start_all();
    site.assert_whole();
    site.run_for(secs(60));
    assert!(!site.back_up(1).values().any(|file| file.windows(8).any(|it| it == b"precious")));
}

#[test]
fn a_survivor_that_went_back_to_the_old_release_is_not_locked_out() {
    let mut site = Site::running(4, &[1, 1, 1]);
    site.fill(1);
    site.stop(1);
    site.config_mut(1).tuning.formats.newest += 1;
    site.start_all();
    site.run_for(secs(1));
    site.stop(1);
    site.config_mut(1).tuning.formats = Formats::CURRENT;
    site.rebuild(&[1]);
    site.fill(1);
    site.assert_whole();
}

#[test]
fn a_later_rebuild_from_the_same_state_gives_higher_ids_and_prevails() {
    let site = Site::running(5, &[1, 1, 1]);
    site.fill(1);
    site.consume();
    site.run_for(millis(300));
    site.rebuild(&[1]);
    let given = site.take_ids("first", 1);

    site.host(2).jump_clock(60_000);
    site.rebuild(&[2]);
    for (kind, id) in site.take_ids("second", 2) {
        assert!(id > given[kind], "the {kind} {id} is not above {}", given[kind]);
    }
    site.start(1);
    assert!(site.failure(1).contains("has been rebuilt without"));
    site.assert_whole();
}

#[test]
fn no_rebuild_gives_an_offset_out_again() {
    for mut site in [Site::running(6, &[1, 1, 1]), Site::of_format_1(7, &[1, 1, 1])] {
        site.create("single", 3, 1);
        let emptied = (0..3).find(|partition| site.placement("single", *partition).replicas == [NodeId(3)]).unwrap();
        let produce = |site: &Site| [site.produce(TOPIC, 0, &["next"]), site.produce("single", emptied, &["next"])];
        site.run_for(millis(300));
        site.stop(1);
        let mut given = produce(&site);
        site.nodes().for_each(|node| site.config_mut(node).tuning = tuning());

        // The second rebuild starts from a survivor that knows nothing of the first.
        for survivor in [1, 2] {
            site.host(survivor).jump_clock(60_000 * i64::from(survivor));
            site.rebuild(&[survivor]);
            let offsets = produce(&site);
            assert!(offsets[0] > given[0] && offsets[1] > given[1], "{offsets:?} after {given:?}");
            given = offsets;
        }

        // The third follows the second at once, and loses what that has taken since.
        site.wipe(3);
        site.config_mut(3).formation = Formation::Join(site.config(2).peer_listen.to_string());
        site.start(3);
        site.await_in_sync(2);
        site.run_for(secs(1));
        let last = site.produce(TOPIC, 0, &["next"]);
        site.wipe(1);
        site.config_mut(1).formation = site.config(3).formation.clone();
        site.start(1);
        site.await_in_sync(3);
        site.run_for(secs(1));
        site.stop(3);
        assert_eq!(site.produce(TOPIC, 0, &["lost"]), last + 1);
        site.rebuild(&[3]);
        assert!(site.produce(TOPIC, 0, &["next"]) > last + 1);
    }
}

#[test]
fn a_reader_that_was_ahead_of_the_survivor_is_told_of_the_gap() {
    let site = Site::running(8, &[1, 1, 1]);
    site.fill(1);
    site.run_for(millis(300));
    site.stop(1);
    site.fill(2);
    site.rebuild(&[1]);
    (0..5).for_each(|_| _ = site.produce(TOPIC, 0, &["new"]));

    let options = ReaderOptions::default().partitions([0]).from(Position::Offset(3)).reset(ResetPolicy::Fail);
    let mut reader = site.ok(site.client().reader(TOPIC, options));
    let error = site.run(reader.recv()).unwrap_err().to_string();
    assert!(error.contains("lost"), "{error}");
}
