//! A topic's settings, and what they mean for its records.

use std::time::Duration;

use corelog_protocol::batch::Rules;
use corelog_protocol::limits;
use corelog_protocol::messages::{Retention, SettingChange};

use crate::Result;
use crate::settings::*;

/// The settings that a topic has been given.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Settings {
    /// The retention limits that are above 0, which is all that format 1 has room for.
    pub(crate) limits: Retention,
    /// All else.
    pub(crate) others: Declared,
    /// Follows from `others`.
    rules: Rules,
}

/// When and how a topic is compacted. Ages count from when a record was logged.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Compaction {
    /// How long a tombstone stays after the pass that first kept it.
    pub tombstone_retention: Duration,
    /// A younger record is left alone, and supersedes nothing.
    pub min_lag: Duration,
    /// A record of this age makes a pass due.
    pub max_lag: Option<Duration>,
    /// So does this share of bytes that no pass has cleaned.
    pub dirty_ratio: f64,
}

impl Settings {
    /// The settings of a new topic.
    pub fn new(limits: Retention, settings: &[(String, String)]) -> Result<Self> {
        check_limits(limits)?;
        Self::from(limits).changed(false, &setting_all(settings))
    }

    /// The settings after a change. With `replace`, all return to their defaults first.
    pub fn changed(&self, replace: bool, changes: &[(String, SettingChange)]) -> Result<Self> {
        let Self { mut limits, mut others, .. } = if replace { Self::default() } else { self.clone() };
        others.change(TOPIC_SETTINGS, changes)?;
        for (name, limit) in [(RETENTION_MS, &mut limits.age), (RETENTION_BYTES, &mut limits.bytes)] {
            if changes.iter().any(|(changed, _)| changed == name) {
                *limit = others.number(name).filter(|limit| *limit > 0).map(|limit| limit as u64);
                if limit.is_some() {
                    others.remove(name);
                }
            }
        }
        check_together(&others)?;
        let limit = |name| others.number(name).filter(|limit| *limit < i64::MAX).map(|limit| limit as u64);
        let rules = Rules {
            batch_bytes: limit(BATCH_BYTES).map(|bytes| bytes as u32),
            record_bytes: limit(RECORD_BYTES).map(|bytes| bytes as u32),
            append_time: others.get(TIMESTAMP_TYPE) == Some("LogAppendTime"),
            before_ms: limit(TIMESTAMP_BEFORE),
            after_ms: limit(TIMESTAMP_AFTER),
            needs_keys: has_policy(&others, "compact"),
        };
        Ok(Self { limits, others, rules })
    }

    /// The settings with another age, another size or both.
    pub(super) fn with_retention(&self, age: Option<Option<u64>>, bytes: Option<Option<u64>>) -> Result<Self> {
        let sets_limit = age.flatten().or(bytes.flatten()).is_some();
        let mut settings = self.clone();
        if sets_limit && self.others.get(CLEANUP_POLICY) == Some("compact") {
            // A limit that was declared to no effect must not begin to delete records now.
            let [age, bytes] = [RETENTION_MS, RETENTION_BYTES].map(|name| (name.to_owned(), SettingChange::Delete));
            settings =
                self.changed(false, &[age, bytes, (CLEANUP_POLICY.into(), SettingChange::Append("delete".into()))])?;
        }
        let Self { limits, others, .. } = &mut settings;
        for (name, limit, change) in [(RETENTION_MS, &mut limits.age, age), (RETENTION_BYTES, &mut limits.bytes, bytes)]
        {
            if let Some(change) = change {
                *limit = change;
                others.remove(name);
            }
        }
        if others.get(CLEANUP_POLICY) == Some("") && sets_limit {
            refuse!(InvalidSetting, "no retention applies while {CLEANUP_POLICY} is empty; set that to `delete` first");
        }
        check_limits(settings.limits).map(|()| settings)
    }

    /// Which records the topic keeps. A limit of 0 is the smallest that there is.
    pub fn retention(&self) -> Retention {
        if !has_policy(&self.others, "delete") {
            return Retention::default();
        }
        let least = |name| (self.others.number(name) == Some(0)).then_some(1);
        Retention { age: self.limits.age.or(least(RETENTION_MS)), bytes: self.limits.bytes.or(least(RETENTION_BYTES)) }
    }

