//! The ACLs, in one sorted list. A check is a few binary searches, and a change copies the list's pointers.

use std::sync::Arc;

use corelog_protocol::limits::ACLS_PER_REQUEST;
use corelog_protocol::{Acl, Pattern, QualifiedName, Right, Scope};

use super::{Need, Resource};
use crate::Result;
use crate::limits::{ACL_BYTES, ACLS};

/// An upper bound on the snapshot bytes of one ACL, without its names.
const FIXED_BYTES: usize = 12;

/// The ACLs of the cluster.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Acls {
    sorted: Arc<[Arc<Acl>]>,
    denials: usize,
    footprint: usize,
}

/// What the ACLs say of one user, one need and one resource. The greatest prevails.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Verdict {
    Silent,
    Allowed,
    Denied,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    Topic,
    Group,
    Cluster,
}

/// The start of an ACL's order, borrowed, so that a search allocates nothing.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Key<'a> {
    user: Option<&'a str>,
    kind: Kind,
    stream: &'a str,
    is_prefix: bool,
    name: &'a [u8],
}

impl<'a> Key<'a> {
    fn of(acl: &'a Acl) -> Self {
        let (kind, stream, (is_prefix, name)) = match &acl.scope {
            Scope::Topic { stream, name } => (Kind::Topic, stream.as_str(), parts(name)),
            Scope::Group { stream, name } => (Kind::Group, stream.as_str(), parts(name)),
            _ => (Kind::Cluster, "", (false, "")),
        };
        Self { user: acl.user.as_deref(), kind, stream, is_prefix, name: name.as_bytes() }
    }

    /// The keys of the ACLs that name just this resource: those of the user, and those of all users.
    fn exact(user: &'a str, resource: Resource<'a>) -> impl Iterator<Item = Self> {
        let named = match resource {
            Resource::Topic(it) => Some((Kind::Topic, it.stream.as_str(), it.name.as_str())),
            Resource::Group(it) => Some((Kind::Group, it.stream.as_str(), it.name.as_str())),
            Resource::Cluster => Some((Kind::Cluster, "", "")),
            Resource::Stream(_) => None,
        };
        named.into_iter().flat_map(move |(kind, stream, name)| {
            [Some(user), None].map(|user| Self { user, kind, stream, is_prefix: false, name: name.as_bytes() })
        })
    }
}

fn parts(pattern: &Pattern) -> (bool, &str) {
    match pattern {
        Pattern::Exact(name) => (false, name),
        Pattern::Prefix(prefix) => (true, prefix),
    }
}

