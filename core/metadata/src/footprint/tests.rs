use corelog_protocol::frame::{decode_control, encode_control};
use corelog_protocol::messages::*;
use corelog_protocol::*;

use super::*;
use crate::counters::Counters;
use crate::limits::{ACCESS_BYTES, ADDRESS_BYTES, ANSWER_BYTES, MOVES, NODES, SNAPSHOT_BYTES, STREAMS};
use crate::stored::{Stored, state};
use crate::{BootstrapConfig, Command, Metadata, Plan, View};

const FAR: u64 = 1 << 61;

/// A cluster of seven whose names are the longest, and whose numbers are the widest.
struct WorstCase {
    metadata: Metadata,
    serial: u64,
}

fn total(view: &View) -> usize {
    view.topics.footprint + view.consumer_groups.footprint
}

fn longest(number: usize) -> String {
    format!("{number:0NAME_LENGTH$}")
}

fn name(number: usize) -> QualifiedName {
    QualifiedName { stream: longest(0), name: longest(number) }
}

fn node(number: u32, disk: u32) -> Registration {
    let (id, directory) = (NodeId(u32::MAX - 7 + number), DirectoryId(u128::MAX - u128::from(disk * 7 + number)));
    let [address, peer_address] = [(); 2].map(|()| "a".repeat(ADDRESS_BYTES));
    let (kafka_address, rack) = (Some(address.clone()), Some(address.clone()));
    Registration { id, directory, shards: 200, address, peer_address, kafka_address, rack, formats: Formats::CURRENT }
}

impl WorstCase {
    fn new() -> Self {
        let founders = (0..7).map(|number| node(number, 0)).collect();
        let mut metadata = Metadata::found(&BootstrapConfig { cluster: ClusterId(1 << 127), founders });
        let mut counters = Vec::new();
        encode_control(&[FAR; 7], &mut counters);
        Counters::install(decode_control::<state::Counters>(&counters).unwrap().load(), &mut metadata.view);
        metadata.skip(Revision(u64::MAX - FAR));
        let mut cluster = Self { metadata, serial: 0 };
        cluster.call(|write| CreateStream { write, name: longest(0) }).unwrap();
        cluster
    }

    fn call<C: Call>(&mut self, make: impl FnOnce(WriteId) -> C) -> Result<C::Reply> {
        self.serial += 1;
        let call = make(WriteId { client: ClientId(u128::MAX - u128::from(self.serial)), number: u64::MAX });
        let Plan::Log(request) = self.metadata.plan(UserId(1), call.into(), NodeId(1))? else {
            panic!("nothing would change")
        };
        Ok(C::unwrap(self.apply(Principal { user: UserId(1), proof: Proof::Node }, request)?).unwrap())
    }

    fn apply(&mut self, principal: Principal, request: Request) -> Result<Reply> {
        let revision = Revision(self.metadata.view.revision.0 + 1);
        self.metadata.apply(revision, Command { principal, request }, &mut Vec::new())
    }

    fn create_topic(&mut self, number: usize, partitions: u32) -> Result<TopicChanged> {
        let retention = Retention::default();
        self.call(|write| CreateTopic { write, name: name(number), partitions, replicas: Some(7), retention })
    }

    fn join(&mut self, group: usize, instance: usize) -> Result<Joined> {
        self.call(|write| JoinConsumerGroup {
            name: name(group),
            topics: vec![name(0)],
            token: write.client.0,
            instance: Some(longest(instance)),
            rejoining: None,
            session_timeout_ms: u32::MAX,
            revocation_timeout_ms: u32::MAX,
        })
    }

    fn leave(&mut self, session: Joined) {
        self.call(|write| LeaveConsumerGroup { write, session }).unwrap();
    }

    /// Logs a classic generation whose members share the first 100 partitions of a topic.
    fn record(&mut self, group: usize, members: usize) -> Result<Reply> {
        let topic = self.metadata.view.topic_named(&name(0))?.id;
        let member = |number: usize| ClassicMember {
            id: longest(number),
            user: UserId(u32::MAX),
            instance: Some(longest(number)),
            client: longest(0),
            session_timeout_ms: u32::MAX,
            rebalance_timeout_ms: u32::MAX,
            metadata: vec![0; 500],
            assignment: vec![0; 500],
            partitions: vec![(topic, (number as u32..100).step_by(members).collect())],
        };
        let [kind, assignor, leader] = [0; 3].map(longest);
        let members: Vec<_> = (0..members).map(member).collect();
        let generation =
            (!members.is_empty()).then_some(ClassicGeneration { number: i32::MAX, kind, assignor, leader, members });
        self.apply(
            Principal::NODE,
            RecordGeneration { name: name(group), group: None, generation, hosts: Vec::new(), empty: None }.into(),
        )
    }

    /// Counts all but `room` of the limit as taken.
    fn fill(&mut self, room: usize) {
        let view = &mut self.metadata.view;
        view.topics.footprint += TOPIC_AND_GROUP_BYTES - total(view) - room;
    }

