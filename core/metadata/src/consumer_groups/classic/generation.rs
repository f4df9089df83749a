//! What the log holds of a classic group: its last complete generation.

use std::collections::BTreeSet;
use std::sync::Arc;

use corelog_protocol::limits::MEMBERS_PER_GROUP;
use corelog_protocol::messages::{
    ClassicGeneration, ClassicMember, ConsumerGroupCreated, KafkaMember, MemberDescription, RecordGeneration,
};
use corelog_protocol::{Epoch, MemberId, UserId};

use crate::consumer_groups::adoption::{store, with_topics};
use crate::consumer_groups::queries::deleted;
use crate::consumer_groups::{ConsumerGroups, Context, Key};
use crate::stored::state::generation_bytes;
use crate::{Result, footprint};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Generation {
    pub record: ClassicGeneration,
    /// What descriptions call the members, in the record's order.
    pub ids: Vec<MemberId>,
    /// Each assigned partition, with its owner's position in the record. An assignor may give it to several.
    owners: BTreeSet<(Key, usize)>,
    pub footprint: usize,
}

impl Generation {
    pub fn new(record: ClassicGeneration, ids: Vec<MemberId>) -> Self {
        let mut owners = BTreeSet::new();
        for (place, member) in record.members.iter().enumerate() {
            for (topic, numbers) in &member.partitions {
                owners.extend(numbers.iter().map(|number| ((*topic, *number), place)));
            }
        }
        let footprint = footprint::generation(generation_bytes(&record), record.members.len(), owners.len());
        Self { record, ids, owners, footprint }
    }

    /// The member's position in the record.
    pub fn find(&self, id: &str) -> Option<usize> {
        self.record.members.binary_search_by(|member| member.id.as_str().cmp(id)).ok()
    }

    pub fn has_user(&self, user: UserId) -> bool {
        self.record.members.iter().any(|member| member.user == user)
    }

    pub fn owner(&self, key: Key) -> Option<MemberId> {
        self.owners.range((key, 0)..=(key, usize::MAX)).next().map(|(_, place)| self.ids[*place])
    }

    /// A cooperative member commits a partition that it gives up during a generation in which nobody owns it.
    pub fn may_commit(&self, place: usize, key: Key) -> bool {
        self.owners.contains(&(key, place)) || self.owner(key).is_none()
    }

    pub fn describe_members(&self) -> impl Iterator<Item = MemberDescription> {
        self.record.members.iter().zip(&self.ids).map(|(member, id)| {
            let ClassicMember { id: text, instance, client, metadata, assignment, .. } = member.clone();
            MemberDescription { id: *id, instance, kafka: Some(KafkaMember { id: text, client, metadata, assignment }) }
        })
    }

    pub fn is_sound(&self) -> bool {
        let members = &self.record.members;
        let instances = || members.iter().filter_map(|member| member.instance.as_ref());
        (1..=MEMBERS_PER_GROUP).contains(&members.len())
            && self.ids.len() == members.len()
            && members.is_sorted_by(|a, b| a.id < b.id)
            && instances().collect::<BTreeSet<_>>().len() == instances().count()
    }
}

/// Every generation has a new epoch, so that whoever claims a partition under it fences all earlier commits.
pub(crate) fn record_generation(
    groups: &mut ConsumerGroups,
    ctx: Context,
    RecordGeneration { name, group: expected, generation }: RecordGeneration,
) -> Result<ConsumerGroupCreated> {
    if let Some(id) = expected.filter(|id| groups.names().get(&name) != Some(id)) {
        return Err(deleted(id));
    }
    let assigned = generation.iter().flat_map(|record| &record.members).flat_map(|member| &member.partitions);
    let mut group = with_topics(groups, ctx, &name, assigned.map(|(topic, _)| *topic))?;
    group.check_can_be_classic()?;

    let mut counter = groups.member_ids;
    let next = generation.map(|record| {
        let known = |id| group.classic.as_ref().and_then(|former| Some(former.ids[former.find(id)?]));
        let ids = record.members.iter().map(|it| known(&it.id).unwrap_or_else(|| MemberId(counter.take())));
        let ids = ids.collect();
        Arc::new(Generation::new(record, ids))
    });
    if next.as_ref().is_some_and(|next| !next.is_sound()) {
        refuse!(InvalidArgument, "the generation of consumer group `{name}` has wrong members; join again");
    }
    (group.classic, group.reset) = (next, Some(Epoch(ctx.revision.0)));
    group.generation += 1;
    let id = store(groups, ctx, group)?;
    groups.member_ids = counter;
    Ok(ConsumerGroupCreated { id })
}

/// Ends all classic generations, and voids the epochs that hold all of a group's partitions.
pub(crate) fn void_shared_epochs(groups: &mut ConsumerGroups) {
    for id in groups.iter().filter(|group| group.reset.is_some()).map(|group| group.id).collect::<Vec<_>>() {
        let mut group = groups.remove(id);
        (group.classic, group.reset) = (None, None);
        groups.insert(group);
    }
}
