//! AlterConfigs and IncrementalAlterConfigs.

use std::collections::BTreeMap;

use corelog_metadata::settings::{Definition, NODE_SETTINGS, NodeSettings, TOPIC_SETTINGS};
use corelog_metadata::{Need, Resource, Settings};
use corelog_protocol::messages::{AlterNode, AlterTopic, FORMAT_2, SetRetention, SettingChange};
use corelog_protocol::{Operation, Right};
use kafka_protocol::ResponseError as Kafka;
use kafka_protocol::messages::{
    AlterConfigsRequest, AlterConfigsResponse, IncrementalAlterConfigsRequest, IncrementalAlterConfigsResponse,
    alter_configs_response, incremental_alter_configs_response,
};
use kafka_protocol::protocol::StrBytes;

use super::configs::{BROKER, GROUP, TOPIC, named_node, no_settings};
use super::{Attempt, Refusal, check_may, distinct, group_configs};
use crate::Context;

/// Kafka's numbers for what to do with a setting.
const SET: i8 = 0;
const DELETE: i8 = 1;
const APPEND: i8 = 2;
const SUBTRACT: i8 = 3;

/// What one request asks of one resource.
pub(super) struct Alteration {
    /// Whether what it leaves out goes back to its default.
    pub replace: bool,
    pub changes: Vec<(String, SettingChange)>,
    pub validate_only: bool,
}

