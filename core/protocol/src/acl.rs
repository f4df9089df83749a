//! Kafka's access control lists, which allow and deny beside the users' permissions.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::frame::Body;
use crate::{ErrorCode, ROOT_USER, Right, Scope, ServerError, check_name};

/// What ACLs call every client of a cluster without logins.
pub const ANONYMOUS_USER: &str = "ANONYMOUS";

/// One ACL binding. It holds for clients from any host.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Acl {
    /// The user, who need not exist. `None` is every user.
    pub user: Option<String>,
    /// Topics, consumer groups, or [`Scope::ClusterOnly`].
    pub scope: Scope,
    /// Kafka's operation. `Manage` is its `All`.
    pub right: Right,
    /// Whether it denies that, whatever allows it. Otherwise it allows it.
    pub denies: bool,
}

impl Body for Acl {}

impl Acl {
    /// Refuses an ACL that could not be enforced. One that came from a socket is unchecked until this has passed.
    pub fn check(&self) -> Result<(), ServerError> {
        self.user.as_deref().map(check_name).transpose()?;
        let fault = match self.scope {
            Scope::Cluster | Scope::Stream(_) => "an ACL is on topics, groups or `cluster-only`; grant a permission",
            _ if self.denies && self.user.as_deref() == Some(ROOT_USER) => {
                "root always may do everything; create another user to restrict"
            }
            _ => return self.scope.check(),
        };
        Err(ServerError::new(ErrorCode::InvalidArgument, fault))
    }
}

impl fmt::Display for Acl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (effect, user) = (if self.denies { "deny" } else { "allow" }, self.user.as_deref().unwrap_or("*"));
        write!(f, "{effect} {user} {} on {}", self.right, self.scope)
    }
}
