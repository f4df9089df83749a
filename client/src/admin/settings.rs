//! A topic's settings, by their names in Kafka.

use corelog_protocol::messages::{AlterTopic, DescribeSettings, SettingChange, SettingDescription};

use crate::{Client, Result};

/// One of a topic's settings.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TopicSetting {
    /// Its name.
    pub name: String,
    /// Its value.
    pub value: String,
    /// Whether the topic was given that value, and does not merely have the default.
    pub declared: bool,
}

impl Client {
    /// All of a topic's settings, by name.
    pub async fn topic_settings(&self, topic: &str) -> Result<Vec<TopicSetting>> {
        let described = self.call(DescribeSettings { name: topic.parse()? }).await?.settings;
        let setting = |SettingDescription { name, value, declared }| TopicSetting { name, value, declared };
        Ok(described.into_iter().map(setting).collect())
    }

    /// Changes some of a topic's settings, all or none of them. `None` returns one to its default.
    pub async fn alter_topic_settings(&self, topic: &str, changes: &[(&str, Option<&str>)]) -> Result<()> {
        let change = |&(name, value): &(&str, Option<&str>)| {
            (name.to_owned(), value.map_or(SettingChange::Delete, |value| SettingChange::Set(value.to_owned())))
        };
        let (name, changes) = (topic.parse()?, changes.iter().map(change).collect());
        self.write(|write| AlterTopic { write, name, replace: false, changes }).await.map(drop)
    }
}
