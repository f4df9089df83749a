//! Users, their passwords, tokens and privileges, the ACLs, and the checks of logins and requests.

mod acls;
mod authorize;
mod logins;
mod operations;
mod rights;
mod subject;
mod user;
pub(crate) mod visibility;

use std::sync::Arc;

pub use acls::Acls;
pub use authorize::Refusals;
pub(crate) use authorize::authorize;
use corelog_protocol::{ANONYMOUS_USER, Acl, ROOT_USER, Revision, Right, Secret, UserId};
pub use rights::{Need, Resource};
pub use user::User;
pub(crate) use user::{Password, Token};

use self::rights::EVERYTHING;
use self::subject::Subject;
use crate::Map;
use crate::counters::Counter;
use crate::limits::ACCESS_BYTES;
use crate::snapshot::require;

/// The user ids that a rebuild skips, in case lost entries gave them out. Producer ids have room for 2,048 such leaps.
const USER_LEAP: u64 = 1 << 12;

/// The users and the ACLs of the cluster.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Access {
    /// See [`Access::revision`].
    revision: Revision,
    ids: Counter,
    decoy_key: Option<Arc<Secret>>,
    users: Map<UserId, Arc<User>>,
    names: Map<String, UserId>,
    /// The holder of each token, by the key of its hash.
    tokens: Map<u64, UserId>,
    /// Of the users alone.
    footprint: usize,
    acls: Acls,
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

    /// After a rebuild. The lost entries may have deleted any token, and changed or revoked anything of any user. So no
    /// token stays, root waits for a new password, and the others are locked until a manager unlocks them.
    pub(crate) fn distrust(&mut self, now: Revision) {
        if !self.requires_login() {
            return;
        }
        self.revision = now;
        self.ids.skip(USER_LEAP);
        for mut user in self.users.values().map(|user| User::clone(user)).collect::<Vec<_>>() {
            user.tokens.clear();
            if user.id == UserId::ROOT {
                (user.password, user.sha256) = (None, None);
            } else {
                user.locked = true;
            }
            self.remove(user.id);
            self.insert(Arc::new(user));
        }
    }

    pub(crate) fn image(&self) -> AccessImage {
        let users = self.users.values().cloned().collect();
        AccessImage { revision: self.revision, ids: self.ids, decoy_key: self.decoy_key.clone(), users }
    }

    /// The last entry that changed a user, a token, a privilege or an ACL.
    pub fn revision(&self) -> Revision {
        self.revision
    }

    /// Whether the cluster has root, and so lets nobody in without a login.
    pub fn requires_login(&self) -> bool {
        self.users.contains_key(&UserId::ROOT)
    }

    /// The user with this id.
    pub fn user(&self, id: UserId) -> Option<&User> {
        self.users.get(&id).map(Arc::as_ref)
    }

    /// Every user, the oldest first.
    pub fn users(&self) -> impl Iterator<Item = &User> {
        self.users.values().map(Arc::as_ref)
    }

    /// The user with this name.
    pub fn user_named(&self, name: &str) -> Option<&User> {
        self.user(*self.names.get(name)?)
    }

    /// Whether the user holds what is needed. This says nothing of its login: see
    /// [`View::authorize`](crate::View::authorize).
    pub fn allows(&self, user: UserId, need: Need, resource: Resource) -> bool {
        self.subject(user).may(need, resource)
    }

    /// Whether the user may see that part of all users which `right` on the cluster shows in Kafka.
    ///
    /// It must manage the cluster, or hold the right on `cluster-only`. The `describe` of a monitor does not show users.
    pub fn shows_users(&self, user: UserId, right: Right) -> bool {
        self.subject(user).sees_users(right)
    }

    /// The ACLs, whoever may see them.
    pub fn acls(&self) -> &Acls {
        &self.acls
    }

    /// Whether the user may list the ACLs.
    pub fn shows_acls(&self, user: UserId) -> bool {
        self.subject(user).sees_acls()
    }

    /// Whether the user may delete ACLs.
    pub fn may_delete_acls(&self, user: UserId) -> bool {
        self.subject(user).is_administrator() || self.allows(user, Need::Right(Right::Manage), Resource::Cluster)
    }

    pub(crate) fn sees_all_in(&self, user: UserId, stream: &str) -> bool {
        self.subject(user).sees_all_in(stream)
    }

    fn subject(&self, id: UserId) -> Subject<'_> {
        let acls = Some(&self.acls);
        if !self.requires_login() {
            return Subject {
                id,
                name: ANONYMOUS_USER,
                privileges: &EVERYTHING,
                acls: acls.filter(|it| it.has_denials()),
            };
        }
        match self.user(id) {
            Some(User { name, privileges, .. }) => {
                Subject { id, name, privileges, acls: acls.filter(|_| id != UserId::ROOT) }
            }
            None => {
                Subject { id, name: "", privileges: if id == UserId::NODE { &EVERYTHING } else { &[] }, acls: None }
            }
        }
    }
}

impl AccessImage {
    pub fn restore(self, acls: Vec<Acl>, latest: Revision) -> Result<Access, &'static str> {
        let Self { revision, ids, decoy_key, users } = self;
        let has_root = users.first().is_some_and(|user| user.id == UserId::ROOT && user.name == ROOT_USER);
        let sound = revision <= latest
            && ids.given() < 1 << 62
            && (has_root || users.iter().all(|user| user.locked && user.id > UserId::ROOT))
            && has_root == decoy_key.is_some()
            && users.is_sorted_by(|a, b| a.id < b.id)
            && users.iter().all(|user| ids.has_given(user.id.0.into()) && user.is_sound(revision));
        require(sound, "a user is wrong")?;
        let (count, tokens) = (users.len(), users.iter().map(|user| user.tokens.len()).sum());
        let acls = Acls::restore(acls).ok_or("its ACLs are wrong")?;
        let mut access = Access { revision, ids, decoy_key, acls, ..Access::default() };
        users.into_iter().for_each(|user| access.insert(user));
        require((access.names.size(), access.tokens.size()) == (count, tokens), "a user or a token is there twice")?;
        require(access.footprint + access.acls.footprint() <= ACCESS_BYTES, "its users hold too much").map(|()| access)
    }
}
