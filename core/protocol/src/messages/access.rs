//! Messages about users, their privileges and their tokens. They carry hashes, never a password or a token.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::WriteId;
use crate::credentials::{Mechanism, TokenHash, Verifier, random_bytes};
use crate::{Privilege, Revision, Secret, ServerError, Timestamp, UserId};

messages! {
    /// Creates a user without privileges.
    pub struct CreateUser {
        /// Names this write.
        pub write: WriteId,
        /// The user.
        pub name: String,
        /// Without one, the user logs in with tokens only.
        pub password: Option<Verifier>,
        /// The stream that its Kafka clients work in, if not the default one.
        pub home: Option<String>,
    } tagged {
        /// The same password for SCRAM-SHA-256.
        1 => pub sha256: Option<Box<Verifier>>,
    }

    /// Deletes a user with its privileges, tokens and ACLs, and ends its logins.
    pub struct DeleteUser {
        /// Names this write.
        pub write: WriteId,
        /// The user.
        pub name: String,
    }

    /// Lists the users. One who does not manage the cluster sees only itself.
    pub struct ListUsers {
        /// The last name of the previous page.
        pub after: Option<String>,
    }

    /// A line of the list of users.
    pub struct UserSummary {
        /// Its id.
        pub id: UserId,
        /// Its name.
        pub name: String,
        /// The stream that its Kafka clients work in.
        pub home: String,
        /// Whether it can log in with a password.
        pub has_password: bool,
        /// Whether all its logins are refused.
        pub locked: bool,
        /// What it may take of each node.
        pub quotas: Quotas,
        /// What it may do, in order.
        pub privileges: Vec<Privilege>,
    }

    /// What one user may take of each node. `None` is no limit.
    #[derive(Copy, Default)]
    pub struct Quotas {
        /// The bytes of batches that it may produce in a second.
        pub produce_rate: Option<u64>,
        /// The bytes of batches that it may fetch in a second.
        pub consume_rate: Option<u64>,
        /// Its open connections.
        pub connections: Option<u32>,
    }

    /// Replaces a password, and ends the logins that were made with the old one.
    pub struct SetPassword {
        /// Names this write.
        pub write: WriteId,
        /// The user, if not the caller.
        pub user: Option<String>,
        /// The new password.
        pub password: Verifier,
    } tagged {
        /// The same password for SCRAM-SHA-256. Without it, the user cannot log in by that mechanism any more.
        1 => pub sha256: Option<Box<Verifier>>,
    }

    /// Sets or deletes a user's password for one mechanism, as Kafka's tools do.
    ///
    /// A new one for SHA-512 also deletes the one for SHA-256 if both were set at once, since that is the old password.
    ///
    /// A cluster without logins keeps the password in a locked user, which lasts as long as it has one.
    pub struct SetVerifier {
        /// Names this write.
        pub write: WriteId,
        /// The user.
        pub user: String,
        /// The mechanism.
        pub mechanism: Mechanism,
        /// `None` deletes it.
        pub verifier: Option<Verifier>,
    }

    /// Changes a user's settings. A field that is `None` stays as it is.
    pub struct AlterUser {
        /// Names this write.
        pub write: WriteId,
        /// The user.
        pub name: String,
        /// The new [`UserSummary::home`].
        pub home: Option<String>,
        /// The new [`UserSummary::locked`].
        pub locked: Option<bool>,
        /// The new [`Quotas::produce_rate`].
        pub produce_rate: Option<Option<u64>>,
        /// The new [`Quotas::consume_rate`].
        pub consume_rate: Option<Option<u64>>,
        /// The new [`Quotas::connections`].
        pub connections: Option<Option<u32>>,
    }

    /// Gives a user privileges. One that it has already is passed over.
    pub struct GrantAccess {
        /// Names this write.
        pub write: WriteId,
        /// The user.
        pub user: String,
        /// The privileges.
        pub privileges: Vec<Privilege>,
    }

    /// Takes privileges away. It is refused unless the user has each just as it is written here.
    pub struct RevokeAccess {
        /// Names this write.
        pub write: WriteId,
        /// The user.
        pub user: String,
        /// The privileges.
        pub privileges: Vec<Privilege>,
    }

    /// Registers a token that the client has made.
    pub struct CreateToken {
        /// Names this write.
        pub write: WriteId,
        /// The user that it logs in as, if not the caller.
        pub user: Option<String>,
        /// Tells it from that user's other tokens.
        pub name: String,
        /// Its hash.
        pub hash: TokenHash,
        /// When it ends.
        pub expires: Timestamp,
    }

    /// Deletes a token, and ends the logins that were made with it.
    pub struct DeleteToken {
        /// Names this write.
        pub write: WriteId,
        /// Its user, if not the caller.
        pub user: Option<String>,
        /// The token.
        pub name: String,
    }

    /// Lists one user's tokens, expired ones too. They fit one page.
    pub struct ListTokens {
        /// The user, if not the caller.
        pub user: Option<String>,
    }

    /// A line of the list of tokens.
    pub struct TokenSummary {
        /// Its name.
        pub name: String,
        /// When it ends.
        pub expires: Timestamp,
    }

    /// Sent by a node that is configured with a root password. The first one turns authentication on.
    pub struct SeedRoot {
        /// Root's password.
        pub password: Verifier,
        /// Whether it replaces one that root has. That also deletes root's tokens.
        pub overwrite: bool,
        /// Random. The cluster keeps the first, to make up salts for users who do not exist.
        pub decoy_key: Secret,
    } tagged {
        /// The same password for SCRAM-SHA-256.
        1 => pub sha256: Option<Box<Verifier>>,
    }

    /// A node asks how far its view must be to hold every revocation. The leader answers once a majority has confirmed
    /// that it still leads, and logs nothing.
    pub struct ConfirmAccess {}

    /// The answer to [`ConfirmAccess`].
    pub struct AccessConfirmed {
        /// The last entry that changed a user, a token or a permission.
        pub revision: Revision,
    }
}

impl SeedRoot {
    /// It is twice as slow as [`Verifier::new`].
    pub fn new(password: &Secret, iterations: u32, overwrite: bool) -> Result<Self, ServerError> {
        let decoy_key = Secret::new(STANDARD.encode(random_bytes::<32>()));
        let sha256 = Some(Verifier::new_for(Mechanism::Sha256, password, iterations)?.into());
        Ok(Self { password: Verifier::new(password, iterations)?, overwrite, decoy_key, sha256 })
    }
}
