//! What a user sees in listings: whatever it holds any right on.

use std::ops::Bound;

use corelog_protocol::messages::{ConsumerGroupDescription, GroupProtocol, Listing, TokenSummary, UserSummary};
use corelog_protocol::{ConsumerGroupId, Pattern, QualifiedName, Right, Scope, TopicId, UserId};

use super::rights::allow;
use super::user::Token;
use super::{Need, Resource};
use crate::describe::{following, page};
use crate::groups::layouts;
use crate::streams::Stream;
use crate::{Map, Result, View};

impl View {
    /// The streams that the user sees, or sees anything in, each with the counts of what it sees there.
    pub(crate) fn visible_streams(
        &self,
        user: UserId,
        after: Option<String>,
    ) -> impl Iterator<Item = (&String, Stream)> {
        let privileges = self.privileges(user);
        let sees = move |name: &String| {
            privileges.iter().any(|privilege| match &privilege.scope {
                Scope::Cluster => true,
                Scope::Stream(streams) => streams.matches(name),
                Scope::Topic { stream, .. } | Scope::Group { stream, .. } => stream == name,
            })
        };
        let starts = privileges.iter().map(|privilege| start(&privilege.scope).stream).collect();
        visible(&self.streams, after, starts, sees).map(move |(name, stream)| {
            if allow(privileges, Need::Any, Resource::Stream(name)) {
                return (name, *stream);
            }
            let head = || Some(QualifiedName { stream: name.clone(), name: String::new() });
            let topics = self.visible_topics(user, head()).take_while(|(it, _)| it.stream == *name).count() as u32;
            let groups = self.visible_groups(user, head()).take_while(|(it, _)| it.stream == *name).count() as u32;
            (name, Stream { topics, consumer_groups: groups, ..*stream })
        })
    }

    pub(crate) fn visible_topics(
        &self,
        user: UserId,
        after: Option<QualifiedName>,
    ) -> impl Iterator<Item = (&QualifiedName, &TopicId)> {
        let privileges = self.privileges(user);
        let starts = privileges.iter().map(|privilege| start(&privilege.scope)).collect();
        visible(self.topics.names(), after, starts, move |name| allow(privileges, Need::Any, Resource::Topic(name)))
    }

    pub(crate) fn visible_groups(
        &self,
        user: UserId,
        after: Option<QualifiedName>,
    ) -> impl Iterator<Item = (&QualifiedName, &ConsumerGroupId)> {
        let privileges = self.privileges(user);
        let starts = privileges.iter().map(|privilege| start(&privilege.scope)).collect();
        visible(self.groups.names(), after, starts, move |name| allow(privileges, Need::Any, Resource::Group(name)))
    }

    /// Drops from a group's topics those that the user does not see.
    pub(crate) fn hide_topics(&self, user: UserId, topics: &mut Vec<(TopicId, QualifiedName)>) {
        topics.retain(|(_, name)| self.allows(user, Need::Any, Resource::Topic(name)));
    }

    pub(crate) fn hide_partitions(
        &self,
        user: UserId,
        mut group: ConsumerGroupDescription,
    ) -> ConsumerGroupDescription {
        let mut seen = group.summary.topics.iter().map(|(_, name)| self.allows(user, Need::Any, Resource::Topic(name)));
        group.partitions.retain(|_| seen.next() == Some(true));
        drop(seen);
        self.hide_topics(user, &mut group.summary.topics);
        self.hide_in_classic_members(user, &mut group);
        group
    }

    /// What classic members send each other names topics too. What cannot be read is hidden whole.
    fn hide_in_classic_members(&self, user: UserId, group: &mut ConsumerGroupDescription) {
        let (GroupProtocol::Classic { kind, .. }, stream) = (&group.summary.protocol, &group.summary.name.stream)
        else {
            return;
        };
        if self.allows(user, Need::Any, Resource::Stream(stream)) {
            return;
        }
        let sees = |name: &str| {
            self.allows(user, Need::Any, Resource::Topic(&QualifiedName { stream: stream.clone(), name: name.into() }))
        };
        let shown = |filtered: Option<Vec<u8>>| filtered.filter(|_| kind == layouts::CONSUMER).unwrap_or_default();
        for member in group.members.iter_mut().filter_map(|member| member.kafka.as_mut()) {
            member.metadata = shown(layouts::filter_subscription(&member.metadata, sees));
            member.assignment = shown(layouts::filter_assignment(&member.assignment, sees));
        }
    }

    pub(crate) fn list_users(&self, caller: UserId, after: Option<String>) -> Listing<UserSummary> {
        if !self.allows(caller, Need::Right(Right::Manage), Resource::Cluster) {
            let own = self.user(caller).filter(|user| after.as_ref().is_none_or(|after| user.name > *after));
            return Listing { items: own.map(|user| user.summary()).into_iter().collect(), more: false };
        }
        let users = following(&self.access.names, after).filter_map(|(_, id)| self.user(*id));
        page(users.map(|user| user.summary()), |summary| 1 + summary.privileges.len())
    }

    pub(crate) fn list_tokens(&self, caller: UserId, user: Option<&str>) -> Result<Listing<TokenSummary>> {
        let summary = |token: &Token| TokenSummary { name: token.name.clone(), expires: token.expires };
        Ok(Listing { items: self.subject(caller, user)?.tokens.iter().map(summary).collect(), more: false })
    }
}

/// The lowest name that a scope can cover.
fn start(scope: &Scope) -> QualifiedName {
    let text = |(Pattern::Exact(text) | Pattern::Prefix(text)): &Pattern| text.clone();
    let (stream, name) = match scope {
        Scope::Cluster => Default::default(),
        Scope::Stream(streams) => (text(streams), String::new()),
        Scope::Topic { stream, name } | Scope::Group { stream, name } => (stream.clone(), text(name)),
    };
    QualifiedName { stream, name }
}

/// The entries that `sees` accepts. Each scope covers one run of names from its start on, so the walk leaps from a
/// hidden name to the next start. What a user cannot see thus costs nothing to pass.
fn visible<K: Ord + Clone, V>(
    map: &Map<K, V>,
    after: Option<K>,
    mut starts: Vec<K>,
    sees: impl Fn(&K) -> bool,
) -> impl Iterator<Item = (&K, &V)> {
    starts.sort();
    let mut rest = map.range((after.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded));
    std::iter::from_fn(move || {
        loop {
            let (name, value) = rest.next()?;
            if sees(name) {
                return Some((name, value));
            }
            let start = starts.get(starts.partition_point(|start| start <= name))?;
            rest = map.range((Bound::Included(start.clone()), Bound::Unbounded));
        }
    })
}
