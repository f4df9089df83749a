//! DescribeConfigs, AlterConfigs and IncrementalAlterConfigs.

use corelog_protocol::messages::SetRetention;
use kafka_protocol::ResponseError as Kafka;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_configs_response::{
    DescribeConfigsResourceResult, DescribeConfigsResult, DescribeConfigsSynonym,
};
use kafka_protocol::messages::{
    AlterConfigsRequest, AlterConfigsResponse, DescribeConfigsRequest, DescribeConfigsResponse,
    IncrementalAlterConfigsRequest, IncrementalAlterConfigsResponse, alter_configs_response,
    incremental_alter_configs_request as incremental, incremental_alter_configs_response,
};

use super::settings::{self, Limits, Setting};
use super::{Refusal, catch_up, check_manages, distinct};
use crate::Context;
use crate::names::text;

/// Kafka's numbers for the types of resources.
const TOPIC: i8 = 2;
const BROKER: i8 = 4;

/// Kafka's numbers for what to do with a setting. The others add to a list and take from one.
const SET: i8 = 0;
const DELETE: i8 = 1;

pub(crate) async fn describe_configs(cx: &Context, request: DescribeConfigsRequest, _: i16) -> DescribeConfigsResponse {
    catch_up(cx).await;
    let DescribeConfigsRequest { resources, include_synonyms, include_documentation, .. } = request;
    let entry = |Setting { name, kind, value, source, read_only, about }| {
        let (name, value) = (text(name), Some(text(value)));
        let itself = DescribeConfigsSynonym::default().with_name(name.clone()).with_value(value.clone());
        DescribeConfigsResourceResult::default()
            .with_name(name)
            .with_value(value)
            .with_read_only(read_only)
            .with_config_source(source as i8)
            .with_config_type(kind as i8)
            .with_synonyms(Vec::from_iter(include_synonyms.then(|| itself.with_source(source as i8))))
            .with_documentation(include_documentation.then(|| text(about)))
    };
    let describe = |(resource, _): (DescribeConfigsResource, _)| {
        let found = settings_of(cx, resource.resource_type, &resource.resource_name);
        let (code, message) = Refusal::of(&found);
        let keys = resource.configuration_keys.unwrap_or_default();
        let is_wanted = |setting: &Setting| keys.is_empty() || keys.iter().any(|key| key.as_str() == setting.name);
        DescribeConfigsResult::default()
            .with_error_code(code)
            .with_error_message(message)
            .with_resource_type(resource.resource_type)
            .with_resource_name(resource.resource_name)
            .with_configs(found.into_iter().flatten().filter(is_wanted).map(entry).collect())
    };
    let resources = distinct(resources, |resource| (resource.resource_type, resource.resource_name.clone()));
    DescribeConfigsResponse::default().with_results(resources.into_iter().map(describe).collect())
}

/// What the request leaves out goes back to its default.
pub(crate) async fn alter_configs(cx: &Context, request: AlterConfigsRequest, _: i16) -> AlterConfigsResponse {
    catch_up(cx).await;
    let mut responses = Vec::new();
    for (resource, once) in distinct(request.resources, |named| (named.resource_type, named.resource_name.clone())) {
        let (kind, name) = (resource.resource_type, resource.resource_name);
        let outcome = async {
            let replicas = once.and_then(|()| check_alterable(cx, kind, &name))?;
            let settings = resource.configs.iter().map(|config| (config.name.as_str(), config.value.as_deref()));
            let retention = Limits::read(settings, replicas)?.alone();
            let limits = Limits { age: Some(retention.age), bytes: Some(retention.bytes) };
            alter(cx, &name, limits, request.validate_only).await
        };
        let (code, message) = Refusal::of(&outcome.await);
        let response = alter_configs_response::AlterConfigsResourceResponse::default().with_resource_type(kind);
        responses.push(response.with_resource_name(name).with_error_code(code).with_error_message(message));
    }
    AlterConfigsResponse::default().with_responses(responses)
}

pub(crate) async fn incremental_alter_configs(
    cx: &Context,
    request: IncrementalAlterConfigsRequest,
    _: i16,
) -> IncrementalAlterConfigsResponse {
    catch_up(cx).await;
    let mut responses = Vec::new();
    for (resource, once) in distinct(request.resources, |named| (named.resource_type, named.resource_name.clone())) {
        let (kind, name) = (resource.resource_type, resource.resource_name);
        let outcome = async {
            let replicas = once.and_then(|()| check_alterable(cx, kind, &name))?;
            let settings = resource.configs.iter().map(read_change).collect::<Result<Vec<_>, _>>()?;
            alter(cx, &name, Limits::read(settings.into_iter(), replicas)?, request.validate_only).await
        };
        let (code, message) = Refusal::of(&outcome.await);
        let response = incremental_alter_configs_response::AlterConfigsResourceResponse::default();
        let response = response.with_resource_type(kind).with_resource_name(name);
        responses.push(response.with_error_code(code).with_error_message(message));
    }
    IncrementalAlterConfigsResponse::default().with_responses(responses)
}

fn settings_of(cx: &Context, kind: i8, name: &str) -> Result<Vec<Setting>, Refusal> {
    match kind {
        TOPIC => Ok(cx.topic(name).map(|topic| settings::of_topic(topic.settings.retention(), topic.replicas))?),
        // It asks for what has been set for all brokers while they run.
        BROKER if name.is_empty() => Ok(Vec::new()),
        BROKER if name == cx.node().to_string() => Ok(settings::of_broker(cx)),
        BROKER => {
            let fault = format!("this is broker {}; ask each broker for its own settings", cx.node());
            Err(Refusal::new(Kafka::InvalidRequest, fault))
        }
        _ => Err(Refusal::new(Kafka::InvalidRequest, "only topics and brokers have settings; ask for one of those")),
    }
}

/// Returns the topic's replicas.
fn check_alterable(cx: &Context, kind: i8, name: &str) -> Result<u8, Refusal> {
    if kind != TOPIC {
        let fault = "only a topic's settings can be altered; change a node's in its configuration, and restart it";
        return Err(Refusal::new(Kafka::InvalidRequest, fault));
    }
    check_manages(cx, name)?;
    Ok(cx.topic(name)?.replicas)
}

fn read_change(change: &incremental::AlterableConfig) -> Result<(&str, Option<&str>), Refusal> {
    match (change.config_operation, change.value.as_deref()) {
        (SET, None) => Err(Refusal::new(Kafka::InvalidRequest, "a setting has no value; give one, or delete it")),
        (SET, value) => Ok((&change.name, value)),
        (DELETE, _) => Ok((&change.name, None)),
        _ => {
            let fault = "no list of a topic can change, as compacted topics are not offered; only set and delete";
            Err(Refusal::new(Kafka::InvalidConfig, fault))
        }
    }
}

async fn alter(cx: &Context, topic: &str, limits: Limits, validate_only: bool) -> Result<(), Refusal> {
    if !validate_only && limits != Limits::default() {
        let Limits { age, bytes } = limits;
        cx.call_with_retry(SetRetention { write: cx.write_id(), name: cx.qualify(topic), age, bytes }).await?;
    }
    Ok(())
}