pub(crate) async fn alter_configs(cx: &Context, request: AlterConfigsRequest, _: i16) -> AlterConfigsResponse {
    let (attempt, mut responses) = (Attempt::begin(cx, None).await, Vec::new());
    for (resource, once) in each_once(request.resources, |named| (named.resource_type, named.resource_name.clone())) {
        let (kind, name) = (resource.resource_type, resource.resource_name);
        let changes = resource.configs.into_iter().map(|config| (config.name, SET, config.value));
        let alteration = once.and_then(|()| Alteration::read(true, changes, request.validate_only));
        let (code, message) = Refusal::of(&alter(&attempt, kind, &name, alteration).await);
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
    let (attempt, mut responses) = (Attempt::begin(cx, None).await, Vec::new());
    for (resource, once) in each_once(request.resources, |named| (named.resource_type, named.resource_name.clone())) {
        let (kind, name) = (resource.resource_type, resource.resource_name);
        let changes = resource.configs.into_iter().map(|config| (config.name, config.config_operation, config.value));
        let alteration = once.and_then(|()| Alteration::read(false, changes, request.validate_only));
        let (code, message) = Refusal::of(&alter(&attempt, kind, &name, alteration).await);
        let response = incremental_alter_configs_response::AlterConfigsResourceResponse::default();
        let response = response.with_resource_type(kind).with_resource_name(name);
        responses.push(response.with_error_code(code).with_error_message(message));
    }
    IncrementalAlterConfigsResponse::default().with_responses(responses)
}

/// Every item, with a refusal if another has its key.
fn each_once<T, K: Ord + Clone>(items: Vec<T>, key: impl Fn(&T) -> K) -> Vec<(T, Result<(), Refusal>)> {
    let verdicts: BTreeMap<_, _> = distinct(items.iter().map(&key).collect(), K::clone).into_iter().collect();
    items.into_iter().map(|item| (verdicts[&key(&item)].clone(), item)).map(|(once, item)| (item, once)).collect()
}

async fn alter(attempt: &Attempt<'_>, kind: i8, name: &str, read: Result<Alteration, Refusal>) -> Result<(), Refusal> {
    match kind {
        TOPIC => alter_topic(attempt, name, read?).await,
        BROKER => alter_node(attempt, name, read?).await,
        GROUP => group_configs::alter(attempt, name, read?).await,
        _ => Err(no_settings()),
    }
}

impl Alteration {
    fn read(
        replace: bool,
        changes: impl Iterator<Item = (StrBytes, i8, Option<StrBytes>)>,
        validate_only: bool,
    ) -> Result<Self, Refusal> {
        let read = |(name, operation, value): (StrBytes, i8, Option<StrBytes>)| {
            let change = match (operation, value.map(|value| value.to_string())) {
                (DELETE, _) => SettingChange::Delete,
                (SET, Some(value)) => SettingChange::Set(value),
                (APPEND, Some(items)) => SettingChange::Append(items),
                (SUBTRACT, Some(items)) => SettingChange::Subtract(items),
                _ => {
                    let fault = "a setting has no value, or an unknown operation; give it a value, or delete it";
                    return Err(Refusal::new(Kafka::InvalidRequest, fault));
                }
            };
            Ok((name.to_string(), change))
        };
        Ok(Self { replace, changes: changes.map(read).collect::<Result<_, _>>()?, validate_only })
    }

    /// In Kafka, deleting a setting that does not exist is no error.
    pub fn within(mut self, table: &[Definition]) -> Self {
        let is_known = |name: &str| table.iter().any(|definition| definition.name == name);
        self.changes.retain(|(name, change)| *change != SettingChange::Delete || is_known(name));
        self
    }

    /// Lets each setting that returns to its default have the value that a new topic would get.
    fn with_defaults(mut self, defaults: &Settings) -> Self {
        for (name, value) in TOPIC_SETTINGS.iter().filter_map(|it| Some((it.name, defaults.declared(it.name)?))) {
            match self.changes.iter_mut().find(|(changed, _)| changed == name) {
                Some((_, change @ SettingChange::Delete)) => *change = SettingChange::Set(value),
                None if self.replace => self.changes.push((name.to_owned(), SettingChange::Set(value))),
                _ => {}
            }
        }
        self
    }
}

async fn alter_topic(attempt: &Attempt<'_>, name: &str, alteration: Alteration) -> Result<(), Refusal> {
    let cx = attempt.cx;
    check_may(cx, Operation::AlterTopic, Right::AlterConfigs, name)?;
    let (view, defaults) = (attempt.view()?, cx.settings.topic_defaults.retention.into());
    let Alteration { replace, changes, validate_only } = alteration.within(TOPIC_SETTINGS).with_defaults(&defaults);
    let alter = AlterTopic { write: cx.write_id(), name: cx.qualify(name), replace, changes };
    let (settings, topic) = (view.check_alteration(&alter)?, view.topic_named(&alter.name)?);
    if validate_only {
        return Ok(());
    }
    match settings.as_retention(topic.replicas, true).filter(|_| view.format() < FORMAT_2) {
        Some(new) => {
            let (old, AlterTopic { write, name, .. }) = (topic.settings.retention(), alter);
            let [age, bytes] =
                [(old.age, new.age), (old.bytes, new.bytes)].map(|(old, new)| (old != new).then_some(new));
            attempt.call(SetRetention { write, name, age, bytes }).await?
        }
        None => attempt.call(alter).await?,
    };
    Ok(())
}

async fn alter_node(attempt: &Attempt<'_>, name: &str, alteration: Alteration) -> Result<(), Refusal> {
    let cx = attempt.cx;
    if !cx.may(Need::Right(Right::AlterConfigs), Resource::Cluster) {
        cx.broker.audit_denial(Operation::AlterNode, format!("node {name}"));
        let fault = "the user may not change the cluster's settings; ask one of its managers for that permission";
        return Err(Refusal::new(Kafka::ClusterAuthorizationFailed, fault));
    }
    let (node, view) = (named_node(cx, name)?, attempt.view()?);
    let Alteration { replace, changes, validate_only } = alteration.within(NODE_SETTINGS);
    let settings = NodeSettings::changed(&view.nodes, node, replace, &changes).map_err(|error| {
        Refusal::new(Kafka::InvalidRequest, format!("{error}. Most of a node's settings are in its configuration"))
    })?;
    // Format 1 has no such settings, but Kafka's tools delete them all the same.
    if !validate_only && (view.format() >= FORMAT_2 || settings != view.nodes.settings) {
        attempt.call(AlterNode { write: cx.write_id(), node, replace, changes }).await?;
    }
    Ok(())
}