    /// `None` unless the topic is compacted.
    pub fn compaction(&self) -> Option<Compaction> {
        let value = |name| {
            let default = || TOPIC_SETTINGS.iter().find(|it| it.name == name)?.default;
            self.others.get(name).or_else(default).expect("the setting has a default")
        };
        let time = |name| Duration::from_millis(value(name).parse().expect("the value was checked"));
        self.rules.needs_keys.then(|| Compaction {
            tombstone_retention: time(TOMBSTONE_RETENTION),
            min_lag: time(MIN_COMPACTION_LAG),
            max_lag: Some(time(MAX_COMPACTION_LAG)).filter(|lag| lag.as_millis() < i64::MAX as u128),
            dirty_ratio: value(DIRTY_RATIO).parse().expect("the value was checked"),
        })
    }

    /// What the topic asks of its batches.
    pub fn rules(&self) -> Rules {
        self.rules
    }

    /// The value that a setting has been given.
    pub fn declared(&self, name: &str) -> Option<String> {
        let limit = match name {
            RETENTION_MS => self.limits.age,
            RETENTION_BYTES => self.limits.bytes,
            _ => None,
        };
        limit.map(|limit| limit.min(i64::MAX as u64).to_string()).or_else(|| self.others.get(name).map(String::from))
    }

    /// What a setting is in a topic of this many replicas that has not declared it.
    pub fn default_of(definition: &Definition, replicas: u8) -> Option<String> {
        if definition.name == MIN_IN_SYNC {
            Some(majority(replicas).to_string())
        } else {
            definition.default.map(String::from)
        }
    }

    /// The retention that says it all, if nothing else is declared. With `loosely`, a default may be declared too.
    pub fn as_retention(&self, replicas: u8, loosely: bool) -> Option<Retention> {
        let is_plain = |definition: &Definition| {
            let is_default = |value: &str| Self::default_of(definition, replicas).as_deref() == Some(value);
            self.others.get(definition.name).is_none_or(|value| loosely && is_default(value))
        };
        TOPIC_SETTINGS.iter().all(is_plain).then_some(self.limits)
    }

    /// Refuses a number of replicas whose majority holds fewer copies than the settings promise. As in Kafka, they never
    /// promise more than there are replicas.
    pub fn check_replicas(&self, replicas: u8) -> Result<()> {
        let (promised, majority) = (self.others.number(MIN_IN_SYNC).unwrap_or(1), majority(replicas));
        if promised.min(replicas.into()) > majority.into() {
            refuse!(
                InvalidSetting,
                "{MIN_IN_SYNC} is {promised}, but a write to {replicas} replicas is acknowledged once {majority} hold \
                 it; lower the setting, or give the topic more replicas"
            );
        }
        Ok(())
    }
}

impl From<Retention> for Settings {
    fn from(limits: Retention) -> Self {
        Self { limits, ..Self::default() }
    }
}

fn has_policy(declared: &Declared, policy: &str) -> bool {
    declared.get(CLEANUP_POLICY).unwrap_or("delete").contains(policy)
}

fn majority(replicas: u8) -> u8 {
    replicas / 2 + 1
}

fn check_limits(limits: Retention) -> Result<()> {
    if [limits.age, limits.bytes].contains(&Some(0)) {
        refuse!(InvalidArgument, "a retention of 0 would delete each record at once; give more, or purge the topic");
    }
    Ok(())
}

/// Refuses what each setting's own row allows, but Kafka does not, or what would promise more than is kept.
fn check_together(declared: &Declared) -> Result<()> {
    if declared.get(REMOTE_STORAGE) == Some("true") {
        refuse!(InvalidSetting, "tiered storage is not offered; leave {REMOTE_STORAGE} out");
    }
    if declared.number(BATCH_BYTES) > Some(limits::BATCH_BYTES as i64) {
        refuse!(InvalidSetting, "no batch can pass 8 MiB; give a {BATCH_BYTES} of at most {}", limits::BATCH_BYTES);
    }
    if declared.number(GZIP_LEVEL) == Some(0) {
        refuse!(InvalidSetting, "{GZIP_LEVEL} cannot be 0; give 1 to 9, or -1");
    }
    if declared.number(MIN_COMPACTION_LAG) > declared.number(MAX_COMPACTION_LAG).or(Some(i64::MAX)) {
        refuse!(InvalidSetting, "{MIN_COMPACTION_LAG} is above {MAX_COMPACTION_LAG}; lower the one or raise the other");
    }
    Ok(())
}
