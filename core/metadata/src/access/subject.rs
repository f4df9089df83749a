//! What one user may do, from its permissions and the ACLs together.

use corelog_protocol::{Pattern, Privilege, QualifiedName, Right, Scope, UserId};

use super::acls::{Acls, Verdict, verdict};
use super::rights::allow;
use super::{Need, Resource};

/// Whoever sends a request: a user, or a client of a cluster without logins.
#[derive(Clone, Copy)]
pub(super) struct Subject<'a> {
    pub id: UserId,
    pub name: &'a str,
    pub privileges: &'a [Privilege],
    /// `None` for one that no ACL applies to.
    pub acls: Option<&'a Acls>,
}

impl<'a> Subject<'a> {
    pub fn may(self, need: Need, resource: Resource) -> bool {
        let need = need.on(resource);
        match self.verdict(need, resource) {
            Verdict::Denied => false,
            Verdict::Allowed => true,
            Verdict::Silent => {
                // As in Kafka, creating on the cluster is creating any topic.
                let creates = need == Need::Right(Right::Create) && matches!(resource, Resource::Topic(_));
                allow(self.privileges, need, resource) || (creates && self.may(need, Resource::Cluster))
            }
        }
    }

    pub fn is_denied(self, need: Need, resource: Resource) -> bool {
        self.verdict(need.on(resource), resource) == Verdict::Denied
    }

    /// Whether it would see the resource if nothing were denied.
    pub fn is_shown(self, resource: Resource) -> bool {
        let mut acls = self.acls.into_iter().flat_map(|acls| acls.covering(self.name, resource));
        allow(self.privileges, Need::Any, resource) || acls.any(|acl| verdict(acl, Need::Any) == Verdict::Allowed)
    }

    /// Whether it is sure to see every topic and group of the stream.
    pub fn sees_all_in(self, stream: &str) -> bool {
        !self.acls.is_some_and(|acls| acls.denies_any(self.name)) && self.may(Need::Any, Resource::Stream(stream))
    }

    /// Whether it has the permission `manage` on everything. No denial keeps such a one from lifting denials.
    pub fn is_administrator(self) -> bool {
        self.privileges.contains(&Privilege { right: Right::Manage, scope: Scope::Cluster })
    }

    /// See [`Access::shows_users`](super::Access::shows_users).
    pub fn sees_users(self, right: Right) -> bool {
        let (need, mut narrow) =
            (Need::Right(right), self.privileges.iter().filter(|it| it.scope == Scope::ClusterOnly));
        match self.verdict(need, Resource::Cluster) {
            Verdict::Denied => false,
            Verdict::Allowed => true,
            Verdict::Silent => {
                narrow.any(|it| need.is_met_by(it.right))
                    || allow(self.privileges, Need::Right(Right::Alter), Resource::Cluster)
            }
        }
    }

    pub fn sees_acls(self) -> bool {
        self.is_administrator() || self.sees_users(Right::Describe)
    }

    pub fn may_get_producer_id(self) -> bool {
        let need = Need::Right(Right::Produce);
        let is_open = |scope: &Scope| match scope {
            Scope::Topic { stream, name } => {
                // No topic's name has a star, so only the denial of a prefix covers that one.
                let name = match name {
                    Pattern::Exact(name) => name.clone(),
                    Pattern::Prefix(prefix) => format!("{prefix}*"),
                };
                !self.is_denied(need, Resource::Topic(&QualifiedName { stream: stream.clone(), name }))
            }
            Scope::Cluster | Scope::Stream(_) => true,
            Scope::Group { .. } | Scope::ClusterOnly => false,
        };
        self.may(Need::Right(Right::IdempotentWrite), Resource::Cluster) || self.scopes(need).any(is_open)
    }

    /// Where a permission or an ACL meets the need. A denial may still cover them.
    pub fn scopes(self, need: Need) -> impl Iterator<Item = &'a Scope> {
        let granted = self.privileges.iter().filter(move |it| need.is_met_by(it.right)).map(|it| &it.scope);
        granted.chain(self.acls.into_iter().flat_map(move |acls| acls.allowed_scopes(self.name, need)))
    }

    fn verdict(self, need: Need, resource: Resource) -> Verdict {
        self.acls.map_or(Verdict::Silent, |acls| acls.judge(self.name, need, resource))
    }
}
