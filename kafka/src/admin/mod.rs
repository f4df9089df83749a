//! The APIs of Kafka's admin clients. Any node serves them, and each item of a request has its own outcome.

pub(crate) mod alter_configs;
mod attempt;
mod broker_settings;
pub(crate) mod cluster;
pub(crate) mod configs;
pub(crate) mod elections;
mod group_configs;
pub(crate) mod groups;
pub(crate) mod log_dirs;
pub(crate) mod new_topics;
pub(crate) mod reassignments;
pub(crate) mod records;
pub(crate) mod security;
mod settings;
pub(crate) mod topic_partitions;
pub(crate) mod topics;

use std::collections::BTreeMap;
use std::fmt::Display;

use corelog_metadata::{Need, Resource};
use corelog_protocol::messages::DescribeCluster;
use corelog_protocol::{Operation, Right, ServerError};
use kafka_protocol::ResponseError as Kafka;
use kafka_protocol::protocol::StrBytes;

use self::attempt::Attempt;
use crate::names::text;
use crate::{Context, errors};

/// Why one item of a request was not done.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Refusal {
    code: i16,
    message: String,
}

impl Refusal {
    fn new(error: Kafka, message: impl Display) -> Self {
        Self { code: error.code(), message: message.to_string() }
    }

    /// The error code and the error message of a reply.
    fn of<T>(outcome: &Result<T, Self>) -> (i16, Option<StrBytes>) {
        outcome.as_ref().map_or_else(|refusal| (refusal.code, Some(text(&refusal.message))), |_| (0, None))
    }
}

impl From<ServerError> for Refusal {
    fn from(error: ServerError) -> Self {
        // The call has been retried for seconds, and one of those attempts may still take effect.
        let code = if error.code.is_retriable() { Kafka::RequestTimedOut.code() } else { errors::code(&error) };
        Self { code, message: error.message }
    }
}

/// The first item of each key, with a refusal if the key comes again. So no small request has a reply of any size.
fn distinct<T, K: Ord>(items: Vec<T>, key: impl Fn(&T) -> K) -> Vec<(T, Result<(), Refusal>)> {
    let (mut positions, mut firsts) = (BTreeMap::new(), Vec::new());
    for item in items {
        let position = *positions.entry(key(&item)).or_insert(firsts.len());
        match firsts.get_mut(position) {
            None => firsts.push((item, Ok(()))),
            Some((_, once)) => {
                *once = Err(Refusal::new(Kafka::InvalidRequest, "the request names this twice; name it once"));
            }
        }
    }
    firsts
}

/// Lets the view show the changes that were made through other nodes. Without a leader it stays as it is.
async fn catch_up(cx: &Context) {
    let _ = cx.call(DescribeCluster {}).await;
}

/// Comes before the faults that would tell of the topic, and so before the node's own check and its audit.
fn check_may(cx: &Context, operation: Operation, right: Right, topic: &str) -> Result<(), Refusal> {
    let name = cx.qualify(topic);
    name.check()?;
    if cx.may(Need::Right(right), Resource::Topic(&name)) {
        return Ok(());
    }
    cx.broker.audit_denial(operation, format!("topic {name}"));
    let fault = format!("the user lacks {} on topic `{name}`; ask a manager of the cluster for it", Need::Right(right));
    Err(Refusal::new(Kafka::TopicAuthorizationFailed, fault))
}
