//! Messages about logging in.

use serde::{Deserialize, Serialize};

use crate::Secret;
use crate::frame::Body;

messages! {
    /// Follows a [`Welcome`](super::Welcome) that asks for it. Nothing else is sent until the login is accepted, and a
    /// refusal ends the connection.
    pub struct Login {
        /// What the client has to say.
        pub step: LoginStep,
    }
}

/// One message of a login. See [`credentials`](crate::credentials).
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum LoginStep {
    /// Names a user with a password, and is answered with a challenge.
    ScramFirst(String),
    /// Answers the challenge.
    ScramFinal(Secret),
    /// A token, which is a whole login.
    Token(Secret),
}

/// How a login goes on.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum LoginReply {
    /// The node's first message of SCRAM.
    Challenge(String),
    /// The connection is the user's from now on.
    Accepted {
        /// The user.
        user: String,
        /// Its home stream.
        home: String,
        /// After a password, the node's final message of SCRAM.
        signature: Option<String>,
    },
}

impl Body for LoginReply {}
