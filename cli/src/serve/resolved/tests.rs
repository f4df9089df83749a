use super::super::settings::tests::given;
use super::*;

pub fn planned(settings: Settings) -> Result<Resolved, String> {
    Resolved::new(settings, Resources { cpus: 4, cores: 4, memory: 16 << 30, open_files: usize::MAX })
}

fn resolved(pairs: &[(&str, &str)]) -> Result<Resolved, String> {
    planned(given(pairs))
}

#[test]
fn without_settings_a_node_runs_alone_on_loopback_with_a_shard_a_core() {
    let config = resolved(&[]).unwrap().config;
    assert_eq!((config.listen, config.peer_listen), (loopback(7400), loopback(7401)));
    assert_eq!((config.admin_listen, config.shards, config.default_shards), (Some(loopback(7402)), None, 4));
    assert!(matches!(config.formation, Formation::Alone));
}

#[test]
fn a_founder_listens_for_peers_at_its_own_entry() {
    let by_address = resolved(&[("node_id", "2"), ("bootstrap", "1=127.0.0.1:9001,2=127.0.0.2:9002")]);
    assert_eq!(by_address.unwrap().config.peer_listen.to_string(), "127.0.0.2:9002");

    let by_name = resolved(&[("listen", "0.0.0.0:7400"), ("advertise", "one:7400"), ("bootstrap", "1=one:9001")]);
    assert_eq!(by_name.unwrap().config.peer_listen.to_string(), "0.0.0.0:9001");
}

#[test]
fn the_scrub_and_the_reserve_reach_the_store() {
    let pairs = [("memory", "1GiB"), ("scrub_pause", "2s"), ("scrub_rate", "0"), ("disk_reserve", "1MiB")];
    let store = resolved(&pairs).unwrap().config.tuning.store;
    assert_eq!((store.scrub_pause.as_secs(), store.scrub_bytes_per_second, store.reserve_bytes), (2, 0, 1 << 20));
}

#[test]
fn the_file_size_and_the_moves_reach_the_tuning() {
    let tuning =
        resolved(&[("file_size", "1MiB"), ("move_rate", "2MiB"), ("no_balance", "true")]).unwrap().config.tuning;
    assert_eq!((tuning.store.file_size, tuning.move_bytes_per_second, tuning.balance), (1 << 20, 2 << 20, false));
}

#[test]
fn the_defaults_of_new_topics_reach_the_tuning() {
    let pairs = [
        ("kafka_default_partitions", "6"),
        ("kafka_default_retention", "2s"),
        ("kafka_default_retention_size", "1KiB"),
    ];
    let TopicDefaults { partitions, retention } = resolved(&pairs).unwrap().config.tuning.topic_defaults;
    assert_eq!((partitions, retention.age, retention.bytes), (6, Some(2000), Some(1024)));
}

#[test]
fn the_time_to_erase_reaches_the_store() {
    assert_eq!(resolved(&[("erase_within", "5m")]).unwrap().config.tuning.store.erase_within.as_secs(), 300);
}

#[test]
fn the_peer_port_is_where_other_hosts_can_reach_it() {
    for (pairs, expected) in [
        (&[("listen", "192.0.2.4:7400"), ("join", "192.0.2.1:7401")][..], "192.0.2.4:7401"),
        (&[("listen", "[::]:7400"), ("advertise", "four:7400"), ("join", "one:7401")], "[::]:7401"),
        (&[("listen", "[2001:db8::1]:7400")], "[2001:db8::1]:7401"),
        (&[("listen", "192.0.2.1:7400"), ("bootstrap", "1=localhost:9001")], "192.0.2.1:9001"),
    ] {
        assert_eq!(resolved(pairs).unwrap().config.peer_listen.to_string(), expected);
    }
}

#[test]
fn kafka_clients_are_sent_to_the_advertised_host_if_their_port_is_there() {
    let advertised = |kafka| {
        let pairs = [("listen", "192.0.2.1:7400"), ("advertise", "one:7400"), ("kafka_listen", kafka)];
        resolved(&pairs).unwrap().config.kafka.map(|kafka| kafka.advertise)
    };
    assert_eq!(advertised("0.0.0.0:9092"), Some(Some("one:9092".to_owned())));
    assert_eq!(advertised("192.0.2.1:9092"), Some(Some("one:9092".to_owned())));
    assert_eq!([advertised("127.0.0.1:9092"), advertised("off")], [Some(None), None]);
}

#[test]
fn the_defaults_keep_within_a_cpu_quota_and_a_memory_limit() {
    let within = |cores, memory| {
        let resources = Resources { cpus: 8, cores, memory, open_files: usize::MAX };
        let config = Resolved::new(Settings::default(), resources).unwrap().config;
        (config.default_shards, config.tuning.memory)
    };
    assert_eq!(within(3, 4 << 30), (3, 2 << 30));
    assert_eq!(within(8, 256 << 20), (2, 128 << 20));
    assert_eq!(within(8, 100 << 20), (1, 50 << 20));
}

#[test]
fn little_memory_means_fewer_shards_unless_they_were_asked_for() {
    assert_eq!(resolved(&[("memory", "150MiB")]).unwrap().config.default_shards, 2);
    assert!(resolved(&[("memory", "150MiB"), ("shards", "3")]).unwrap_err().contains("give 192.0 MiB or more"));
}

#[test]
fn more_shards_than_cores_need_no_pin() {
    assert!(resolved(&[("shards", "5")]).unwrap_err().contains("--no-pin"));
    assert!(!resolved(&[("shards", "5"), ("no_pin", "true")]).unwrap().pin);
}

#[test]
fn settings_that_disagree_are_refused_with_the_remedy() {
    for (pairs, remedy) in [
        (&[("listen", "0.0.0.0:7400")][..], "--advertise"),
        (&[("peer_listen", "0.0.0.0:7401")], "this node's address"),
        (&[("listen", "127.0.0.1:7401")], "a port of its own"),
        (&[("kafka_listen", "127.0.0.1:7402")], "a port of its own"),
        (&[("kafka_listen", "0.0.0.0:9092")], "--kafka-advertise"),
        (&[("kafka_listen", "127.0.0.1:9092"), ("node_id", "2147483648")], "a lower --node-id"),
        (&[("kafka_create_topics", "true")], "--kafka-listen"),
        (&[("node_id", "3"), ("bootstrap", "1=127.0.0.1:1")], "correct --node-id"),
        (&[("join", "127.0.0.1:2"), ("bootstrap", "1=127.0.0.1:1")], "give one"),
    ] {
        let error = resolved(pairs).unwrap_err();
        assert!(error.contains(remedy), "{error}");
    }
}

#[test]
fn a_low_limit_on_open_files_lowers_the_default_count_of_shards() {
    let resources = Resources { cpus: 64, cores: 64, memory: 256 << 30, open_files: 1024 };
    assert_eq!(Resolved::new(Settings::default(), resources).unwrap().config.default_shards, 4);
}
