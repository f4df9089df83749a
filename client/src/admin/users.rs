//! Users: their passwords, permissions and quotas.

use corelog_protocol::credentials::{Mechanism, Verifier};
use corelog_protocol::messages::{
    AlterUser, CreateUser, DeleteUser, GrantAccess, ListUsers, RevokeAccess, SetPassword, UserSummary,
};
use corelog_protocol::{Privilege, Secret, check_name};

use crate::credentials::off_the_loop;
use crate::{Client, Result};

/// A user.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct UserInfo {
    /// Its id, which is never reused.
    pub id: u64,
    /// Its name.
    pub name: String,
    /// The stream that its Kafka clients work in.
    pub home_stream: String,
    /// Whether it can log in with a password, and not only with tokens.
    pub has_password: bool,
    /// Whether all its logins are refused.
    pub locked: bool,
    /// The bytes that it may produce to each node in a second.
    pub produce_rate: Option<u64>,
    /// The bytes that it may fetch from each node in a second.
    pub consume_rate: Option<u64>,
    /// The connections that it may have to each node.
    pub connections: Option<u32>,
    /// What it may do.
    pub privileges: Vec<Privilege>,
}

/// What [`Client::alter_user`] changes. The rest stays as it is.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct UserChanges {
    home_stream: Option<String>,
    locked: Option<bool>,
    produce_rate: Option<Option<u64>>,
    consume_rate: Option<Option<u64>>,
    connections: Option<Option<u32>>,
}

impl UserChanges {
    /// The stream that the user's Kafka clients work in.
    pub fn home_stream(self, stream: impl Into<String>) -> Self {
        Self { home_stream: Some(stream.into()), ..self }
    }

    /// Locking ends the user's logins and refuses new ones. It keeps its password, tokens and permissions.
    pub fn locked(self, locked: bool) -> Self {
        Self { locked: Some(locked), ..self }
    }

    /// The bytes that it may produce to each node in a second, or `None` for no limit.
    pub fn produce_rate(self, bytes: Option<u64>) -> Self {
        Self { produce_rate: Some(bytes), ..self }
    }

    /// The bytes that it may fetch from each node in a second, or `None` for no limit.
    pub fn consume_rate(self, bytes: Option<u64>) -> Self {
        Self { consume_rate: Some(bytes), ..self }
    }

    /// The connections that it may have to each node, or `None` for no limit.
    pub fn connections(self, most: Option<u32>) -> Self {
        Self { connections: Some(most), ..self }
    }
}

impl Client {
    /// Creates a user that has no permissions and no quotas. Without a password it logs in with tokens only.
    pub async fn create_user(&self, name: &str, password: Option<&str>) -> Result<()> {
        let name = checked(name)?;
        let [password, sha256] = match password {
            Some(password) => self.verifiers(password).await?.map(Some),
            None => [None, None],
        };
        self.write(|write| CreateUser { write, name, password, home: None, sha256: sha256.map(Box::new) })
            .await
            .map(drop)
    }

    /// Deletes a user with its permissions and tokens, and ends its connections.
    pub async fn delete_user(&self, name: &str) -> Result<()> {
        let name = checked(name)?;
        self.write(|write| DeleteUser { write, name }).await.map(drop)
    }

    /// All users, by name. A caller that does not manage the cluster sees only itself.
    pub async fn list_users(&self) -> Result<Vec<UserInfo>> {
        let page = |last: Option<&UserSummary>| ListUsers { after: last.map(|user| user.name.clone()) };
        let info = |user: UserSummary| UserInfo {
            id: user.id.0.into(),
            name: user.name,
            home_stream: user.home,
            has_password: user.has_password,
            locked: user.locked,
            produce_rate: user.quotas.produce_rate,
            consume_rate: user.quotas.consume_rate,
            connections: user.quotas.connections,
            privileges: user.privileges,
        };
        Ok(self.list(page).await?.into_iter().map(info).collect())
    }

    /// Replaces the password of `user`, or the caller's own. Clients that logged in with the old one stop working.
    pub async fn set_password(&self, user: Option<&str>, password: &str) -> Result<()> {
        let (user, [password, sha256]) = (user.map(checked).transpose()?, self.verifiers(password).await?);
        self.write(|write| SetPassword { write, user, password, sha256: Some(sha256.into()) }).await.map(drop)
    }

    /// Changes a user's home stream, lock or quotas.
    pub async fn alter_user(&self, name: &str, changes: UserChanges) -> Result<()> {
        let UserChanges { home_stream, locked, produce_rate, consume_rate, connections } = changes;
        let (name, home) = (checked(name)?, home_stream.as_deref().map(checked).transpose()?);
        let alter = |write| AlterUser { write, name, home, locked, produce_rate, consume_rate, connections };
        self.write(alter).await.map(drop)
    }

    /// Gives a user permissions, on things that need not exist yet.
    pub async fn grant(&self, user: &str, privileges: impl IntoIterator<Item = Privilege>) -> Result<()> {
        let (user, privileges) = (checked(user)?, privileges.into_iter().collect());
        self.write(|write| GrantAccess { write, user, privileges }).await.map(drop)
    }

    /// Takes permissions away, from open connections too. The user must have each just as it is given here.
    pub async fn revoke(&self, user: &str, privileges: impl IntoIterator<Item = Privilege>) -> Result<()> {
        let (user, privileges) = (checked(user)?, privileges.into_iter().collect());
        self.write(|write| RevokeAccess { write, user, privileges }).await.map(drop)
    }

    /// For SHA-512 and for SHA-256.
    async fn verifiers(&self, password: &str) -> Result<[Verifier; 2]> {
        let (password, iterations) = (Secret::new(password), self.engine.password_iterations);
        let hash = move || Mechanism::ALL.map(|mechanism| Verifier::new_for(mechanism, &password, iterations));
        let [sha512, sha256] = off_the_loop(hash).await?;
        Ok([sha512?, sha256?])
    }
}

pub(super) fn checked(name: &str) -> Result<String> {
    check_name(name)?;
    Ok(name.to_owned())
}
