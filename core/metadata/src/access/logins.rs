//! Finding the user of a password or a token, and checking that a login is still valid.

use corelog_protocol::credentials::{DEFAULT_ITERATIONS, Mechanism, TokenHash, Verifier};
use corelog_protocol::{Principal, Proof, Revision, Timestamp, UserId};

use super::Access;
use crate::Result;

impl Access {
    /// What a login as `name` is checked against, and who has logged in if it passes.
    ///
    /// Without a `mechanism`, any of the user's passwords will do, and the strongest is taken. A name without a user or
    /// without such a password gets a decoy, which looks the same at every node.
    pub fn verifier_of(&self, name: &str, mechanism: Option<Mechanism>) -> Result<(Verifier, Option<Principal>)> {
        let Some(key) = &self.decoy_key else {
            refuse!(Unavailable, "the cluster is still setting up its root user; retry shortly");
        };
        let root = self.user(UserId::ROOT).and_then(|root| root.password.as_ref());
        let iterations = root.map_or(DEFAULT_ITERATIONS, |password| password.verifier.salting().iterations);
        // The decoy is computed for every name, so that timing does not reveal which users exist.
        let decoy = (Verifier::decoy(mechanism.unwrap_or(Mechanism::Sha512), key, name, iterations), None);
        let real = self.user_named(name).and_then(|user| {
            let password = mechanism.map_or_else(|| user.passwords().next(), |it| user.password_for(it))?;
            let principal = Principal { user: user.id, proof: Proof::Password { since: password.since } };
            Some((password.verifier.clone(), Some(principal)))
        });
        Ok(real.unwrap_or(decoy))
    }

    /// Who a token stands for. It may have expired: see [`View::check_login`](crate::View::check_login).
    pub fn holder_of(&self, hash: &TokenHash) -> Option<Principal> {
        let user = self.user(*self.tokens.get(&hash.key())?)?;
        let token = user.tokens.iter().find(|token| token.hash == *hash)?;
        Some(Principal { user: user.id, proof: Proof::Token { since: token.since, expires: token.expires } })
    }

    /// The tokens that have not expired by `now`: each as its expiry, its user's name and its own name.
    pub fn valid_tokens(&self, now: Timestamp) -> impl Iterator<Item = (Timestamp, &str, &str)> {
        let users = self.users.values();
        let tokens = users.flat_map(|user| user.tokens.iter().map(|token| (token.expires, &*user.name, &*token.name)));
        tokens.filter(move |(expires, ..)| *expires > now)
    }

    pub(crate) fn check_login(&self, principal: Principal, applied: Revision, now: Timestamp) -> Result<()> {
        let since = match principal.proof {
            Proof::Node => return Ok(()),
            Proof::Password { since } | Proof::Token { since, .. } => since,
        };
        if since > applied {
            refuse!(Unavailable, "this node has not yet heard of the login's password or token; retry shortly");
        }
        let Some(user) = self.user(principal.user) else {
            refuse!(LoginRevoked, "the user of this login has been deleted; log in as another");
        };
        let name = &user.name;
        match principal.expires() {
            None if user.passwords().all(|password| password.since != since) => {
                refuse!(LoginRevoked, "the password of user `{name}` has been changed; log in with the new one")
            }
            Some(_) if !user.tokens.iter().any(|token| token.since == since) => {
                refuse!(LoginRevoked, "this token of user `{name}` has been deleted; log in with another")
            }
            Some(expires) if expires <= now => {
                refuse!(TokenExpired, "this token of user `{name}` has expired; create a new one")
            }
            _ if user.locked => {
                refuse!(LoginRevoked, "user `{name}` is locked; ask a manager of the cluster to unlock it")
            }
            _ => Ok(()),
        }
    }
}
