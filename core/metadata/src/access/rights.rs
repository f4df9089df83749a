//! Whether privileges cover a resource.

use std::fmt;

use corelog_protocol::{Privilege, QualifiedName, Right, Scope};

pub(super) static EVERYTHING: [Privilege; 1] = [Privilege { right: Right::Manage, scope: Scope::Cluster }];

/// What a user must hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    /// Any right that lets its holder see and describe.
    Any,
    /// This right, or one that includes it.
    Right(Right),
}

/// What a right is needed on. The resource need not exist.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resource<'a> {
    /// The cluster as a whole.
    Cluster,
    /// A stream as a whole.
    Stream(&'a str),
    /// A topic.
    Topic(&'a QualifiedName),
    /// A consumer group.
    Group(&'a QualifiedName),
}

impl Need {
    /// As in Kafka, altering the cluster is managing it.
    pub(super) fn on(self, resource: Resource) -> Self {
        if (self, resource) == (Self::Right(Right::Manage), Resource::Cluster) {
            Self::Right(Right::Alter)
        } else {
            self
        }
    }

    pub(super) fn is_met_by(self, held: Right) -> bool {
        use Right::*;
        match self {
            Self::Any | Self::Right(Describe) => {
                !matches!(held, Create | AlterConfigs | DescribeConfigs | IdempotentWrite)
            }
            Self::Right(DescribeConfigs) => !matches!(held, Create | IdempotentWrite),
            Self::Right(right) => held == right || held == Manage,
        }
    }
}

impl Resource<'_> {
    fn lies_in(self, scope: &Scope) -> bool {
        match (scope, self) {
            (Scope::Cluster, _) | (Scope::ClusterOnly, Self::Cluster) => true,
            (Scope::Stream(streams), Self::Stream(stream)) => streams.matches(stream),
            (Scope::Stream(streams), Self::Topic(it) | Self::Group(it)) => streams.matches(&it.stream),
            (Scope::Topic { stream, name }, Self::Topic(it)) | (Scope::Group { stream, name }, Self::Group(it)) => {
                *stream == it.stream && name.matches(&it.name)
            }
            (Scope::ClusterOnly | Scope::Stream(_) | Scope::Topic { .. } | Scope::Group { .. }, _) => false,
        }
    }
}

pub(super) fn allow(privileges: &[Privilege], need: Need, resource: Resource) -> bool {
    privileges.iter().any(|privilege| need.is_met_by(privilege.right) && resource.lies_in(&privilege.scope))
}

impl fmt::Display for Need {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Any => f.write_str("a permission"),
            Self::Right(right) if *right > Right::Describe => write!(f, "the permission `{right}` or `manage`"),
            Self::Right(right) => write!(f, "the permission `{right}`"),
        }
    }
}

impl fmt::Display for Resource<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cluster => f.write_str("the cluster"),
            Self::Stream(name) => write!(f, "stream `{name}`"),
            Self::Topic(name) => write!(f, "topic `{name}`"),
            Self::Group(name) => write!(f, "consumer group `{name}`"),
        }
    }
}
