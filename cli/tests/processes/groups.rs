//! `corelog group`, and `corelog consume` in a group.

use std::fs::File;
use std::io::Read;
use std::process::Stdio;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::cluster::{Cluster, column, numbered, sum};
use crate::process::{Process, eventually, wait_until, whole_lines};

fn committed(cluster: &Cluster) -> u64 {
    sum(&cluster.json("group describe billing")["partitions"], "committed")
}

#[test]
fn a_group_without_members_lists_every_partition_with_its_lag() {
    let cluster = Cluster::with_topic(1, "orders --partitions 2");
    cluster.spawn("produce orders --input json").feed(r#"{"partition":1,"value":"v","timestamp":"2020-01-01"}"#).ok();
    cluster.run("group create billing --topic orders").ok();

    let mut group = cluster.json("group describe billing");

    assert_eq!((&group["name"], &group["members"]), (&json!("billing"), &json!([])));
    assert!(group["generation"].is_u64());
    assert!(group["partitions"][1]["lag_seconds"].take().as_f64().unwrap() > 0.0);
    let partition = |number, lag, seconds: Value| {
        json!({"topic": "orders", "partition": number, "owner": null, "state": "unowned", "committed": null,
            "end_offset": lag, "lag": lag, "lag_seconds": seconds})
    };
    assert_eq!(group["partitions"], json!([partition(0, 0, json!(0.0)), partition(1, 1, Value::Null)]));
    assert!(cluster.run("group describe billing").ok().contains("1 record behind"));
}

#[test]
fn offsets_are_listed_and_deleted() {
    let cluster = Cluster::with_orders(1, 2, numbered(0..10));
    cluster.run("consume orders --group billing --until-end").ok();
    let listed = || cluster.json("group offsets billing")["partitions"].take();
    cluster.run("group seek billing --topic orders --to earliest").ok();

    cluster.run("group delete-offsets billing --topic orders").fails(2, "--yes");
    cluster.run("group delete-offsets billing --topic orders --partition 0 --yes").ok();
    assert_eq!(listed(), json!([{"topic": "orders", "partition": 1, "committed": 0, "metadata": ""}]));
    cluster.run("group delete-offsets billing --topic orders --yes").ok();
    assert_eq!(listed(), json!([]));
}

#[test]
fn a_count_commits_exactly_what_was_printed() {
    let cluster = Cluster::with_orders(1, 1, numbered(0..100));

    assert_eq!(cluster.run("consume orders --group billing --count 7").ok(), numbered(0..7));
    assert_eq!(committed(&cluster), 7);
    assert_eq!(cluster.run("consume orders --group billing --from latest --until-end").ok(), numbered(7..100));
    assert_eq!(cluster.run("consume orders --group billing --until-end").ok(), "");
}

#[test]
fn two_members_share_the_partitions_and_a_signal_commits_and_leaves() {
    let cluster = Cluster::with_orders(1, 4, numbered(0..100));
    cluster.run("group create billing --topic orders").ok();
    let members = [(); 2].map(|()| cluster.spawn("consume orders --group billing"));

    let group = eventually("each member owns two partitions", || {
        let group = cluster.json("group describe billing");
        let shares = group["members"].as_array()?.iter().map(|member| member["partitions"].as_array().unwrap().len());
        (shares.eq([2, 2]) && column(&group["partitions"], "state") == json!(["owned"; 4].to_vec())).then_some(group)
    });
    let (member, share) = (&group["members"][0]["id"], &group["members"][0]["partitions"][0]);
    assert_eq!(share["topic"], "orders");
    assert_eq!(&group["partitions"][share["partition"].as_u64().unwrap() as usize]["owner"], member);
    cluster.run("group seek billing --topic orders --to earliest").fails(1, "member");
    wait_until("all is printed", || members.iter().map(|member| member.lines().len()).sum::<usize>() == 100);

    for (member, signal) in members.into_iter().zip([Signal::INT, Signal::TERM]) {
        member.stop(signal).ok();
    }
    assert_eq!(column(&cluster.json("group list"), "members"), json!([0]));
    assert_eq!(committed(&cluster), 100);
}

#[test]
fn a_member_blocked_on_its_pipe_stops_at_a_signal_and_commits_nothing_unprinted() {
    let cluster = Cluster::with_orders(1, 1, numbered(0..100_000));
    let mut member = Process::start_into(&mut cluster.command("consume orders --group billing"), Stdio::piped());
    let (mut pipe, mut printed) = (member.child.0.stdout.take().unwrap(), vec![0; 100]);
    pipe.read_exact(&mut printed).unwrap();
    wait_until("the member has committed something", || committed(&cluster) > 0);

    member.stop(Signal::TERM).ok();

    pipe.read_to_end(&mut printed).unwrap();
    assert!(committed(&cluster) <= whole_lines(&printed).len() as u64);
    assert_eq!(cluster.json("group describe billing")["members"], json!([]));
}

#[test]
fn records_that_could_not_be_written_are_not_committed() {
    let cluster = Cluster::with_orders(1, 1, numbered(0..10));
    let full = File::options().write(true).open("/dev/full").unwrap();

    Process::start_into(&mut cluster.command("consume orders --group billing"), full).wait().fails(1, "cannot write");

    assert_eq!(cluster.run("consume orders --group billing --until-end").ok(), numbered(0..10));
}

#[test]
fn a_named_instance_restarts_without_a_rebalance() {
    let cluster = Cluster::with_orders(1, 1, numbered(0..10));
    let line = "consume orders --group billing --instance worker --session-timeout 2m --count 5";
    assert_eq!(cluster.run(line).ok(), numbered(0..5));
    let before = cluster.json("group describe billing");

    assert_eq!(cluster.run(line).ok(), numbered(5..10));

    let after = cluster.json("group describe billing");
    assert_eq!(column(&after["members"], "instance"), json!(["worker"]));
    assert_eq!(after["generation"], before["generation"]);
}

#[test]
fn a_seek_moves_the_group_and_a_delete_forgets_its_offsets() {
    let cluster = Cluster::with_orders(1, 1, numbered(0..10));
    cluster.run("consume orders --group billing --until-end").ok();

    let sought = cluster.json("group seek billing --topic orders --partition 0 --to 8");
    assert_eq!(column(&sought["partitions"], "committed"), json!([8]));
    assert_eq!(cluster.run("consume orders --group billing --until-end").ok(), numbered(8..10));

    cluster.run("group delete billing").fails(2, "--yes");
    cluster.run("group delete billing --yes").ok();
    cluster.run("group describe billing").fails(1, "billing");
    assert_eq!(cluster.run("consume orders --group billing --until-end").ok(), numbered(0..10));
}

#[test]
fn only_what_the_reader_of_a_pipe_has_taken_is_committed() {
    let cluster = Cluster::with_orders(1, 1, numbered(0..300));
    let line = "consume orders --group billing --until-end";

    // The first reader takes three lines and a part of the fourth.
    for (bytes, lines) in [(7, 3), (numbered(3..300).len(), 300)] {
        let mut member = Process::start_into(&mut cluster.command(line), Stdio::piped());
        member.child.0.stdout.take().unwrap().read_exact(&mut vec![0; bytes]).unwrap();
        member.wait().ok();
        assert_eq!(committed(&cluster), lines);
    }
}

#[test]
fn a_pipe_that_nobody_reads_is_waited_for_until_the_timeout() {
    let cluster = Cluster::with_orders(1, 1, numbered(0..300));
    let mut command = cluster.command("consume orders --group billing --until-end --timeout 3s");

    Process::start_into(&mut command, Stdio::piped()).wait().fails(0, "300 records");

    assert_eq!(committed(&cluster), 0);
}

#[test]
fn records_that_were_deleted_unread_are_told_of_once() {
    let cluster = Cluster::with_orders(1, 1, numbered(0..101));
    cluster.run("consume orders --group billing --count 10").ok();
    cluster.run("topic purge orders --before 100 --yes").ok();

    let ended = cluster.run("consume orders --group billing --until-end");

    ended.fails(0, "skipped offsets 10 to 99 of orders:0");
    assert_eq!(ended.ok(), "100\n");
    assert_eq!(cluster.run("consume orders --group billing --until-end").stderr, "");
}

#[test]
fn a_group_may_have_any_name_and_cannot_steer_the_terminal() {
    let cluster = Cluster::with_orders(1, 1, numbered(0..3));
    for name in ["$Default", "default/team/app", "größe", "a\u{1b}[2J"] {
        assert_eq!(cluster.run(&format!("consume orders --group {name} --count 1")).ok(), numbered(0..1));
        assert_eq!(cluster.json(&format!("group describe {name}"))["name"], json!(name));
        assert!(!cluster.run(&format!("group describe {name}")).ok().contains('\u{1b}'));
    }
    cluster.run("group seek team/app --topic orders --to 2").ok();
    assert_eq!(cluster.run("consume orders --group team/app --count 1").ok(), numbered(2..3));
    cluster.run("group delete team/app --yes").ok();
    assert_eq!(column(&cluster.json("group list"), "name"), json!(["$Default", "a\u{1b}[2J", "größe"]));
}
