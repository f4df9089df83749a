//! A consumer group in a snapshot.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use corelog_protocol::limits::{MEMBERS_PER_GROUP, MIN_SESSION_TIMEOUT};
use corelog_protocol::{ConsumerGroupId, Epoch, MemberId, QualifiedName, TopicId, check_name};

use super::classic::Generation;
use super::group::{Ended, Seat};
use super::{Group, Member};
use crate::View;
use crate::limits::{PARTITIONS_PER_GROUP, TOPICS_PER_GROUP};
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
    pub members: Vec<Member>,
    pub ended: Vec<Ended>,
    pub topics: Vec<(TopicId, Vec<Seat>)>,
}

impl GroupImage {
    pub fn of(group: &Group) -> Self {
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
            members: group.members().map(without_share).collect(),
            ended: group.ended.values().copied().collect(),
            topics: group.seats.iter().map(|(topic, seats)| (*topic, seats.iter().copied().collect())).collect(),
        }
    }

    /// Adds the group to a view that has its topics. `sessions` collects the member ids of all groups.
    pub fn restore(self, view: &mut View, sessions: &mut BTreeSet<MemberId>) -> Soundness {
        self.check(view)?;
        let ids = self.members.iter().map(|member| member.id).chain(self.ended.iter().map(|ended| ended.member));
        let mut ids = ids.chain(self.classic.iter().flat_map(|generation| generation.ids.iter().copied()));
        require(ids.all(|id| view.counters.member.has_given(id.0) && sessions.insert(id)), "a member's id is wrong")?;

        let topics: Vec<_> = self.topics.iter().map(|(topic, _)| *topic).collect();
        let mut group = Group::new(self.id, self.name, &topics);
        (group.generation, group.reset, group.classic) = (self.generation, self.reset, self.classic);
        group.last_used = self.last_used;
        self.members.into_iter().for_each(|member| group.insert_member(member));
        self.ended.into_iter().for_each(|ended| group.insert_ended(ended));
        let named = group.members().filter(|member| member.instance.is_some()).count();
        require(group.instances.size() == named, "two members share an instance name")?;
        require(group.tokens.size() == group.members.size() + group.ended.size(), "two sessions share a token")?;

        for (topic, seats) in self.topics {
            for (number, seat) in (0..).zip(seats) {
                require(is_sound(seat, &group, view), "a partition's grant is wrong")?;
                group.seats_mut(topic).push_back_mut(Seat::default());
                group.put((topic, number), seat);
            }
        }
        let targets = || group.members().map(|member| member.share.target_count());
        let is_balanced = targets().max() <= targets().min().map(|least| least + 1);
        require(is_balanced || !group.is_uniform(), "a group's targets are not balanced")?;
        view.stream_of(&group.name).consumer_groups += 1;
        view.groups.insert(group);
        Ok(())
    }

    fn check(&self, view: &View) -> Soundness {
        let id_is_free = view.counters.consumer_group.has_given(self.id.0) && view.groups.get(self.id).is_none();
        require(id_is_free && view.check_group_name_is_free(&self.name).is_ok(), "a group's id or name is wrong")?;
        require(self.generation <= view.revision.0, "a group's generation is wrong")?;
        require(self.last_used <= view.groups.clock, "a group's last use is wrong")?;
        let reset_is_sound = |epoch: Epoch| epoch.0 <= view.revision.0 && self.members.is_empty();
        require(self.reset.is_none_or(reset_is_sound), "a group's reset is wrong")?;
        let generation_is_sound = |generation: &Generation| generation.is_sound() && self.reset.is_some();
        require(self.classic.as_deref().is_none_or(generation_is_sound), "a classic generation is wrong")?;

        let is_seated = |(id, seats): &(TopicId, Vec<Seat>)| {
            view.topic(*id).is_some_and(|t| seats.len() == if self.members.is_empty() { 0 } else { t.partitions.len() })
        };
        let topics_are_sound = self.topics.len() <= TOPICS_PER_GROUP
            && self.topics.is_sorted_by(|a, b| a.0 < b.0)
            && self.topics.iter().all(is_seated)
            && view.partitions_of(self.topics.iter().map(|(topic, _)| *topic)) <= PARTITIONS_PER_GROUP;
        require(topics_are_sound, "a group's topics are wrong")?;

        let is_of_group = |id: &TopicId| self.topics.binary_search_by_key(id, |(topic, _)| *topic).is_ok();
        let are_of_group = |own: &[TopicId]| own.is_sorted_by(|a, b| a < b) && own.iter().all(is_of_group);
        let member_is_sound = |member: &Member| {
            (1..=view.revision.0).contains(&member.version.0)
                && (MIN_SESSION_TIMEOUT..=LONGEST_TIMEOUT).contains(&member.session_timeout)
                && member.revocation_timeout <= LONGEST_TIMEOUT
                && member.instance.as_deref().is_none_or(|instance| check_name(instance).is_ok())
                && member.consumer.as_ref().is_none_or(|consumer| consumer.is_sound())
                && member.own_topics.as_deref().is_none_or(|own| member.consumer.is_none() && are_of_group(own))
        };
        require(
            self.members.len() <= MEMBERS_PER_GROUP && self.members.iter().all(member_is_sound),
            "a member is wrong",
        )
    }
}

fn is_sound(seat: Seat, group: &Group, view: &View) -> bool {
    let is_member = |member: Option<MemberId>| member.is_some_and(|member| group.members.contains_key(&member));
    is_member(seat.owner)
        && is_member(seat.target)
        && seat.revoking_since.is_some() == (seat.owner != seat.target)
        && seat.revoking_since.is_none_or(|since| since <= view.revision)
        && seat.epoch.0 <= view.revision.0
}
