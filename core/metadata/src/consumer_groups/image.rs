//! A consumer group in a snapshot.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use corelog_protocol::limits::{MEMBERS_PER_GROUP, MIN_SESSION_TIMEOUT};
use corelog_protocol::{ConsumerGroupId, Epoch, MemberId, QualifiedName, Revision, TopicId};

use super::classic::{FormerGeneration, Generation};
use super::group::{EndedSession, Ownership};
use super::{ConsumerGroup, ConsumerGroups, Context, Member, names, size};
use crate::snapshot::{Soundness, require};

const LONGEST_TIMEOUT: Duration = Duration::from_millis(u32::MAX as u64);

/// A group without its indexes.
pub(crate) struct GroupImage {
    pub id: ConsumerGroupId,
    pub name: QualifiedName,
    pub generation: u64,
    pub last_used: u32,
    pub reset: Option<Epoch>,
    pub classic: Option<Arc<Generation>>,
    pub former: FormerGeneration,
    pub members: Vec<Member>,
    pub ended: Vec<EndedSession>,
    pub topics: Vec<(TopicId, Vec<Ownership>)>,
}

impl GroupImage {
    pub fn of(group: &ConsumerGroup) -> Self {
        let without_share = |member: &Member| Member {
            instance: member.instance.clone(),
            consumer: member.consumer.clone(),
            own_topics: member.own_topics.clone(),
            share: Default::default(),
            ..*member
        };
        Self {
            id: group.id,
            name: group.name.clone(),
            generation: group.generation,
            last_used: group.last_used,
            reset: group.reset,
            classic: group.classic.clone(),
            former: group.former.clone(),
            members: group.members().map(without_share).collect(),
            ended: group.ended.values().copied().collect(),
            topics: group.topics.iter().map(|(id, partitions)| (*id, partitions.iter().copied().collect())).collect(),
        }
    }

    /// Adds the group, whose topics must have been restored. `sessions` collects the member ids of all groups.
    pub fn restore(self, groups: &mut ConsumerGroups, ctx: Context, sessions: &mut BTreeSet<MemberId>) -> Soundness {
        self.check(groups, ctx)?;
        let ids = self.members.iter().map(|member| member.id).chain(self.ended.iter().map(|ended| ended.member));
        let mut ids = ids.chain(self.classic.iter().flat_map(|generation| generation.ids.iter().copied()));
        require(ids.all(|id| groups.member_ids.has_given(id.0) && sessions.insert(id)), "a member's id is wrong")?;

        let topics: Vec<_> = self.topics.iter().map(|(topic, _)| *topic).collect();
        let mut group = ConsumerGroup::new(self.id, self.name, &topics);
        (group.generation, group.reset, group.classic) = (self.generation, self.reset, self.classic);
        (group.last_used, group.former) = (self.last_used, self.former);
        self.members.into_iter().for_each(|member| group.insert_member(member));
        self.ended.into_iter().for_each(|ended| group.insert_ended(ended));
        let named = group.members().filter(|member| member.instance.is_some()).count();
        require(group.instances.size() == named, "two members share an instance name")?;
        require(group.tokens.size() == group.members.size() + group.ended.size(), "two sessions share a token")?;

        for (topic, partitions) in self.topics {
            for (number, ownership) in (0..).zip(partitions) {
                require(is_sound(ownership, &group, ctx.revision), "a partition's grant is wrong")?;
                group.partitions_mut(topic).push_back_mut(Ownership::default());
                group.put((topic, number), ownership);
            }
        }
        let targets = || group.members().map(|member| member.share.target_count());
        let is_balanced = targets().max() <= targets().min().map(|least| least + 1);
        require(is_balanced || !group.is_uniform() || group.assigns_ranges(), "a group's targets are not balanced")?;
        groups.per_stream.add(&group.name.stream, 1);
        groups.insert(group);
        Ok(())
    }

    fn check(&self, groups: &ConsumerGroups, ctx: Context) -> Soundness {
        let id_is_free = groups.ids.has_given(self.id.0) && groups.get(self.id).is_none();
        let name_is_free = groups.check_name_is_free(ctx, &self.name).is_ok();
        require(id_is_free && name_is_free, "a group's id or name is wrong")?;
        require(self.generation <= ctx.revision.0, "a group's generation is wrong")?;
        require(self.last_used <= groups.clock, "a group's last use is wrong")?;
        let reset_is_sound = |epoch: Epoch| epoch.0 <= ctx.revision.0 && self.members.is_empty();
        require(self.reset.is_none_or(reset_is_sound), "a group's reset is wrong")?;
        let generation_is_sound = |generation: &Generation| generation.is_sound() && self.reset.is_some();
        require(self.classic.as_deref().is_none_or(generation_is_sound), "a classic generation is wrong")?;
        require(self.former.is_sound(), "a group's former generation is wrong")?;

        let has_all_partitions = |(id, partitions): &(TopicId, Vec<Ownership>)| {
            ctx.topics
                .get(*id)
                .is_some_and(|t| partitions.len() == if self.members.is_empty() { 0 } else { t.partitions.len() })
        };
        let topics_are_sound = self.topics.is_sorted_by(|a, b| a.0 < b.0)
            && self.topics.iter().all(has_all_partitions)
            && size::check_topics(ctx, &self.name, self.topics.iter().map(|(topic, _)| *topic)).is_ok();
        require(topics_are_sound, "a group's topics are wrong")?;

        let is_of_group = |id: &TopicId| self.topics.binary_search_by_key(id, |(topic, _)| *topic).is_ok();
        let are_of_group = |own: &[TopicId]| own.is_sorted_by(|a, b| a < b) && own.iter().all(is_of_group);
        let member_is_sound = |member: &Member| {
            (1..=ctx.revision.0).contains(&member.version.0)
                && (MIN_SESSION_TIMEOUT..=LONGEST_TIMEOUT).contains(&member.session_timeout)
                && member.revocation_timeout <= LONGEST_TIMEOUT
                && names::check_instance(ctx.format, member.instance.as_deref()).is_ok()
                && member.consumer.as_ref().is_none_or(|consumer| consumer.is_sound())
                && member.own_topics.as_deref().is_none_or(|own| member.consumer.is_none() && are_of_group(own))
        };
        let members_are_sound = self.members.len() <= MEMBERS_PER_GROUP && self.members.iter().all(member_is_sound);
        require(members_are_sound, "a member is wrong")
    }
}

fn is_sound(ownership: Ownership, group: &ConsumerGroup, latest: Revision) -> bool {
    let is_member = |member: Option<MemberId>| member.is_some_and(|member| group.members.contains_key(&member));
    is_member(ownership.owner)
        && is_member(ownership.target)
        && ownership.revoking_since.is_some() == (ownership.owner != ownership.target)
        && ownership.revoking_since.is_none_or(|since| since <= latest)
        && ownership.epoch.0 <= latest.0
}
