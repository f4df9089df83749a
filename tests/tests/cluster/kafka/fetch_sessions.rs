//! Fetch sessions (KIP-227).

use corelog_tests::{World, batch, branch_count, millis, secs};
use kafka_protocol::ResponseError as Kafka;
use kafka_protocol::messages::FetchRequest;

use super::client::Client;
use super::fetcher::{Fetcher, Got, VERSION, got, values};
use super::messages::produce;
use super::{TOPIC, cluster, two_shards};

struct Session<'a> {
    fetcher: Fetcher<'a>,
    id: i32,
    epoch: i32,
}

impl<'a> Session<'a> {
    /// Reads the first `partitions`, which are empty.
    fn open(mut fetcher: Fetcher<'a>, partitions: i32) -> Self {
        let offsets = Vec::from_iter((0..partitions).map(|partition| (partition, 0)));
        let response = fetcher.call(&fetcher.request(&offsets).with_session_epoch(0), VERSION);
        let id = response.session_id;
        assert_eq!(got(response), Vec::from_iter((0..partitions).map(|partition| (partition, values(&[], 0)))));
        assert!(id > 0, "a session is granted");
        Self { fetcher, id, epoch: 0 }
    }

    fn next(&mut self, offsets: &[(i32, i64)]) -> FetchRequest {
        self.epoch += 1;
        self.fetcher.request(offsets).with_session_id(self.id).with_session_epoch(self.epoch)
    }

    fn fetch(&mut self, offsets: &[(i32, i64)]) -> Vec<(i32, Got)> {
        let request = self.next(offsets);
        got(self.fetcher.call(&request, VERSION))
    }

    fn poll(&mut self, offsets: &[(i32, i64)]) {
        let request = self.next(offsets).with_max_wait_ms(5000);
        self.fetcher.send(&request);
    }
}

fn store(producer: &mut Client, partition: i32, value: &str) {
    producer.call(produce(1, TOPIC, &[(partition, &batch(&[value], None))])).produced()[0].unwrap();
}

fn settled(world: World) -> World {
    world.run_for(secs(2));
    world
}

#[test]
fn the_epoch_minus_one_asks_for_a_full_fetch_whatever_the_session_id() {
    let world = two_shards(1);
    world.produce(TOPIC, 0, &["a"]);
    let mut fetcher = Fetcher::connect(&world, 1);
    for id in [-1, 0, 77] {
        let response = fetcher.call(&fetcher.request(&[(0, 0)]).with_session_id(id).with_session_epoch(-1), 11);
        assert_eq!((response.session_id, got(response)), (0, vec![(0, values(&["a"], 1))]));
    }
}

#[test]
fn a_session_is_told_only_of_what_has_changed() {
    let world = settled(two_shards(2));
    let (mut session, mut producer) = (Session::open(Fetcher::connect(&world, 1), 2), Client::connect(&world, 1));
    assert_eq!(session.fetch(&[]), []);
    for partition in [0, 1] {
        session.poll(&[]);
        world.run_for(millis(700));
        store(&mut producer, partition, "news");
        let stored_at = world.now();
        assert_eq!(got(session.fetcher.receive()), [(partition, values(&["news"], 1))]);
        assert!(world.now() - stored_at < millis(10));
        assert_eq!(session.fetch(&[]), [(partition, values(&["news"], 1))], "the offset moves only when it is named");
        assert_eq!(session.fetch(&[(partition, 1)]), []);
    }

    let began = world.now();
    session.poll(&[]);
    assert_eq!(got(session.fetcher.receive()), []);
    assert!((millis(5000)..millis(5050)).contains(&(world.now() - began)));

    let forgetting = session.next(&[]).with_forgotten_topics_data(session.fetcher.forgotten(&[0]));
    assert_eq!(got(session.fetcher.call(&forgetting, VERSION)), []);
    store(&mut producer, 0, "later");
    assert_eq!(session.fetch(&[]), []);
    assert_eq!(session.fetch(&[(0, 1)]), [(0, values(&["later"], 2))]);
}

#[test]
fn a_session_waits_for_its_least_bytes_and_its_partitions_take_turns() {
    let world = settled(two_shards(3));
    let (mut session, mut producer) = (Session::open(Fetcher::connect(&world, 1), 2), Client::connect(&world, 1));
    let (request, long) = (session.next(&[]).with_max_wait_ms(5000).with_min_bytes(1000), "x".repeat(1000));
    session.fetcher.send(&request);
    for (partition, value) in [(0, "a"), (1, "b"), (0, &long)] {
        world.run_for(millis(100));
        store(&mut producer, partition, value);
    }
    assert_eq!(got(session.fetcher.receive()), [(0, values(&["a", &long], 2)), (1, values(&["b"], 1))]);

    let served = [(); 4].map(|()| {
        let request = session.next(&[]).with_max_bytes(1);
        let [(partition, _)] = got(session.fetcher.call(&request, VERSION)).try_into().unwrap();
        partition
    });
    assert_eq!(served, [0, 1, 0, 1]);
}

