//! The commands that change consumer groups, each with its check.

use std::collections::BTreeSet;
use std::time::Duration;

use corelog_protocol::limits::{MEMBERS_PER_GROUP, MIN_SESSION_TIMEOUT};
use corelog_protocol::messages::{
    ConsumerGroupCreated, CreateConsumerGroup, Done, FORMAT_2, ForceTransfer, JoinConsumerGroup, Joined,
    ReleasePartitions, ResetGranted,
};
use corelog_protocol::{ConsumerGroupId, Epoch, MemberId, QualifiedName, TopicId};

use super::adoption::UNSTORED;
use super::edit::Edit;
use super::group::sessions_footprint;
use super::queries::{deleted, instance_of_another_user, replaced};
use super::size::{check_partition_total, check_topic_count, check_topics};
use super::subscription::check_own_topics;
use super::{ConsumerGroup, ConsumerGroups, Context, Key, Member, names};
use crate::limits::CONSUMER_GROUPS;
use crate::{Change, Result, Topics, footprint};

/// The topics that replace those which a join names. They may be none.
type Replacement = Option<Vec<TopicId>>;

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

impl ConsumerGroups {
    /// Returns the ids of the group's topics.
    pub(crate) fn check_new(&self, ctx: Context, name: &QualifiedName, read: &[QualifiedName]) -> Result<Vec<TopicId>> {
        self.check_name_is_free(ctx, name)?;
        let topics = resolve_topics(ctx, name, read)?;
        footprint::check_room(ctx.topics, self, footprint::new_group(name, topics.len()))?;
        Ok(topics)
    }

    pub(super) fn check_name_is_free(&self, ctx: Context, name: &QualifiedName) -> Result<()> {
        names::check_new_group(ctx, name)?;
        if self.names().contains_key(name) {
            refuse!(AlreadyExists, "consumer group `{name}` already exists; join it, or choose another name");
        }
        if !self.has_room_for_one() {
            refuse!(LimitExceeded, "the cluster has {CONSUMER_GROUPS} consumer groups, the limit; delete one first");
        }
        Ok(())
    }

    pub(crate) fn create(&mut self, ctx: Context, request: CreateConsumerGroup) -> Result<ConsumerGroupCreated> {
        let topics = self.check_new(ctx, &request.name, &request.topics)?;
        Ok(ConsumerGroupCreated { id: self.add(request.name, &topics) })
    }

    pub(crate) fn delete(&mut self, ctx: Context, name: &QualifiedName) -> Result<Done> {
        let id = self.find(ctx.streams, name)?.id;
        let group = self.delete_by_id(id, false);
        self.changes.0.extend(group.members().map(|member| Change::Member(Joined { group: id, member: member.id })));
        Ok(Done {})
    }

    pub(crate) fn check_empty(&self, ctx: Context, name: &QualifiedName) -> Result<()> {
        if self.find(ctx.streams, name)?.has_members() {
            refuse!(NotEmpty, "consumer group `{name}` still has members; stop them before deleting it");
        }
        Ok(())
    }

    pub(crate) fn check_join(&self, ctx: Context, join: &JoinConsumerGroup, ids: Replacement) -> Result<Admission> {
        join.name.check_group()?;
        names::check_instance(ctx.format, join.instance.as_deref())?;
        let timeout = Duration::from_millis(join.session_timeout_ms.into());
        if timeout < MIN_SESSION_TIMEOUT {
            refuse!(LimitExceeded, "the session timeout is {timeout:?}, but must be 1 s at least; choose a longer one");
        }
        let id = self.names().get(&join.name).copied();
        if let Some(former) = join.rejoining.filter(|former| Some(*former) != id) {
            return Err(deleted(former));
        }
        match (id, ids) {
            (None, Some(topics)) => {
                self.check_name_is_free(ctx, &join.name)?;
                self.check_first_member(ctx, &join.name, topics)
            }
            (None, None) if !join.topics.is_empty() => {
                self.check_first_member(ctx, &join.name, self.check_new(ctx, &join.name, &join.topics)?)
            }
            (_, topics) => self.check_admission(ctx, join, topics),
        }
    }

