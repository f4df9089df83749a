//! Native members that read different topics.
//!
//! The group has every topic that one of them reads. A member that reads all of those keeps no list of its own, so a
//! group whose members agree is stored as in format 1.

use std::collections::BTreeSet;
use std::sync::Arc;

use corelog_protocol::credentials::TokenHash;
use corelog_protocol::messages::{FORMAT_2, JoinConsumerGroup, Joined, Subscribe};
use corelog_protocol::{MemberId, QualifiedName, Reply, Right, Secret, TopicId, UserId};

use super::edit::Edit;
use super::size::{check_topic_count, check_topics};
use super::{Admission, ConsumerGroup, ConsumerGroups, Context, Member};
use crate::access::visibility::visible_names;
use crate::{Need, Plan, Resource, Result, footprint};

impl Member {
    /// Whether it may be given partitions of this topic of its group.
    pub fn reads(&self, topic: TopicId) -> bool {
        self.consumer.as_ref().map_or_else(|| self.is_told_of(topic), |consumer| consumer.reads(topic))
    }

    /// Whether it may hold partitions of the topic.
    pub(super) fn uses(&self, topic: TopicId) -> bool {
        self.consumer.as_ref().map_or_else(|| self.is_told_of(topic), |consumer| consumer.uses(topic))
    }

    /// Whether a sync lists this topic of its group.
    pub(crate) fn is_told_of(&self, topic: TopicId) -> bool {
        self.own_topics.as_ref().is_none_or(|own| own.binary_search(&topic).is_ok())
    }

    pub(super) fn reads_all(&self) -> bool {
        self.consumer.is_none() && self.own_topics.is_none()
    }

    pub(super) fn own_topics_footprint(&self) -> usize {
        self.own_topics.as_ref().map_or(0, |own| footprint::own_topics(own.len()))
    }
}

impl ConsumerGroup {
    pub fn has_own_topics(&self) -> bool {
        self.own_topic_bytes > 0
    }

    /// What [`Edit::pin`] adds to the footprint.
    pub(super) fn pinning_bytes(&self) -> usize {
        self.members().filter(|member| member.reads_all()).count() * footprint::own_topics(self.topics.len())
    }

    fn members_where(&self, wanted: impl Fn(&Member) -> bool) -> Vec<MemberId> {
        self.members().filter(|member| wanted(member)).map(|member| member.id).collect()
    }

    fn set_own_topics(&mut self, id: MemberId, topics: Option<Arc<[TopicId]>>) {
        let member = self.member_mut(id);
        let before = member.own_topics_footprint();
        member.own_topics = topics;
        let after = member.own_topics_footprint();
        self.own_topic_bytes = self.own_topic_bytes - before + after;
    }
}

impl Edit<'_> {
    /// Gives each member that reads all topics an explicit list of them, before the group gets more.
    pub fn pin(&mut self) {
        let topics: Arc<[_]> = self.group.topics().collect();
        for member in self.group.members_where(Member::reads_all) {
            self.group.set_own_topics(member, Some(topics.clone()));
        }
    }

    /// Drops the lists of the members that read all topics.
    pub fn unpin(&mut self) {
        let count = self.group.topics.len();
        for member in self.group.members_where(|it| it.own_topics.as_ref().is_some_and(|own| own.len() == count)) {
            self.group.set_own_topics(member, None);
        }
    }

    pub fn unsubscribe_all(&mut self, topic: TopicId) {
        for member in self.group.members_where(|member| member.is_told_of(topic)) {
            self.touched.insert(member);
            if let Some(own) = &self.group.members[&member].own_topics {
                self.group.set_own_topics(member, Some(own.iter().copied().filter(|it| *it != topic).collect()));
            }
        }
    }

    /// Hands over the partitions whose owners are not told of them, and so would never release them.
    pub fn pass_on_unread(&mut self) {
        let owners = self.group.members().filter(|_| self.group.has_own_topics());
        let unread = owners.flat_map(|it| it.share.outgoing.iter().filter(|(_, key)| !it.is_told_of(key.0)));
        for key in unread.map(|(_, key)| *key).collect::<Vec<_>>() {
            self.grant(key);
        }
    }
}

/// Makes a join's token the user's own. The client chooses it, so another user could choose the same.
pub(crate) fn scope_token(groups: &ConsumerGroups, ctx: Context, join: &mut JoinConsumerGroup) {
    let member = groups.named(&join.name).and_then(|group| group.members.get(group.tokens.get(&join.token)?));
    // The first try may have come before the switch of formats.
    if ctx.format >= FORMAT_2 && ctx.user != UserId::NODE && member.is_none_or(|member| member.user != ctx.user) {
        let half = |half| u128::from(TokenHash::of(&Secret::new(format!("{half} {} {}", ctx.user, join.token))).key());
        join.token = half(0) << 64 | half(1);
    }
}