#[test]
fn a_request_that_does_not_fit_its_session_is_refused() {
    let world = settled(two_shards(4));
    let mut session = Session::open(Fetcher::connect(&world, 1), 2);
    let next = session.next(&[]);
    let mut answer = |request: FetchRequest, version| {
        let response = session.fetcher.call(&request, version);
        (Kafka::try_from_code(response.error_code), response.session_id)
    };
    let (id, not_found) = (next.session_id, (Some(Kafka::FetchSessionIdNotFound), 0));
    assert_eq!(answer(next.clone().with_session_id(id ^ 1), VERSION), not_found);
    assert_eq!(answer(next.clone().with_session_epoch(2), VERSION), (Some(Kafka::InvalidFetchSessionEpoch), 0));
    assert_eq!(answer(next.clone(), 12), (Some(Kafka::FetchSessionTopicIdError), 0));
    assert_eq!(answer(next.clone(), VERSION), (None, id));
    assert_eq!(answer(next.clone().with_session_epoch(-1), VERSION), (None, 0));
    assert_eq!(answer(next.with_session_epoch(2), VERSION), not_found);

    let mut session = Session::open(session.fetcher, 2);
    let emptying = session.next(&[]).with_forgotten_topics_data(session.fetcher.forgotten(&[0, 1]));
    assert_eq!(session.fetcher.call(&emptying, VERSION).session_id, 0);
}

#[test]
fn a_quiet_session_hears_at_once_of_a_new_leader_and_of_a_deletion() {
    let world = cluster(5, &[2, 2, 2], |_| ());
    world.create_topic(TOPIC, 1);
    let leader = world.leader_of(TOPIC, 0);
    let mut session = Session::open(Fetcher::connect(&world, leader), 1);
    let began = world.now();
    session.poll(&[]);
    world.isolate(leader);
    assert_eq!(got(session.fetcher.receive()), [(0, Got::Error(Kafka::NotLeaderOrFollower))]);
    assert!(world.now() - began < secs(3));
    assert_eq!(session.fetch(&[]), [(0, Got::Error(Kafka::NotLeaderOrFollower))]);

    world.sim().heal();
    world.run_for(secs(10));
    let mut session = Session::open(Fetcher::connect(&world, world.leader_of(TOPIC, 0)), 1);
    let began = world.now();
    session.poll(&[]);
    world.ok(world.client().delete_topic(TOPIC));
    assert_eq!(got(session.fetcher.receive()), [(0, Got::Error(Kafka::UnknownTopicOrPartition))]);
    assert!(world.now() - began < millis(50));
    session.poll(&[]);
    assert_eq!(got(session.fetcher.receive()), [(0, Got::Error(Kafka::UnknownTopicOrPartition))]);
    assert!(world.now() - began < millis(100));
}

#[test]
fn a_session_loses_its_partitions_with_its_permission() {
    let world = cluster(6, &[2], World::secure);
    world.create_topic(TOPIC, 1);
    world.add_user("ann", &["consume topic:orders", "describe topic:orders"]);
    let mut session = Session::open(Fetcher::connect_as(&world, 1, Some("ann")), 1);
    world.revoke("ann", &["consume topic:orders"]);
    world.run_for(millis(100));
    assert_eq!(session.fetch(&[]), [(0, Got::Error(Kafka::TopicAuthorizationFailed))]);
    world.produce(TOPIC, 0, &["secret"]);
    assert_eq!(session.fetch(&[]), [(0, Got::Error(Kafka::TopicAuthorizationFailed))]);
}

#[test]
fn sessions_keep_to_a_budget_that_a_closed_connection_gives_back() {
    let world = cluster(7, &[1], |world| world.config_mut(1).tuning.memory = 32 << 20);
    world.create_topic(TOPIC, 500);
    let world = settled(world);
    let offsets = Vec::from_iter((0..500).map(|partition| (partition, 0)));
    let open = || {
        let mut fetcher = Fetcher::connect(&world, 1);
        let response = fetcher.call(&fetcher.request(&offsets).with_session_epoch(0), VERSION);
        let is_granted = response.session_id != 0;
        assert_eq!(got(response).len(), 500, "a fetch is served with or without a session");
        is_granted.then_some(fetcher)
    };
    // The budget is 1 MiB.
    let mut granted = Vec::from_iter(std::iter::from_fn(open).take(20));
    assert!((2..10).contains(&granted.len()), "{} sessions", granted.len());
    granted.pop();
    world.run_for(secs(2));
    assert!(open().is_some());
}

/// The bytes on the wire and the partitions that the node looks at, for 20 records and 5 polls that find none.
fn cost_of_traffic(partitions: i32) -> (u64, u64) {
    let world = cluster(8, &[2], |world| {
        let tuning = &mut world.config_mut(1).tuning;
        (tuning.memory, tuning.store.file_size) = (1 << 30, 64 << 20);
    });
    world.create_topic(TOPIC, partitions as u32);
    let world = settled(world);
    let (mut session, mut producer) =
        (Session::open(Fetcher::connect(&world, 1), partitions), Client::connect(&world, 1));
    let counts = || (world.sim().stats().bytes_sent, branch_count("a fetch looks at a partition"));
    let (before, mut moved) = (counts(), Vec::new());
    for partition in 0..20 {
        session.poll(&moved);
        world.run_for(millis(10));
        store(&mut producer, partition, "news");
        assert_eq!(got(session.fetcher.receive()), [(partition, values(&["news"], 1))]);
        moved = vec![(partition, 1)];
    }
    for _ in 0..5 {
        session.poll(&std::mem::take(&mut moved));
        assert_eq!(got(session.fetcher.receive()), []);
    }
    (counts().0 - before.0, counts().1 - before.1)
}

#[test]
fn ten_thousand_quiet_partitions_cost_no_more_than_twenty() {
    let [few, many] = [20, 10_000].map(cost_of_traffic);
    println!("bytes and partitions looked at: {few:?} among 20, {many:?} among 10,000");
    assert_eq!(many, few);
    assert_eq!(many.1, 2 * 20, "each partition is looked at for its record, and for its new offset");
}
