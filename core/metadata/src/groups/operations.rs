//! The commands that change consumer groups, each with its check.

use std::time::Duration;

use corelog_protocol::limits::{MEMBERS_PER_GROUP, MIN_SESSION_TIMEOUT};
use corelog_protocol::messages::{
    ConsumerGroupCreated, CreateConsumerGroup, Done, FORMAT_2, ForceTransfer, JoinConsumerGroup, Joined,
    ReleasePartitions, ResetGranted,
};
use corelog_protocol::{ConsumerGroupId, Epoch, MemberId, QualifiedName, TopicId, UserId, check_name};

use super::adoption::UNSTORED;
use super::group::sessions_footprint;
use super::queries::{deleted, instance_of_another_user, replaced};
use super::{Group, Key, Member};
use crate::limits::{CONSUMER_GROUPS, PARTITIONS_PER_GROUP, TOPICS_PER_GROUP};
use crate::{Change, Result, View, footprint};

/// What a join amounts to.
pub(crate) enum Admission {
    /// A retry, which changes nothing.
    Repeated(Joined),
    /// The first member of a group with these topics. The group is missing if there is no id.
    First(Option<ConsumerGroupId>, Vec<TopicId>),
    /// One more member.
    Further(ConsumerGroupId),
    /// The successor of this member, which has the same instance name.
    Successor(Joined),
    /// A member with these topics, in a group whose members do not all read just those. It may succeed another.
    Differing(ConsumerGroupId, Option<MemberId>, Vec<TopicId>),
}

impl View {
    pub(crate) fn group_named(&self, name: &QualifiedName) -> Result<&Group> {
        self.check_qualified(name)?;
        let Some(id) = self.groups.names().get(name) else {
            refuse!(ConsumerGroupNotFound, "consumer group `{name}` does not exist; check the name, or create it");
        };
        Ok(self.groups.known(*id))
    }

    /// Returns the ids of the group's topics.
    pub(crate) fn check_new_group(&self, name: &QualifiedName, topics: &[QualifiedName]) -> Result<Vec<TopicId>> {
        self.check_group_name_is_free(name)?;
        let topics = self.resolve_topics(name, topics)?;
        self.check_room(footprint::new_group(name, topics.len()))?;
        Ok(topics)
    }

    pub(super) fn check_group_name_is_free(&self, name: &QualifiedName) -> Result<()> {
        self.check_qualified(name)?;
        if self.groups.names().contains_key(name) {
            refuse!(AlreadyExists, "consumer group `{name}` already exists; join it, or choose another name");
        }
        if !self.has_room_for_a_group() {
            refuse!(LimitExceeded, "the cluster has {CONSUMER_GROUPS} consumer groups, the limit; delete one first");
        }
        Ok(())
    }

    pub(crate) fn create_group(&mut self, request: CreateConsumerGroup) -> Result<ConsumerGroupCreated> {
        let topics = self.check_new_group(&request.name, &request.topics)?;
        Ok(ConsumerGroupCreated { id: self.add_group(request.name, &topics) })
    }

    pub(crate) fn delete_group(&mut self, name: &QualifiedName, changes: &mut Vec<Change>) -> Result<Done> {
        let id = self.group_named(name)?.id;
        let group = self.remove_group(id, false);
        changes.extend(group.members().map(|member| Change::Member(Joined { group: id, member: member.id })));
        Ok(Done {})
    }

    pub(crate) fn check_empty(&self, name: &QualifiedName) -> Result<()> {
        if self.group_named(name)?.has_members() {
            refuse!(NotEmpty, "consumer group `{name}` still has members; stop them before deleting it");
        }
        Ok(())
    }

    /// `topics` stand in for those that the join names, and may be none.
    pub(crate) fn check_join(
        &self,
        user: UserId,
        join: &JoinConsumerGroup,
        topics: Option<Vec<TopicId>>,
    ) -> Result<Admission> {
        join.name.check()?;
        join.instance.as_deref().map(check_name).transpose()?;
        let timeout = Duration::from_millis(join.session_timeout_ms.into());
        if timeout < MIN_SESSION_TIMEOUT {
            refuse!(LimitExceeded, "the session timeout is {timeout:?}, but must be 1 s at least; choose a longer one");
        }
        let id = self.groups.names().get(&join.name).copied();
        if let Some(former) = join.rejoining.filter(|former| Some(*former) != id) {
            return Err(deleted(former));
        }
        match (id, topics) {
            (None, Some(topics)) => {
                self.check_group_name_is_free(&join.name)?;
                self.check_first_member(&join.name, None, topics)
            }
            (None, None) if !join.topics.is_empty() => {
                self.check_first_member(&join.name, None, self.check_new_group(&join.name, &join.topics)?)
            }
            (_, topics) => self.check_admission(user, self.group_named(&join.name)?, join, topics),
        }
    }

