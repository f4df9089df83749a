//! The commands that change users and ACLs. Each builds the new state, which is then validated as a whole.

use std::sync::Arc;

use corelog_protocol::credentials::Mechanism;
use corelog_protocol::messages::{
    AlterUser, CreateToken, CreateUser, Done, Quotas, RevokeAccess, SeedRoot, SetVerifier,
};
use corelog_protocol::{Privilege, ProducerId, ROOT_USER, Reply, Request, Revision, UserId, check_name};

use super::user::{Password, Token};
use super::{Access, Acls, User};
use crate::Result;
use crate::limits::{ACCESS_BYTES, PRIVILEGES_PER_USER, USERS_WITHOUT_LOGINS};

const DECOY_KEY_BYTES: usize = 128;

/// What a command does.
enum UserChange {
    Put(Arc<User>),
    Delete(UserId),
    Acls(Acls),
    Nothing,
}

impl Access {
    /// Checks a write about users. Returns its reply if it would change nothing.
    pub(crate) fn check_write(&self, now: Revision, caller: UserId, request: &Request) -> Result<Option<Reply>> {
        let (change, reply) = self.change(now, caller, request)?;
        Ok(matches!(change, UserChange::Nothing).then_some(reply))
    }

    pub(crate) fn write(&mut self, now: Revision, caller: UserId, request: Request) -> Result<Reply> {
        let (change, reply) = self.change(now, caller, &request)?;
        match change {
            UserChange::Put(user) => {
                self.ids.skip(u64::from(user.id.0).saturating_sub(self.ids.given()));
                if user.id == UserId::ROOT && !self.requires_login() {
                    // Anyone may have made these, and they would begin to allow something now.
                    self.acls = self.acls.keeping(|acl| acl.denies);
                }
                self.remove(user.id);
                self.insert(user);
            }
            UserChange::Delete(id) => {
                if let Some(user) = self.user(id).filter(|_| matches!(request, Request::DeleteUser(_))) {
                    self.acls = self.acls.keeping(|acl| acl.user.as_ref() != Some(&user.name));
                }
                self.remove(id);
            }
            UserChange::Acls(acls) => self.acls = acls,
            UserChange::Nothing => return Ok(reply),
        }
        if let Request::SeedRoot(seed) = request {
            self.decoy_key.get_or_insert_with(|| Arc::new(seed.decoy_key));
        }
        self.revision = now;
        Ok(reply)
    }

    /// The user that a request names, or else its caller.
    pub(crate) fn named_or_caller(&self, caller: UserId, name: Option<&str>) -> Result<&User> {
        self.check_authentication_is_on()?;
        name.map(check_name).transpose()?;
        match (name, name.map_or_else(|| self.user(caller), |name| self.user_named(name))) {
            (_, Some(user)) => Ok(user),
            (Some(name), None) => refuse!(UserNotFound, "user `{name}` does not exist; check the name, or create it"),
            (None, None) => refuse!(UserNotFound, "the caller is not a user of this cluster; log in, or name a user"),
        }
    }

    fn check_authentication_is_on(&self) -> Result<()> {
        if !self.requires_login() {
            refuse!(
                InvalidArgument,
                "this cluster has no authentication, and so no users; start its nodes with a root password and a \
                 cluster secret"
            );
        }
        Ok(())
    }

