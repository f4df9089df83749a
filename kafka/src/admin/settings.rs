//! Kafka's settings of a topic and of a broker, with the values that they have here.
//!
//! Only a topic's retention can change. Any other setting is accepted with the value that it has anyway, and refused
//! otherwise, so that nobody relies on one that is not honoured.

use corelog_protocol::limits::{BATCH_BYTES, NAME_LENGTH};
use corelog_protocol::messages::Retention;
use kafka_protocol::ResponseError as Kafka;

use super::Refusal;
use crate::Context;
use crate::consumer_groups::consumer::{HEARTBEAT_INTERVAL_MS, SESSION_TIMEOUT_MS};

const AGE: &str = "retention.ms";
const BYTES: &str = "retention.bytes";

/// Kafka's numbers for the types of values.
#[derive(Clone, Copy)]
pub(super) enum Kind {
    Boolean = 1,
    String = 2,
    Int = 3,
    Long = 5,
    List = 7,
}

/// Kafka's numbers for where a value comes from.
#[derive(Clone, Copy)]
pub(super) enum Source {
    Topic = 1,
    Broker = 4,
    Default = 5,
}

pub(super) struct Setting {
    pub name: &'static str,
    pub kind: Kind,
    pub value: String,
    pub source: Source,
    pub read_only: bool,
    /// What it means, or why it cannot change.
    pub about: &'static str,
}

fn fixed(name: &'static str, kind: Kind, value: impl ToString, about: &'static str) -> Setting {
    Setting { name, kind, value: value.to_string(), source: Source::Default, read_only: true, about }
}

fn limit(name: &'static str, limit: Option<u64>, about: &'static str) -> Setting {
    let value = limit.map_or(-1, |limit| i64::try_from(limit).unwrap_or(i64::MAX));
    let source = if limit.is_some() { Source::Topic } else { Source::Default };
    Setting { source, read_only: false, ..fixed(name, Kind::Long, value, about) }
}

pub(super) fn of_topic(retention: Retention, replicas: u8) -> Vec<Setting> {
    vec![
        fixed("cleanup.policy", Kind::List, "delete", "compacted topics are not offered"),
        fixed("compression.type", Kind::String, "producer", "a batch is stored as its producer sent it"),
        fixed("flush.messages", Kind::Long, 1, "every batch is on disk before it is acknowledged"),
        fixed("max.message.bytes", Kind::Int, BATCH_BYTES, "all topics have one limit for a batch"),
        fixed("message.timestamp.type", Kind::String, "CreateTime", "a record keeps its producer's timestamp"),
        fixed("min.insync.replicas", Kind::Int, replicas / 2 + 1, "every write needs a majority of the replicas"),
        limit(BYTES, retention.bytes, "the bytes that each partition keeps, or -1 for no limit"),
        limit(AGE, retention.age, "how long a batch is kept after it was logged, or -1 for no limit"),
        fixed("unclean.leader.election.enable", Kind::Boolean, false, "only a replica with every record can lead"),
    ]
}

pub(super) fn of_broker(cx: &Context) -> Vec<Setting> {
    let own = |setting| Setting { source: Source::Broker, ..setting };
    let (creates, replicas) = (cx.settings.create_topics, cx.view().nodes.default_replicas());
    vec![
        own(fixed("auto.create.topics.enable", Kind::Boolean, creates, "set with --kafka-create-topics")),
        own(fixed("broker.id", Kind::Int, cx.node(), "set with --node-id")),
        fixed("default.replication.factor", Kind::Int, replicas, "3, or as many as there are nodes if fewer"),
        fixed("group.consumer.heartbeat.interval.ms", Kind::Int, HEARTBEAT_INTERVAL_MS, "shorter during a handoff"),
        fixed("group.consumer.session.timeout.ms", Kind::Int, SESSION_TIMEOUT_MS, "for the consumer protocol"),
        fixed("log.retention.bytes", Kind::Long, -1, "a topic keeps all records unless it has limits of its own"),
        fixed("log.retention.ms", Kind::Long, -1, "a topic keeps all records unless it has limits of its own"),
        fixed("message.max.bytes", Kind::Int, BATCH_BYTES, "the limit for a batch"),
        fixed("num.partitions", Kind::Int, 1, "for a topic that is created without a number"),
    ]
}

/// The limits that a request sets, as [`corelog_protocol::messages::SetRetention`] takes them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Limits {
    pub age: Option<Option<u64>>,
    pub bytes: Option<Option<u64>>,
}

impl Limits {
    /// Reads the settings for a topic of this many replicas. No value stands for the default.
    pub fn read<'a>(settings: impl Iterator<Item = (&'a str, Option<&'a str>)>, replicas: u8) -> Result<Self, Refusal> {
        let (known, mut limits, mut named) = (of_topic(Retention::default(), replicas), Self::default(), Vec::new());
        for (name, value) in settings {
            let Some(setting) = known.iter().find(|setting| setting.name == name) else {
                let name = &name[..name.floor_char_boundary(NAME_LENGTH)];
                return Err(invalid(format!("topics have no setting {name:?} here; set only {AGE} and {BYTES}")));
            };
            if named.contains(&name) {
                return Err(Refusal::new(Kafka::InvalidRequest, format!("{name} is named twice; name it once")));
            }
            named.push(name);
            let Setting { value: default, about, .. } = setting;
            let value = value.map_or(default.as_str(), str::trim);
            match name {
                AGE => limits.age = Some(read_limit(name, value)?),
                BYTES => limits.bytes = Some(read_limit(name, value)?),
                _ if value.eq_ignore_ascii_case(default) => {}
                _ => return Err(invalid(format!("{name} can only be {default}: {about}; leave the setting out"))),
            }
        }
        Ok(limits)
    }

    /// The retention of a topic that has only these limits.
    pub fn alone(self) -> Retention {
        Retention { age: self.age.flatten(), bytes: self.bytes.flatten() }
    }
}

fn read_limit(name: &str, value: &str) -> Result<Option<u64>, Refusal> {
    match value.parse::<i64>() {
        Ok(-1) => Ok(None),
        Ok(limit @ 1..) => Ok(Some(limit as u64)),
        _ => Err(invalid(format!("{name} is not a whole number above 0; give one, or -1 for no limit"))),
    }
}

fn invalid(fault: String) -> Refusal {
    Refusal::new(Kafka::InvalidConfig, fault)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_described_can_be_set_again() {
        let retention = Retention { age: Some(60_000), bytes: None };
        let described = of_topic(retention, 3);
        let settings = described.iter().map(|setting| (setting.name, Some(setting.value.as_str())));
        assert_eq!(Limits::read(settings, 3).map(Limits::alone), Ok(retention));
    }

    #[test]
    fn a_setting_that_would_not_be_honoured_is_refused_by_name() {
        let unhonoured = [
            ("cleanup.policy", "compact,delete"),
            ("min.insync.replicas", "3"),
            ("segment.bytes", "1000000"),
            (AGE, "0"),
            (AGE, "-2"),
            (BYTES, "1 GiB"),
        ];
        for (name, value) in unhonoured {
            let refusal = Limits::read([(name, Some(value))].into_iter(), 3).unwrap_err();
            assert!(refusal.code == Kafka::InvalidConfig.code() && refusal.message.contains(name), "{refusal:?}");
        }
    }
}
