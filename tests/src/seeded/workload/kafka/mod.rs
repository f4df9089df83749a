//! Kafka clients. They choose nodes and repeat requests as Kafka's Java client does.

mod classic;
mod consumer_protocol;
mod partitions;
mod producer;

use std::collections::BTreeMap;
use std::time::Duration;

use corelog_protocol::ROOT_USER;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{FindCoordinatorRequest, MetadataRequest, TopicName};
use kafka_protocol::protocol::Request;

use self::classic::ClassicMember;
use self::consumer_protocol::ConsumerMember;
use self::partitions::OwnedPartitions;
pub(super) use self::producer::run as produce;
use super::{Actor, LASTING};
use crate::seeded::model::TopicKey;
use crate::{KafkaWire, World, millis, password_of, sleep, within};

/// How long a client waits for a response before it closes the connection.
const REQUEST_TIMEOUT: Duration = millis(1500);
const RETRY_BACKOFF: Duration = millis(20);

/// How the members of a group agree on their partitions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum GroupProtocol {
    Classic,
    Consumer,
}

/// One membership, in either protocol.
trait Membership {
    /// Keeps the session alive and follows the group, joining it first if need be.
    async fn poll(&mut self, client: &mut KafkaClient, owned: &mut OwnedPartitions);
    async fn leave(self, client: &mut KafkaClient);
}

/// Members that come, read for a while and go.
pub(super) async fn consume(actor: Actor, protocol: GroupProtocol) {
    let mut client = KafkaClient::new(actor);
    while client.actor.goes_on() {
        client.actor.rest(millis(1000)).await;
        let leave_at = client.actor.now() + millis(client.actor.rng.u64(..4000));
        serve(&mut client, protocol, |actor, _| !actor.goes_on() || actor.now() >= leave_at).await;
    }
}

/// Once every other member is gone, reads and commits all that is left.
pub(crate) async fn drain_kafka_group(actor: Actor, protocol: GroupProtocol, ends: Vec<u64>) {
    let mut client = KafkaClient::new(actor);
    consumer_protocol::remove_dead_members(&mut client).await;
    serve(&mut client, protocol, |_, owned| owned.has_committed(&ends)).await;
    consumer_protocol::remove_dead_members(&mut client).await;
}

async fn serve(client: &mut KafkaClient, protocol: GroupProtocol, is_done: impl Fn(&Actor, &OwnedPartitions) -> bool) {
    match protocol {
        GroupProtocol::Classic => read(ClassicMember::default(), classic::GROUP, client, is_done).await,
        GroupProtocol::Consumer => read(ConsumerMember::new(client), consumer_protocol::GROUP, client, is_done).await,
    }
}

async fn read(
    mut member: impl Membership,
    group: &'static str,
    client: &mut KafkaClient,
    is_done: impl Fn(&Actor, &OwnedPartitions) -> bool,
) {
    let mut owned = OwnedPartitions::new(group);
    while !is_done(&client.actor, &owned) {
        member.poll(client, &mut owned).await;
        owned.fetch_one(client).await;
        if client.actor.rng.u8(..3) == 0 {
            owned.commit(client).await;
        }
    }
    owned.commit(client).await;
    owned.retain(&client.actor, &[]);
    member.leave(client).await;
}

fn topic_name() -> TopicName {
    TopicName(LASTING.into())
}

/// The connections of one client, and what it knows of the cluster.
struct KafkaClient {
    actor: Actor,
    topic: TopicKey,
    connections: BTreeMap<u32, KafkaWire>,
    /// The epoch of each partition, and its leader unless that has refused a request.
    leaders: Vec<(i32, Option<u32>)>,
    coordinator: Option<u32>,
}

impl KafkaClient {
    fn new(actor: Actor) -> Self {
        let topic = actor.run_state.model.borrow().records.find(LASTING).expect("it is never deleted");
        Self { actor, topic, connections: BTreeMap::new(), leaders: Vec::new(), coordinator: None }
    }

