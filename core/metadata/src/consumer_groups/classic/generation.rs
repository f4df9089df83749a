//! What the log holds of a classic group: its last complete generation.

use std::collections::BTreeSet;
use std::sync::Arc;

use corelog_protocol::limits::{MEMBERS_PER_GROUP, NAME_LENGTH};
use corelog_protocol::messages::{
    ClassicGeneration, ClassicMember, ConsumerGroupCreated, FORMAT_2, KafkaMember, MemberDescription, MemberOrigin,
    RecordGeneration,
};
use corelog_protocol::{Epoch, MemberId, UserId};

use crate::consumer_groups::adoption::{store, with_topics};
use crate::consumer_groups::queries::deleted;
use crate::consumer_groups::{ConsumerGroup, ConsumerGroups, Context, Key};
use crate::stored::state::generation_bytes;
use crate::{Result, footprint};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Generation {
    pub record: ClassicGeneration,
    /// What descriptions call the members, in the record's order.
    pub ids: Vec<MemberId>,
    /// Each assigned partition, with its owner's position in the record. An assignor may give it to several.
    owners: BTreeSet<(Key, usize)>,
    /// The members' addresses, in the record's order. Empty if none is known.
    pub hosts: Vec<String>,
    /// The footprint of all but the hosts.
    record_bytes: usize,
}

/// What a group without a classic generation remembers of its last one. Only format 2 keeps it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct FormerGeneration {
    /// The group's kind, until a member of another protocol joins.
    pub kind: Option<String>,
    /// The next generation has a higher number, so no request of an earlier one can pass for one of its own.
    pub number: i32,
}

impl FormerGeneration {
    pub fn footprint(&self) -> usize {
        if *self == Self::default() { 0 } else { 18 + self.kind.as_ref().map_or(0, String::len) }
    }

    pub fn is_sound(&self) -> bool {
        self.number >= 0 && self.kind.as_ref().is_none_or(|kind| kind.len() <= NAME_LENGTH)
    }

    fn of(group: &ConsumerGroup) -> Self {
        let of = |it: &Arc<Generation>| Self { kind: Some(it.record.kind.clone()), number: it.record.number.max(0) };
        group.classic.as_ref().map_or_else(|| group.former.clone(), of)
    }
}

impl Generation {
    pub fn new(record: ClassicGeneration, ids: Vec<MemberId>, hosts: Vec<String>) -> Self {
        let mut owners = BTreeSet::new();
        for (place, member) in record.members.iter().enumerate() {
            for (topic, numbers) in &member.partitions {
                owners.extend(numbers.iter().map(|number| ((*topic, *number), place)));
            }
        }
        let record_bytes = footprint::generation(generation_bytes(&record), record.members.len(), owners.len());
        Self { record, ids, owners, hosts, record_bytes }
    }

    pub fn footprint(&self) -> usize {
        let section = if self.hosts.is_empty() { 0 } else { 12 };
        self.record_bytes + section + self.hosts.iter().map(|host| 2 + host.len()).sum::<usize>()
    }

    pub fn host(&self, place: usize) -> String {
        self.hosts.get(place).cloned().unwrap_or_default()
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

    pub fn describe_members(&self) -> impl Iterator<Item = (MemberDescription, MemberOrigin)> {
        self.record.members.iter().zip(&self.ids).enumerate().map(|(place, (member, id))| {
            let ClassicMember { id: text, instance, client, metadata, assignment, .. } = member.clone();
            let kafka = Some(KafkaMember { id: text, client, metadata, assignment });
            (MemberDescription { id: *id, instance, kafka }, MemberOrigin { host: self.host(place), rack: None })
        })
    }

    pub fn is_sound(&self) -> bool {
        let members = &self.record.members;
        let instances = || members.iter().filter_map(|member| member.instance.as_ref());
        (1..=MEMBERS_PER_GROUP).contains(&members.len())
            && self.ids.len() == members.len()
            && (self.hosts.is_empty() || self.hosts.len() == members.len())
            && self.hosts.iter().all(|host| host.len() <= NAME_LENGTH)
            && members.is_sorted_by(|a, b| a.id < b.id)
            && instances().collect::<BTreeSet<_>>().len() == instances().count()
    }
}

/// Every generation has a new epoch, so that whoever claims a partition under it fences all earlier commits.
pub(crate) fn record_generation(
    groups: &mut ConsumerGroups,
    ctx: Context,
    RecordGeneration { name, group: expected, generation, hosts, empty }: RecordGeneration,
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
        Arc::new(Generation::new(record, ids, hosts))
    });
    group.former = match empty {
        _ if next.is_some() || ctx.format < FORMAT_2 => FormerGeneration::default(),
        Some((kind, number)) => FormerGeneration { kind: Some(kind), number },
        None => FormerGeneration::of(&group),
    };
    if next.as_ref().is_some_and(|next| !next.is_sound()) || !group.former.is_sound() {
        refuse!(InvalidArgument, "the generation of consumer group `{name}` has wrong members; join again");
    }
    (group.classic, group.reset) = (next, Some(Epoch(ctx.revision.0)));
    group.generation += 1;
    let id = store(groups, ctx, group)?;
    groups.member_ids = counter;
    Ok(ConsumerGroupCreated { id })
}

/// Ends all classic generations, and voids the epochs that hold all of a group's partitions.
pub(crate) fn void_shared_epochs(groups: &mut ConsumerGroups, ctx: Context) {
    for id in groups.iter().filter(|group| group.reset.is_some()).map(|group| group.id).collect::<Vec<_>>() {
        let mut group = groups.remove(id);
        if ctx.format >= FORMAT_2 {
            group.former = FormerGeneration::of(&group);
        }
        (group.classic, group.reset) = (None, None);
        groups.insert(group);
    }
}
