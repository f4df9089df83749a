//! What the shards ask about consumer groups.

use std::time::Duration;

use corelog_protocol::messages::{ConsumerHeartbeat, Grant, Joined, ServerAssignor, Synced, TopicGrants};
use corelog_protocol::{
    ConsumerGroupId, Epoch, ErrorCode, MemberId, QualifiedName, Revision, ServerError, TopicId, UserId,
};

use super::classic::Generation;
use super::{ConsumerGroup, ConsumerGroups, Key, Member, Ownership};
use crate::{Result, Topics};

/// A grant that is in force.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GrantState {
    /// Its holder, or `None` if one epoch holds all of the group's partitions.
    pub member: Option<MemberId>,
    /// Whether the partition is being handed over.
    pub revoking: bool,
}

impl ConsumerGroups {
    /// Whether this group has existed and is gone. One that is newer than the view is not.
    pub fn is_deleted(&self, group: ConsumerGroupId) -> bool {
        self.ids.has_given(group.0) && self.get(group).is_none()
    }

    /// A consumer group's name, and how many members it has.
    pub fn name_and_size(&self, group: ConsumerGroupId) -> Option<(&QualifiedName, usize)> {
        self.get(group).map(|group| (&group.name, group.size()))
    }

    /// How many consumer groups have ever been deleted.
    pub fn deleted_count(&self) -> u64 {
        self.ids.given() - self.count() as u64
    }

    pub(crate) fn check_grant(
        &self,
        topics: &Topics,
        group: ConsumerGroupId,
        topic: TopicId,
        partition: u32,
        epoch: Epoch,
    ) -> Result<GrantState> {
        let group = self.get(group).ok_or_else(|| deleted(group))?;
        let exists =
            || group.topics.contains_key(&topic) && (partition as usize) < topics.known(topic).partitions.len();
        let unread = || Some(self.unread.get(group.id, topic)?.epoch);
        let shared = || group.reset.filter(|_| exists()).or_else(unread);
        let shared = || shared().map(|epoch| Ownership { epoch, ..Ownership::default() });
        let fact = match group.ownership((topic, partition)).or_else(shared) {
            Some(live) if live.epoch == epoch => {
                return Ok(GrantState { member: live.owner, revoking: live.revoking_since.is_some() });
            }
            Some(Ownership { epoch: live, .. }) => {
                format!("has granted partition {partition} under epoch {live}, not {epoch}")
            }
            None => format!("has not granted partition {partition} of that topic to anyone"),
        };
        refuse!(Fenced, "consumer group `{}` {fact}; stop using the partition, and sync with the group", group.name)
    }

    /// The member of this session, or why there is none.
    pub fn member(&self, session: Joined) -> Result<&Member> {
        self.session(session).map(|(_, member)| member)
    }

    /// How long the member may be silent, and how long after a revocation it must have given the partition up.
    pub fn timeouts(&self, session: Joined) -> Option<(Duration, Duration)> {
        let group = self.get(session.group)?;
        let member = group.members.get(&session.member)?;
        if member.consumer.is_none() {
            return Some((member.session_timeout, member.revocation_timeout));
        }
        let settings = self.settings(&group.name);
        let silence = settings.session_timeout_ms.map_or(member.session_timeout, |ms| Duration::from_millis(ms.into()));
        // It hears of a revocation only with its next heartbeat.
        Some((silence, member.revocation_timeout + settings.heartbeat_interval()))
    }

    /// How the partitions of a group that is not classic are shared out.
    pub fn assignor(&self, group: ConsumerGroupId) -> ServerAssignor {
        let has_ranges = self.get(group).is_some_and(ConsumerGroup::assigns_ranges);
        if has_ranges { ServerAssignor::Range } else { ServerAssignor::Uniform }
    }

    /// Whether the group has members that are not classic.
    pub fn is_assigned_by_broker(&self, group: &QualifiedName) -> bool {
        self.named(group).is_some_and(|group| !group.members.is_empty())
    }

    /// The sessions of all groups, in order.
    pub fn sessions(&self) -> impl Iterator<Item = Joined> {
        self.iter().flat_map(|group| group.members().map(|member| Joined { group: group.id, member: member.id }))
    }

    /// The oldest revision since which one of the member's partitions is revoking. See also
    /// [`Member::newest_revocation`].
    pub fn revoking_since(&self, session: Joined) -> Option<Revision> {
        self.get(session.group)?.members.get(&session.member)?.oldest_revocation()
    }

    pub(crate) fn sync(&self, topics: &Topics, session: Joined, known: Revision) -> Result<Synced> {
        let (group, member) = self.session(session)?;
        Ok(Synced { version: member.version, topics: (member.version > known).then(|| grants(topics, group, member)) })
    }

    pub(super) fn session(&self, session: Joined) -> Result<(&ConsumerGroup, &Member)> {
        let group = self.get(session.group).ok_or_else(|| deleted(session.group))?;
        match group.members.get(&session.member) {
            Some(member) => Ok((group, member)),
            None if group.ended.get(&session.member).is_some_and(|ended| ended.replaced) => Err(replaced(&group.name)),
            None => refuse!(
                NotAMember,
                "consumer group `{}` has no member {}: it has left or expired, or never joined; join again",
                group.name,
                session.member
            ),
        }
    }

    pub(crate) fn generation(&self, name: &QualifiedName) -> Option<&Generation> {
        self.named(name)?.classic.as_deref()
    }

    /// The session that a heartbeat keeps alive.
    pub fn heartbeat_session(&self, user: UserId, beat: &ConsumerHeartbeat) -> Option<Joined> {
        let group = self.named(&beat.name)?;
        Some(Joined { group: group.id, member: group.consumer_named(user, &beat.member).ok()?.id })
    }
}

fn grants(topics: &Topics, group: &ConsumerGroup, member: &Member) -> Vec<TopicGrants> {
    let mut owned: Vec<Key> = member.share.owned().filter(|key| member.is_told_of(key.0)).collect();
    owned.sort();
    let mut owned = owned.into_iter().peekable();
    let of_topic = |id| {
        let (topic, partitions) = (topics.known(id), &group.topics[&id]);
        let grant = |(_, partition): Key| {
            let (ownership, placement) =
                (partitions[partition as usize], topic.partitions[partition as usize].placement());
            Grant { partition, placement, epoch: ownership.epoch, revoking: ownership.revoking_since.is_some() }
        };
        let grants = std::iter::from_fn(|| owned.next_if(|key| key.0 == id)).map(grant).collect();
        TopicGrants { id, name: topic.name.clone(), grants }
    };
    group.topics().filter(|topic| member.is_told_of(*topic)).map(of_topic).collect()
}

pub(crate) fn deleted(group: ConsumerGroupId) -> ServerError {
    let fault = format!("the consumer group with id {group} has been deleted, or never existed");
    ServerError::new(ErrorCode::ConsumerGroupNotFound, format!("{fault}; start a new consumer to create it anew"))
}

pub(super) fn replaced(group: &QualifiedName) -> ServerError {
    let fault = format!("another process has joined consumer group `{group}` under this instance name");
    ServerError::new(ErrorCode::InstanceReplaced, format!("{fault}; stop this one, or give each its own name"))
}

pub(super) fn instance_of_another_user(group: &QualifiedName) -> ServerError {
    let fault = format!("another user's member has that instance name in consumer group `{group}`");
    ServerError::new(ErrorCode::Denied, format!("{fault}; choose another name"))
}
