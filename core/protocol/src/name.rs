//! The names of streams, topics and consumer groups.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{ErrorCode, ServerError, limits};

/// The stream that always exists.
pub const DEFAULT_STREAM: &str = "default";

/// Refuses a name that is not 1 to 249 of `A-Z a-z 0-9 . _ -`, or that is `.` or `..`.
pub fn check_name(name: &str) -> Result<(), ServerError> {
    let stray = name.chars().find(|c| !c.is_ascii_alphanumeric() && !matches!(c, '.' | '_' | '-'));
    let fault = if name.is_empty() {
        "the name is empty".to_owned()
    } else if name.len() > limits::NAME_LENGTH {
        format!("the name is {} bytes long", name.len())
    } else if let Some(stray) = stray {
        format!("the name {name:?} holds {stray:?}")
    } else if matches!(name, "." | "..") {
        format!("the name {name:?} is reserved")
    } else {
        return Ok(());
    };
    let rule = format!("a name is at most {} of A-Z a-z 0-9 . _ - and is not `.` or `..`", limits::NAME_LENGTH);
    Err(ServerError::new(ErrorCode::InvalidName, format!("{fault}; {rule}")))
}

/// Refuses a consumer group's name that is empty or too long. It may be any text, so escape it where it is shown.
pub fn check_group_name(name: &str) -> Result<(), ServerError> {
    let (length, limit) = (name.len(), limits::GROUP_NAME_BYTES);
    if (1..=limit).contains(&length) {
        return Ok(());
    }
    let fault = format!("the consumer group's name is {length} bytes long; choose one of 1 to {limit}");
    Err(ServerError::new(ErrorCode::InvalidName, fault))
}

/// A topic or a consumer group, written `name` in the default stream and `stream/name` in any other. A group's name
/// that holds a slash is always written with its stream.
///
/// One that came from a socket is unchecked until [`QualifiedName::check`] or [`QualifiedName::check_group`] has passed.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct QualifiedName {
    /// The stream.
    pub stream: String,
    /// The name within the stream.
    pub name: String,
}

impl QualifiedName {
    /// Applies [`check_name`] to both parts.
    pub fn check(&self) -> Result<(), ServerError> {
        check_name(&self.stream)?;
        check_name(&self.name)
    }

    /// The same for a consumer group.
    pub fn check_group(&self) -> Result<(), ServerError> {
        check_name(&self.stream)?;
        check_group_name(&self.name)
    }

    /// Reads a consumer group's name. What precedes the first slash is the stream, if a stream can have that name.
    pub fn parse_group(text: &str) -> Result<Self, ServerError> {
        let parts = text.split_once('/').filter(|(stream, _)| check_name(stream).is_ok());
        let (stream, name) = parts.unwrap_or((DEFAULT_STREAM, text));
        check_group_name(name).map(|()| Self { stream: stream.to_owned(), name: name.to_owned() })
    }
}

impl FromStr for QualifiedName {
    type Err = ServerError;

    fn from_str(text: &str) -> Result<Self, ServerError> {
        let (stream, name) = text.split_once('/').unwrap_or((DEFAULT_STREAM, text));
        let name = Self { stream: stream.to_owned(), name: name.to_owned() };
        name.check()?;
        Ok(name)
    }
}

impl fmt::Display for QualifiedName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.stream == DEFAULT_STREAM && !self.name.contains('/') {
            f.write_str(&self.name)
        } else {
            write!(f, "{}/{}", self.stream, self.name)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_reads_back_as_written() {
        for text in ["orders", "shop/orders.v2", &"x".repeat(249)] {
            assert_eq!(text.parse::<QualifiedName>().unwrap().to_string(), text);
        }
        assert_eq!("default/orders".parse::<QualifiedName>(), "orders".parse());
    }

    #[test]
    fn a_groups_name_may_be_any_text_and_reads_back() {
        for name in ["$Default", "shop::reader", "team/app", "/", "Order Service", "gr\u{f6}\u{df}e", "a\n", "."] {
            for stream in [DEFAULT_STREAM, "shop"] {
                let group = QualifiedName { stream: stream.into(), name: name.into() };
                assert_eq!(QualifiedName::parse_group(&group.to_string()), Ok(group));
            }
        }
        assert_eq!(QualifiedName::parse_group("a b/c").unwrap().name, "a b/c");
        for text in ["", "shop/", &"x".repeat(1025)] {
            assert_eq!(QualifiedName::parse_group(text).unwrap_err().code, ErrorCode::InvalidName);
        }
    }

    #[test]
    fn a_bad_name_is_refused_with_the_rule_and_without_control_characters() {
        for text in ["", "/a", "a/", "a/b/c", ".", "../a", "caf\u{e9}", "a\u{1b}[2J", &"x".repeat(250)] {
            let error = text.parse::<QualifiedName>().unwrap_err();
            assert_eq!(error.code, ErrorCode::InvalidName);
            assert!(error.message.contains("at most 249") && !error.message.contains('\u{1b}'), "{error}");
        }
    }
}
