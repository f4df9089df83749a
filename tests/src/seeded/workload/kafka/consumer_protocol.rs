//! A member in the consumer protocol (KIP-848). It keeps the partitions that do not move.

use kafka_protocol::ResponseError as Kafka;
use kafka_protocol::messages::consumer_group_heartbeat_request::TopicPartitions;
use kafka_protocol::messages::{ConsumerGroupHeartbeatRequest, GroupId};
use kafka_protocol::protocol::StrBytes;

use super::{KafkaClient, Membership, OwnedPartitions, REQUEST_TIMEOUT, topic_name};

pub(super) const GROUP: &str = "consumer workers";
const REBALANCE_TIMEOUT_MS: i32 = 2000;
const JOIN: i32 = 0;
const LEAVE: i32 = -1;

pub(super) struct ConsumerMember {
    id: StrBytes,
    /// The topic's id, once an assignment has named it.
    topic: Option<TopicPartitions>,
}

impl ConsumerMember {
    pub fn new(client: &mut KafkaClient) -> Self {
        let id = format!("{:016x}", client.actor.rng.u64(..));
        client.actor.run_state.model.borrow_mut().kafka_groups.named_members.push(id.clone());
        Self { id: id.into(), topic: None }
    }
}

impl Membership for ConsumerMember {
    async fn poll(&mut self, client: &mut KafkaClient, owned: &mut OwnedPartitions) {
        let numbers = Some(owned.numbers()).filter(|numbers| !numbers.is_empty());
        let held = self.topic.clone().zip(numbers).map(|(topic, numbers)| topic.with_partitions(numbers));
        let request = heartbeat(self.id.clone(), owned.generation)
            .with_rebalance_timeout_ms(REBALANCE_TIMEOUT_MS)
            .with_subscribed_topic_names(Some(vec![topic_name()]))
            .with_topic_partitions(Some(Vec::from_iter(held)));
        let Some(response) = client.call_coordinator(GROUP, request, 1, REQUEST_TIMEOUT).await else { return };
        match Kafka::try_from_code(response.error_code) {
            None => (owned.member, owned.generation) = (self.id.clone(), response.member_epoch),
            Some(error @ (Kafka::FencedMemberEpoch | Kafka::UnknownMemberId)) => {
                owned.generation = JOIN;
                return owned.lose(&client.actor, error);
            }
            Some(error) => return client.lose_coordinator("a heartbeat", error).await,
        }
        let Some(mut assignment) = response.assignment else { return };
        let numbers = assignment.topic_partitions.pop().map_or_else(Vec::new, |topic| {
            self.topic = Some(TopicPartitions::default().with_topic_id(topic.topic_id));
            topic.partitions
        });
        if owned.numbers().iter().any(|number| !numbers.contains(number)) {
            owned.commit(client).await;
        }
        owned.retain(&client.actor, &numbers);
        owned.add(&client.actor, &numbers);
    }

    async fn leave(self, client: &mut KafkaClient) {
        leave(client, self.id).await;
    }
}

/// Leaves in the name of each member that may still count as one, since its session would outlast the run.
pub(super) async fn remove_dead_members(client: &mut KafkaClient) {
    // One that has left is asked again, since a join that was still on its way may have come after that.
    let members = std::mem::take(&mut client.actor.run_state.model.borrow_mut().kafka_groups.named_members);
    for id in members {
        while !leave(client, id.clone().into()).await {}
    }
}

/// Returns whether the member is gone.
async fn leave(client: &mut KafkaClient, id: StrBytes) -> bool {
    let Some(response) = client.call_coordinator(GROUP, heartbeat(id, LEAVE), 1, REQUEST_TIMEOUT).await else {
        return false;
    };
    match Kafka::try_from_code(response.error_code) {
        None | Some(Kafka::UnknownMemberId | Kafka::GroupIdNotFound) => true,
        Some(error) => {
            client.lose_coordinator("leaving", error).await;
            false
        }
    }
}

fn heartbeat(member: StrBytes, epoch: i32) -> ConsumerGroupHeartbeatRequest {
    let request = ConsumerGroupHeartbeatRequest::default().with_group_id(GroupId(GROUP.into()));
    request.with_member_id(member).with_member_epoch(epoch)
}
