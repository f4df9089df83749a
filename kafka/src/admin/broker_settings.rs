//! A node's settings, under the names that Kafka's brokers have for them.

use corelog_metadata::settings::{Definition, NODE_SETTINGS, TOPIC_SETTINGS};
use corelog_metadata::{GroupSettings, Settings};
use corelog_protocol::NodeId;

use super::settings::{Kind, Setting, Source, broker_name};
use crate::frames::LARGEST_PRODUCE;
use crate::names::broker_id;
use crate::{Context, TopicDefaults};

/// All settings of the node that the connection has come to.
pub(super) fn of_this_node(cx: &Context) -> Vec<Setting> {
    let (creates, partitions) = (cx.settings.create_topics, cx.settings.topic_defaults.partitions);
    let replicas = cx.view().nodes.default_replicas();
    let of_partitions = if partitions == TopicDefaults::default().partitions { fixed } else { configured };
    let mut settings = vec![
        configured("auto.create.topics.enable", Kind::Boolean, creates, "set with --kafka-create-topics"),
        configured("broker.id", Kind::Int, cx.node(), "set with --node-id"),
        configured("node.id", Kind::Int, cx.node(), "set with --node-id"),
        of_partitions("num.partitions", Kind::Int, partitions, "set with --kafka-default-partitions"),
        fixed("default.replication.factor", Kind::Int, replicas, "3, or as many as there are nodes if fewer"),
        fixed("delete.topic.enable", Kind::Boolean, true, "for a user who may manage the topic"),
        fixed(
            "group.consumer.heartbeat.interval.ms",
            Kind::Int,
            GroupSettings::HEARTBEAT_INTERVAL_MS,
            "shorter during a handoff",
        ),
        fixed(
            "group.consumer.session.timeout.ms",
            Kind::Int,
            GroupSettings::SESSION_TIMEOUT_MS,
            "for the consumer protocol",
        ),
        fixed(
            "socket.request.max.bytes",
            Kind::Int,
            LARGEST_PRODUCE,
            "of a produce; any other request may have 16 MiB",
        ),
    ];
    let rack = cx.brokers().into_iter().find(|broker| broker.id == broker_id(cx.node())).and_then(|own| own.rack);
    settings.extend(rack.map(|rack| configured("broker.rack", Kind::String, rack, "set with --rack")));
    settings.extend(for_new_topics(cx, replicas));
    settings.extend(declared(cx, Some(cx.node())));
    settings.sort_by_key(|setting| setting.name);
    settings
}

/// What has been declared for a node and for all nodes, or with `None` only the latter.
pub(super) fn declared(cx: &Context, node: Option<NodeId>) -> Vec<Setting> {
    let view = cx.view();
    let own = node.and_then(|_| view.nodes.settings.of(node));
    let sources = [(own, Source::DynamicBroker), (view.nodes.settings.of(None), Source::DynamicDefault)];
    let setting = |definition: &Definition| {
        let name = definition.name;
        let synonyms =
            sources.iter().filter_map(|&(declared, source)| Some((name, declared?.get(name)?.into(), source)));
        Setting::of(definition, synonyms.collect(), None)
    };
    NODE_SETTINGS.iter().filter_map(setting).collect()
}

fn for_new_topics(cx: &Context, replicas: u8) -> Vec<Setting> {
    let own = Settings::from(cx.settings.topic_defaults.retention);
    let setting = |definition: &Definition| {
        let name = broker_name(definition.name)?;
        let values = [
            (own.declared(definition.name), Source::Broker),
            (Settings::default_of(definition, replicas), Source::Default),
        ];
        let synonyms = values.into_iter().filter_map(|(value, source)| Some((name, value?, source)));
        Some(Setting { name, read_only: true, ..Setting::of(definition, synonyms.collect(), None)? })
    };
    TOPIC_SETTINGS.iter().filter_map(setting).collect()
}

fn fixed(name: &'static str, kind: Kind, value: impl ToString, about: &'static str) -> Setting {
    let value = value.to_string();
    Setting { name, kind, synonyms: vec![(name, value.clone(), Source::Default)], value, read_only: true, about }
}

fn configured(name: &'static str, kind: Kind, value: impl ToString, about: &'static str) -> Setting {
    Setting { synonyms: vec![(name, value.to_string(), Source::Broker)], ..fixed(name, kind, value, about) }
}
