//! What a user sees in listings: whatever it may describe.

use std::collections::BTreeSet;
use std::ops::Bound;

use corelog_protocol::messages::{ConsumerGroupDescription, GroupProtocol, Listing, TokenSummary, UserSummary};
use corelog_protocol::{Acl, Pattern, QualifiedName, Right, Scope, StreamId, TopicId, UserId};

use super::user::Token;
use super::{Need, Resource};
use crate::consumer_groups::layouts;
use crate::describe::{following, page};
use crate::streams::Streams;
use crate::{Access, Map, Result};

/// The streams that the user sees, or sees anything in.
pub(crate) fn visible_streams<'a>(
    access: &'a Access,
    streams: &'a Streams,
    user: UserId,
    after: Option<String>,
) -> impl Iterator<Item = (&'a String, &'a StreamId)> {
    let (subject, mut starts, mut entered) = (access.subject(user), BTreeSet::new(), BTreeSet::new());
    for scope in subject.scopes(Need::Any) {
        if let Scope::Topic { stream, .. } | Scope::Group { stream, .. } = scope {
            entered.insert(stream);
        }
        starts.insert(start(scope).stream);
    }
    let sees = move |name: &String| entered.contains(name) || subject.may(Need::Any, Resource::Stream(name));
    visible(streams.names(), after, move |name| first_after(&starts, name), sees)
}

/// The topics or the consumer groups that the user sees. `kind` makes a resource of a name.
pub(crate) fn visible_names<'a, V>(
    access: &'a Access,
    user: UserId,
    kind: fn(&QualifiedName) -> Resource,
    names: &'a Map<QualifiedName, V>,
    after: Option<QualifiedName>,
) -> impl Iterator<Item = (&'a QualifiedName, &'a V)> {
    let subject = access.subject(user);
    let starts = subject.privileges.iter().map(|privilege| start(&privilege.scope)).collect();
    let next_start = move |name: &QualifiedName| {
        let of_acls = subject.acls.and_then(|acls| acls.next_start(subject.name, kind(name)));
        first_after(&starts, name).into_iter().chain(of_acls).min()
    };
    // A denial cuts a hole in a range, so it must not make the scan seek.
    let covered = visible(names, after, next_start, move |name| subject.is_shown(kind(name)));
    covered.filter(move |(name, _)| !subject.is_denied(Need::Any, kind(name)))
}

/// Drops from a group's topics those that the user does not see.
pub(crate) fn hide_topics(access: &Access, user: UserId, topics: &mut Vec<(TopicId, QualifiedName)>) {
    topics.retain(|(_, name)| access.allows(user, Need::Any, Resource::Topic(name)));
}

pub(crate) fn hide_partitions(access: &Access, user: UserId, group: &mut ConsumerGroupDescription) {
    let mut seen = group.summary.topics.iter().map(|(_, name)| access.allows(user, Need::Any, Resource::Topic(name)));
    group.partitions.retain(|_| seen.next() == Some(true));
    drop(seen);
    hide_topics(access, user, &mut group.summary.topics);
    hide_in_classic_members(access, user, group);
}

/// The metadata and assignments of classic members name topics too. Those that do not parse are hidden whole.
fn hide_in_classic_members(access: &Access, user: UserId, group: &mut ConsumerGroupDescription) {
    let (GroupProtocol::Classic { kind, .. }, stream) = (&group.summary.protocol, &group.summary.name.stream) else {
        return;
    };
    if access.sees_all_in(user, stream) {
        return;
    }
    let sees = |name: &str| {
        access.allows(user, Need::Any, Resource::Topic(&QualifiedName { stream: stream.clone(), name: name.into() }))
    };
    let shown = |filtered: Option<Vec<u8>>| filtered.filter(|_| kind == layouts::CONSUMER).unwrap_or_default();
    for member in group.members.iter_mut().filter_map(|member| member.kafka.as_mut()) {
        member.metadata = shown(layouts::filter_subscription(&member.metadata, sees));
        member.assignment = shown(layouts::filter_assignment(&member.assignment, sees));
    }
}

pub(crate) fn list_users(access: &Access, caller: UserId, after: Option<String>) -> Listing<UserSummary> {
    if !access.allows(caller, Need::Right(Right::Manage), Resource::Cluster) {
        let own = access.user(caller).filter(|user| after.as_ref().is_none_or(|after| user.name > *after));
        return Listing { items: own.map(|user| user.summary()).into_iter().collect(), more: false };
    }
    let users = following(&access.names, after).filter_map(|(_, id)| access.user(*id));
    page(users.map(|user| user.summary()), |summary| 1 + summary.privileges.len())
}

pub(crate) fn list_acls(access: &Access, after: Option<&Acl>) -> Listing<Acl> {
    page(access.acls.after(after).cloned(), |_| 1)
}

pub(crate) fn list_tokens(access: &Access, caller: UserId, user: Option<&str>) -> Result<Listing<TokenSummary>> {
    let summary = |token: &Token| TokenSummary { name: token.name.clone(), expires: token.expires };
    Ok(Listing { items: access.named_or_caller(caller, user)?.tokens.iter().map(summary).collect(), more: false })
}

/// The lowest name that a scope can cover.
fn start(scope: &Scope) -> QualifiedName {
    let text = |(Pattern::Exact(text) | Pattern::Prefix(text)): &Pattern| text.clone();
    let (stream, name) = match scope {
        Scope::Cluster | Scope::ClusterOnly => Default::default(),
        Scope::Stream(streams) => (text(streams), String::new()),
        Scope::Topic { stream, name } | Scope::Group { stream, name } => (stream.clone(), text(name)),
    };
    QualifiedName { stream, name }
}

fn first_after<K: Ord + Clone>(starts: &BTreeSet<K>, name: &K) -> Option<K> {
    starts.range((Bound::Excluded(name), Bound::Unbounded)).next().cloned()
}

/// The entries that `sees` accepts. Each scope covers one contiguous range of names, so the scan seeks from a hidden
/// name to the `next_start` after it. The cost thus does not depend on what no scope covers.
fn visible<K: Ord + Clone, V>(
    map: &Map<K, V>,
    after: Option<K>,
    next_start: impl Fn(&K) -> Option<K>,
    sees: impl Fn(&K) -> bool,
) -> impl Iterator<Item = (&K, &V)> {
    let mut rest = map.range((after.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded));
    std::iter::from_fn(move || {
        loop {
            let (name, value) = rest.next()?;
            if sees(name) {
                return Some((name, value));
            }
            rest = map.range((Bound::Included(next_start(name)?), Bound::Unbounded));
        }
    })
}
