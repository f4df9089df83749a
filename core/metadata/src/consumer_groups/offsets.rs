//! Under which epochs Kafka's clients commit and read a group's offsets.

use corelog_protocol::limits::PARTITIONS_PER_REQUEST;
use corelog_protocol::messages::{
    CommitPermit, CommitPrepared, LocateOffsets, OffsetsLocated, OpenOffsets, PrepareCommit,
};
use corelog_protocol::{ConsensusGroupId, Epoch, ErrorCode, Reply, Right, ServerError, TopicId};

use super::adoption::{store, with_more_topics};
use super::{ConsumerGroup, ConsumerGroups, Context, Key, Ownership};
use crate::{Need, Plan, Resource, Result};

pub(crate) fn plan_commit(groups: &ConsumerGroups, ctx: Context, commit: &PrepareCommit, number: u64) -> Result<Plan> {
    let PrepareCommit { name, session, partitions } = commit;
    ctx.streams.check_group(name)?;
    if partitions.len() > PARTITIONS_PER_REQUEST {
        refuse!(LimitExceeded, "the commit names over {PARTITIONS_PER_REQUEST} partitions; name fewer in each");
    }
    let mut keys: Vec<_> = partitions.iter().map(|partition| readable(ctx, *partition)).collect();
    let group = groups.named(name);
    match (session, group) {
        _ if is_from_outside(commit) && !group.is_some_and(ConsumerGroup::has_members) => {}
        (Some(session), Some(ConsumerGroup { classic: Some(generation), .. })) => {
            let place = generation.find(&session.member).filter(|_| generation.record.number == session.generation);
            let Some(place) = place.filter(|place| generation.record.members[*place].user == ctx.user) else {
                refuse!(Rebalancing, "consumer group `{name}` is rebalancing; commit when it has assigned anew");
            };
            for key in keys.iter_mut().filter(|key| key.is_ok_and(|key| !generation.may_commit(place, key))) {
                *key = Err(ErrorCode::StaleGeneration);
            }
        }
        (Some(session), Some(group)) if group.has_members() => {
            let (member, told) = group.consumer(ctx.user, &session.member, session.generation)?;
            // An epoch from before the grant shows a delayed commit of an earlier one.
            let is_known = |it: &Ownership| it.owner == Some(member.id) && it.epoch.0 <= told.0;
            let epoch = |key| group.ownership(key).filter(is_known).map(|it| it.epoch).ok_or(ErrorCode::Fenced);
            let epochs = keys.iter().map(|key| key.and_then(epoch)).collect();
            return Ok(permit(CommitPermit { group: group.id, member: Some(member.id), number, epochs }));
        }
        _ => refuse!(NotAMember, "consumer group `{name}` has no such member; join it, or stop all its members"),
    }

    let topics = || keys.iter().flatten().map(|(topic, _)| *topic);
    let open = group.filter(|group| topics().all(|topic| group.topics.contains_key(&topic)));
    // A commit is a use of the group, so the first in each hour goes through the log.
    let open = open.filter(|group| group.has_members() || group.last_used == groups.clock);
    if let Some((group, epoch)) = open.and_then(|group| Some((group.id, group.reset?))) {
        let epochs = keys.iter().map(|key| key.map(|_| epoch)).collect();
        return Ok(permit(CommitPermit { group, member: None, number, epochs }));
    }
    if let (None, Some(Err(code))) = (topics().next(), keys.first()) {
        let text = "none of the partitions can be committed; check that they exist and may be read";
        return Err(ServerError::new(*code, text));
    }
    let mut topics: Vec<_> = topics().collect();
    topics.sort_unstable();
    topics.dedup();
    with_more_topics(groups, ctx, name, &topics)?;
    Ok(Plan::Log(OpenOffsets { name: name.clone(), topics }.into()))
}

/// If members have joined since the plan was made, this changes nothing, and the next plan refuses the commit.
pub(crate) fn open_offsets(groups: &mut ConsumerGroups, ctx: Context, open: &OpenOffsets) -> Result<CommitPrepared> {
    if groups.named(&open.name).is_none_or(|group| group.members.is_empty()) {
        let mut group = with_more_topics(groups, ctx, &open.name, &open.topics)?;
        group.reset.get_or_insert(Epoch(ctx.revision.0));
        store(groups, ctx, group)?;
    }
    Ok(CommitPrepared { permit: None })
}

pub(crate) fn locate_offsets(groups: &ConsumerGroups, ctx: Context, locate: &LocateOffsets) -> Result<OffsetsLocated> {
    let group = groups.find(ctx.streams, &locate.name)?;
    let takes_part = group.classic.as_ref().is_some_and(|generation| generation.has_user(ctx.user));
    let session = locate.session.as_ref().filter(|_| group.classic.is_none());
    let member = session.map(|session| group.consumer_named(ctx.user, &session.member)).transpose()?;
    let partition = |(topic, number): Key| ctx.topics.known(topic).partitions[number as usize].group;
    let owned = member.iter().flat_map(|member| member.share.owned());
    let grants = owned.filter_map(|key| Some((partition(key), group.ownership(key)?.epoch))).collect();
    let member = member.map(|member| member.id);
    let shared = group.reset.filter(|_| takes_part);
    let is_seen = |id: &TopicId| ctx.access.allows(ctx.user, Need::Any, Resource::Topic(&ctx.topics.known(*id).name));
    Ok(OffsetsLocated { group: group.id, topics: group.topics().filter(is_seen).collect(), shared, member, grants })
}

fn readable(ctx: Context, partition: ConsensusGroupId) -> Result<Key, ErrorCode> {
    let (topic, number) = ctx.topics.locate(partition).ok_or(ErrorCode::PartitionNotFound)?;
    let allowed = ctx.access.allows(ctx.user, Need::Right(Right::Consume), Resource::Topic(&topic.name));
    if allowed { Ok((topic.id, number)) } else { Err(ErrorCode::Denied) }
}

/// Whether the commit comes from a non-member. It may still state an id, since newer clients make their own.
pub(super) fn is_from_outside(commit: &PrepareCommit) -> bool {
    commit.session.as_ref().is_none_or(|session| session.generation < 0)
}

fn permit(permit: CommitPermit) -> Plan {
    Plan::Answer(Reply::PrepareCommit(CommitPrepared { permit: Some(permit) }))
}