    fn change(&self, now: Revision, caller: UserId, request: &Request) -> Result<(UserChange, Reply)> {
        let is_open_to_all =
            matches!(request, Request::CreateAcls(_) | Request::DeleteAcls(_) | Request::SetVerifier(_));
        // It was planned while the entry that turns logins on was still uncommitted.
        if is_open_to_all && caller == UserId::NODE && self.requires_login() {
            refuse!(LoginRequired, "the cluster has begun to require a login; log in");
        }
        let subject = |name: Option<&str>| self.named_or_caller(caller, name).cloned();
        let (user, reply): (User, fn(Done) -> Reply) = match request {
            Request::SeedRoot(seed) => match self.seeded(now, seed)? {
                Some(root) => (root, Reply::SeedRoot),
                None => return Ok((UserChange::Nothing, Reply::SeedRoot(Done {}))),
            },
            Request::CreateUser(create) => (self.new_user(now, create)?, Reply::CreateUser),
            Request::DeleteUser(delete) => match self.named_or_caller(caller, Some(&delete.name))?.id {
                UserId::ROOT => refuse!(InvalidArgument, "root always exists; change its password instead"),
                id => return Ok((UserChange::Delete(id), Reply::DeleteUser(Done {}))),
            },
            Request::SetPassword(set) => {
                let user = subject(set.user.as_deref())?;
                (user.with_password(&set.password, set.sha256.as_deref(), now), Reply::SetPassword)
            }
            Request::SetVerifier(set) if !self.requires_login() => match self.kept_for_later(now, set)? {
                user if user.passwords().next().is_some() => (user, Reply::SetVerifier),
                user => return Ok((UserChange::Delete(user.id), Reply::SetVerifier(Done {}))),
            },
            Request::CreateAcls(create) => return self.with_acls(self.acls.with(&create.acls)?, Reply::CreateAcls),
            Request::DeleteAcls(delete) => return self.with_acls(self.acls.without(&delete.acls)?, Reply::DeleteAcls),
            Request::SetVerifier(set) => (with_verifier(now, subject(Some(&set.user))?, set)?, Reply::SetVerifier),
            Request::AlterUser(alter) => (altered(subject(Some(&alter.name))?, alter), Reply::AlterUser),
            Request::GrantAccess(grant) => {
                (granted(subject(Some(&grant.user))?, &grant.privileges)?, Reply::GrantAccess)
            }
            Request::RevokeAccess(revoke) => (revoked(subject(Some(&revoke.user))?, revoke)?, Reply::RevokeAccess),
            Request::CreateToken(create) => {
                (self.with_token(now, subject(create.user.as_deref())?, create)?, Reply::CreateToken)
            }
            Request::DeleteToken(delete) => {
                (without_token(subject(delete.user.as_deref())?, &delete.name)?, Reply::DeleteToken)
            }
            other => refuse!(InvalidArgument, "{:?} changes no user; log only what a plan yields", other.operation()),
        };
        user.check()?;
        check_room(self.footprint - self.user(user.id).map_or(0, User::footprint) + user.footprint(), &self.acls)?;
        Ok((UserChange::Put(Arc::new(user)), reply(Done {})))
    }

    /// It is logged even if it changes nothing now, since an entry before it may do the opposite.
    fn with_acls(&self, acls: Acls, reply: fn(Done) -> Reply) -> Result<(UserChange, Reply)> {
        check_room(self.footprint, &acls).map(|()| (UserChange::Acls(acls), reply(Done {})))
    }

    fn seeded(&self, now: Revision, seed: &SeedRoot) -> Result<Option<User>> {
        if seed.decoy_key.expose().len() > DECOY_KEY_BYTES {
            refuse!(InvalidArgument, "the key for made-up salts is too long; run the same release on every node");
        }
        let root = self.user(UserId::ROOT).cloned().unwrap_or_else(|| User::new(UserId::ROOT, ROOT_USER));
        let stays = root.password.as_ref().is_some_and(|it| !seed.overwrite || it.verifier == seed.password);
        let seeded = || User { tokens: Vec::new(), ..root.with_password(&seed.password, seed.sha256.as_deref(), now) };
        Ok((!stays).then(seeded))
    }

    fn new_user(&self, now: Revision, CreateUser { name, password, home, sha256, .. }: &CreateUser) -> Result<User> {
        self.check_authentication_is_on()?;
        if self.user_named(name).is_some() {
            refuse!(AlreadyExists, "user `{name}` already exists; change it, or choose another name");
        }
        let user = self.blank_user(name)?;
        let [password, sha256] = [password.as_ref(), sha256.as_deref()].map(|it| it.map(|it| Password::new(it, now)));
        Ok(User { password, sha256, home: home.clone().unwrap_or(user.home), ..user })
    }

    /// Kafka takes credentials before any listener asks for them. Anyone may have set them, so their user is locked.
    fn kept_for_later(&self, now: Revision, set: &SetVerifier) -> Result<User> {
        check_name(&set.user)?;
        let user = match self.user_named(&set.user) {
            Some(user) => user.clone(),
            None if set.user == ROOT_USER => {
                refuse!(InvalidArgument, "root's first password turns logins on; start the nodes with it")
            }
            None if self.users.size() >= USERS_WITHOUT_LOGINS => {
                refuse!(LimitExceeded, "a cluster without logins keeps {USERS_WITHOUT_LOGINS} users; turn logins on")
            }
            None => User { locked: true, ..self.blank_user(&set.user)? },
        };
        with_verifier(now, user, set)
    }

