//! A member in the classic protocol. It gives up all its partitions before it joins again.

use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use kafka_protocol::ResponseError as Kafka;
use kafka_protocol::messages::consumer_protocol_assignment::TopicPartition;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::{
    ConsumerProtocolAssignment, ConsumerProtocolSubscription, GroupId, HeartbeatRequest, JoinGroupRequest,
    JoinGroupResponse, LeaveGroupRequest, SyncGroupRequest,
};
use kafka_protocol::protocol::{Decodable, Encodable, StrBytes};

use super::{KafkaClient, Membership, OwnedPartitions, REQUEST_TIMEOUT, topic_name};
use crate::secs;

pub(super) const GROUP: &str = "classic workers";
const SESSION_TIMEOUT_MS: i32 = 1000;
const REBALANCE_TIMEOUT_MS: i32 = 2000;
/// A join waits for the other members, and a sync for their leader.
const JOIN_TIMEOUT: Duration = secs(6);

#[derive(Default)]
pub(super) struct ClassicMember {
    id: StrBytes,
    is_synced: bool,
}

impl Membership for ClassicMember {
    async fn poll(&mut self, client: &mut KafkaClient, owned: &mut OwnedPartitions) {
        let code = if self.is_synced { self.heartbeat(client, owned).await } else { self.join(client, owned).await };
        match code.and_then(Kafka::try_from_code) {
            None | Some(Kafka::MemberIdRequired) => return,
            Some(Kafka::RebalanceInProgress) => {
                owned.commit(client).await;
                owned.retain(&client.actor, &[]);
            }
            Some(error @ Kafka::IllegalGeneration) => owned.lose(&client.actor, error),
            Some(error @ Kafka::UnknownMemberId) => {
                // As in Kafka, a coordinator that moves forgets a member that is in no generation yet.
                if owned.member == self.id {
                    owned.lose(&client.actor, error);
                }
                self.id = StrBytes::default();
            }
            Some(error) => return client.lose_coordinator("a request of a classic member", error).await,
        }
        self.is_synced = false;
    }

    async fn leave(self, client: &mut KafkaClient) {
        let request = LeaveGroupRequest::default().with_group_id(group_id()).with_member_id(self.id);
        client.call_coordinator(GROUP, request, 2, REQUEST_TIMEOUT).await;
    }
}

impl ClassicMember {
    async fn heartbeat(&self, client: &mut KafkaClient, owned: &OwnedPartitions) -> Option<i16> {
        let request = HeartbeatRequest::default()
            .with_group_id(group_id())
            .with_member_id(self.id.clone())
            .with_generation_id(owned.generation);
        Some(client.call_coordinator(GROUP, request, 4, REQUEST_TIMEOUT).await?.error_code)
    }

    async fn join(&mut self, client: &mut KafkaClient, owned: &mut OwnedPartitions) -> Option<i16> {
        client.refresh().await;
        let subscription = ConsumerProtocolSubscription::default().with_topics(vec![topic_name().0]);
        let assignor = JoinGroupRequestProtocol::default().with_name("roundrobin".into());
        let request = JoinGroupRequest::default()
            .with_group_id(group_id())
            .with_member_id(self.id.clone())
            .with_session_timeout_ms(SESSION_TIMEOUT_MS)
            .with_rebalance_timeout_ms(REBALANCE_TIMEOUT_MS)
            .with_protocol_type("consumer".into())
            .with_protocols(vec![assignor.with_metadata(versioned(&subscription))]);
        let joined = client.call_coordinator(GROUP, request, 9, JOIN_TIMEOUT).await?;
        if joined.error_code == 0 || joined.error_code == Kafka::MemberIdRequired.code() {
            self.id = joined.member_id.clone();
        }
        if joined.error_code != 0 {
            return Some(joined.error_code);
        }
        let request = SyncGroupRequest::default()
            .with_group_id(group_id())
            .with_member_id(self.id.clone())
            .with_generation_id(joined.generation_id)
            .with_assignments(assign(&joined, client.leaders.len()));
        let mut synced = client.call_coordinator(GROUP, request, 4, JOIN_TIMEOUT).await?;
        if synced.error_code == 0 {
            let version = synced.assignment.get_i16();
            let assignment = ConsumerProtocolAssignment::decode(&mut synced.assignment, version);
            (owned.member, owned.generation, self.is_synced) = (self.id.clone(), joined.generation_id, true);
            owned
                .add(&client.actor, &assignment.expect("it is what the leader sent").assigned_partitions[0].partitions);
        }
        Some(synced.error_code)
    }
}

/// Empty unless this member leads, since only the leader is told of the members.
fn assign(joined: &JoinGroupResponse, partitions: usize) -> Vec<SyncGroupRequestAssignment> {
    let assignments = (0..).zip(&joined.members).map(|(first, member)| {
        let numbers = (first..partitions as i32).step_by(joined.members.len()).collect();
        let topic = TopicPartition::default().with_topic(topic_name()).with_partitions(numbers);
        let assignment = versioned(&ConsumerProtocolAssignment::default().with_assigned_partitions(vec![topic]));
        SyncGroupRequestAssignment::default().with_member_id(member.member_id.clone()).with_assignment(assignment)
    });
    assignments.collect()
}

/// In version 0, and after that number.
fn versioned(message: &impl Encodable) -> Bytes {
    let mut bytes = BytesMut::zeroed(2);
    message.encode(&mut bytes, 0).expect("it has a form in version 0");
    bytes.freeze()
}

fn group_id() -> GroupId {
    GroupId(GROUP.into())
}
