//! A topic's settings.

use std::collections::BTreeMap;

use corelog_protocol::messages::{Retention, Setting};

use crate::Result;

/// The settings that a topic has been given, by their tags.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Settings(BTreeMap<Setting, u64>);

impl Settings {
    /// The value of a setting, unless it has its default.
    pub fn get(&self, setting: Setting) -> Option<u64> {
        self.0.get(&setting).copied()
    }

    /// Which records the topic keeps.
    pub fn retention(&self) -> Retention {
        Retention { age: self.get(Setting::RETENTION_AGE), bytes: self.get(Setting::RETENTION_BYTES) }
    }

    pub(super) fn check(&self) -> Result<()> {
        self.0.iter().try_for_each(|(setting, value)| check(*setting, Some(*value)))
    }

    pub(super) fn set(&mut self, setting: Setting, value: Option<u64>) {
        match value {
            Some(value) => self.0.insert(setting, value),
            None => self.0.remove(&setting),
        };
    }
}

impl From<Retention> for Settings {
    fn from(Retention { age, bytes }: Retention) -> Self {
        let mut settings = Self::default();
        settings.set(Setting::RETENTION_AGE, age);
        settings.set(Setting::RETENTION_BYTES, bytes);
        settings
    }
}

/// The table of settings, with the values that each may have.
pub(super) fn check(setting: Setting, value: Option<u64>) -> Result<()> {
    match (setting, value) {
        (Setting::RETENTION_AGE | Setting::RETENTION_BYTES, Some(0)) => {
            refuse!(InvalidArgument, "a retention of 0 would delete each record at once; give more, or purge the topic")
        }
        (Setting::RETENTION_AGE | Setting::RETENTION_BYTES, _) => Ok(()),
        (Setting { tag }, _) => refuse!(InvalidArgument, "this release has no topic setting {tag}; upgrade the nodes"),
    }
}
