//! The steps and questions that most stories share. Each panics if it fails.

use std::time::Duration;

use bytes::BytesMut;
use corelog_client::{
    Client, ClientOptions, Credentials, Message, Producer, ProducerOptions, ReaderOptions, Record, TopicOptions,
};
use corelog_protocol::credentials::MIN_ITERATIONS;
use corelog_protocol::messages::{DescribeCluster, DescribePartitions, PartitionCall, Placement};
use corelog_protocol::{Call, ROOT_USER, ServerError, ShardId};
use corelog_runtime::sim::SimIo;
use corelog_runtime::{Io, Stream};

use super::{PATIENCE, World, password_of};
use crate::{Caller, Wire, one};

const READY_TIMEOUT: Duration = Duration::from_secs(1);
const READY_PAUSE: Duration = Duration::from_millis(20);

impl World {
    /// The clock and the sockets of a host that no fault touches.
    pub fn io(&self) -> SimIo {
        self.observer.io()
    }

    /// A new real client on that host. It is root's where a login is needed.
    #[track_caller]
    pub fn client(&self) -> Client {
        let mut options = ClientOptions::default().password_iterations(MIN_ITERATIONS);
        if self.config(1).security.root.is_some() {
            options = options.credentials(Credentials::password(ROOT_USER, password_of(ROOT_USER).expose()));
        }
        self.run(self.observer.connect(options)).expect("a client connects")
    }

    /// Raw requests, retried, from that host.
    pub fn caller(&self) -> Caller {
        self.observer.caller()
    }

    /// A raw connection to one shard of a node, after its handshake. It is root's where a login is needed.
    #[track_caller]
    pub fn wire(&self, node: u32, shard: u16) -> Wire {
        if self.config(node).security.root.is_some() {
            return self.wire_as(ROOT_USER, node, shard);
        }
        self.run(Wire::connect(&self.io(), &self.address(node), Some(ShardId(shard)))).expect("the node greets").0
    }

    /// Whether a node's admin port says that it is ready.
    pub fn is_ready(&self, node: u32) -> bool {
        let (io, address) = (self.io(), self.config(node).admin_listen.expect("a node has an admin port"));
        let ask = async {
            let socket = io.connect(&address.to_string(), READY_TIMEOUT).await.ok()?;
            socket.write_all(vec!["GET /ready HTTP/1.1\r\n\r\n".into()]).await.0.ok()?;
            let mut answer = BytesMut::with_capacity(1024);
            loop {
                let (read, filled) = socket.read(answer, 1024).await;
                answer = filled;
                if !matches!(read, Ok(1..)) {
                    return Some(answer.starts_with(b"HTTP/1.1 200"));
                }
            }
        };
        self.run_within(READY_TIMEOUT, ask) == Some(Some(true))
    }

    /// Waits until every node that runs is ready.
    #[track_caller]
    pub fn wait_until_ready(&self) {
        let deadline = self.sim.now() + PATIENCE;
        for node in self.nodes().filter(|node| self.is_running(*node)) {
            while !self.is_ready(node) {
                assert!(self.is_running(node), "node {node} has stopped: {:?}", self.take_errors(node));
                assert!(self.sim.now() < deadline, "node {node} is not ready after {PATIENCE:?}");
                self.run_for(READY_PAUSE);
            }
        }
    }

    /// The node that leads the metadata group, once one does.
    #[track_caller]
    pub fn metadata_leader(&self) -> u32 {
        self.run(self.caller().call(DescribeCluster {})).expect("the cluster describes itself").metadata_leader.0
    }

    /// Where a partition is.
    #[track_caller]
    pub fn placement(&self, topic: &str, partition: u32) -> Placement {
        self.run(self.caller().placements(topic)).expect("the topic exists").swap_remove(partition as usize)
    }

    /// A node that serves a partition, once one does. An isolated leader goes on serving for a moment.
    #[track_caller]
    pub fn leader_of(&self, topic: &str, partition: u32) -> u32 {
        let caller = self.caller();
        let group = self.run(caller.placements(topic)).expect("the topic exists")[partition as usize].group;
        let describe = DescribePartitions { partitions: one(group, ()) };
        self.run(caller.ask(describe)).expect("the partition exists");
        caller.served_by()
    }

    /// The node that serves a partition, and its shard there.
    #[track_caller]
    pub fn leading_shard(&self, topic: &str, partition: u32) -> (u32, u16) {
        let node = self.leader_of(topic, partition);
        (node, self.placement(topic, partition).slot.shard(self.config(node).default_shards).0)
    }

    /// Sends a request once, and returns the outcome of its first partition.
    #[track_caller]
    pub fn ask_on<C: PartitionCall>(&self, wire: &mut Wire, request: C) -> Result<C::Outcome, ServerError> {
        self.run(wire.call(request))?.partitions.remove(0)
    }

    /// Sends all requests before it reads an answer. Each must succeed.
    pub fn pipeline<C: Call>(&self, wire: &mut Wire, requests: impl Iterator<Item = C>) -> Vec<C::Reply> {
        let ids: Vec<_> = requests.map(|request| self.ok(wire.send(request))).collect();
        let replies = ids.into_iter().map(|id| self.ok(wire.answer_to(id)).result.expect("the request succeeds"));
        replies.map(|reply| C::unwrap(reply).expect("a reply is of its request's kind")).collect()
    }

    /// Creates a topic with the default number of replicas.
    #[track_caller]
    pub fn create_topic(&self, topic: &str, partitions: u32) {
        let options = TopicOptions::default().partitions(partitions);
        self.run(self.client().create_topic(topic, options)).expect("the topic is created");
    }

    /// Creates a topic with so many replicas.
    #[track_caller]
    pub fn create_replicated(&self, topic: &str, partitions: u32, replicas: u32) {
        self.ok(self.client().create_topic(topic, TopicOptions::default().partitions(partitions).replicas(replicas)));
    }

    /// A producer of a new client, with the default options.
    #[track_caller]
    pub fn producer(&self, topic: &str) -> Producer {
        self.ok(self.client().producer(topic, ProducerOptions::default()))
    }

    /// Stores one batch, and returns its first offset.
    #[track_caller]
    pub fn produce(&self, topic: &str, partition: u32, values: &[&str]) -> u64 {
        let client = self.client();
        let records = values.iter().map(|value| Record::new(value.to_string()));
        let stored = self.run(async {
            let producer = client.producer(topic, ProducerOptions::default()).await?;
            producer.send_batch(Some(partition), records).await?.await
        });
        stored.expect("the batch is stored").offset
    }

    /// Every record of a topic, by partition and offset.
    #[track_caller]
    pub fn read_all(&self, topic: &str) -> Vec<Message> {
        self.read(topic, ReaderOptions::default())
    }

    /// The values in one partition, as text.
    #[track_caller]
    pub fn values(&self, topic: &str, partition: u32) -> Vec<String> {
        let text = |message: Message| String::from_utf8_lossy(&message.value.unwrap_or_default()).into_owned();
        self.read(topic, ReaderOptions::default().partitions([partition])).into_iter().map(text).collect()
    }

    /// What a reader with these options gets up to the end, by partition and offset.
    #[track_caller]
    pub fn read(&self, topic: &str, options: ReaderOptions) -> Vec<Message> {
        let (client, mut messages) = (self.client(), Vec::new());
        let read: corelog_client::Result<()> = self.run(async {
            let mut reader = client.reader(topic, options.until_end(true)).await?;
            while let Some(message) = reader.recv().await? {
                messages.push(message);
            }
            Ok(())
        });
        read.expect("the topic is read");
        messages.sort_by_key(|message| message.partition);
        messages
    }
}
