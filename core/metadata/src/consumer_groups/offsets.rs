//! Under which epochs Kafka's clients commit and read a group's offsets.

use corelog_protocol::limits::PARTITIONS_PER_REQUEST;
use corelog_protocol::messages::{
    CommitPermit, CommitPrepared, FORMAT_2, KafkaSession, LocateOffsets, OffsetsLocated, OpenOffsets, PrepareCommit,
};
use corelog_protocol::{ConsensusGroupId, Epoch, ErrorCode, Reply, Right, ServerError, TopicId};

use super::adoption::{store, with_more_topics};
use super::unread::UnreadTopic;
use super::{ConsumerGroup, ConsumerGroups, Context, Key, Member};
use crate::{Need, Plan, Resource, Result};

/// What a client may do with one partition.
#[derive(Clone, Copy)]
enum Verdict {
    Commit(Epoch),
    /// Another member owns it, so the client may only move it forward. Before format 2 it is refused with this code.
    Advance(Epoch, ErrorCode),
    Refuse(ErrorCode),
}

pub(crate) fn plan_commit(groups: &ConsumerGroups, ctx: Context, commit: &PrepareCommit, number: u64) -> Result<Plan> {
    let PrepareCommit { name, session, partitions } = commit;
    ctx.streams.check_group(name)?;
    if partitions.len() > PARTITIONS_PER_REQUEST {
        refuse!(LimitExceeded, "the commit names over {PARTITIONS_PER_REQUEST} partitions; name fewer in each");
    }
    let keys: Vec<_> = partitions.iter().map(|partition| readable(ctx, *partition)).collect();
    let permit = |group: &ConsumerGroup, member, judge: &dyn Fn(Key) -> Verdict| {
        let mut of_others = Vec::new();
        let epoch = |(key, partition): (&Result<Key, ErrorCode>, &ConsensusGroupId)| match judge((*key)?) {
            Verdict::Commit(epoch) => Ok(epoch),
            Verdict::Advance(epoch, code) => {
                of_others.extend((ctx.format >= FORMAT_2).then_some((*partition, epoch)));
                Err(code)
            }
            Verdict::Refuse(code) => Err(code),
        };
        let epochs = keys.iter().zip(partitions).map(epoch).collect();
        let permit = Some(CommitPermit { group: group.id, member, number, epochs });
        Ok(Plan::Answer(Reply::PrepareCommit(CommitPrepared { permit, of_others })))
    };
    let mut topics: Vec<_> = keys.iter().flatten().map(|(topic, _)| *topic).collect();
    topics.sort_unstable();
    topics.dedup();

    let group = groups.named(name);
    let classic = match (session, group) {
        _ if is_from_outside(commit) && !group.is_some_and(ConsumerGroup::has_members) => None,
        (Some(session), Some(ConsumerGroup { classic: Some(generation), .. })) => {
            let place = generation.find(&session.member).filter(|_| generation.record.number == session.generation);
            let Some(place) = place.filter(|place| generation.record.members[*place].user == ctx.user) else {
                refuse!(Rebalancing, "consumer group `{name}` is rebalancing; commit when it has assigned anew");
            };
            Some((generation, place))
        }
        (Some(session), Some(group)) if group.has_members() => {
            let (member, told) = group.consumer(ctx.user, &session.member, session.generation)?;
            let unread = |topic| groups.unread.get(group.id, topic).filter(|it| !it.deleting).map(|it| it.epoch);
            // Only a member that knows its present grants can mean to commit beyond them.
            let is_current = told == member.version;
            topics.retain(|topic| !group.topics.contains_key(topic) && unread(*topic).is_none());
            if is_current && ctx.format >= FORMAT_2 && !topics.is_empty() {
                groups.unread.check_room(group.id, &topics)?;
                return Ok(Plan::Log(OpenOffsets { name: name.clone(), topics }.into()));
            }
            // A native owner relies on being the only one to commit.
            let is_peer = |owner| group.members[&owner].consumer.is_some() && group.members[&owner].user == ctx.user;
            return permit(group, Some(member.id), &|key| match (group.ownership(key), unread(key.0)) {
                // An epoch from before the grant shows a delayed commit of an earlier one.
                (Some(it), _) if it.owner == Some(member.id) && it.epoch.0 <= told.0 => Verdict::Commit(it.epoch),
                (Some(it), _) if is_current && it.owner.is_some_and(is_peer) => {
                    Verdict::Advance(it.epoch, ErrorCode::Fenced)
                }
                (None, Some(epoch)) if is_current => Verdict::Commit(epoch),
                _ => Verdict::Refuse(ErrorCode::Fenced),
            });
        }
        (_, None) => refuse!(ConsumerGroupNotFound, "consumer group `{name}` does not exist; join it first"),
        _ => refuse!(NotAMember, "consumer group `{name}` has no such member; join it, or stop all its members"),
    };

    let open = group.filter(|group| topics.iter().all(|topic| group.topics.contains_key(topic)));
    // A commit is a use of the group, so the first in each hour goes through the log.
    let open = open.filter(|group| group.has_members() || group.last_used == groups.clock);
    if let Some((group, epoch)) = open.and_then(|group| Some((group, group.reset?))) {
        return permit(group, None, &|key| match classic {
            Some((generation, place)) if !generation.may_commit(place, key) => {
                Verdict::Advance(epoch, ErrorCode::StaleGeneration)
            }
            _ => Verdict::Commit(epoch),
        });
    }
    if let ([], Some(Err(code))) = (&topics[..], keys.first()) {
        let text = "none of the partitions can be committed; check that they exist and may be read";
        return Err(ServerError::new(*code, text));
    }
    with_more_topics(groups, ctx, name, &topics)?;
    Ok(Plan::Log(OpenOffsets { name: name.clone(), topics }.into()))
}

