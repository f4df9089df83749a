//! One ACL as one privilege, and the other way round.
//!
//! The names in a user's ACLs are those of its home stream, since its Kafka clients see no other.

use corelog_metadata::User;
use corelog_protocol::{Pattern, Privilege, Right, Scope, UserId, check_name};
use kafka_protocol::messages::create_acls_request::AclCreation;

use super::{Refusal, invalid, refusal};
use crate::authorized::{ON_CLUSTER, ON_GROUPS, ON_TOPICS, operation_of};

// Kafka's numbers for the types of resources, of patterns and of permissions.
const TOPIC: i8 = 2;
const GROUP: i8 = 3;
const CLUSTER: i8 = 4;
pub(super) const LITERAL: i8 = 3;
pub(super) const PREFIXED: i8 = 4;
pub(super) const ALLOW: i8 = 3;

/// As a host, any. As a literal name, all of its type.
pub(super) const WILDCARD: &str = "*";
pub(super) const USER_PREFIX: &str = "User:";
const CLUSTER_NAME: &str = "kafka-cluster";

/// The resources of an ACL.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct ResourcePattern<'a> {
    pub kind: i8,
    pub name: &'a str,
    pub pattern: i8,
}

/// An ACL that allows something from any host.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Binding<'a> {
    pub resource: ResourcePattern<'a>,
    pub user: &'a str,
    pub operation: i8,
}

const ALL_TOPICS: ResourcePattern = ResourcePattern { kind: TOPIC, name: WILDCARD, pattern: LITERAL };
const ALL_GROUPS: ResourcePattern = ResourcePattern { kind: GROUP, ..ALL_TOPICS };
const THE_CLUSTER: ResourcePattern = ResourcePattern { kind: CLUSTER, name: CLUSTER_NAME, pattern: LITERAL };

/// The user that an ACL is for.
pub(super) fn user_of(acl: &AclCreation) -> Result<&str, Refusal> {
    match acl.principal.strip_prefix(USER_PREFIX) {
        None => Err(invalid("the principal is not a user; write it as `User:NAME`")),
        Some(WILDCARD) => Err(invalid("a permission cannot be given to all users at once; name each user")),
        Some(name) => check_name(name).map(|()| name).map_err(refusal),
    }
}

/// The privilege that allows just what the ACL does.
pub(super) fn privilege_of(acl: &AclCreation, stream: &str) -> Result<Privilege, Refusal> {
    if acl.permission_type != ALLOW {
        return Err(invalid("permissions only add up, so an ACL cannot deny; allow less instead"));
    }
    if acl.host.as_str() != WILDCARD {
        return Err(invalid("a permission cannot depend on the client's host; allow the host `*`, and use a firewall"));
    }
    let Some(right) = Right::ALL.into_iter().find(|right| operation_of(*right) == acl.operation) else {
        let fault = format!("no permission matches operation {}", acl.operation);
        return Err(invalid(format!("{fault}; leave out those of brokers, delegation tokens and transactions")));
    };
    let name = match (acl.resource_pattern_type, acl.resource_name.as_str()) {
        (_, "") => return Err(invalid("the resource has no name; give one, or the literal name `*` for all")),
        (LITERAL, WILDCARD) => Pattern::Prefix(String::new()),
        (LITERAL, name) => Pattern::Exact(name.to_owned()),
        (PREFIXED, prefix) => Pattern::Prefix(prefix.to_owned()),
        _ => return Err(invalid("the pattern type of a new ACL must be literal or prefixed; choose one")),
    };
    let scope = match acl.resource_type {
        TOPIC => Scope::Topic { stream: stream.to_owned(), name },
        GROUP => Scope::Group { stream: stream.to_owned(), name },
        CLUSTER if matches!(&name, Pattern::Exact(name) if name == CLUSTER_NAME) => Scope::ClusterOnly,
        CLUSTER => return Err(invalid(format!("the cluster has one name; give `{CLUSTER_NAME}`, as a literal"))),
        _ => return Err(invalid("only topics, groups and the cluster have permissions; leave this resource out")),
    };
    scope.check().map_err(refusal)?;
    Ok(Privilege { right, scope })
}

/// Whether a privilege is more than one ACL can say.
pub(super) fn is_wide(privilege: &Privilege) -> bool {
    matches!(privilege.scope, Scope::Cluster | Scope::Stream(_))
}

/// A user's ACLs, each with the privilege that it comes from. Root has none, like Kafka's super users.
pub(super) fn bindings_of(user: &User) -> impl Iterator<Item = (Binding<'_>, &Privilege)> {
    user.privileges().iter().filter(|_| user.id != UserId::ROOT).flat_map(move |privilege| {
        let operation = operation_of(privilege.right);
        let resources = resources_of(privilege, &user.home).into_iter().flatten();
        resources.map(move |resource| (Binding { resource, user: &user.name, operation }, privilege))
    })
}

fn resources_of<'a>(Privilege { right, scope }: &'a Privilege, home: &str) -> [Option<ResourcePattern<'a>>; 3] {
    let named = |kind, name: &'a Pattern| match name {
        Pattern::Prefix(prefix) if prefix.is_empty() => ResourcePattern { kind, ..ALL_TOPICS },
        Pattern::Prefix(name) => ResourcePattern { kind, name, pattern: PREFIXED },
        Pattern::Exact(name) => ResourcePattern { kind, name, pattern: LITERAL },
    };
    let part = |resource, known: &[Right]| (*right == Right::Manage || known.contains(right)).then_some(resource);
    let (topics, groups) = (part(ALL_TOPICS, ON_TOPICS), part(ALL_GROUPS, ON_GROUPS));
    match scope {
        Scope::Topic { stream, name } if stream == home => [Some(named(TOPIC, name)), None, None],
        Scope::Group { stream, name } if stream == home => [Some(named(GROUP, name)), None, None],
        Scope::ClusterOnly => [Some(THE_CLUSTER), None, None],
        Scope::Stream(streams) if streams.matches(home) => [topics, groups, None],
        Scope::Cluster => [topics, groups, part(THE_CLUSTER, ON_CLUSTER)],
        Scope::Topic { .. } | Scope::Group { .. } | Scope::Stream(_) => [None; 3],
    }
}
