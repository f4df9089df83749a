//! `corelog produce`.

use std::io::Write;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::cluster::{Cluster, column, numbered};
use crate::process::wait_until;

#[test]
fn lines_keep_their_bytes_less_their_endings() {
    let cluster = Cluster::start(1);
    cluster.fill("raw", 1, b"one\r\n\n\xff\0 two \nno newline");
    assert_eq!(cluster.run("consume raw --until-end").bytes(), b"one\n\n\xff\0 two \nno newline\n");
}

#[test]
fn each_line_is_acknowledged_while_the_input_stays_open() {
    let cluster = Cluster::with_topic(1, "orders --partitions 3");
    let mut producer = cluster.spawn("produce orders --partition 2 --print-acks");
    let mut input = producer.input();

    for lines in 1..=2 {
        writeln!(input, "o").unwrap();
        wait_until("the line is acknowledged", || producer.lines().len() == lines);
    }
    drop(input);

    assert_eq!(producer.wait().ok(), "1 2 0\n2 2 1\n");
}

#[test]
fn records_without_a_key_spread_over_the_partitions() {
    let cluster = Cluster::with_orders(1, 4, numbered(0..100));
    let ends = column(&cluster.partitions("orders"), "end_offset");
    assert!(ends.as_array().unwrap().iter().all(|end| *end != 0), "{ends}");
}

#[test]
fn keys_and_headers_arrive_under_every_compression() {
    let cluster = Cluster::with_topic(1, "orders --partitions 4");
    let value = "a:b ".repeat(100);
    for codec in ["none", "lz4", "zstd"] {
        let line = format!("produce orders --key-separator : --header from=web --header q=a=b --compression {codec}");
        cluster.spawn(&line).feed(format!("ann:{value}\n")).ok();
    }

    let records = cluster.run("consume orders --until-end --json").json_lines();
    assert_eq!(column(&records.clone().into(), "offset"), json!([0, 1, 2]));
    for record in records {
        assert_eq!((&record["key"], &record["value"]), (&json!("ann"), &json!(value)));
        assert_eq!(record["headers"], json!([{"key": "from", "value": "web"}, {"key": "q", "value": "a=b"}]));
    }
}

#[test]
fn json_goes_in_and_comes_out_without_loss() {
    let cluster = Cluster::with_topic(1, "orders --partitions 2");
    let headers = json!([{"key": "h", "value": ""}, {"key": "h", "value": null}, {"key": "h", "value_base64": "/w=="}]);
    let records = [
        json!({"topic": "orders", "partition": 1, "offset": 0, "timestamp": 1_700_000_000_123_u64,
            "key_base64": "/wA=", "value": "two\nlines \u{e9}", "headers": headers}),
        json!({"topic": "orders", "partition": 1, "offset": 1, "timestamp": 5, "key": "", "value": null, "headers": []}),
        json!({"topic": "orders", "partition": 1, "offset": 2, "timestamp": 6, "key": null,
            "value_base64": "gA==", "headers": []}),
    ];

    cluster.spawn("produce orders --input json").feed(records.each_ref().map(Value::to_string).join("\n")).ok();

    assert_eq!(cluster.run("consume orders --until-end --json").json_lines(), records);
}

#[test]
fn a_partition_that_the_topic_lacks_is_refused_with_the_remedy() {
    let cluster = Cluster::with_topic(1, "orders");
    let line = r#"{"partition":3,"value":"v"}"#;

    cluster.spawn("produce orders --partition 1").feed("v").fails(1, "no partition 1");
    cluster.spawn("produce orders --input json").feed(line).fails(1, "--repartition");
    assert_eq!(cluster.spawn("produce orders --input json --repartition --json").feed(line).json()["records"], 1);
}

#[test]
fn a_bad_line_is_named_and_nothing_after_it_is_sent() {
    let cluster = Cluster::with_topic(1, "orders");

    let ended = cluster.spawn("produce orders --key-separator =").feed("a=1\nb=2\noops\nc=3\n");

    ended.fails(1, "line 3: ");
    ended.fails(1, "lines stored: 1-2\n  lines not stored: all from 3 on");
    assert_eq!(cluster.run("consume orders --until-end").ok(), "1\n2\n");
}

#[test]
fn a_line_near_the_limit_passes_and_one_without_end_is_refused() {
    let cluster = Cluster::start(1);
    let large = "x".repeat(8_000_000) + "\n";
    cluster.fill("orders", 1, large.clone());
    assert!(cluster.run("consume orders --until-end").ok() == large);

    let mut producer = cluster.spawn("produce orders");
    assert!(std::io::copy(&mut std::io::repeat(b'x'), &mut producer.input()).is_err());
    producer.wait().fails(1, "line 1: it is longer than the limit of 8.0 MiB");
}

#[test]
fn a_failed_record_ends_the_command_though_its_input_stays_open() {
    let mut cluster = Cluster::with_topic(1, "orders");
    let mut producer = cluster.spawn("produce orders --print-acks --timeout 3s");
    let mut input = producer.input();
    writeln!(input, "stored").unwrap();
    wait_until("the line is acknowledged", || producer.lines().len() == 1);

    cluster.kill(1);
    writeln!(input, "too late").unwrap();

    let ended = producer.wait();
    ended.fails(1, "line 2: ");
    ended.fails(1, "lines stored: 1\n");
}

#[test]
fn an_interrupted_produce_tells_where_to_resume() {
    let cluster = Cluster::with_topic(1, "orders");
    let mut producer = cluster.spawn("produce orders --print-acks");
    let mut input = producer.input();
    writeln!(input, "one\ntwo").unwrap();
    wait_until("the lines are acknowledged", || producer.lines().len() == 2);

    producer.stop(Signal::INT).fails(1, "lines not stored: all from 3 on");
}

#[test]
fn a_byte_order_mark_and_utf_16_give_the_records_of_the_clean_file() {
    let cluster = Cluster::with_topic(1, "orders");
    let (csv, json) = ("ann,caf\u{e9}\r\n", "{\"key\":\"ann\",\"value\":\"caf\u{e9}\"}\r\n");

    for (flags, text) in [("--key-separator ,", csv), ("--input json", json)] {
        let marked = format!("\u{feff}{text}");
        let [little, big] =
            [u16::to_le_bytes, u16::to_be_bytes].map(|bytes| marked.encode_utf16().flat_map(bytes).collect());
        for file in [marked.into_bytes(), little, big] {
            cluster.spawn(&format!("produce orders {flags}")).feed(file).ok();
        }
    }

    let records = Value::from(cluster.run("consume orders --until-end --json").json_lines());
    assert_eq!(column(&records, "key"), json!(["ann"; 6].to_vec()));
    assert_eq!(column(&records, "value"), json!(["caf\u{e9}"; 6].to_vec()));
}

#[test]
fn binary_input_is_left_intact() {
    let cluster = Cluster::start(1);
    cluster.fill("raw", 1, b"\xff\xd8\0\xfe\n\xff\xfe\n");
    cluster.spawn("produce raw --input bytes").feed(b"\xff\xfe\0a\n").ok();

    assert_eq!(cluster.run("consume raw --until-end").bytes(), b"\xff\xd8\0\xfe\n\xff\xfe\n\xff\xfe\0a\n");
}