    /// Sends all requests before it reads a response. There are fewer responses if the connection fails.
    async fn pipeline<R: Request>(
        &mut self,
        node: u32,
        requests: &[R],
        version: i16,
        wait: Duration,
    ) -> Vec<R::Response> {
        let (io, mut responses, known) = (self.actor.app.io(), Vec::new(), self.connections.remove(&node));
        let exchange = async {
            let mut wire = match known {
                Some(wire) => wire,
                None => self.connect(node).await?,
            };
            for request in requests {
                wire.send(request, version).await.ok()?;
            }
            for _ in requests {
                responses.push(wire.receive::<R>(version).await.ok()?);
            }
            Some(wire)
        };
        match within(&io, wait, exchange).await.flatten() {
            Some(wire) => drop(self.connections.insert(node, wire)),
            None => self.back_off().await,
        }
        responses
    }

    async fn call<R: Request>(&mut self, node: u32, request: R, version: i16) -> Option<R::Response> {
        self.pipeline(node, &[request], version, REQUEST_TIMEOUT).await.pop()
    }

    async fn call_any<R: Request>(&mut self, request: R, version: i16) -> Option<R::Response> {
        let nodes = Vec::from_iter(self.actor.run_state.fleet.borrow().in_service.iter().copied());
        let node = self.actor.pick(&nodes);
        self.call(node, request, version).await
    }

    async fn call_coordinator<R: Request>(
        &mut self,
        group: &'static str,
        request: R,
        version: i16,
        wait: Duration,
    ) -> Option<R::Response> {
        let node = match self.coordinator.take() {
            Some(node) => node,
            None => {
                let found = self.call_any(FindCoordinatorRequest::default().with_key(group.into()), 3).await?;
                if found.error_code != 0 {
                    self.back_off().await;
                }
                found.node_id.0.try_into().ok().filter(|_| found.error_code == 0)?
            }
        };
        let response = self.pipeline(node, &[request], version, wait).await.pop()?;
        self.coordinator = Some(node);
        Some(response)
    }

    /// A group's request has been refused for a reason that must be a passing one.
    async fn lose_coordinator(&mut self, request: &str, error: kafka_protocol::ResponseError) {
        assert!(error.is_retriable() || self.actor.run_state.plan.reckless, "{request} has failed with {error:?}");
        self.coordinator = None;
        self.back_off().await;
    }

    async fn connect(&self, node: u32) -> Option<KafkaWire> {
        let mut wire = KafkaWire::open(&self.actor.app.io(), &World::kafka_address(node).to_string()).await.ok()?;
        if self.actor.run_state.plan.secured {
            assert_eq!(wire.log_in(ROOT_USER, &password_of(ROOT_USER)).await.ok()?, 0, "root is refused");
        }
        Some(wire)
    }

    /// Asks any node for the leaders, and takes what is not older than what it knows.
    async fn refresh(&mut self) {
        let topics = vec![MetadataRequestTopic::default().with_name(Some(topic_name()))];
        let request = MetadataRequest::default().with_topics(Some(topics)).with_allow_auto_topic_creation(false);
        let Some(response) = self.call_any(request, 12).await else { return };
        for partition in response.topics.iter().flat_map(|topic| &topic.partitions) {
            let (number, epoch) = (partition.partition_index as usize, partition.leader_epoch);
            self.leaders.resize(self.leaders.len().max(number + 1), (-1, None));
            if let Ok(leader) = u32::try_from(partition.leader_id.0)
                && epoch >= self.leaders[number].0
            {
                self.leaders[number] = (epoch, Some(leader));
            }
        }
    }

    async fn leader(&mut self, partition: u32) -> Option<u32> {
        let known = |client: &Self| client.leaders.get(partition as usize).and_then(|(_, leader)| *leader);
        if known(self).is_none() {
            self.back_off().await;
            self.refresh().await;
        }
        known(self)
    }

    fn forget_leader(&mut self, partition: u32) {
        self.leaders[partition as usize].1 = None;
    }

    async fn back_off(&self) {
        sleep(&self.actor.app.io(), RETRY_BACKOFF).await;
    }

    /// Whether acknowledged writes may be gone, because every copy was damaged.
    fn may_have_lost_writes(&self) -> bool {
        let run_state = &self.actor.run_state;
        run_state.plan.reckless || run_state.model.borrow().records.has_lost_writes()
    }
}
