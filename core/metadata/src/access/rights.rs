//! Whether privileges cover a resource.

use std::fmt;

use corelog_protocol::{Privilege, QualifiedName, Right, Scope};

pub(super) static EVERYTHING: [Privilege; 1] = [Privilege { right: Right::Manage, scope: Scope::Cluster }];

/// What a user must hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    /// Any right. That is enough to see and to describe.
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
    pub(super) fn is_met_by(self, right: Right) -> bool {
        self == Self::Any || self == Self::Right(right) || right == Right::Manage
    }
}

impl Resource<'_> {
    fn lies_in(self, scope: &Scope) -> bool {
        match (scope, self) {
            (Scope::Cluster, _) => true,
            (Scope::Stream(streams), Self::Stream(stream)) => streams.matches(stream),
            (Scope::Stream(streams), Self::Topic(it) | Self::Group(it)) => streams.matches(&it.stream),
            (Scope::Topic { stream, name }, Self::Topic(it)) | (Scope::Group { stream, name }, Self::Group(it)) => {
                *stream == it.stream && name.matches(&it.name)
            }
            (Scope::Stream(_) | Scope::Topic { .. } | Scope::Group { .. }, _) => false,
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