    /// By how much `work` grows the snapshot without its answers, and the footprint.
    fn growth(&mut self, work: impl FnOnce(&mut Self)) -> (usize, usize) {
        let measure = |Self { metadata, .. }: &Self| {
            let bare = Metadata { view: metadata.view.clone(), answers: Default::default(), log_checksum: None };
            (bare.snapshot().len(), total(&metadata.view))
        };
        let before = measure(self);
        work(self);
        let after = measure(self);
        (after.0 - before.0, after.1 - before.1)
    }
}

#[track_caller]
fn assert_full<T: std::fmt::Debug>(outcome: Result<T>) {
    let error = outcome.unwrap_err();
    assert!(error.code == ErrorCode::LimitExceeded && error.message.contains("216 MiB"), "{error:?}");
}

#[test]
fn nothing_takes_more_of_a_snapshot_than_it_is_counted_for() {
    let mut cluster = WorstCase::new();
    let growths = [
        cluster.growth(|cluster| (1..50).for_each(|number| _ = cluster.create_topic(number, 1).unwrap())),
        cluster.growth(|cluster| {
            cluster.create_topic(0, 200).unwrap();
            cluster.call(|_| EnrollNode { node: node(0, 1), fresh: true }).unwrap();
        }),
        cluster.growth(|cluster| {
            for number in 0..50 {
                let topics = (0..50).map(name).collect();
                cluster.call(|write| CreateConsumerGroup { write, name: name(100 + number), topics }).unwrap();
            }
        }),
        // All members but the first wait for their partitions, and successors leave the most ended sessions.
        cluster.growth(|cluster| (0..400).for_each(|number| _ = cluster.join(0, number % 100).unwrap())),
        cluster.growth(|cluster| {
            for _ in 0..100 {
                let session = cluster.join(1, 0).unwrap();
                cluster.leave(session);
            }
        }),
        cluster.growth(|cluster| _ = cluster.record(2, 100).unwrap()),
    ];
    for (snapshot, footprint) in growths {
        assert!((footprint / 2..=footprint).contains(&snapshot), "{growths:?}");
    }
}

#[test]
fn the_largest_state_fits_in_a_snapshot() {
    let mut cluster = WorstCase::new();
    let (stream, _) =
        cluster.growth(|cluster| _ = cluster.call(|write| CreateStream { write, name: longest(1) }).unwrap());
    for disk in 1..100 {
        cluster.call(|_| EnrollNode { node: node(0, disk), fresh: true }).unwrap();
    }
    let mut node = Vec::new();
    encode_control(&state::Node::store(cluster.metadata.view.nodes().next().unwrap()), &mut node);
    let (wider_numbers, retired_range, head) = (10, 20, 1 << 10);

    let (removed_node, moving_replica, widest_setting) = (24, REPLICA + 12, 75);
    let nodes = NODES * (node.len() + wider_numbers + retired_range + removed_node);
    let largest = head
        + nodes
        + MOVES * moving_replica
        + STREAMS * (stream + wider_numbers)
        + ANSWER_BYTES
        + ACCESS_BYTES
        + crate::limits::NODE_SETTING_VALUES * widest_setting
        + TOPIC_AND_GROUP_BYTES;
    assert!(largest <= SNAPSHOT_BYTES, "{largest}");
}

#[test]
fn a_full_cluster_refuses_whatever_would_grow_it_until_room_is_made() {
    let mut cluster = WorstCase::new();
    cluster.create_topic(0, 100).unwrap();
    cluster.call(|write| CreateConsumerGroup { write, name: name(1), topics: vec![name(0)] }).unwrap();
    cluster.join(0, 0).unwrap();
    cluster.fill(0);

    assert_full(cluster.create_topic(1, 1));
    assert_full(cluster.call(|write| CreateConsumerGroup { write, name: name(2), topics: vec![name(0)] }));
    (0..3).for_each(|group| assert_full(cluster.join(group, 1)));
    let restarted = cluster.join(0, 0).unwrap();
    assert_eq!(total(&cluster.metadata.view), TOPIC_AND_GROUP_BYTES);

    cluster.leave(restarted);
    cluster.create_topic(1, 1).unwrap();
}

#[test]
fn a_full_cluster_lets_a_classic_group_rebalance_and_shrink_but_not_grow() {
    let mut cluster = WorstCase::new();
    cluster.create_topic(0, 100).unwrap();
    cluster.record(0, 2).unwrap();
    cluster.fill(0);
    assert_full(cluster.record(0, 3));
    assert_full(cluster.record(1, 1));
    [2, 1, 0].into_iter().for_each(|members| _ = cluster.record(0, members).unwrap());
    cluster.record(1, 1).unwrap();
}

#[test]
fn an_added_partition_counts_once_more_for_each_group_that_has_members() {
    let mut cluster = WorstCase::new();
    cluster.create_topic(0, 1).unwrap();
    let [first, _] = [0, 1].map(|group| cluster.join(group, 0).unwrap());
    cluster.fill(partition(7) + OWNERSHIP);
    assert_full(cluster.call(|write| AddPartitions { write, name: name(0), total: 2 }));

    cluster.leave(first);
    cluster.fill(partition(7) + OWNERSHIP);
    cluster.call(|write| AddPartitions { write, name: name(0), total: 2 }).unwrap();
    assert_eq!(total(&cluster.metadata.view), TOPIC_AND_GROUP_BYTES);
}
