//! What /metrics and `MeasureShard` tell, and what asking costs.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::future::poll_fn;
use std::rc::Rc;
use std::task::Poll;
use std::time::Duration;

use corelog_client::{Position, Record, TopicOptions};
use corelog_node::Node;
use corelog_protocol::messages::{DescribeTopic, MeasureShard};
use corelog_protocol::{ErrorCode, Reply};
use corelog_runtime::Io;
use corelog_tests::tls::Socket;
use corelog_tests::{World, keep_warnings, millis, warnings};

use crate::lanes::Lanes;

const SETTLING: Duration = Duration::from_secs(5);

/// Each series of a scrape, written as on the page.
#[derive(Debug, PartialEq)]
struct Page(BTreeMap<String, f64>);

impl Page {
    fn parse(response: &str) -> Self {
        let (head, body) = response.split_once("\r\n\r\n").unwrap();
        assert!(head.starts_with("HTTP/1.1 200") && head.contains(&format!("Length: {}\r", body.len())), "{head}");
        let series = body.lines().filter(|line| !line.starts_with('#')).map(|line| line.rsplit_once(' ').unwrap());
        Self(series.map(|(name, value)| (name.to_owned(), value.parse().unwrap())).collect())
    }

    fn family(&self, name: &str) -> impl Iterator<Item = f64> {
        self.0.iter().filter(move |(it, _)| *it == name || it.split('{').next() == Some(name)).map(|(_, value)| *value)
    }
}

fn request(world: &World, node: u32, text: &'static str) -> impl Future<Output = String> + use<> {
    let (io, address) = (world.io(), world.config(node).admin_listen.unwrap().to_string());
    async move { String::from_utf8(Socket::exchange(&io, &address, None, text.as_bytes()).await.unwrap()).unwrap() }
}

fn scrape(world: &World, node: u32) -> Page {
    Page::parse(&world.run(request(world, node, "GET /metrics HTTP/1.1\r\n\r\n")))
}

/// Scrapes every running node, and gives the sum of any family or series.
fn sums(world: &World) -> impl Fn(&str) -> u64 + use<> {
    let pages: Vec<_> = world.nodes().filter(|node| world.is_running(*node)).map(|node| scrape(world, node)).collect();
    move |name| pages.iter().flat_map(|page| page.family(name)).reduce(|a, b| a + b).expect(name) as u64
}