impl Acls {
    /// Every ACL, in order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Acl> {
        self.sorted.iter().map(Arc::as_ref)
    }

    /// The ACLs that name this user. `None` gives those that name all users.
    pub fn naming(&self, user: Option<&str>) -> impl ExactSizeIterator<Item = &Acl> + use<'_> {
        let rest = &self.sorted[self.sorted.partition_point(|acl| acl.user.as_deref() < user)..];
        rest[..rest.partition_point(|acl| acl.user.as_deref() == user)].iter().map(Arc::as_ref)
    }

    pub(super) fn after(&self, last: Option<&Acl>) -> impl Iterator<Item = &Acl> + use<'_> {
        self.sorted[self.sorted.partition_point(|acl| Some(&**acl) <= last)..].iter().map(Arc::as_ref)
    }

    /// The topics, groups or cluster on which an ACL meets the user's need. A denial may still cover them.
    pub(super) fn allowed_scopes<'a>(&'a self, user: &str, need: Need) -> impl Iterator<Item = &'a Scope> + use<'a> {
        let applying = self.naming(Some(user)).chain(self.naming(None));
        applying.filter(move |acl| verdict(acl, need) == Verdict::Allowed).map(|acl| &acl.scope)
    }

    pub(super) fn has_denials(&self) -> bool {
        self.denials > 0
    }

    pub(super) fn denies_any(&self, user: &str) -> bool {
        self.has_denials() && self.naming(Some(user)).chain(self.naming(None)).any(|acl| acl.denies)
    }

    pub(super) fn footprint(&self) -> usize {
        self.footprint
    }

    pub(super) fn judge(&self, user: &str, need: Need, resource: Resource) -> Verdict {
        self.covering(user, resource).map(|acl| verdict(acl, need)).max().unwrap_or(Verdict::Silent)
    }

    /// The user's ACLs that apply to the resource.
    pub(super) fn covering<'a>(&'a self, user: &'a str, resource: Resource<'a>) -> impl Iterator<Item = &'a Acl> {
        let keys = Key::exact(user, resource).flat_map(|key| [key].into_iter().chain(self.prefixes_of(key)));
        keys.flat_map(move |key| {
            let from = self.sorted.partition_point(|acl| Key::of(acl) < key);
            self.sorted[from..].iter().map(Arc::as_ref).take_while(move |acl| Key::of(acl) == key)
        })
    }

    /// The stored prefixes of a name, the longest first. What precedes the name in the list is either one of them, or
    /// shows how long the next can be at most.
    fn prefixes_of<'a>(&'a self, exact: Key<'a>) -> impl Iterator<Item = Key<'a>> {
        let mut longest = Some(exact.name);
        std::iter::from_fn(move || {
            loop {
                let sought = Key { is_prefix: true, name: longest?, ..exact };
                let before = self.sorted[..self.sorted.partition_point(|acl| Key::of(acl) <= sought)].last();
                let found = Some(Key::of(before?)).filter(|it| Key { name: sought.name, ..*it } == sought)?;
                let shared = found.name.iter().zip(sought.name).take_while(|(a, b)| a == b).count();
                if shared == found.name.len() {
                    longest = found.name.split_last().map(|(_, shorter)| shorter);
                    return Some(found);
                }
                longest = Some(&sought.name[..shared]);
            }
        })
    }

    /// A name after this topic or group, such that none of the user's ACLs begins to apply between the two.
    pub(super) fn next_start(&self, user: &str, resource: Resource) -> Option<QualifiedName> {
        let keys = Key::exact(user, resource).flat_map(|key| [key, Key { is_prefix: true, ..key }]);
        let start = |key: Key| {
            let next = Key::of(self.sorted.get(self.sorted.partition_point(|acl| Key::of(acl) <= key))?);
            // In a later stream a prefix may come before the first exact name.
            let name = if next.stream == key.stream { next.name } else { &[] };
            let is_ahead =
                (next.user, next.kind) == (key.user, key.kind) && (next.stream, name) > (key.stream, key.name);
            is_ahead.then(|| QualifiedName { stream: next.stream.into(), name: String::from_utf8_lossy(name).into() })
        };
        keys.filter_map(start).min()
    }

    pub(super) fn with(&self, new: &[Acl]) -> Result<Self> {
        check_request(new)?;
        Self::of(self.sorted.iter().cloned().chain(new.iter().cloned().map(Arc::new)).collect())
    }

    pub(super) fn without(&self, old: &[Acl]) -> Result<Self> {
        check_request(old)?;
        let mut old = Vec::from_iter(old);
        old.sort();
        Ok(self.keeping(|acl| old.binary_search(&acl).is_err()))
    }

    pub(super) fn keeping(&self, stays: impl Fn(&Acl) -> bool) -> Self {
        Self::from_sorted(self.sorted.iter().filter(|acl| stays(acl)).cloned().collect())
    }

    pub(super) fn restore(acls: Vec<Acl>) -> Option<Self> {
        let is_sound = acls.is_sorted_by(|a, b| a < b) && acls.iter().all(|acl| acl.check().is_ok());
        Self::of(acls.into_iter().map(Arc::new).collect()).ok().filter(|_| is_sound)
    }

    fn of(mut all: Vec<Arc<Acl>>) -> Result<Self> {
        // The stable sort takes linear time for the part that is in order already.
        all.sort();
        all.dedup();
        let acls = Self::from_sorted(all.into());
        if acls.sorted.len() > ACLS || acls.footprint > ACL_BYTES {
            let limit = ACL_BYTES >> 20;
            refuse!(
                LimitExceeded,
                "the ACLs would be over {ACLS}, or take over {limit} MiB; delete some, or use prefixes"
            );
        }
        Ok(acls)
    }

    fn from_sorted(sorted: Arc<[Arc<Acl>]>) -> Self {
        let bytes = |key: Key| FIXED_BYTES + key.user.map_or(0, str::len) + key.stream.len() + key.name.len();
        let footprint = sorted.iter().map(|acl| bytes(Key::of(acl))).sum();
        Self { denials: sorted.iter().filter(|acl| acl.denies).count(), footprint, sorted }
    }
}

fn check_request(acls: &[Acl]) -> Result<()> {
    if !(1..=ACLS_PER_REQUEST).contains(&acls.len()) {
        refuse!(LimitExceeded, "the request names {} ACLs; name 1 to {ACLS_PER_REQUEST}", acls.len());
    }
    acls.iter().try_for_each(Acl::check)
}

/// As in Kafka, what allows an operation may imply a way to look, and a denial implies nothing.
pub(super) fn verdict(acl: &Acl, need: Need) -> Verdict {
    use Right::*;
    let needed = if let Need::Right(right) = need { right } else { Describe };
    match (acl.denies, acl.right, needed) {
        // What Kafka has no operation for needs them all.
        (true, Manage, _) | (true, _, Manage) => Verdict::Denied,
        (true, held, _) if held == needed => Verdict::Denied,
        (false, Manage, _)
        | (false, Consume | Produce | Delete | Alter, Describe)
        | (false, AlterConfigs, DescribeConfigs) => Verdict::Allowed,
        (false, held, _) if held == needed => Verdict::Allowed,
        _ => Verdict::Silent,
    }
}
