//! Messages about the settings of topics and nodes. Settings have Kafka's names, and text for their values.

use serde::{Deserialize, Serialize};

use super::WriteId;
use crate::{NodeId, QualifiedName};

/// What to do with one setting.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum SettingChange {
    /// Returns it to its default.
    Delete,
    /// Gives it this value.
    Set(String),
    /// Adds the items of this comma-separated list that it lacks.
    Append(String),
    /// Takes the items of this list out of it.
    Subtract(String),
}

messages! {
    /// Changes some of a topic's settings, all or none of them.
    pub struct AlterTopic {
        /// Names this write.
        pub write: WriteId,
        /// The topic.
        pub name: QualifiedName,
        /// Whether all settings return to their defaults first.
        pub replace: bool,
        /// Each setting at most once.
        pub changes: Vec<(String, SettingChange)>,
    }

    /// Changes some of the settings that the metadata holds for a node, all or none of them.
    pub struct AlterNode {
        /// Names this write.
        pub write: WriteId,
        /// The node, or `None` for every node that has no value of its own.
        pub node: Option<NodeId>,
        /// Whether all settings return to their defaults first.
        pub replace: bool,
        /// Each setting at most once.
        pub changes: Vec<(String, SettingChange)>,
    }

    /// Asks for all of a topic's settings.
    pub struct DescribeSettings {
        /// The topic.
        pub name: QualifiedName,
    }

    /// A topic's settings.
    pub struct SettingsDescription {
        /// In the order of their names.
        pub settings: Vec<SettingDescription>,
    }

    /// One setting.
    pub struct SettingDescription {
        /// Its name.
        pub name: String,
        /// Its value.
        pub value: String,
        /// Whether it was given that value, and does not merely have its default.
        pub declared: bool,
    }
}
