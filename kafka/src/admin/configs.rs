//! DescribeConfigs and ListConfigResources.

use bytes::{BufMut, BytesMut};
use corelog_metadata::{Need, Resource};
use corelog_protocol::{NodeId, Right};
use kafka_protocol::ResponseError as Kafka;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_configs_response::DescribeConfigsResult;
use kafka_protocol::messages::list_config_resources_response::ConfigResource;
use kafka_protocol::messages::{DescribeConfigsRequest, ListConfigResourcesRequest, ListConfigResourcesResponse};
use kafka_protocol::protocol::Encodable;

use super::settings::{self, Setting};
use super::{Refusal, broker_settings, catch_up, distinct, group_configs, security};
use crate::codec::{ResponseBody, ResponseFrame, put_varint};
use crate::names::text;
use crate::{ConnectionError, Context};

/// Kafka's numbers for the types of resources.
pub(super) const TOPIC: i8 = 2;
pub(super) const BROKER: i8 = 4;
const BROKER_LOGGER: i8 = 8;
const CLIENT_METRICS: i8 = 16;
pub(super) const GROUP: i8 = 32;

/// The settings in one reply: those of about 35,000 topics.
const REPLY_BYTES: usize = 64 << 20;
const FIRST_FLEXIBLE: i16 = 4;

/// The results, each encoded as it is made. As structures they would take several times as much memory.
pub(crate) struct DescribedConfigs {
    count: usize,
    results: BytesMut,
    fault: Option<String>,
}

pub(crate) async fn describe_configs(cx: &Context, request: DescribeConfigsRequest, version: i16) -> DescribedConfigs {
    catch_up(cx).await;
    let DescribeConfigsRequest { resources, include_synonyms, include_documentation, .. } = request;
    let resources = distinct(resources, |resource| (resource.resource_type, resource.resource_name.clone()));
    let mut reply = DescribedConfigs { count: resources.len(), results: BytesMut::new(), fault: None };
    for (DescribeConfigsResource { resource_type, resource_name, configuration_keys, .. }, _) in resources {
        let found = match reply.results.len() {
            ..REPLY_BYTES => settings_of(cx, resource_type, &resource_name),
            _ => Err(Refusal::new(Kafka::PolicyViolation, "the reply passes 64 MiB; ask for fewer topics at a time")),
        };
        let (code, message) = Refusal::of(&found);
        let keys = configuration_keys.unwrap_or_default();
        let is_wanted = |setting: &Setting| keys.is_empty() || keys.iter().any(|key| key.as_str() == setting.name);
        let wanted = found.into_iter().flatten().filter(is_wanted);
        let result = DescribeConfigsResult::default()
            .with_error_code(code)
            .with_error_message(message.or_else(|| Some(Default::default())))
            .with_resource_type(resource_type)
            .with_resource_name(resource_name)
            .with_configs(wanted.map(|it| it.describe(include_synonyms, include_documentation)).collect());
        if let Err(error) = result.encode(&mut reply.results, version) {
            reply.fault = Some(error.to_string());
        }
    }
    reply
}

impl ResponseBody for DescribedConfigs {
    fn write(self, version: i16, out: &mut ResponseFrame) -> Result<(), ConnectionError> {
        self.fault.map_or(Ok(()), |fault| Err(ConnectionError::Unencodable(fault)))?;
        let throttle_time_ms = 0;
        out.tail.put_i32(throttle_time_ms);
        if version >= FIRST_FLEXIBLE {
            put_varint(&mut out.tail, self.count as u32 + 1);
        } else {
            out.tail.put_i32(self.count as i32);
        }
        out.share(self.results.freeze());
        if version >= FIRST_FLEXIBLE {
            out.tail.put_u8(0);
        }
        Ok(())
    }
}

fn settings_of(cx: &Context, kind: i8, name: &str) -> Result<Vec<Setting>, Refusal> {
    match kind {
        TOPIC => Ok(cx
            .topic_for(Right::DescribeConfigs, name)
            .map(|topic| settings::of_topic(&topic.settings, topic.replicas))?),
        BROKER if !cx.may(Need::Right(Right::DescribeConfigs), Resource::Cluster) => {
            Err(security::lacks(Right::DescribeConfigs))
        }
        BROKER if named_node(cx, name)?.is_some() => Ok(broker_settings::of_this_node(cx)),
        BROKER => Ok(broker_settings::declared(cx, None)),
        GROUP => group_configs::describe(cx, name),
        // No subscription to metrics is ever declared.
        CLIENT_METRICS if !name.is_empty() => Ok(Vec::new()),
        _ => Err(no_settings()),
    }
}

/// The node that a broker's resource names. `None` stands for what is declared for all nodes.
pub(super) fn named_node(cx: &Context, name: &str) -> Result<Option<NodeId>, Refusal> {
    if name.is_empty() || name.parse() == Ok(cx.node().0) {
        return Ok(Some(cx.node()).filter(|_| !name.is_empty()));
    }
    let fault = format!("this is broker {}; ask each broker for its own settings", cx.node());
    Err(Refusal::new(Kafka::InvalidRequest, fault))
}

pub(super) fn no_settings() -> Refusal {
    let fault = "resources of this type have no settings here; for a node's log levels, see its setting `log`";
    Refusal::new(Kafka::InvalidRequest, fault)
}

/// Version 0 asks only for subscriptions to metrics.
pub(crate) async fn list_config_resources(
    cx: &Context,
    request: ListConfigResourcesRequest,
    version: i16,
) -> ListConfigResourcesResponse {
    let (kinds, response) = (request.resource_types, ListConfigResourcesResponse::default());
    if kinds.iter().any(|kind| ![TOPIC, BROKER, BROKER_LOGGER, CLIENT_METRICS, GROUP].contains(kind)) {
        return response.with_error_code(Kafka::UnsupportedVersion.code());
    }
    catch_up(cx).await;
    let is_wanted = |kind| version > 0 && (kinds.is_empty() || kinds.contains(&kind));
    let mut found = Vec::new();
    if is_wanted(BROKER) {
        found.extend(cx.brokers().into_iter().map(|broker| (BROKER, broker.id.0.to_string())));
    }
    if is_wanted(TOPIC) {
        found.extend(cx.topics().into_iter().map(|topic| (TOPIC, topic.name.name.clone())));
    }
    if is_wanted(GROUP) {
        found.extend(group_configs::names(cx).into_iter().map(|name| (GROUP, name)));
    }
    let resource =
        |(kind, name): (i8, String)| ConfigResource::default().with_resource_type(kind).with_resource_name(text(name));
    response.with_config_resources(found.into_iter().map(resource).collect())
}
