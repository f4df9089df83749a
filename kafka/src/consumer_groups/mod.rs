//! Consumer groups in both of Kafka's protocols, and their offsets. The metadata leader holds all their state.

pub(crate) mod classic;
pub(crate) mod consumer;
pub(crate) mod coordinator;
pub(crate) mod offset_commit;
pub(crate) mod offset_delete;
pub(crate) mod offset_fetch;
mod offset_partitions;
mod offset_requests;
mod withholding;

use corelog_protocol::limits::REQUEST_CONTROL_BYTES;
use corelog_protocol::messages::KafkaSession;
use corelog_protocol::{Call, ErrorCode, ServerError};
use kafka_protocol::ResponseError as Kafka;
use kafka_protocol::protocol::StrBytes;

pub(crate) use self::withholding::Withholding;
use crate::{Context, errors};

fn session(member: &str, instance: Option<&StrBytes>, generation: i32) -> KafkaSession {
    KafkaSession { member: member.to_owned(), instance: instance.map(StrBytes::to_string), generation }
}

/// The client's address, or empty.
fn host(cx: &Context) -> String {
    cx.broker.client_address().map(|address| address.to_canonical().to_string()).unwrap_or_default()
}

/// Refuses a request that is too large to be forwarded, whether or not this node would have to forward it.
async fn send<C: Call + Clone>(cx: &Context, call: C) -> Result<C::Reply, ServerError> {
    let mut control = Vec::new();
    call.clone().into().encode_control(&mut control);
    if control.len() > REQUEST_CONTROL_BYTES {
        let text = "a member's topics, or a group's assignments, pass 1 MiB; divide the topics among several groups";
        return Err(ServerError::new(ErrorCode::LimitExceeded, text));
    }
    drop(control);
    coordinator::call(cx, call).await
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
