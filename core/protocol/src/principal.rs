//! Who sends a request.

use serde::{Deserialize, Serialize};

use crate::{Revision, Timestamp, UserId};

/// The name of the user that may do everything, and that cannot be deleted or locked.
pub const ROOT_USER: &str = "root";

/// A user, and what it logged in with. It travels with each of its calls, also between nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Principal {
    /// The user.
    pub user: UserId,
    /// The login lasts as long as this does.
    pub proof: Proof,
}

/// The credential that a login was made with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Proof {
    /// Being a node, or a client of a cluster without authentication.
    Node,
    /// The user's password.
    Password {
        /// The revision that set it.
        since: Revision,
    },
    /// One of the user's tokens.
    Token {
        /// The revision that created it.
        since: Revision,
        /// When it ends.
        expires: Timestamp,
    },
}

impl Principal {
    /// The nodes themselves, and every client of a cluster without authentication.
    pub const NODE: Self = Self { user: UserId::NODE, proof: Proof::Node };

    /// When the login ends by itself.
    pub fn expires(self) -> Option<Timestamp> {
        if let Proof::Token { expires, .. } = self.proof { Some(expires) } else { None }
    }
}

impl UserId {
    /// The user of [`Principal::NODE`].
    pub const NODE: Self = Self(0);
    /// The user named [`ROOT_USER`].
    pub const ROOT: Self = Self(1);
}