/// Turns the prefixes into names, so that what is logged does not depend on permissions.
pub(crate) fn plan(groups: &ConsumerGroups, ctx: Context, request: Subscribe) -> Result<Plan> {
    let Subscribe { mut join, renewal, prefixes } = request;
    scope_token(groups, ctx, &mut join);
    check_topic_count(ctx, join.topics.len() + prefixes.len())?;
    join.topics.iter().try_for_each(|name| ctx.topics.find(ctx.streams, name).map(drop))?;
    let mut names = BTreeSet::from_iter(&join.topics);
    for prefix in &prefixes {
        ctx.streams.check_exists(&prefix.stream)?;
        let exact = ctx.topics.names().get_key_value(prefix);
        let later =
            visible_names(ctx.access, ctx.user, |it| Resource::Topic(it), ctx.topics.names(), Some(prefix.clone()));
        let matches = |name: &&QualifiedName| name.stream == prefix.stream && name.name.starts_with(&prefix.name);
        for name in exact.into_iter().chain(later).map(|(name, _)| name).take_while(matches) {
            if ctx.access.allows(ctx.user, Need::Right(Right::Consume), Resource::Topic(name)) && names.insert(name) {
                check_topic_count(ctx, names.len())?;
            }
        }
    }
    join.topics = names.into_iter().cloned().collect();
    let settled = if renewal {
        let (session, more) = check_renewal(groups, ctx, &join)?;
        more.is_none().then_some(session)
    } else {
        match groups.check_join(ctx, &join, Some(surviving_topics(ctx, &join)?))? {
            Admission::Repeated(session) => Some(session),
            _ => None,
        }
    };
    let entry = || Plan::Log(Subscribe { join, renewal, prefixes: Vec::new() }.into());
    Ok(settled.map_or_else(entry, |session| Plan::Answer(Reply::Subscribe(session))))
}

pub(crate) fn subscribe(groups: &mut ConsumerGroups, ctx: Context, request: Subscribe) -> Result<Joined> {
    if !request.renewal {
        let topics = surviving_topics(ctx, &request.join)?;
        return groups.join(ctx, request.join, Some(topics));
    }
    let (session, more) = check_renewal(groups, ctx, &request.join)?;
    if let Some(topics) = more {
        groups.edit_subscriptions(ctx, session.group, |edit| {
            edit.group.set_own_topics(session.member, Some(topics.into()));
            edit.touched.insert(session.member);
        });
    }
    Ok(session)
}

/// The session, and all its topics if they are to be more than before.
fn check_renewal(
    groups: &ConsumerGroups,
    ctx: Context,
    join: &JoinConsumerGroup,
) -> Result<(Joined, Option<Vec<TopicId>>)> {
    let group = groups.find(ctx.streams, &join.name)?;
    let member = group.tokens.get(&join.token).and_then(|id| group.members.get(id));
    let Some(member) = member.filter(|member| member.user == ctx.user && member.consumer.is_none()) else {
        refuse!(NotAMember, "consumer group `{}` has no member of that join; join again", join.name);
    };
    let session = Joined { group: group.id, member: member.id };
    let mut topics: BTreeSet<_> = group.topics().filter(|topic| member.reads(*topic)).collect();
    let before = topics.len();
    topics.extend(surviving_topics(ctx, join)?);
    if topics.len() == before {
        return Ok((session, None));
    }
    let topics = Vec::from_iter(topics);
    check_own_topics(groups, ctx, group, Some(member.id), &topics).map(|()| (session, Some(topics)))
}

/// The ids of a join's topics, in order. One that has been deleted since the plan was made is left out.
fn surviving_topics(ctx: Context, join: &JoinConsumerGroup) -> Result<Vec<TopicId>> {
    check_topic_count(ctx, join.topics.len())?;
    let ids: BTreeSet<_> = join.topics.iter().filter_map(|name| ctx.topics.names().get(name)).collect();
    Ok(ids.into_iter().copied().collect())
}

/// Refuses a member with these topics, in the place of `former` or as one more, if the group would pass a limit.
pub(super) fn check_own_topics(
    groups: &ConsumerGroups,
    ctx: Context,
    group: &ConsumerGroup,
    former: Option<MemberId>,
    topics: &[TopicId],
) -> Result<()> {
    let added = || topics.iter().copied().filter(|topic| !group.topics.contains_key(topic));
    let (count, partitions) = (added().count(), ctx.topics.partition_total(added()));
    check_topics(ctx, &group.name, group.topics().chain(added()))?;

    let reads_all = count == 0 && topics.len() == group.topics.len();
    let own = if reads_all { 0 } else { footprint::own_topics(topics.len()) };
    let member = match former {
        Some(former) => own.saturating_sub(group.members[&former].own_topics_footprint()),
        None => own + footprint::MEMBER + footprint::ENDED_SESSION,
    };
    let pinning = if count > 0 { group.pinning_bytes() } else { 0 };
    let added = member + pinning + count * footprint::TOPIC_OF_GROUP + partitions * footprint::OWNERSHIP;
    footprint::check_room(ctx.topics, groups, added)
}
