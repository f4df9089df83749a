//! One user, with all that belongs to it.

use corelog_protocol::credentials::{Mechanism, TokenHash, Verifier};
use corelog_protocol::messages::{Quotas, UserSummary};
use corelog_protocol::{DEFAULT_STREAM, Pattern, Privilege, Revision, Scope, Timestamp, UserId, check_name};

use super::rights::EVERYTHING;
use crate::Result;
use crate::limits::{MIN_RATE, PRIVILEGES_PER_USER, TOKENS_PER_USER};

/// Upper bounds on snapshot bytes, without names. A user is counted with a password, so setting one never fails.
const USER_BYTES: usize = 256;
const PRIVILEGE_BYTES: usize = 7;
const TOKEN_BYTES: usize = 54;

/// A user of the cluster.
#[derive(Clone, Debug, PartialEq)]
pub struct User {
    /// Its id, which is never reused.
    pub id: UserId,
    /// Its name.
    pub name: String,
    /// The stream that its Kafka clients work in.
    pub home: String,
    /// What it may take of each node.
    pub quotas: Quotas,
    pub(crate) locked: bool,
    /// For SCRAM-SHA-512.
    pub(crate) password: Option<Password>,
    /// For SCRAM-SHA-256. It is the same password if it has the same `since`.
    pub(crate) sha256: Option<Password>,
    /// In order.
    pub(crate) privileges: Vec<Privilege>,
    /// In the order of names.
    pub(crate) tokens: Vec<Token>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Password {
    pub verifier: Verifier,
    pub since: Revision,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Token {
    pub name: String,
    pub hash: TokenHash,
    pub since: Revision,
    pub expires: Timestamp,
}

impl Password {
    pub(super) fn new(verifier: &Verifier, since: Revision) -> Self {
        Self { verifier: verifier.clone(), since }
    }
}

impl User {
    /// The iterations of its password for a mechanism, if it has one.
    pub fn iterations(&self, mechanism: Mechanism) -> Option<u32> {
        self.password_for(mechanism).map(|password| password.verifier.salting().iterations)
    }

    pub(super) fn password_for(&self, mechanism: Mechanism) -> Option<&Password> {
        match mechanism {
            Mechanism::Sha256 => self.sha256.as_ref(),
            Mechanism::Sha512 => self.password.as_ref(),
        }
    }

    pub(super) fn passwords(&self) -> impl Iterator<Item = &Password> {
        self.password.iter().chain(&self.sha256)
    }

    /// Replaces the passwords of both mechanisms.
    pub(super) fn with_password(self, sha512: &Verifier, sha256: Option<&Verifier>, now: Revision) -> Self {
        Self { password: Some(Password::new(sha512, now)), sha256: sha256.map(|it| Password::new(it, now)), ..self }
    }

    pub(super) fn new(id: UserId, name: &str) -> Self {
        Self {
            id,
            name: name.to_owned(),
            home: DEFAULT_STREAM.to_owned(),
            quotas: Quotas::default(),
            locked: false,
            password: None,
            sha256: None,
            privileges: if id == UserId::ROOT { EVERYTHING.to_vec() } else { Vec::new() },
            tokens: Vec::new(),
        }
    }

    /// Refuses a state that breaks a limit or restricts root.
    pub(super) fn check(&self) -> Result<()> {
        let Self { name, quotas, .. } = self;
        let tokens = self.tokens.iter().map(|token| &token.name);
        [name, &self.home].into_iter().chain(tokens).try_for_each(|name| check_name(name))?;
        for mechanism in Mechanism::ALL {
            self.password_for(mechanism).map_or(Ok(()), |password| password.verifier.check(mechanism))?;
        }
        self.privileges.iter().try_for_each(|privilege| privilege.scope.check())?;
        if self.id == UserId::ROOT && (self.locked || *quotas != Quotas::default() || self.privileges != EVERYTHING) {
            refuse!(InvalidArgument, "root always may do everything, without limits; create another user to restrict");
        }
        if [quotas.produce_rate, quotas.consume_rate].into_iter().flatten().any(|rate| rate < MIN_RATE) {
            refuse!(InvalidArgument, "a quota is below {MIN_RATE} bytes a second; raise it, or revoke the permission");
        }
        if quotas.connections == Some(0) {
            refuse!(InvalidArgument, "a user needs one connection at least; raise the limit, or lock the user");
        }
        if self.privileges.len() > PRIVILEGES_PER_USER {
            refuse!(LimitExceeded, "user `{name}` would have over {PRIVILEGES_PER_USER} permissions; use prefixes");
        }
        if self.tokens.len() > TOKENS_PER_USER {
            refuse!(LimitExceeded, "user `{name}` has {TOKENS_PER_USER} tokens, expired ones included; delete one");
        }
        Ok(())
    }

    /// Whether commands up to `revision` can have produced this user.
    pub(super) fn is_sound(&self, revision: Revision) -> bool {
        let mut sinces = self.tokens.iter().map(|it| it.since).chain(self.passwords().map(|it| it.since));
        self.check().is_ok()
            && self.privileges.is_sorted_by(|a, b| a < b)
            && self.tokens.is_sorted_by(|a, b| a.name < b.name)
            && sinces.all(|since| since <= revision)
    }

    pub(super) fn footprint(&self) -> usize {
        let length = |(Pattern::Exact(text) | Pattern::Prefix(text)): &Pattern| text.len();
        let names = |privilege: &Privilege| match &privilege.scope {
            Scope::Cluster | Scope::ClusterOnly => 0,
            Scope::Stream(name) => length(name),
            Scope::Topic { stream, name } | Scope::Group { stream, name } => stream.len() + length(name),
        };
        let privileges: usize = self.privileges.iter().map(|privilege| PRIVILEGE_BYTES + names(privilege)).sum();
        let tokens: usize = self.tokens.iter().map(|token| TOKEN_BYTES + token.name.len()).sum();
        USER_BYTES + self.name.len() + self.home.len() + privileges + tokens
    }

    pub(super) fn summary(&self) -> UserSummary {
        UserSummary {
            id: self.id,
            name: self.name.clone(),
            home: self.home.clone(),
            has_password: self.passwords().next().is_some(),
            locked: self.locked,
            quotas: self.quotas,
            privileges: self.privileges.clone(),
        }
    }
}
