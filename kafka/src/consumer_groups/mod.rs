//! Consumer groups in both of Kafka's protocols, and their offsets. The metadata leader holds all their state.

pub(crate) mod classic;
pub(crate) mod consumer;
pub(crate) mod coordinator;
pub(crate) mod offset_commit;
pub(crate) mod offset_fetch;

use corelog_protocol::messages::KafkaSession;
use corelog_protocol::{ErrorCode, ServerError};
use kafka_protocol::ResponseError as Kafka;
use kafka_protocol::protocol::StrBytes;

use crate::errors;

fn session(member: &str, instance: Option<&StrBytes>, generation: i32) -> KafkaSession {
    KafkaSession { member: member.to_owned(), instance: instance.map(StrBytes::to_string), generation }
}

/// Kafka's code for why a group's offsets cannot be committed or read.
fn offsets_code(error: &ServerError) -> i16 {
    match error.code {
        // Only members of the newer protocol have epochs of their own.
        ErrorCode::Fenced => Kafka::StaleMemberEpoch.code(),
        ErrorCode::LimitExceeded => Kafka::PolicyViolation.code(),
        // After any other code, librdkafka does not ask for a partition's offset again, and never reads it.
        passing if passing.is_retriable() => Kafka::CoordinatorLoadInProgress.code(),
        _ => errors::group_code(error),
    }
}