    fn blank_user(&self, name: &str) -> Result<User> {
        let id = u32::try_from(self.ids.given().max(UserId::ROOT.0.into()) + 1).map(UserId).ok();
        let Some(id) = id.filter(|id| ProducerId::new(*id, 0).is_some()) else {
            refuse!(LimitExceeded, "no user id is left; reuse the users that exist");
        };
        Ok(User::new(id, name))
    }

    fn with_token(&self, now: Revision, mut user: User, request: &CreateToken) -> Result<User> {
        let CreateToken { name, hash, expires, .. } = request;
        let Err(place) = user.tokens.binary_search_by(|token| token.name.cmp(name)) else {
            refuse!(AlreadyExists, "user `{}` has a token `{name}`; delete it, or choose another name", user.name);
        };
        if self.tokens.contains_key(&hash.key()) {
            refuse!(Conflict, "that token is in use; make a new one");
        }
        user.tokens.insert(place, Token { name: name.clone(), hash: *hash, since: now, expires: *expires });
        Ok(user)
    }
}

fn check_room(user_bytes: usize, acls: &Acls) -> Result<()> {
    if user_bytes + acls.footprint() > ACCESS_BYTES {
        refuse!(
            LimitExceeded,
            "the cluster's users, permissions, tokens and ACLs would pass the limit of {} MiB; delete some",
            ACCESS_BYTES >> 20
        );
    }
    Ok(())
}

fn with_verifier(now: Revision, mut user: User, SetVerifier { mechanism, verifier, .. }: &SetVerifier) -> Result<User> {
    if verifier.is_none() && user.password_for(*mechanism).is_none() {
        refuse!(VerifierNotFound, "user `{}` has no password for {mechanism}; check the mechanism", user.name);
    }
    let password = verifier.as_ref().map(|verifier| Password::new(verifier, now));
    match mechanism {
        Mechanism::Sha256 => user.sha256 = password,
        Mechanism::Sha512 if password.is_none() && user.id == UserId::ROOT => {
            refuse!(InvalidArgument, "root always has a password for {mechanism}; change it instead")
        }
        Mechanism::Sha512 => {
            // Or a password that has leaked would stay good for the mechanism that its owner never uses.
            let replaced = user.password.as_ref().filter(|_| password.is_some()).map(|old| old.since);
            user.sha256.take_if(|twin| Some(twin.since) == replaced);
            user.password = password;
        }
    }
    Ok(user)
}

fn altered(user: User, alter: &AlterUser) -> User {
    let quotas = Quotas {
        produce_rate: alter.produce_rate.unwrap_or(user.quotas.produce_rate),
        consume_rate: alter.consume_rate.unwrap_or(user.quotas.consume_rate),
        connections: alter.connections.unwrap_or(user.quotas.connections),
    };
    User { quotas, locked: alter.locked.unwrap_or(user.locked), home: alter.home.clone().unwrap_or(user.home), ..user }
}

fn check_privileges(privileges: &[Privilege]) -> Result<()> {
    if !(1..=PRIVILEGES_PER_USER).contains(&privileges.len()) {
        refuse!(LimitExceeded, "the request names {} permissions; name 1 to {PRIVILEGES_PER_USER}", privileges.len());
    }
    privileges.iter().try_for_each(|privilege| privilege.scope.check())
}

fn granted(mut user: User, privileges: &[Privilege]) -> Result<User> {
    check_privileges(privileges)?;
    user.privileges.extend_from_slice(privileges);
    user.privileges.sort();
    user.privileges.dedup();
    Ok(user)
}

/// A revocation that matches nothing is refused, or its sender would believe that the user had lost something.
fn revoked(mut user: User, RevokeAccess { privileges, .. }: &RevokeAccess) -> Result<User> {
    check_privileges(privileges)?;
    if let Some(missing) = privileges.iter().find(|privilege| user.privileges.binary_search(privilege).is_err()) {
        refuse!(
            InvalidArgument,
            "user `{}` was not granted {missing}; list its permissions, and revoke them as they are written there",
            user.name
        );
    }
    user.privileges.retain(|privilege| !privileges.contains(privilege));
    Ok(user)
}

fn without_token(mut user: User, name: &str) -> Result<User> {
    check_name(name)?;
    let Some(place) = user.tokens.iter().position(|token| token.name == name) else {
        refuse!(TokenNotFound, "user `{}` has no token `{name}`; list its tokens, and check the name", user.name);
    };
    user.tokens.remove(place);
    Ok(user)
}
