//! The native client, reading from the replica in its rack.

use std::time::Duration;

use corelog_client::{ClientOptions, ConsumerOptions, Position, Reader, ReaderOptions};
use corelog_runtime::sim::Throttle;
use corelog_tests::{Application, World, branch_count, millis, secs};

const TOPIC: &str = "orders";

/// Three nodes in three racks, and an application in that of a follower of the one partition, which holds `a`.
struct Racks {
    world: World,
    app: Application,
    leader: u32,
    follower: u32,
}

impl Racks {
    fn new(seed: u64) -> Self {
        let mut world = World::stopped(seed, &[2, 3, 2], World::tuning());
        world.give_racks();
        world.start_all();
        world.create_topic(TOPIC, 1);
        world.produce(TOPIC, 0, &["a"]);
        world.run_for(secs(1));
        let (app, leader) = (world.add_application(), world.leader_of(TOPIC, 0));
        Self { world, app, leader, follower: leader % 3 + 1 }
    }

    fn client(&self) -> corelog_client::Client {
        self.world.ok(self.app.connect(ClientOptions::default().rack(World::rack_of(self.follower))))
    }

    /// It has read `a`.
    fn reader(&self) -> Reader {
        let mut reader = self.world.ok(self.client().reader(TOPIC, ReaderOptions::default()));
        assert_eq!(self.world.ok(reader.recv()).unwrap().offset, 0);
        reader
    }

    /// How long a new record takes from its acknowledgement to the reader, and whether a follower has served it.
    fn relay(&self, reader: &mut Reader) -> (Duration, bool) {
        let served = || branch_count("a follower serves a fetch");
        let offset = self.world.produce(TOPIC, 0, &["news"]);
        let stored_at = self.world.now();
        assert_eq!(self.world.ok(reader.recv()).unwrap().offset, offset);
        let (took, before) = (self.world.now() - stored_at, served());
        self.world.run_for(millis(1500));
        (took, served() > before)
    }
}

#[test]
fn a_reader_in_a_followers_rack_needs_the_leader_only_to_start() {
    let racks = Racks::new(1);
    let mut reader = racks.reader();
    racks.world.separate(racks.app.host(), racks.world.host(racks.leader));
    for _ in 0..3 {
        let (took, at_follower) = racks.relay(&mut reader);
        assert!(at_follower && took < millis(3), "{took:?}");
    }
}

#[test]
fn a_reader_goes_to_the_leader_while_its_follower_fails_and_then_returns() {
    let faults: [fn(&Racks); 4] = [
        |it| it.world.isolate(it.follower),
        |it| it.world.separate(it.app.host(), it.world.host(it.follower)),
        |it| it.world.host(it.follower).pause(),
        |it| it.world.kill(it.follower),
    ];
    for (seed, fault) in (2..).zip(faults) {
        let racks = Racks::new(seed);
        let (world, mut reader) = (&racks.world, racks.reader());
        fault(&racks);
        let (took, at_follower) = racks.relay(&mut reader);
        assert!(!at_follower && took < secs(3), "fault {seed}: {took:?}");

        world.sim().heal();
        world.host(racks.follower).resume();
        if !world.is_running(racks.follower) {
            world.start(racks.follower);
        }
        // The first try only finds out that the node is back.
        world.run_for(secs(25));
        assert!(racks.relay(&mut reader).1, "fault {seed}");
    }
}

#[test]
fn a_follower_with_damaged_records_leaves_them_to_the_leader() {
    let racks = Racks::new(6);
    let (world, follower) = (&racks.world, racks.follower);
    ["rotten", "after"].into_iter().for_each(|value| _ = world.produce(TOPIC, 0, &[value]));
    world.run_for(secs(1));
    world.stop(follower);
    world.find_on_disk(follower, "rotten").into_iter().for_each(|(path, at)| world.host(follower).flip_bit(path, at));
    world.start_and_wait(follower);
    world.run_for(secs(1));
    let mut reader = racks.reader();
    assert_eq!([(); 2].map(|()| world.ok(reader.recv()).unwrap().value.unwrap()), ["rotten", "after"]);
}

#[test]
fn a_groups_member_reads_at_the_follower_and_commits_at_the_leader() {
    let racks = Racks::new(7);
    let (world, client) = (&racks.world, racks.client());
    for (value, offset) in [("b", 0), ("c", 2)] {
        world.produce(TOPIC, 0, &[value]);
        let before = branch_count("a follower serves a fetch");
        let mut consumer = world.ok(client.consumer("workers", &[TOPIC], ConsumerOptions::default()));
        world.run_for(secs(1));
        assert_eq!(world.ok(consumer.recv_many(10))[0].offset, offset);
        assert!(branch_count("a follower serves a fetch") > before);
        world.ok(consumer.close());
    }
    assert_eq!(world.ok(client.find_offsets(TOPIC, Position::Latest)), [3]);
}

#[test]
fn a_reader_leaves_a_follower_that_is_slow() {
    let racks = Racks::new(9);
    let mut reader = racks.reader();
    assert!(racks.relay(&mut reader).1);

    racks.world.host(racks.follower).throttle(Some(Throttle { run: millis(50), period: millis(850) }));
    racks.world.run_for(secs(7));

    for _ in 0..3 {
        let (took, at_follower) = racks.relay(&mut reader);
        assert!(!at_follower && took < millis(3), "{took:?}");
    }
}
