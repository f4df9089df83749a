//! Native members that read different topics.
//!
//! The group has every topic that one of them reads. A member that reads all of those keeps no list of its own, so a
//! group whose members agree is stored as in format 1.

use std::collections::BTreeSet;
use std::sync::Arc;

use corelog_protocol::credentials::TokenHash;
use corelog_protocol::messages::{FORMAT_2, JoinConsumerGroup, Joined, Subscribe};
use corelog_protocol::{ConsumerGroupId, MemberId, QualifiedName, Reply, Right, Secret, TopicId, UserId};

use super::edit::Edit;
use super::heartbeat::check_topic_count;
use super::operations::check_partition_total;
use super::{Admission, Group, Member};
use crate::{Change, Need, Plan, Resource, Result, View, footprint};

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

impl Group {
    pub fn has_own_topics(&self) -> bool {
        self.own_topic_bytes > 0
    }

    /// What [`Edit::pin`] adds to the footprint.
    pub(super) fn pinning_bytes(&self) -> usize {
        self.members().filter(|member| member.reads_all()).count() * footprint::own_topics(self.seats.len())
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
    /// Holds the members that read all topics to the present ones, before the group gets more.
    pub fn pin(&mut self) {
        let topics: Arc<[_]> = self.group.topics().collect();
        for member in self.group.members_where(Member::reads_all) {
            self.group.set_own_topics(member, Some(topics.clone()));
        }
    }

    /// Drops the lists of the members that read all topics.
    pub fn unpin(&mut self) {
        let count = self.group.seats.len();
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

    /// Hands over the seats whose owners are not told of them, and so would never release them.
    pub fn pass_on_unread(&mut self) {
        let owners = self.group.members().filter(|_| self.group.has_own_topics());
        let unread = owners.flat_map(|it| it.share.outgoing.iter().filter(|(_, key)| !it.is_told_of(key.0)));
        for key in unread.map(|(_, key)| *key).collect::<Vec<_>>() {
            self.grant(key);
        }
    }
}

impl View {
    /// Makes a join's token the user's own. The client chooses it, so another user could choose the same.
    pub(crate) fn scope_token(&self, user: UserId, join: &mut JoinConsumerGroup) {
        let member = self.groups.named(&join.name).and_then(|group| group.members.get(group.tokens.get(&join.token)?));
        // The first try may have come before the switch of formats.
        if self.format >= FORMAT_2 && user != UserId::NODE && member.is_none_or(|member| member.user != user) {
            let half = |half| u128::from(TokenHash::of(&Secret::new(format!("{half} {user} {}", join.token))).key());
            join.token = half(0) << 64 | half(1);
        }
    }

    /// Turns the prefixes into names, so that what is logged does not depend on permissions.
    pub(crate) fn plan_subscription(&self, user: UserId, request: Subscribe) -> Result<Plan> {
        let Subscribe { mut join, renewal, prefixes } = request;
        self.scope_token(user, &mut join);
        check_topic_count(join.topics.len() + prefixes.len())?;
        join.topics.iter().try_for_each(|name| self.topic_named(name).map(drop))?;
        let mut names = BTreeSet::from_iter(&join.topics);
        for prefix in &prefixes {
            self.stream(&prefix.stream)?;
            let (exact, later) =
                (self.topics.names().get_key_value(prefix), self.visible_topics(user, Some(prefix.clone())));
            let matches = |name: &&QualifiedName| name.stream == prefix.stream && name.name.starts_with(&prefix.name);
            for name in exact.into_iter().chain(later).map(|(name, _)| name).take_while(matches) {
                if self.allows(user, Need::Right(Right::Consume), Resource::Topic(name)) && names.insert(name) {
                    check_topic_count(names.len())?;
                }
            }
        }
        join.topics = names.into_iter().cloned().collect();
        let settled = if renewal {
            let (session, more) = self.check_renewal(user, &join)?;
            more.is_none().then_some(session)
        } else {
            match self.check_join(user, &join, Some(self.surviving_topics(&join)?))? {
                Admission::Repeated(session) => Some(session),
                _ => None,
            }
        };
        let entry = || Plan::Log(Subscribe { join, renewal, prefixes: Vec::new() }.into());
        Ok(settled.map_or_else(entry, |session| Plan::Answer(Reply::Subscribe(session))))
    }

    pub(crate) fn subscribe(&mut self, user: UserId, request: Subscribe, changes: &mut Vec<Change>) -> Result<Joined> {
        if !request.renewal {
            let topics = self.surviving_topics(&request.join)?;
            return self.join(user, request.join, Some(topics), changes);
        }
        let (session, more) = self.check_renewal(user, &request.join)?;
        if let Some(topics) = more {
            self.edit_subscriptions(session.group, changes, |edit| {
                edit.group.set_own_topics(session.member, Some(topics.into()));
                edit.touched.insert(session.member);
            });
        }
        Ok(session)
    }

    /// The session, and all its topics if they are to be more than before.
    fn check_renewal(&self, user: UserId, join: &JoinConsumerGroup) -> Result<(Joined, Option<Vec<TopicId>>)> {
        let group = self.group_named(&join.name)?;
        let member = group.tokens.get(&join.token).and_then(|id| group.members.get(id));
        let Some(member) = member.filter(|member| member.user == user && member.consumer.is_none()) else {
            refuse!(NotAMember, "consumer group `{}` has no member of that join; join again", join.name);
        };
        let session = Joined { group: group.id, member: member.id };
        let mut topics: BTreeSet<_> = group.topics().filter(|topic| member.reads(*topic)).collect();
        let before = topics.len();
        topics.extend(self.surviving_topics(join)?);
        if topics.len() == before {
            return Ok((session, None));
        }
        let topics = Vec::from_iter(topics);
        self.check_own_topics(group, Some(member.id), &topics).map(|()| (session, Some(topics)))
    }

    /// The ids of a join's topics, in order. One that has been deleted since the plan was made is left out.
    fn surviving_topics(&self, join: &JoinConsumerGroup) -> Result<Vec<TopicId>> {
        check_topic_count(join.topics.len())?;
        let ids: BTreeSet<_> = join.topics.iter().filter_map(|name| self.topics.names().get(name)).collect();
        Ok(ids.into_iter().copied().collect())
    }

    /// Refuses a member with these topics, in the place of `former` or as one more, if the group would pass a limit.
    pub(super) fn check_own_topics(&self, group: &Group, former: Option<MemberId>, topics: &[TopicId]) -> Result<()> {
        let added = || topics.iter().copied().filter(|topic| !group.seats.contains_key(topic));
        let (count, seats) = (added().count(), self.partitions_of(added()));
        check_topic_count(group.seats.len() + count)?;
        check_partition_total(&group.name, self.partitions_of(group.topics()) + seats)?;

        let reads_all = count == 0 && topics.len() == group.seats.len();
        let own = if reads_all { 0 } else { footprint::own_topics(topics.len()) };
        let member = match former {
            Some(former) => own.saturating_sub(group.members[&former].own_topics_footprint()),
            None => own + footprint::MEMBER + footprint::ENDED_SESSION,
        };
        let pinning = if count > 0 { group.pinning_bytes() } else { 0 };
        self.check_room(member + pinning + count * footprint::TOPIC_OF_GROUP + seats * footprint::SEAT)
    }

    /// Changes who reads what, gives the group just the topics that its members then use, and rebalances.
    pub(super) fn edit_subscriptions(
        &mut self,
        id: ConsumerGroupId,
        changes: &mut Vec<Change>,
        work: impl FnOnce(&mut Edit<'_>),
    ) {
        let mut group = self.groups.remove(id);
        Edit::run(&mut group, self.revision, changes, |edit| {
            work(edit);
            if !edit.group.members.is_empty() {
                let members = || edit.group.members();
                let used = edit.group.topics().filter(|topic| members().any(|member| member.uses(*topic)));
                let own = members().filter_map(|member| member.own_topics.as_deref()).flatten().copied();
                let topics = Vec::from_iter(used.chain(own).collect::<BTreeSet<_>>());
                edit.set_topics(&topics, |topic| self.topics.known(topic).partitions.len() as u32);
            }
            edit.rebalance();
        });
        self.groups.insert_used(group);
    }
}
