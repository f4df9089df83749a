//! Settings as Kafka describes them: each with its type, and the places that its value may come from.

use corelog_metadata::Settings;
use corelog_metadata::settings::{Definition, TOPIC_SETTINGS, Values};
use kafka_protocol::messages::describe_configs_response::{DescribeConfigsResourceResult, DescribeConfigsSynonym};

use crate::names::text;

/// Kafka's numbers for the types of values.
#[derive(Clone, Copy)]
pub(super) enum Kind {
    Boolean = 1,
    String = 2,
    Int = 3,
    Long = 5,
    Double = 6,
    List = 7,
}

/// Kafka's numbers for where a value comes from.
#[derive(Clone, Copy)]
pub(super) enum Source {
    Topic = 1,
    /// Declared for one broker while it runs.
    DynamicBroker = 2,
    /// Declared for all of them.
    DynamicDefault = 3,
    /// A broker's configuration.
    Broker = 4,
    Default = 5,
    Group = 8,
}

/// A value under the name that it has in one source.
pub(super) type Synonym = (&'static str, String, Source);

pub(super) struct Setting {
    pub name: &'static str,
    pub kind: Kind,
    pub value: String,
    /// The one that counts comes first.
    pub synonyms: Vec<Synonym>,
    pub read_only: bool,
    pub about: &'static str,
}

impl Setting {
    /// A setting that can change, unless it has neither a synonym nor a default.
    pub fn of(definition: &Definition, synonyms: Vec<Synonym>, default: Option<String>) -> Option<Self> {
        let kind = match definition.values {
            Values::Boolean => Kind::Boolean,
            Values::Int(..) => Kind::Int,
            Values::Long(_) => Kind::Long,
            Values::Ratio => Kind::Double,
            Values::OneOf(_) => Kind::String,
            Values::ListOf(_) | Values::Replicas => Kind::List,
        };
        let value = synonyms.first().map(|(_, value, _)| value.clone()).or(default)?;
        Some(Self { name: definition.name, kind, value, synonyms, read_only: false, about: definition.about })
    }

    pub fn source(&self) -> Source {
        self.synonyms.first().map_or(Source::Default, |(.., source)| *source)
    }

    pub fn describe(self, with_synonyms: bool, with_documentation: bool) -> DescribeConfigsResourceResult {
        let synonym = |(name, value, source): Synonym| {
            let synonym = DescribeConfigsSynonym::default().with_name(name.into());
            synonym.with_value(Some(text(value))).with_source(source as i8)
        };
        DescribeConfigsResourceResult::default()
            .with_name(self.name.into())
            .with_config_source(self.source() as i8)
            .with_value(Some(text(self.value)))
            .with_read_only(self.read_only)
            .with_config_type(self.kind as i8)
            .with_synonyms(self.synonyms.into_iter().filter(|_| with_synonyms).map(synonym).collect())
            .with_documentation(with_documentation.then(|| self.about.into()))
    }
}

pub(super) fn of_topic(settings: &Settings, replicas: u8) -> Vec<Setting> {
    let setting = |definition: &Definition| {
        let own = settings.declared(definition.name).map(|value| (definition.name, value, Source::Topic));
        let default = Settings::default_of(definition, replicas);
        let inherited = broker_name(definition.name).filter(|name| !UNLISTED_DEFAULTS.contains(name));
        let inherited = inherited.zip(default.clone()).map(|(name, value)| (name, value, Source::Default));
        Setting::of(definition, own.into_iter().chain(inherited).collect(), default)
    };
    TOPIC_SETTINGS.iter().filter_map(setting).collect()
}

/// Kafka keeps the defaults of these in other units, and so lists no synonym for them.
const UNLISTED_DEFAULTS: [&str; 4] = ["log.flush.interval.ms", "log.retention.ms", "log.roll.jitter.ms", "log.roll.ms"];

/// The name under which a broker has the default of a topic's setting.
pub(super) fn broker_name(name: &'static str) -> Option<&'static str> {
    Some(match name {
        "cleanup.policy" => "log.cleanup.policy",
        "delete.retention.ms" => "log.cleaner.delete.retention.ms",
        "file.delete.delay.ms" => "log.segment.delete.delay.ms",
        "flush.messages" => "log.flush.interval.messages",
        "flush.ms" => "log.flush.interval.ms",
        "index.interval.bytes" => "log.index.interval.bytes",
        "local.retention.bytes" => "log.local.retention.bytes",
        "local.retention.ms" => "log.local.retention.ms",
        "max.compaction.lag.ms" => "log.cleaner.max.compaction.lag.ms",
        "max.message.bytes" => "message.max.bytes",
        "message.timestamp.after.max.ms" => "log.message.timestamp.after.max.ms",
        "message.timestamp.before.max.ms" => "log.message.timestamp.before.max.ms",
        "message.timestamp.type" => "log.message.timestamp.type",
        "min.cleanable.dirty.ratio" => "log.cleaner.min.cleanable.ratio",
        "min.compaction.lag.ms" => "log.cleaner.min.compaction.lag.ms",
        "preallocate" => "log.preallocate",
        "remote.copy.lag.bytes" => "log.remote.copy.lag.bytes",
        "remote.copy.lag.ms" => "log.remote.copy.lag.ms",
        "retention.bytes" => "log.retention.bytes",
        "retention.ms" => "log.retention.ms",
        "segment.bytes" => "log.segment.bytes",
        "segment.index.bytes" => "log.index.size.max.bytes",
        "segment.jitter.ms" => "log.roll.jitter.ms",
        "segment.ms" => "log.roll.ms",
        "max.decompressed.message.bytes" | "min.insync.replicas" | "unclean.leader.election.enable" => name,
        _ if name.starts_with("compression.") => name,
        _ => return None,
    })
}