#[test]
fn records_requests_and_errors_are_counted_once() {
    let world = World::three_nodes(1);
    world.create_topic("orders", 6);
    (0..6).for_each(|partition| _ = world.produce("orders", partition, &["a", "b", "c"]));
    assert_eq!(world.read_all("orders").len(), 18);
    let missing = DescribeTopic { name: "missing".parse().unwrap(), known: Default::default() };
    world.run(world.wire(3, 2).call(missing)).unwrap_err();

    for sum in [sums(&world), sums(&world)] {
        for name in ["produced_records_total", "fetched_records_total"] {
            assert_eq!(sum(&format!("corelog_{name}")), 18);
            assert_eq!(sum(&format!("corelog_topic_{name}{{topic=\"orders\"}}")), 18);
        }
        assert_eq!(sum("corelog_produced_bytes_total"), sum("corelog_topic_fetched_bytes_total"));
        assert_eq!(sum(r#"corelog_requests_total{operation="Produce"}"#), 6);
        assert_eq!(sum(r#"corelog_request_errors_total{operation="DescribeTopic",code="TopicNotFound"}"#), 1);
        assert_eq!((sum("corelog_shard_replicas"), sum("corelog_shard_leaders"), sum("corelog_shard_up")), (18, 6, 6));
        assert!(sum("corelog_store_written_bytes_total") >= 3 * sum("corelog_produced_bytes_total"));
        assert!((1..=sum("corelog_store_used_bytes")).contains(&sum("corelog_store_live_bytes")));
    }
}

#[test]
fn a_slow_node_shows_in_its_metrics_the_status_and_the_log() {
    let world = World::three_nodes(9);
    world.create_topic("orders", 3);
    let _lanes = Lanes::start(&world, &world.producer("orders"), 3, millis(20));
    keep_warnings();

    world.host(2).delay_disk(millis(50));
    world.run_for(SETTLING);

    let slow = |node| Vec::from_iter(scrape(&world, node).family("corelog_node_slow"));
    assert_eq!([1, 2, 3].map(slow), [[0.0, 0.0], [0.0, 1.0], [0.0, 0.0]]);
    let status = world.ok(world.client().cluster_status());
    assert_eq!(Vec::from_iter(status.nodes.iter().map(|node| node.slow)), [false, true, false]);
    assert_eq!(warnings().iter().filter(|line| line.contains("node 2 is much slower")).count(), 3);
}

#[test]
fn a_slow_disk_shows_in_both_histograms() {
    let world = World::one_node(2);
    world.create_topic("orders", 1);
    let slow = |page: &Page, name: &str, label: &str| {
        let bucket = |bound| page.0[&format!("{name}_bucket{{le=\"{bound}\"{label}}}")];
        bucket("0.1") - bucket("0.025")
    };
    let both = |page: Page| {
        let requests = slow(&page, "corelog_request_duration_seconds", ",operation=\"Produce\"");
        (requests, slow(&page, "corelog_store_write_duration_seconds", "") > 0.0)
    };
    assert_eq!(both(scrape(&world, 1)), (0.0, false));
    world.sim().set_disk_latency(millis(30)..=millis(30));
    world.produce("orders", 0, &["a"]);
    assert_eq!(both(scrape(&world, 1)), (1.0, true));
}

#[test]
fn lag_agrees_with_the_group_and_asking_writes_nothing() {
    let world = World::three_nodes(3);
    let client = world.client();
    world.create_topic("orders", 2);
    world.produce("orders", 0, &["a"; 10]);
    world.produce("orders", 1, &["b"; 3]);
    world.ok(client.create_group("billing", &["orders"]));
    world.ok(client.seek_group("billing", "orders", Some(0), Position::Offset(4)));
    let described = world.ok(client.describe_group("billing"));
    assert_eq!(described.partitions.iter().map(|it| it.lag).collect::<Vec<_>>(), [6, 3]);
    world.run_for(SETTLING);

    let writes = world.sim().stats().disk_writes;
    assert_eq!(sums(&world)(r#"corelog_group_lag_records{group="billing"}"#), 9);
    let shards = [(1, 0), (1, 1), (2, 0), (3, 0), (3, 1), (3, 2)];
    let measure = |(node, shard)| world.ok(world.wire(node, shard).call(MeasureShard { rows: 1 }));
    let groups: Vec<_> = shards.into_iter().flat_map(|shard| measure(shard).groups).collect();
    assert_eq!((groups.iter().map(|it| it.lag).sum(), groups.iter().map(|it| it.max_lag).max()), (9, Some(6)));
    assert_eq!(world.sim().stats().disk_writes, writes);
}

#[test]
fn records_deleted_before_a_group_has_committed_them_are_counted_once() {
    let world = World::three_nodes(7);
    let client = world.client();
    world.create_topic("orders", 1);
    world.produce("orders", 0, &["a"; 100]);
    for (group, committed) in [("behind", Some(10)), ("ahead", Some(100)), ("new", None)] {
        world.ok(client.create_group(group, &["orders"]));
        if let Some(offset) = committed {
            world.ok(client.seek_group(group, "orders", None, Position::Offset(offset)));
        }
    }

    for (before, skipped) in [(5, 0), (40, 30), (100, 90)] {
        world.ok(client.delete_records("orders", None, Position::Offset(before)));
        world.run_for(SETTLING);
        assert_eq!(sums(&world)("corelog_skipped_records_total"), skipped);
    }
}

#[test]
fn lost_nodes_show_as_elections_then_as_leaderless_partitions() {
    let world = World::three_nodes(4);
    world.create_topic("orders", 9);
    world.run_for(SETTLING);
    let health = |sum: &dyn Fn(&str) -> u64| {
        ["leaderless_partitions", "under_replicated_partitions", "shard_leaders", "metadata_has_leader"]
            .map(|name| sum(&format!("corelog_{name}")))
    };
    assert_eq!(health(&sums(&world)), [0, 0, 9, 3]);
    let elections = |node| scrape(&world, node).0["corelog_elections_total"];
    let before = elections(1) + elections(2);

    world.kill(3);
    world.run_for(SETTLING);
    assert_eq!(health(&sums(&world)), [0, 9, 9, 2]);
    assert!(elections(1) + elections(2) >= before + 3.0);

    world.kill(2);
    world.run_for(SETTLING);
    let sum = sums(&world);
    assert_eq!(health(&sum), [9, 0, 0, 0]);
    assert_eq!((sum("corelog_ready"), sum("corelog_shard_unlinked_nodes")), (0, 4));
}

#[test]
fn series_stay_bounded_and_the_rest_is_summed() {
    let world = World::running(5, &[1], World::tuning());
    let client = world.client();
    let create = |numbers: std::ops::Range<u32>| {
        for number in numbers {
            world.ok(client.create_topic(&format!("t{number}"), Default::default()));
            world.ok(client.create_group(&format!("g{number}"), &["wide"]));
        }
    };
    // Its replicas and their readers take many slices, which end within a partition's readers.
    world.create_topic("wide", 600);
    world.produce("wide", 599, &["a", "b"]);
    create(0..110);
    world.produce("t109", 0, &["a"]);
    scrape(&world, 1);
    let before = scrape(&world, 1);
    create(110..150);
    (0..150).for_each(|number| _ = world.produce(&format!("t{number}"), 0, &["a"]));
    let after = scrape(&world, 1);

    assert_eq!(after.0.len(), before.0.len());
    let family = |name| (after.family(name).count(), after.family(name).sum::<f64>());
    assert_eq!(family("corelog_group_lag_records"), (101, 300.0));
    assert_eq!(family("corelog_topic_records"), (101, 153.0));
    assert_eq!(family("corelog_shard_replicas"), (1, 750.0));
    assert_eq!(after.0[r#"corelog_topic_produced_records_total{topic="(other)"}"#], 50.0);
    let measures = world.ok(world.wire(1, 0).call(MeasureShard { rows: 7 }));
    assert_eq!([measures.topics.len() as u64, measures.more_topics, measures.more_groups], [7, 144, 143]);
}

#[test]
fn a_hung_disk_does_not_hang_the_scrape() {
    let world = World::one_node(6);
    world.create_topic("orders", 1);
    assert!(scrape(&world, 1).0.contains_key("corelog_disk_free_bytes"));
    world.host(1).hang_disk(true);
    let client = world.client();
    let _stuck = world.spawn(async move { client.create_stream("shop").await });
    world.run_for(SETTLING);
    let page = scrape(&world, 1);
    assert!(page.0[r#"corelog_store_write_wait_seconds{shard="0"}"#] > 4.0);
    assert!(!page.0.contains_key("corelog_disk_free_bytes"));
}

#[test]
fn a_stuck_shard_is_marked_and_keeps_its_last_figures() {
    let (world, stuck) = (World::stopped(10, &[2], World::tuning()), Rc::new(Cell::new(false)));
    let io = world.host(1).io();
    let (_node, mut seats) = world.ok(Node::open(&io, world.config(1).clone()));
    let (mut second, is_stuck) = (Box::pin(seats.remove(1).run(io.clone())), stuck.clone());
    io.spawn(poll_fn(
        move |cx| if is_stuck.get() { Poll::Pending } else { second.as_mut().poll(cx).map(Result::unwrap) },
    ));
    let first = seats.remove(0).run(io.clone());
    io.spawn(async { first.await.unwrap() });
    world.run_for(SETTLING);
    world.create_topic("orders", 4);
    let shards = |page: Page| ["corelog_shard_up", "corelog_shard_leaders"].map(|it| Vec::from_iter(page.family(it)));
    assert_eq!(shards(scrape(&world, 1)), [[1.0, 1.0], [2.0, 2.0]]);
    stuck.set(true);
    assert_eq!(shards(scrape(&world, 1)), [[1.0, 0.0], [2.0, 2.0]]);
}

#[test]
fn a_node_that_waits_for_its_cluster_is_scraped() {
    let world = World::stopped(7, &[2, 1], World::tuning());
    world.start(1);
    world.run_for(SETTLING);
    let page = scrape(&world, 1);
    assert_eq!((page.family("corelog_shard_up").collect::<Vec<_>>(), page.0["corelog_ready"]), (vec![0.0; 2], 0.0));
}

#[test]
fn a_crowd_of_askers_shares_the_work() {
    let world = World::one_node(8);
    let began = world.now();
    let jobs: Vec<_> = (0..50).map(|_| world.spawn(request(&world, 1, "GET /metrics HTTP/1.1\r\n\r\n"))).collect();
    jobs.into_iter().for_each(|job| assert_eq!(Page::parse(&world.join(job)).0["corelog_ready"], 1.0));
    assert!(world.now() - began < millis(300), "in virtual time, each pass takes 100 ms");

    let mut wire = world.wire(1, 0);
    let ids: Vec<_> = (0..100).map(|_| world.ok(wire.send(MeasureShard { rows: u16::MAX }))).collect();
    let answers: Vec<_> = ids.into_iter().map(|id| world.ok(wire.answer_to(id)).result).collect();
    assert!(matches!(answers[0], Ok(Reply::MeasureShard(_))));
    assert_eq!(answers[99].as_ref().unwrap_err().code, ErrorCode::Overloaded);
}

#[test]
fn other_requests_get_their_status() {
    let world = World::one_node(9);
    let ask = |text| world.run(request(&world, 1, text));
    let head = ask("HEAD /metrics?x=1 HTTP/1.1\r\n\r\n");
    assert!(head.starts_with("HTTP/1.1 200") && head.ends_with("\r\n\r\n"));
    assert!(ask("GET /health HTTP/1.1\r\n\r\n").starts_with("HTTP/1.1 200"));
    assert!(ask("GET /metric HTTP/1.1\r\n\r\n").starts_with("HTTP/1.1 404"));
    assert!(ask("POST /metrics HTTP/1.1\r\n\r\n").starts_with("HTTP/1.1 405"));
    assert!(ask("\0\0\r\n\r\n").starts_with("HTTP/1.1 400"));
}

#[test]
fn the_backlog_of_compaction_its_passes_and_the_index_of_keys_are_told() {
    let world = World::three_nodes(20);
    let client = world.client();
    world.ok(client.create_topic("orders", TopicOptions::default().compact(true)));
    let (producer, records) = (world.producer("orders"), (0..100).map(|_| Record::new(vec![7; 100]).key("a")));
    world.ok(async { producer.send_batch(Some(0), records).await?.await });
    let told = || {
        let (names, sum) = (["backlog_bytes", "passes_total", "read_bytes_total", "written_bytes_total"], sums(&world));
        (names.map(|name| sum(&format!("corelog_compaction_{name}"))), sum("corelog_key_index_bytes"))
    };
    assert!(matches!(told(), ([10_000..12_000, 0, 0, 0], 0)), "{:?}", told());
    world.ok(client.compact_topic("orders", drop));
    assert!(matches!(told(), ([0, 1, 20_000..24_000, 100..300], 0)), "{:?}", told());
    world.ok(client.get("orders", "a"));
    assert!(told().1 > 0);
    world.ok(client.delete_topic("orders"));
    world.eventually(|| told().1 == 0);
}