    fn check_admission(
        &self,
        user: UserId,
        group: &Group,
        join: &JoinConsumerGroup,
        topics: Option<Vec<TopicId>>,
    ) -> Result<Admission> {
        let name = &group.name;
        group.check_not_classic()?;
        let is_anothers = |member| group.members.get(member).is_some_and(|member| member.user != user);
        if join.instance.as_ref().and_then(|instance| group.instances.get(instance)).is_some_and(is_anothers) {
            return Err(instance_of_another_user(name));
        }
        if group.tokens.get(&join.token).is_some_and(is_anothers) {
            refuse!(Denied, "another user has joined consumer group `{name}` with that token; choose one at random");
        }
        if let Some(&member) = group.tokens.get(&join.token) {
            if group.ended.get(&member).is_some_and(|ended| ended.replaced) {
                return Err(replaced(group));
            }
            return Ok(Admission::Repeated(Joined { group: group.id, member }));
        }
        let topics = match topics {
            Some(topics) => topics,
            None if join.topics.is_empty() && !group.seats.is_empty() => group.topics().collect(),
            None => self.resolve_topics(name, &join.topics)?,
        };
        if group.members.is_empty() {
            return self.check_first_member(name, Some(group), topics);
        }
        let differs = !group.topics().eq(topics.iter().copied());
        if differs && self.format < FORMAT_2 {
            refuse!(
                Conflict,
                "the members of consumer group `{name}` read other topics; name the same ones, or finish the upgrade \
                 of all nodes"
            );
        }
        let former = join.instance.as_ref().and_then(|instance| group.instances.get(instance)).copied();
        match former {
            Some(_) if join.rejoining.is_some() => Err(replaced(group)),
            None if group.members.size() >= MEMBERS_PER_GROUP => {
                refuse!(LimitExceeded, "consumer group `{name}` has 10,000 members, the limit; stop one first")
            }
            _ if differs || group.has_own_topics() => {
                self.check_own_topics(group, former, &topics).map(|()| Admission::Differing(group.id, former, topics))
            }
            Some(member) => Ok(Admission::Successor(Joined { group: group.id, member })),
            None => {
                self.check_room(footprint::MEMBER + footprint::ENDED_SESSION).map(|()| Admission::Further(group.id))
            }
        }
    }

    /// The first member gives the group its topics, and a seat for each of their partitions.
    fn check_first_member(
        &self,
        name: &QualifiedName,
        group: Option<&Group>,
        topics: Vec<TopicId>,
    ) -> Result<Admission> {
        let (before, ended) = group.map_or((0, 0), |group| (group.footprint(), group.ended.size()));
        let seats = self.partitions_of(topics.iter().copied());
        let after = footprint::new_group(name, topics.len()) + sessions_footprint(1, ended, seats);
        check_partition_total(name, seats)?;
        self.check_room(after.saturating_sub(before))?;
        Ok(Admission::First(group.map(|group| group.id), topics))
    }

    pub(crate) fn join(
        &mut self,
        user: UserId,
        join: JoinConsumerGroup,
        topics: Option<Vec<TopicId>>,
        changes: &mut Vec<Change>,
    ) -> Result<Joined> {
        let (group, former) = match self.check_join(user, &join, topics)? {
            Admission::Repeated(session) => return Ok(session),
            Admission::First(None, topics) => (self.add_group(join.name.clone(), &topics), None),
            Admission::First(Some(id), topics) => {
                let mut group = self.groups.remove(id);
                group.seats = topics.into_iter().map(|topic| (topic, Default::default())).collect();
                self.groups.insert(group);
                (id, None)
            }
            Admission::Further(id) => (id, None),
            Admission::Successor(former) => (former.group, Some(former.member)),
            Admission::Differing(group, former, topics) => {
                let session = Joined { group, member: MemberId(self.counters.member.take()) };
                let member = Member {
                    own_topics: Some(topics.into()),
                    ..Member::new(session.member, user, join, self.revision)
                };
                self.edit_subscriptions(group, changes, |edit| match former {
                    Some(former) => edit.take_over(former, member),
                    None => edit.join(member),
                });
                return Ok(session);
            }
        };
        let session = Joined { group, member: MemberId(self.counters.member.take()) };
        let member = Member::new(session.member, user, join, self.revision);
        self.groups.edit(group, self.revision, changes, |edit| {
            if let Some(former) = former {
                return edit.take_over(former, member);
            }
            edit.join(member);
            for topic in edit.group.topics().collect::<Vec<_>>() {
                edit.resize(topic, self.topics.known(topic).partitions.len() as u32);
            }
            edit.rebalance();
        });
        Ok(session)
    }

