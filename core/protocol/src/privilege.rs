//! What a user may do, and to what.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::messages::FORMAT_2;
use crate::{DEFAULT_STREAM, ErrorCode, ServerError, check_group_name, check_name};

/// A right within a scope.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Privilege {
    /// What may be done.
    pub right: Right,
    /// To what.
    pub scope: Scope,
}

/// What may be done. The first four also let their holder list and describe what they cover.
///
/// The others are the narrow parts of `Manage` that Kafka's ACLs have.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Right {
    /// Writing records.
    Produce,
    /// Reading records, and taking part in consumer groups.
    Consume,
    /// Creating, changing and deleting. It includes the others.
    Manage,
    /// Nothing but listing and describing, for monitoring.
    Describe,
    /// Creating topics.
    Create,
    /// Deleting topics, their records and consumer groups. It includes `Describe`.
    Delete,
    /// Adding partitions. On the cluster: managing users, permissions and nodes. It includes `Describe`.
    Alter,
    /// Changing settings. On the cluster: nodes' settings and users' rates.
    AlterConfigs,
    /// Reading settings.
    DescribeConfigs,
    /// On the cluster: getting a producer id, as `Produce` on any topic also allows.
    IdempotentWrite,
}

/// What a right covers, whether or not it exists yet.
///
/// It is written `cluster`, `cluster-only`, `stream:shop`, `topic:shop/orders` or `group:billing`. A final `*` makes a
/// prefix.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Scope {
    /// Everything.
    Cluster,
    /// Streams, with their topics and consumer groups.
    Stream(Pattern),
    /// Topics of one stream.
    Topic {
        /// The stream.
        stream: String,
        /// The topics.
        name: Pattern,
    },
    /// Consumer groups of one stream.
    Group {
        /// The stream.
        stream: String,
        /// The groups.
        name: Pattern,
    },
    /// The cluster as in Kafka's ACLs: its nodes, its users and creating topics, but no topic or group that it has.
    ClusterOnly,
}

/// One name, or many.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Pattern {
    /// This name.
    Exact(String),
    /// Every name that starts with this, which may be empty.
    Prefix(String),
}

impl Privilege {
    /// The first format that can hold it.
    pub(crate) fn format(&self) -> u16 {
        let has_wide_name = matches!(&self.scope, Scope::Group { name, .. } if name.check().is_err());
        if self.right > Right::Describe || self.scope == Scope::ClusterOnly || has_wide_name { FORMAT_2 } else { 1 }
    }
}

impl Right {
    /// Every right.
    pub const ALL: [Self; 10] = {
        use Right::*;
        [Describe, Produce, Consume, Manage, Create, Delete, Alter, AlterConfigs, DescribeConfigs, IdempotentWrite]
    };
}

impl Pattern {
    /// Whether `name` is among them.
    pub fn matches(&self, name: &str) -> bool {
        match self {
            Self::Exact(exact) => name == exact,
            Self::Prefix(prefix) => name.starts_with(prefix),
        }
    }

    fn parse(text: &str) -> Self {
        text.strip_suffix('*').map_or_else(|| Self::Exact(text.to_owned()), |prefix| Self::Prefix(prefix.to_owned()))
    }

    fn check(&self) -> Result<(), ServerError> {
        match self {
            // None of these is a name, but names start with each.
            Self::Prefix(prefix) if matches!(prefix.as_str(), "" | "." | "..") => Ok(()),
            Self::Exact(name) | Self::Prefix(name) => check_name(name),
        }
    }

    fn check_groups(&self) -> Result<(), ServerError> {
        match self {
            Self::Prefix(prefix) if prefix.is_empty() => Ok(()),
            // It would be shown, granted again and revoked as a prefix.
            Self::Exact(name) if name.ends_with('*') => {
                Err(invalid(format!("a permission cannot name the one group {name:?}; use that as a prefix")))
            }
            Self::Exact(name) | Self::Prefix(name) => check_group_name(name),
        }
    }
}

