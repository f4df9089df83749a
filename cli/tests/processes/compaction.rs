//! Compacted topics, `corelog get`, and conditional appends.

use serde_json::json;

use crate::cluster::Cluster;

#[test]
fn a_topic_is_compacted_and_asked_for_its_keys() {
    let cluster = Cluster::with_topic(1, "users --compact");
    cluster.spawn("produce users --key-separator =").feed("ada=1\nbob=1\nada=2\n-1=3").ok();
    cluster.spawn("produce users --input json").feed(r#"{"key":"bob","value":null}"#).ok();
    cluster.spawn("produce users").feed("keyless").fails(1, "has no key");

    assert_eq!(cluster.run("topic compact users").ok(), "compacted topic users\n");

    let held = cluster.run("consume users --until-end --json").json_lines();
    assert!(held.iter().map(|record| &record["offset"]).eq(&[2, 3, 4]), "{held:?}");
    assert_eq!(["ada", "-1"].map(|key| cluster.run(&format!("get users {key}")).ok()), ["2\n", "3\n"]);
    assert_eq!(cluster.json("get users ada --partition 0"), held[0]);
    for line in ["get users bob", "get users eve --json"] {
        let ended = cluster.run(line);
        assert_eq!((ended.code, ended.stdout.len(), ended.stderr.as_str()), (Some(1), 0, ""));
    }
    cluster.run("get users ada --partition 1").fails(1, "partition 1");
    cluster.run("get missing ada").fails(1, "missing");
}

#[test]
fn the_flags_switch_compaction_and_leave_retention_as_it_is() {
    let cluster = Cluster::with_topic(1, "users --retention 1h");
    let state = || {
        let topic = cluster.json("topic describe users");
        json!([topic["compacted"], topic["retention_ms"]])
    };
    cluster.run("topic compact users").fails(1, "--compact");

    let told = cluster.run("topic alter users --compact --tombstone-retention 2m --compaction-lag 3s").ok();
    assert!(told.contains("compacted, retention 1h"), "{told}");
    assert_eq!(state(), json!([true, 3_600_000]));
    let settings = cluster.run("topic settings users").ok();
    for (name, value) in [("delete.retention.ms", "120000"), ("min.compaction.lag.ms", "3000")] {
        assert!(settings.lines().any(|line| line.split_whitespace().take(2).eq([name, value])), "{settings}");
    }

    cluster.run("topic alter users --compact=false").ok();
    assert_eq!(state(), json!([false, 3_600_000]));
}

#[test]
fn an_input_is_stored_whole_at_the_offset_that_it_names_or_not_at_all() {
    let cluster = Cluster::with_topic(1, "orders");
    let produce = |flags: &str, lines: &str| cluster.spawn(&format!("produce orders {flags}")).feed(lines);
    assert_eq!(produce("--partition 0 --if-offset 0 --print-acks", "a\nb").ok(), "1 0 0\n2 0 1\n");
    produce("--partition 0 --if-offset 0", "c").fails(1, "ends at offset 2");
    produce("--partition 0 --if-offset 2 --input json", "{\"value\":\"c\"}\nnonsense").fails(1, "no line is stored");
    produce("--partition 0 --if-offset 2", "").fails(1, "no records");
    produce("--if-offset 2", "c").fails(2, "--partition");
    produce("--partition 0 --if-offset 2", "d").ok();
    assert_eq!(cluster.run("consume orders --until-end").ok(), "a\nb\nd\n");
}
