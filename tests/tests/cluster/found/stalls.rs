//! A majority was well, and yet a partition took no records.

use std::time::Duration;

use corelog_client::{ClientOptions, Credentials, ErrorKind, ProducerOptions, ReaderOptions, Record};
use corelog_node::Tuning;
use corelog_protocol::credentials::new_token;
use corelog_tests::{World, branches, millis, secs};

#[test]
fn a_node_that_is_wiped_again_during_its_refill_costs_only_one_vote() {
    for delay in 0..40 {
        let world = World::running(delay, &[1, 1, 1], World::tuning());
        world.create_topic("orders", 3);
        world.wipe(3);
        world.start(3);
        world.run_until(|| branches().contains_key("replica refilled"));
        world.run_for(Duration::from_micros(500 * delay));

        world.wipe(3);
        (0..3).for_each(|partition| assert_eq!(world.produce("orders", partition, &["paid"]), 0));
    }
}

#[test]
fn a_leader_that_is_cut_off_from_the_metadata_hands_its_partition_over() {
    hands_over_when_cut_off(&World::three_nodes(1));
}

#[test]
fn a_leader_that_is_cut_off_lets_a_client_log_in_that_has_seen_more_and_then_hands_over() {
    hands_over_when_cut_off(&World::secured(1, &[1, 1, 1]));
}

fn hands_over_when_cut_off(world: &World) {
    world.create_topic("orders", 3);
    let metadata = world.metadata_leader();
    let partition = (0..3).find(|partition| world.leader_of("orders", *partition) != metadata).unwrap();
    let leader = world.leader_of("orders", partition);
    world.separate(world.host(metadata), world.host(leader));
    world.run_for(secs(2));

    // Taking a producer id shows the client a revision that the leader has not heard of.
    let client = world.client();
    let producer = world.ok(client.producer("orders", ProducerOptions::default()));
    let delivery = world.ok(producer.send(Record::new("paid").partition(partition)));
    assert_eq!(world.ok(delivery).offset, 0);
    assert_ne!(world.leader_of("orders", partition), leader);
}

#[test]
fn a_client_with_a_short_timeout_connects_though_its_first_server_is_silent() {
    let world = World::three_nodes(1);
    world.cut_power(1);
    world.run_for(secs(2));

    let options = ClientOptions::default().timeout(millis(400));
    world.ok(world.add_application().connect(options));
}

#[test]
fn a_client_whose_first_server_is_slow_keeps_to_it_and_not_to_a_silent_second() {
    let world = World::three_nodes(1);
    world.cut_power(2);
    world.run_for(secs(2));
    let (application, options) = (world.add_application(), ClientOptions::default().timeout(millis(400)));

    world.host(1).pause();
    let connecting = world.spawn(async move { application.connect(options).await });
    world.run_for(millis(250));
    world.host(1).resume();

    let client = world.join(connecting).unwrap();
    world.ok(client.list_streams());
}

#[test]
fn a_client_with_a_short_timeout_hears_of_its_wrong_token_though_its_first_server_is_silent() {
    let world = World::secured(1, &[1, 1, 1]);
    world.cut_power(1);
    world.run_for(secs(2));

    let wrong = Credentials::token(new_token().expose());
    let options = ClientOptions::default().timeout(millis(800)).credentials(wrong);
    let error = world.run(world.add_application().connect(options)).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unauthenticated, "{error}");
}

#[test]
fn a_node_whose_disk_hangs_with_a_full_queue_sends_producers_elsewhere() {
    let world = World::running(1, &[1, 1, 1], Tuning { memory: 256 << 10, ..World::tuning() });
    world.create_topic("orders", 1);
    world.host(world.leader_of("orders", 0)).hang_disk(true);
    world.produce("orders", 0, &[&"x".repeat(64 << 10)]);

    assert_eq!(world.produce("orders", 0, &["paid"]), 1);
}

#[test]
fn a_leader_whose_reads_hang_makes_way_though_it_has_nothing_to_write() {
    let mut tuning = World::tuning();
    tuning.store.cache_bytes = 0;
    let world = World::running(1, &[1, 1, 1], tuning);
    world.create_topic("orders", 1);
    world.produce("orders", 0, &["paid"]);
    let (leader, client) = (world.leader_of("orders", 0), world.client());
    world.run_for(secs(1));
    world.host(leader).hang_disk(true);

    let mut reader = world.ok(client.reader("orders", ReaderOptions::default()));
    assert_eq!(world.ok(reader.recv()).unwrap().offset, 0);
    assert_ne!(world.leader_of("orders", 0), leader);
}
