//! An ACL in Kafka's terms, and in ours.

use corelog_metadata::Access;
use corelog_protocol::{Acl, Pattern, Right, Scope};
use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::protocol::StrBytes;

use super::{Refusal, invalid};
use crate::authorized::operation_of;
use crate::names::text;

// Kafka's numbers for the types of resources, of patterns and of permissions.
const TOPIC: i8 = 2;
const GROUP: i8 = 3;
const CLUSTER: i8 = 4;
pub(super) const LITERAL: i8 = 3;
pub(super) const PREFIXED: i8 = 4;
const DENY: i8 = 2;
pub(super) const ALLOW: i8 = 3;

/// As a host or a user, any. As a literal name, all of its type.
pub(super) const WILDCARD: &str = "*";
const USER_PREFIX: &str = "User:";
const CLUSTER_NAME: &str = "kafka-cluster";

/// The resources of an ACL.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct ResourcePattern<'a> {
    pub kind: i8,
    pub name: &'a str,
    pub pattern: i8,
}

/// Kafka's ACLs name no stream. Those of a user are in its home stream, since its Kafka clients see no other. Those of
/// all users, or of one that does not exist, are in the caller's.
pub(super) struct Streams<'a> {
    pub access: &'a Access,
    pub callers: &'a str,
}

impl Streams<'_> {
    fn of(&self, user: Option<&str>) -> &str {
        user.and_then(|name| self.access.user_named(name)).map_or(self.callers, |user| &user.home)
    }

    /// Whether the caller could have declared it. Any other would seem to be about topics that it is not about.
    pub fn show(&self, acl: &Acl) -> bool {
        match &acl.scope {
            Scope::Topic { stream, .. } | Scope::Group { stream, .. } => stream == self.of(acl.user.as_deref()),
            _ => true,
        }
    }
}

impl<'a> ResourcePattern<'a> {
    pub fn of(acl: &'a Acl) -> Self {
        let (kind, name) = match &acl.scope {
            Scope::Topic { name, .. } => (TOPIC, name),
            Scope::Group { name, .. } => (GROUP, name),
            _ => return Self { kind: CLUSTER, name: CLUSTER_NAME, pattern: LITERAL },
        };
        match name {
            Pattern::Prefix(prefix) if prefix.is_empty() => Self { kind, name: WILDCARD, pattern: LITERAL },
            Pattern::Prefix(name) => Self { kind, name, pattern: PREFIXED },
            Pattern::Exact(name) => Self { kind, name, pattern: LITERAL },
        }
    }
}

/// The user of a principal, which is `None` for all users. Any other type of principal has none.
pub(super) fn user_of(principal: &str) -> Option<Option<&str>> {
    principal.strip_prefix(USER_PREFIX).map(|name| Some(name).filter(|name| *name != WILDCARD))
}

pub(super) fn principal(acl: &Acl) -> StrBytes {
    text(format!("{USER_PREFIX}{}", acl.user.as_deref().unwrap_or(WILDCARD)))
}

pub(super) fn permission_type(acl: &Acl) -> i8 {
    if acl.denies { DENY } else { ALLOW }
}

pub(super) fn read(acl: &AclCreation, streams: &Streams) -> Result<Acl, Refusal> {
    let user =
        user_of(&acl.principal).ok_or_else(|| invalid("the principal is not a user; write it as `User:NAME`"))?;
    if ![ALLOW, DENY].contains(&acl.permission_type) {
        return Err(invalid("a new ACL must allow or deny; choose one"));
    }
    if acl.host.as_str() != WILDCARD {
        return Err(invalid("an ACL cannot depend on the client's host; give the host `*`, and use a firewall"));
    }
    let Some(right) = Right::ALL.into_iter().find(|right| operation_of(*right) == acl.operation) else {
        let fault = format!("an ACL cannot have operation {}", acl.operation);
        return Err(invalid(format!("{fault}; leave out those of brokers, delegation tokens and transactions")));
    };
    let name = match (acl.resource_pattern_type, acl.resource_name.as_str()) {
        (_, "") => return Err(invalid("the resource has no name; give one, or the literal name `*` for all")),
        (LITERAL, WILDCARD) => Pattern::Prefix(String::new()),
        (LITERAL, name) => Pattern::Exact(name.to_owned()),
        (PREFIXED, prefix) => Pattern::Prefix(prefix.to_owned()),
        _ => return Err(invalid("the pattern type of a new ACL must be literal or prefixed; choose one")),
    };
    let stream = streams.of(user).to_owned();
    let scope = match acl.resource_type {
        TOPIC => Scope::Topic { stream, name },
        GROUP => Scope::Group { stream, name },
        CLUSTER if matches!(&name, Pattern::Exact(name) if name == CLUSTER_NAME) => Scope::ClusterOnly,
        CLUSTER => return Err(invalid(format!("the cluster has one name; give `{CLUSTER_NAME}`, as a literal"))),
        _ => return Err(invalid("only topics, groups and the cluster have ACLs; leave this resource out")),
    };
    let acl = Acl { user: user.map(str::to_owned), scope, right, denies: acl.permission_type == DENY };
    acl.check().map(|()| acl).map_err(invalid)
}