    fn check_admission(&self, ctx: Context, join: &JoinConsumerGroup, ids: Replacement) -> Result<Admission> {
        let group = self.find(ctx.streams, &join.name)?;
        let name = &group.name;
        group.check_not_classic()?;
        let former = join.instance.as_ref().and_then(|instance| group.instances.get(instance)).copied();
        let is_anothers = |member| group.members.get(member).is_some_and(|member| member.user != ctx.user);
        if former.as_ref().is_some_and(is_anothers) {
            return Err(instance_of_another_user(name));
        }
        if group.tokens.get(&join.token).is_some_and(is_anothers) {
            refuse!(Denied, "another user has joined consumer group `{name}` with that token; choose one at random");
        }
        if let Some(&member) = group.tokens.get(&join.token) {
            if group.ended.get(&member).is_some_and(|ended| ended.replaced) {
                return Err(replaced(&group.name));
            }
            return Ok(Admission::Repeated(Joined { group: group.id, member }));
        }
        let topics = match ids {
            Some(topics) => topics,
            None if join.topics.is_empty() && !group.topics.is_empty() => group.topics().collect(),
            None => resolve_topics(ctx, name, &join.topics)?,
        };
        if group.members.is_empty() {
            return self.check_first_member(ctx, name, topics);
        }
        let differs = !group.topics().eq(topics.iter().copied());
        if differs && ctx.format < FORMAT_2 {
            refuse!(
                Conflict,
                "the members of consumer group `{name}` read other topics; name the same ones, or finish the upgrade \
                 of all nodes"
            );
        }
        match former {
            Some(_) if join.rejoining.is_some() => Err(replaced(&group.name)),
            None if group.members.size() >= MEMBERS_PER_GROUP => {
                refuse!(LimitExceeded, "consumer group `{name}` has 10,000 members, the limit; stop one first")
            }
            _ if differs || group.has_own_topics() => check_own_topics(self, ctx, group, former, &topics)
                .map(|()| Admission::Differing(group.id, former, topics)),
            Some(member) => Ok(Admission::Successor(Joined { group: group.id, member })),
            None => footprint::check_room(ctx.topics, self, footprint::MEMBER + footprint::ENDED_SESSION)
                .map(|()| Admission::Further(group.id)),
        }
    }

    /// The first member gives the group its topics, and an ownership for each of their partitions.
    fn check_first_member(&self, ctx: Context, name: &QualifiedName, topics: Vec<TopicId>) -> Result<Admission> {
        let group = self.named(name);
        let (before, ended) = group.map_or((0, 0), |group| (group.footprint(), group.ended.size()));
        let partitions = check_topics(ctx, name, topics.iter().copied())?;
        let after = footprint::new_group(name, topics.len())
            + sessions_footprint(1, ended, partitions)
            + group.map_or(0, |group| group.former.footprint());
        footprint::check_room(ctx.topics, self, after.saturating_sub(before))?;
        Ok(Admission::First(group.map(|group| group.id), topics))
    }

    pub(crate) fn join(&mut self, ctx: Context, join: JoinConsumerGroup, ids: Replacement) -> Result<Joined> {
        let (group, former) = match self.check_join(ctx, &join, ids)? {
            Admission::Repeated(session) => return Ok(session),
            Admission::First(None, topics) => (self.add(join.name.clone(), &topics), None),
            Admission::First(Some(id), topics) => {
                let mut group = self.remove(id);
                group.topics = topics.into_iter().map(|topic| (topic, Default::default())).collect();
                self.insert(group);
                (id, None)
            }
            Admission::Further(id) => (id, None),
            Admission::Successor(former) => (former.group, Some(former.member)),
            Admission::Differing(group, former, topics) => {
                let session = Joined { group, member: MemberId(self.member_ids.take()) };
                let mut member = Member::new(session.member, ctx.user, join, ctx.revision);
                member.own_topics = Some(topics.into());
                self.edit_subscriptions(ctx, group, |edit| edit.join(member, former));
                return Ok(session);
            }
        };
        let session = Joined { group, member: MemberId(self.member_ids.take()) };
        let member = Member::new(session.member, ctx.user, join, ctx.revision);
        self.edit(group, ctx.revision, |edit| {
            edit.join(member, former);
            if former.is_some() {
                return;
            }
            for topic in edit.group.topics().collect::<Vec<_>>() {
                edit.resize(topic, ctx.topics.known(topic).partitions.len() as u32);
            }
            edit.rebalance();
        });
        Ok(session)
    }