impl Scope {
    /// Refuses a scope that no name can match. One that came from a socket is unchecked until this has passed.
    pub fn check(&self) -> Result<(), ServerError> {
        match self {
            Self::Cluster | Self::ClusterOnly => Ok(()),
            Self::Stream(name) => name.check(),
            Self::Topic { stream, name } => check_name(stream).and(name.check()),
            Self::Group { stream, name } => check_name(stream).and(name.check_groups()),
        }
    }
}

impl FromStr for Right {
    type Err = ServerError;

    fn from_str(text: &str) -> Result<Self, ServerError> {
        Self::ALL
            .into_iter()
            .find(|right| right.to_string() == text)
            .ok_or_else(|| invalid(format!("{text:?} is not a permission; write describe, produce, consume or manage")))
    }
}

impl FromStr for Scope {
    type Err = ServerError;

    fn from_str(text: &str) -> Result<Self, ServerError> {
        let qualified = |text: &str| {
            let (stream, name) = text.split_once('/').unwrap_or((DEFAULT_STREAM, text));
            (stream.to_owned(), Pattern::parse(name))
        };
        let scope = match text.split_once(':').map(|(kind, rest)| (kind, rest, qualified(rest))) {
            None if text == "cluster" => Self::Cluster,
            None if text == "cluster-only" => Self::ClusterOnly,
            Some(("stream", name, _)) => Self::Stream(Pattern::parse(name)),
            Some(("topic", _, (stream, name))) => Self::Topic { stream, name },
            Some(("group", _, (stream, name))) => Self::Group { stream, name },
            _ => {
                let remedy = "write cluster, stream:NAME, topic:NAME or group:NAME";
                return Err(invalid(format!("{text:?} is not a scope; {remedy}")));
            }
        };
        scope.check().map(|()| scope)
    }
}

fn invalid(message: String) -> ServerError {
    ServerError::new(ErrorCode::InvalidArgument, message)
}

impl fmt::Display for Privilege {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} on {}", self.right, self.scope)
    }
}

impl fmt::Display for Right {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Produce => "produce",
            Self::Consume => "consume",
            Self::Manage => "manage",
            Self::Describe => "describe",
            Self::Create => "create",
            Self::Delete => "delete",
            Self::Alter => "alter",
            Self::AlterConfigs => "alter-configs",
            Self::DescribeConfigs => "describe-configs",
            Self::IdempotentWrite => "idempotent-write",
        })
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (kind, stream, name) = match self {
            Self::Cluster => return f.write_str("cluster"),
            Self::ClusterOnly => return f.write_str("cluster-only"),
            Self::Stream(name) => return write!(f, "stream:{name}"),
            Self::Topic { stream, name } => ("topic", stream, name),
            Self::Group { stream, name } => ("group", stream, name),
        };
        let is_bare = stream == DEFAULT_STREAM && !name.to_string().contains('/');
        if is_bare { write!(f, "{kind}:{name}") } else { write!(f, "{kind}:{stream}/{name}") }
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exact(name) => f.write_str(name),
            Self::Prefix(prefix) => write!(f, "{prefix}*"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_scope_reads_back_as_written() {
        for text in ["cluster", "stream:shop", "stream:*", "topic:orders", "topic:shop/orders-*", "group:shop/*"] {
            assert_eq!(text.parse::<Scope>().unwrap().to_string(), text);
        }
        for text in ["group:$Default", "group:shop::*", "group:default/team/app", "group:shop/Order Service"] {
            assert_eq!(text.parse::<Scope>().unwrap().to_string(), text);
        }
    }

    #[test]
    fn a_star_stands_only_at_the_end_of_a_scope() {
        for text in ["", "*", "cluster:a", "topic:", "topic:*/a", "topic:a*b", "stream:a/b", "group:*/a", "user:a"] {
            assert!(text.parse::<Scope>().is_err(), "{text}");
        }
    }
}