    pub(crate) fn leave(&mut self, session: Joined, changes: &mut Vec<Change>) -> Result<Done> {
        if self.session(session)?.0.has_own_topics() {
            self.edit_subscriptions(session.group, changes, |edit| edit.leave(session.member));
            return Ok(Done {});
        }
        self.groups.edit(session.group, self.revision, changes, |edit| {
            edit.leave(session.member);
            edit.rebalance();
        });
        Ok(Done {})
    }

    /// Leaves out the grants that have already ended.
    pub(crate) fn check_release(&self, mut release: ReleasePartitions) -> Result<ReleasePartitions> {
        let (group, member) = self.session(release.session)?;
        release.partitions.retain(|grant| group.is_live(member.id, grant));
        Ok(release)
    }

    pub(crate) fn release(&mut self, release: ReleasePartitions, changes: &mut Vec<Change>) -> Result<Done> {
        let ReleasePartitions { session, partitions } = self.check_release(release)?;
        Ok(self.hand_over(session, partitions.iter().map(|grant| (grant.topic, grant.partition)), changes))
    }

    pub(crate) fn overdue(&self, force: &ForceTransfer) -> Result<Vec<Key>> {
        let outgoing = self.member(force.session)?.share.outgoing.iter();
        Ok(outgoing.take_while(|(since, _)| *since <= force.since).map(|(_, key)| *key).collect())
    }

    pub(crate) fn force_transfer(&mut self, force: &ForceTransfer, changes: &mut Vec<Change>) -> Result<Done> {
        let overdue = self.overdue(force)?;
        Ok(self.hand_over(force.session, overdue.into_iter(), changes))
    }

    pub(crate) fn check_reset(&self, name: &QualifiedName) -> Result<ConsumerGroupId> {
        let group = self.group_named(name)?;
        if group.has_members() {
            refuse!(NotEmpty, "consumer group `{name}` still has members; stop them before setting its offsets");
        }
        Ok(group.id)
    }

    pub(crate) fn reset_group(&mut self, name: &QualifiedName) -> Result<ResetGranted> {
        let (group, epoch) = (self.check_reset(name)?, Epoch(self.revision.0));
        let mut emptied = self.groups.remove(group);
        emptied.reset = Some(epoch);
        self.groups.insert_used(emptied);
        Ok(ResetGranted { group, epoch })
    }

    pub(crate) fn check_readers_have_room(&self, topic: TopicId, added: usize) -> Result<()> {
        self.groups
            .readers(topic)
            .into_iter()
            .map(|id| self.groups.known(id))
            .try_for_each(|group| check_partition_total(&group.name, self.partitions_of(group.topics()) + added))
    }

    pub(super) fn partitions_of(&self, topics: impl Iterator<Item = TopicId>) -> usize {
        topics.map(|topic| self.topics.known(topic).partitions.len()).sum()
    }

    pub(super) fn add_group(&mut self, name: QualifiedName, topics: &[TopicId]) -> ConsumerGroupId {
        self.insert_new_group(Group::new(UNSTORED, name, topics))
    }

    fn hand_over(&mut self, session: Joined, keys: impl Iterator<Item = Key>, changes: &mut Vec<Change>) -> Done {
        self.groups.edit(session.group, self.revision, changes, |edit| keys.for_each(|key| edit.grant(key)));
        Done {}
    }

    /// The ids of a group's topics, in order and each once.
    fn resolve_topics(&self, group: &QualifiedName, names: &[QualifiedName]) -> Result<Vec<TopicId>> {
        if names.is_empty() {
            refuse!(InvalidArgument, "consumer group `{group}` has no topics; name at least one");
        }
        if names.len() > TOPICS_PER_GROUP {
            let count = names.len();
            refuse!(LimitExceeded, "{count} topics pass the limit of {TOPICS_PER_GROUP} a consumer group; name fewer");
        }
        let mut topics = names.iter().map(|name| Ok(self.topic_named(name)?.id)).collect::<Result<Vec<_>>>()?;
        topics.sort_unstable();
        topics.dedup();
        check_partition_total(group, self.partitions_of(topics.iter().copied()))?;
        Ok(topics)
    }
}

pub(super) fn check_partition_total(group: &QualifiedName, total: usize) -> Result<()> {
    if total > PARTITIONS_PER_GROUP {
        refuse!(
            LimitExceeded,
            "consumer group `{group}` would read {total} partitions, but the limit is 100,000 a group; \
             divide its topics among several groups"
        );
    }
    Ok(())
}
