//! Rebuilds that follow another, or start from less than the cluster had.

use corelog_protocol::ConsensusGroupId;
use corelog_protocol::messages::Formats;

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
fn logs_that_damaged_metadata_does_not_reach_are_reported_and_kept() {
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
