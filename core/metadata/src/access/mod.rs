//! Users, their passwords, tokens and privileges, and what follows from them.

mod authorize;
mod logins;
mod operations;
mod rights;
mod sight;
mod user;

use std::sync::Arc;

pub use authorize::Refusals;
use corelog_protocol::{ROOT_USER, Revision, Secret, UserId};
pub(crate) use operations::writes_access;
pub use rights::{Need, Resource};
pub use user::User;
pub(crate) use user::{Password, Token};

use crate::counters::Counter;
use crate::limits::ACCESS_BYTES;
use crate::snapshot::{Soundness, require};
use crate::{Map, View};

/// More users than lost entries are likely to have made. Producer ids have room for 2,048 such leaps.
const USER_LEAP: u64 = 1 << 12;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Access {
    /// The last entry that changed any of this.
    revision: Revision,
    ids: Counter,
    decoy_key: Option<Arc<Secret>>,
    users: Map<UserId, Arc<User>>,
    names: Map<String, UserId>,
    /// The holder of each token, by the key of its hash.
    tokens: Map<u64, UserId>,
    footprint: usize,
}

/// What a snapshot holds of [`Access`].
pub(crate) struct AccessImage {
    pub revision: Revision,
    pub ids: Counter,
    pub decoy_key: Option<Arc<Secret>>,
    pub users: Vec<Arc<User>>,
}

impl Access {
    fn insert(&mut self, user: Arc<User>) {
        user.tokens.iter().for_each(|token| self.tokens.insert_mut(token.hash.key(), user.id));
        self.footprint += user.footprint();
        self.names.insert_mut(user.name.clone(), user.id);
        self.users.insert_mut(user.id, user);
    }

    fn remove(&mut self, id: UserId) {
        let Some(user) = self.users.get(&id).cloned() else { return };
        user.tokens.iter().for_each(|token| _ = self.tokens.remove_mut(&token.hash.key()));
        self.footprint -= user.footprint();
        self.names.remove_mut(&user.name);
        self.users.remove_mut(&id);
    }

    /// After a rebuild. The lost entries may have deleted any token, and changed or revoked anything of any user. So
    /// no token stays, root waits for a new password, and the others are locked until a manager has looked at them.
    pub fn distrust(&mut self, now: Revision) {
        if self.users.is_empty() {
            return;
        }
        self.revision = now;
        self.ids.skip(USER_LEAP);
        for mut user in self.users.values().map(|user| User::clone(user)).collect::<Vec<_>>() {
            user.tokens.clear();
            if user.id == UserId::ROOT {
                user.password = None;
            } else {
                user.locked = true;
            }
            self.remove(user.id);
            self.insert(Arc::new(user));
        }
    }

    pub fn image(&self) -> AccessImage {
        let users = self.users.values().cloned().collect();
        AccessImage { revision: self.revision, ids: self.ids, decoy_key: self.decoy_key.clone(), users }
    }
}

impl AccessImage {
    pub fn restore(self, view: &mut View) -> Soundness {
        let Self { revision, ids, decoy_key, users } = self;
        let has_root = users.first().is_some_and(|user| user.id == UserId::ROOT && user.name == ROOT_USER);
        let sound = revision <= view.revision
            && ids.given() < 1 << 62
            && (has_root || (users.is_empty() && ids.given() == 0))
            && has_root == decoy_key.is_some()
            && users.is_sorted_by(|a, b| a.id < b.id)
            && users.iter().all(|user| ids.has_given(user.id.0.into()) && user.is_sound(revision));
        require(sound, "a user is wrong")?;
        let (count, tokens) = (users.len(), users.iter().map(|user| user.tokens.len()).sum());
        let access = &mut view.access;
        *access = Access { revision, ids, decoy_key, ..Access::default() };
        users.into_iter().for_each(|user| access.insert(user));
        require((access.names.size(), access.tokens.size()) == (count, tokens), "a user or a token is there twice")?;
        require(access.footprint <= ACCESS_BYTES, "its users hold too much")
    }
}

impl View {
    /// The last entry that changed a user, a token or a privilege.
    pub fn access_revision(&self) -> Revision {
        self.access.revision
    }

    /// Whether the cluster has root, and so lets nobody in without a login.
    pub fn requires_login(&self) -> bool {
        !self.access.users.is_empty()
    }

    /// The user with this id.
    pub fn user(&self, id: UserId) -> Option<&User> {
        self.access.users.get(&id).map(Arc::as_ref)
    }

    /// The user with this name.
    pub fn user_named(&self, name: &str) -> Option<&User> {
        self.user(*self.access.names.get(name)?)
    }
}