    pub(crate) fn leave(&mut self, ctx: Context, session: Joined) -> Result<Done> {
        if self.session(session)?.0.has_own_topics() {
            self.edit_subscriptions(ctx, session.group, |edit| edit.leave(session.member));
            return Ok(Done {});
        }
        self.edit(session.group, ctx.revision, |edit| {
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

    pub(crate) fn release(&mut self, ctx: Context, release: ReleasePartitions) -> Result<Done> {
        let ReleasePartitions { session, partitions } = self.check_release(release)?;
        Ok(self.hand_over(ctx, session, partitions.iter().map(|grant| (grant.topic, grant.partition))))
    }

    pub(crate) fn overdue(&self, force: &ForceTransfer) -> Result<Vec<Key>> {
        let outgoing = self.member(force.session)?.share.outgoing.iter();
        Ok(outgoing.take_while(|(since, _)| *since <= force.since).map(|(_, key)| *key).collect())
    }

    pub(crate) fn force_transfer(&mut self, ctx: Context, force: &ForceTransfer) -> Result<Done> {
        let overdue = self.overdue(force)?;
        Ok(self.hand_over(ctx, force.session, overdue.into_iter()))
    }

    pub(crate) fn check_reset(&self, ctx: Context, name: &QualifiedName) -> Result<ConsumerGroupId> {
        let group = self.find(ctx.streams, name)?;
        if group.has_members() {
            refuse!(NotEmpty, "consumer group `{name}` still has members; stop them before setting its offsets");
        }
        Ok(group.id)
    }

    pub(crate) fn reset(&mut self, ctx: Context, name: &QualifiedName) -> Result<ResetGranted> {
        let (group, epoch) = (self.check_reset(ctx, name)?, Epoch(ctx.revision.0));
        let mut emptied = self.remove(group);
        emptied.reset = Some(epoch);
        self.insert_used(emptied);
        Ok(ResetGranted { group, epoch })
    }

    pub(crate) fn check_readers_have_room(&self, topics: &Topics, topic: TopicId, added: usize) -> Result<()> {
        let mut readers = self.all_readers(topic).into_iter().map(|id| self.known(id));
        readers.try_for_each(|group| check_partition_total(&group.name, topics.partition_total(group.topics()) + added))
    }

    pub(super) fn add(&mut self, name: QualifiedName, topics: &[TopicId]) -> ConsumerGroupId {
        self.insert_new(ConsumerGroup::new(UNSTORED, name, topics))
    }

    /// Changes who reads what, gives the group just the topics that its members then use, and rebalances.
    pub(super) fn edit_subscriptions(&mut self, ctx: Context, id: ConsumerGroupId, work: impl FnOnce(&mut Edit<'_>)) {
        let mut group = self.remove(id);
        Edit::run(&mut group, ctx.revision, &mut self.changes.0, |edit| {
            work(edit);
            if !edit.group.members.is_empty() {
                let members = || edit.group.members();
                let used = edit.group.topics().filter(|topic| members().any(|member| member.uses(*topic)));
                let own = members().filter_map(|member| member.own_topics.as_deref()).flatten().copied();
                let topics = Vec::from_iter(used.chain(own).collect::<BTreeSet<_>>());
                edit.set_topics(&topics, |topic| ctx.topics.known(topic).partitions.len() as u32);
            }
            edit.rebalance();
        });
        self.insert_used(group);
    }

    fn hand_over(&mut self, ctx: Context, session: Joined, keys: impl Iterator<Item = Key>) -> Done {
        self.edit(session.group, ctx.revision, |edit| keys.for_each(|key| edit.grant(key)));
        Done {}
    }
}

/// The ids of a group's topics, in order and each once.
fn resolve_topics(ctx: Context, group: &QualifiedName, names: &[QualifiedName]) -> Result<Vec<TopicId>> {
    if names.is_empty() {
        refuse!(InvalidArgument, "consumer group `{group}` has no topics; name at least one");
    }
    check_topic_count(ctx, names.len())?;
    let mut topics = names.iter().map(|name| Ok(ctx.topics.find(ctx.streams, name)?.id)).collect::<Result<Vec<_>>>()?;
    topics.sort_unstable();
    topics.dedup();
    check_topics(ctx, group, topics.iter().copied())?;
    Ok(topics)
}
