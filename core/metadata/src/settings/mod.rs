//! Settings by Kafka's names: the tables that define them, and the values that have been declared.

mod definition;
mod node;
mod topic_table;

use std::collections::{BTreeMap, BTreeSet};

use corelog_protocol::limits::NAME_LENGTH;
use corelog_protocol::messages::SettingChange;

pub use self::definition::{Definition, Values};
pub use self::node::{NODE_SETTINGS, NodeSettings};
pub use self::topic_table::*;
use crate::Result;

/// Names and values, as messages and snapshots hold them.
pub type Pairs = Vec<(String, String)>;

/// The settings of one table that have been given values. Each value is valid, and in its normal spelling.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Declared(BTreeMap<&'static str, String>);

impl Declared {
    /// The value that a setting has been given.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    /// The same for a whole number.
    pub fn number(&self, name: &str) -> Option<i64> {
        self.get(name)?.parse().ok()
    }

    /// Each name and its value, in the order of names.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&'static str, &str)> {
        self.0.iter().map(|(name, value)| (*name, value.as_str()))
    }

    /// Makes the changes to settings of `table`. After an error, some of them may have been made.
    pub fn change(&mut self, table: &'static [Definition], changes: &[(String, SettingChange)]) -> Result<()> {
        let mut named = BTreeSet::new();
        for (name, change) in changes {
            let Some(definition) = table.iter().find(|definition| definition.name == name) else {
                let name = &name[..name.floor_char_boundary(NAME_LENGTH)];
                refuse!(InvalidSetting, "no setting {name:?} can be changed here; check its name");
            };
            if !named.insert(definition.name) {
                refuse!(InvalidArgument, "{name} is named twice; name it once");
            }
            match definition.changed(self.get(name), change)? {
                Some(value) => self.0.insert(definition.name, value),
                None => self.0.remove(definition.name),
            };
        }
        Ok(())
    }

    pub(crate) fn remove(&mut self, name: &str) {
        self.0.remove(name);
    }

    pub(crate) fn pairs(&self) -> Pairs {
        self.iter().map(|(name, value)| (name.to_owned(), value.to_owned())).collect()
    }
}

/// The changes that give settings these values.
pub(crate) fn setting_all(pairs: &[(String, String)]) -> Vec<(String, SettingChange)> {
    pairs.iter().map(|(name, value)| (name.clone(), SettingChange::Set(value.clone()))).collect()
}
