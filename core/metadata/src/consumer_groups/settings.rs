//! The settings that an operator gives a group for its members of Kafka's consumer protocol, which choose no timeouts.

use std::collections::BTreeSet;
use std::time::Duration;

use corelog_protocol::QualifiedName;
use corelog_protocol::messages::{AlterConsumerGroup, Done};

use super::{ConsumerGroups, Context, names};
use crate::limits::KAFKA_SESSION_TIMEOUT;
use crate::snapshot::{Soundness, require};
use crate::{Result, footprint};

const SHORTEST_INTERVAL_MS: u32 = 100;

/// What has been set for a consumer group.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct GroupSettings {
    /// How long a member may go without a heartbeat.
    pub session_timeout_ms: Option<u32>,
    /// The time between a member's heartbeats.
    pub heartbeat_interval_ms: Option<u32>,
}

impl GroupSettings {
    /// Kafka's default, which leaves a static member time to restart.
    pub const SESSION_TIMEOUT_MS: u32 = 45_000;
    /// A fifth of Kafka's default, since a member hears of a change only when it asks.
    pub const HEARTBEAT_INTERVAL_MS: u32 = 1_000;

    /// The time between a member's heartbeats, whether or not it has been set.
    pub fn heartbeat_interval(self) -> Duration {
        Duration::from_millis(self.heartbeat_interval_ms.unwrap_or(Self::HEARTBEAT_INTERVAL_MS).into())
    }

    /// The settings after a change, if they are valid.
    pub fn altered(self, alter: &AlterConsumerGroup) -> Result<Self> {
        let settings = Self {
            session_timeout_ms: alter.session_timeout_ms.unwrap_or(self.session_timeout_ms),
            heartbeat_interval_ms: alter.heartbeat_interval_ms.unwrap_or(self.heartbeat_interval_ms),
        };
        settings.check().map(|()| settings)
    }

    fn check(self) -> Result<()> {
        let session = self.session_timeout_ms.unwrap_or(Self::SESSION_TIMEOUT_MS);
        let interval = self.heartbeat_interval_ms.unwrap_or(Self::HEARTBEAT_INTERVAL_MS);
        if !(SHORTEST_INTERVAL_MS..session).contains(&interval)
            || u128::from(session) > KAFKA_SESSION_TIMEOUT.as_millis()
        {
            refuse!(
                InvalidSetting,
                "the heartbeat interval would be {interval} ms and the session timeout {session} ms; choose an \
                 interval of {SHORTEST_INTERVAL_MS} ms or more, and a longer timeout of 30 min at most"
            );
        }
        Ok(())
    }

    fn footprint(self, group: &QualifiedName) -> usize {
        if self == Self::default() { 0 } else { footprint::new_group(group, 0) }
    }
}

impl ConsumerGroups {
    /// The names of a stream's groups, and of those that only have settings.
    pub fn configurable(&self, stream: &str) -> BTreeSet<&QualifiedName> {
        let start = || QualifiedName { stream: stream.into(), name: String::new() };
        let is_inside = |name: &&QualifiedName| name.stream == stream;
        let existing = self.names().range(start()..).map(|(name, _)| name).take_while(is_inside);
        existing.chain(self.settings.range(start()..).map(|(name, _)| name).take_while(is_inside)).collect()
    }

    /// What has been set for the group of this name.
    pub fn settings(&self, group: &QualifiedName) -> GroupSettings {
        self.settings.get(group).copied().unwrap_or_default()
    }

    /// The groups for which anything has been set, by name.
    pub(crate) fn all_settings(&self) -> impl Iterator<Item = (&QualifiedName, &GroupSettings)> {
        self.settings.iter()
    }

    pub(crate) fn check_alteration(&self, ctx: Context, alter: &AlterConsumerGroup) -> Result<GroupSettings> {
        let settings = self.settings(&alter.name).altered(alter)?;
        self.check_settings(ctx, &alter.name, settings).map(|()| settings)
    }

    pub(crate) fn alter(&mut self, ctx: Context, alter: &AlterConsumerGroup) -> Result<Done> {
        let settings = self.check_alteration(ctx, alter)?;
        self.put_settings(alter.name.clone(), settings);
        Ok(Done {})
    }

    /// For a stream that has been deleted.
    pub(crate) fn drop_settings(&mut self, stream: &str) {
        let names = Vec::from_iter(self.configurable(stream).into_iter().cloned());
        names.into_iter().for_each(|name| self.put_settings(name, GroupSettings::default()));
    }

    pub(crate) fn restore_settings(&mut self, ctx: Context, all: Vec<(QualifiedName, GroupSettings)>) -> Soundness {
        for (name, settings) in all {
            let is_sound = settings.check().and_then(|()| self.check_settings(ctx, &name, settings)).is_ok();
            require(is_sound, "a group's settings are wrong")?;
            self.put_settings(name, settings);
        }
        Ok(())
    }

    fn check_settings(&self, ctx: Context, group: &QualifiedName, settings: GroupSettings) -> Result<()> {
        names::check_new_group(ctx, group)?;
        let added = settings.footprint(group).saturating_sub(self.settings(group).footprint(group));
        footprint::check_room(ctx.topics, self, added)
    }

    fn put_settings(&mut self, group: QualifiedName, settings: GroupSettings) {
        self.footprint = self.footprint - self.settings(&group).footprint(&group) + settings.footprint(&group);
        if settings == GroupSettings::default() {
            self.settings.remove_mut(&group);
        } else {
            self.settings.insert_mut(group, settings);
        }
    }
}