/// Gives the topics an epoch to commit under. The next plan decides whether the client still may.
pub(crate) fn open_offsets(groups: &mut ConsumerGroups, ctx: Context, open: &OpenOffsets) -> Result<CommitPrepared> {
    match groups.named(&open.name).filter(|group| !group.members.is_empty()) {
        None => {
            let mut group = with_more_topics(groups, ctx, &open.name, &open.topics)?;
            // An unread topic's partitions may be fenced above the group's epoch.
            if open.topics.iter().any(|topic| groups.unread.get(group.id, *topic).is_some()) {
                group.reset = None;
            }
            group.reset.get_or_insert(Epoch(ctx.revision.0));
            store(groups, ctx, group)?;
        }
        Some(group) if ctx.format >= FORMAT_2 => {
            let is_unread = |topic: &TopicId| !group.topics.contains_key(topic) && ctx.topics.get(*topic).is_some();
            let (id, topics) = (group.id, Vec::from_iter(open.topics.iter().copied().filter(is_unread)));
            groups.unread.check_room(id, &topics)?;
            topics.into_iter().for_each(|topic| groups.unread.put(id, topic, UnreadTopic::since(ctx.revision)));
        }
        Some(_) => {}
    }
    Ok(CommitPrepared { permit: None, of_others: Vec::new() })
}

pub(crate) fn locate_offsets(groups: &ConsumerGroups, ctx: Context, locate: &LocateOffsets) -> Result<OffsetsLocated> {
    let group = groups.find(ctx.streams, &locate.name)?;
    let takes_part = group.classic.as_ref().is_some_and(|generation| generation.has_user(ctx.user));
    let session =
        locate.session.as_ref().filter(|it| group.classic.is_none() && (it.generation >= 0 || group.has_members()));
    let member = session.map(|session| reading_member(group, ctx, session)).transpose()?;
    let partition = |(topic, number): Key| ctx.topics.known(topic).partitions[number as usize].group;
    let owned = member.iter().flat_map(|member| member.share.owned());
    let grants = owned.filter_map(|key| Some((partition(key), group.ownership(key)?.epoch))).collect();
    let member = member.map(|member| member.id);
    let shared = group.reset.filter(|_| takes_part);
    let is_seen = |id: &TopicId| ctx.access.allows(ctx.user, Need::Any, Resource::Topic(&ctx.topics.known(*id).name));
    let unread = groups.unread.topics(group.id).filter(is_seen).map(|id| (id, ctx.topics.known(id).name.clone()));
    let (topics, unread) = (group.topics().filter(is_seen).collect(), unread.collect());
    Ok(OffsetsLocated { group: group.id, topics, shared, member, grants, unread })
}

/// A member's epoch rises before it is told. So an older one is stale only if it knows none of the member's grants.
fn reading_member<'a>(group: &'a ConsumerGroup, ctx: Context, session: &KafkaSession) -> Result<&'a Member> {
    let (member, told) = group.consumer(ctx.user, &session.member, session.generation)?;
    let oldest = member.share.owned().map(|key| group.known_ownership(key).epoch).min();
    if oldest.is_some_and(|oldest| oldest.0 > told.0) {
        let (name, epoch) = (&group.name, session.generation);
        refuse!(Fenced, "the member of consumer group `{name}` has gone on from epoch {epoch}; send a heartbeat");
    }
    Ok(member)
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
