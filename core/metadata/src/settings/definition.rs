//! What one setting may be, by the rules with which Kafka reads it.

use std::collections::BTreeSet;

use corelog_protocol::messages::SettingChange;

use crate::Result;

/// The longest value, as in Kafka.
const VALUE_BYTES: usize = i16::MAX as usize;

/// A row of a table of settings.
#[derive(Debug)]
pub struct Definition {
    /// Its name.
    pub name: &'static str,
    /// What it may be.
    pub values: Values,
    /// What it is unless it is declared. Without a default, it is shown only where it is declared.
    pub default: Option<&'static str>,
    /// What it does here.
    pub about: &'static str,
}

/// The values of a setting. Bounds are inclusive.
#[derive(Clone, Copy, Debug)]
pub enum Values {
    /// `true` or `false`, in any case.
    Boolean,
    /// A number of 32 bits between these.
    Int(i32, i32),
    /// A number of 64 bits from this one on.
    Long(i64),
    /// A fraction from 0 to 1.
    Ratio,
    /// One of these words.
    OneOf(&'static [&'static str]),
    /// A comma-separated list of these words.
    ListOf(&'static [&'static str]),
    /// A comma-separated list of `partition:node`, or `*` for all.
    Replicas,
}

impl Definition {
    /// A row with a default.
    pub const fn new(name: &'static str, values: Values, default: &'static str, about: &'static str) -> Self {
        Self { name, values, default: Some(default), about }
    }

    /// What is declared after a change, if `present` was before it.
    pub(super) fn changed(&self, present: Option<&str>, change: &SettingChange) -> Result<Option<String>> {
        let (name, held) = (self.name, || items(present.or(self.default).unwrap_or_default()));
        let (SettingChange::Set(given) | SettingChange::Append(given) | SettingChange::Subtract(given)) = change else {
            return Ok(None);
        };
        let value = match change {
            _ if given.len() > VALUE_BYTES => given.clone(),
            SettingChange::Set(_) => given.trim().to_owned(),
            _ if !matches!(self.values, Values::ListOf(_) | Values::Replicas) => {
                refuse!(InvalidSetting, "{name} is not a list; set it or delete it")
            }
            SettingChange::Append(_) => join_distinct(held().chain(items(given))),
            _ => {
                let gone: BTreeSet<_> = items(given).collect();
                join_distinct(held().filter(|item| !gone.contains(item)))
            }
        };
        if value.len() > VALUE_BYTES {
            refuse!(InvalidSetting, "the value of {name} passes the limit of {VALUE_BYTES} bytes; give a shorter one");
        }
        match self.values.normalize(&value) {
            Some(value) => Ok(Some(value)),
            None => {
                let shown = &value[..value.floor_char_boundary(100)];
                refuse!(InvalidSetting, "{name} cannot be {shown:?}; give {}", self.values.describe())
            }
        }
    }
}

impl Values {
    /// A valid value, spelled as Kafka reads it back.
    fn normalize(self, value: &str) -> Option<String> {
        match self {
            Self::Boolean => ["true", "false"].into_iter().find(|it| it.eq_ignore_ascii_case(value)).map(String::from),
            Self::Int(least, most) => {
                value.parse::<i32>().ok().filter(|it| (least..=most).contains(it)).map(|it| it.to_string())
            }
            Self::Long(least) => value.parse::<i64>().ok().filter(|it| *it >= least).map(|it| it.to_string()),
            Self::Ratio => value.parse::<f64>().ok().filter(|it| (0.0..=1.0).contains(it)).map(spell_ratio),
            Self::OneOf(words) => words.contains(&value).then(|| value.to_owned()),
            Self::ListOf(words) => items(value).all(|item| words.contains(&item)).then(|| join_distinct(items(value))),
            Self::Replicas => {
                let is_number = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit()) && !text.is_empty();
                let is_replica = |item: &str| item.split_once(':').is_some_and(|(a, b)| is_number(a) && is_number(b));
                let is_valid = value == "*" || items(value).all(|item| item.is_empty() || is_replica(item));
                is_valid.then(|| join_distinct(items(value)))
            }
        }
    }

    fn describe(self) -> String {
        match self {
            Self::Boolean => "true or false".to_owned(),
            Self::Int(least, most) => format!("a whole number from {least} to {most}"),
            Self::Long(i64::MIN) => "a whole number".to_owned(),
            Self::Long(least) => format!("a whole number from {least} on"),
            Self::Ratio => "a number from 0 to 1".to_owned(),
            Self::OneOf(words) => format!("one of {}", words.join(", ")),
            Self::ListOf(words) => format!("a list of {}", words.join(" and ")),
            Self::Replicas => "a list of PARTITION:NODE, or *".to_owned(),
        }
    }
}

fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim).filter(move |_| !list.trim().is_empty())
}

fn join_distinct<'a>(items: impl Iterator<Item = &'a str>) -> String {
    let mut seen = BTreeSet::new();
    items.filter(|item| seen.insert(*item)).collect::<Vec<_>>().join(",")
}

/// As Java prints a double.
fn spell_ratio(ratio: f64) -> String {
    let scientific = format!("{ratio:E}");
    match ratio {
        0.0 | 0.001.. => format!("{ratio:?}"),
        _ if scientific.contains('.') => scientific,
        _ => scientific.replace('E', ".0E"),
    }
}
