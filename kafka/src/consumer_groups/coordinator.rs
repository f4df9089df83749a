//! FindCoordinator. Every node passes a group's requests on to the metadata leader, so any can be named that reaches
//! it and the leaders of the partitions.

use corelog_metadata::{Need, Resource};
use corelog_protocol::{Call, ErrorCode, NodeId, ServerError, partition_for_key};
use kafka_protocol::ResponseError as Kafka;
use kafka_protocol::messages::find_coordinator_response::Coordinator;
use kafka_protocol::messages::{BrokerId, FindCoordinatorRequest, FindCoordinatorResponse};
use kafka_protocol::protocol::StrBytes;

use crate::Context;
use crate::context::{Endpoint, RETRY_TIMEOUT};
use crate::names::broker_id;

const GROUP: i8 = 0;
const TRANSACTION: i8 = 1;
/// From this version on, a request names many keys.
const BATCHED: i16 = 4;

pub(crate) async fn find(cx: &Context, request: FindCoordinatorRequest, version: i16) -> FindCoordinatorResponse {
    let (brokers, response) = (candidates(cx), FindCoordinatorResponse::default());
    let answer = |key: StrBytes| {
        let (error, text) = match (request.key_type, coordinator_of(&brokers, &key)) {
            (GROUP, _) if !cx.may(Need::Any, Resource::Group(&cx.qualify(&key))) => {
                (Kafka::GroupAuthorizationFailed, "the user has no permission on that group; ask a manager for one")
            }
            (GROUP, Some(Endpoint { id, host, port, .. })) => {
                let found = Coordinator::default().with_node_id(*id).with_host(host.clone()).with_port(*port);
                return found.with_key(key).with_error_message(None);
            }
            (GROUP, None) => (Kafka::CoordinatorNotAvailable, "no node has registered a Kafka port yet; retry"),
            // Clients retry every other code until their own timeout.
            (TRANSACTION, _) => {
                (Kafka::TransactionalIdAuthorizationFailed, "transactions are not offered; unset transactional.id")
            }
            _ => (Kafka::InvalidRequest, "only consumer groups have coordinators"),
        };
        let refusal = Coordinator::default().with_key(key).with_node_id(BrokerId(-1)).with_port(-1);
        refusal.with_error_code(error.code()).with_error_message(Some(StrBytes::from_static_str(text)))
    };
    if version >= BATCHED {
        return response.with_coordinators(request.coordinator_keys.into_iter().map(answer).collect());
    }
    let Coordinator { node_id, host, port, error_code, error_message, .. } = answer(request.key);
    let response = response.with_node_id(node_id).with_host(host).with_port(port).with_error_code(error_code);
    if version > 0 { response.with_error_message(error_message) } else { response }
}

/// Passes a group's request on. A node that is cut off from some of its peers sends the client to another.
pub(crate) async fn call<C: Call + Clone>(cx: &Context, call: C) -> Result<C::Reply, ServerError> {
    cx.call_while(call, cx.now() + RETRY_TIMEOUT, || {
        if cx.broker.is_well_connected(cx.node()) || candidates(cx).iter().any(|it| it.id == broker_id(cx.node())) {
            return Ok(());
        }
        let fault = format!("node {} is cut off from some of its peers; find the coordinator again", cx.node());
        Err(ServerError::new(ErrorCode::NotCoordinator, fault))
    })
    .await
}

/// The nodes that coordinate groups.
pub(crate) fn candidates(cx: &Context) -> Vec<Endpoint> {
    let is_fit = |broker: &Endpoint| cx.broker.is_well_connected(NodeId(broker.id.0 as u32));
    let (fit, others): (Vec<_>, _) = cx.brokers().into_iter().partition(is_fit);
    if fit.is_empty() { others } else { fit }
}

/// The node for a group's connections. When a node comes or goes, no group moves between two others.
pub(crate) fn coordinator_of<'a>(brokers: &'a [Endpoint], group: &str) -> Option<&'a Endpoint> {
    let hash = |bytes: &[u8]| u64::from(partition_for_key(bytes, u32::MAX));
    let group = hash(group.as_bytes());
    brokers.iter().max_by_key(|broker| hash(&(group << 32 | u64::from(broker.id.0 as u32)).to_le_bytes()))
}
