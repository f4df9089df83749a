//! What the shards ask about consumer groups.

use corelog_protocol::messages::{Grant, Joined, Synced, TopicGrants};
use corelog_protocol::{ConsumerGroupId, Epoch, ErrorCode, MemberId, QualifiedName, Revision, ServerError, TopicId};

use super::{Group, Key, Member};
use crate::{Result, View};

/// A grant that is in force.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GrantState {
    /// Its holder, or `None` if one epoch holds all of the group's partitions.
    pub member: Option<MemberId>,
    /// Whether the partition is being handed over.
    pub revoking: bool,
}

impl View {
    /// Whether this group has existed and is gone. One that is newer than the view is not.
    pub fn consumer_group_deleted(&self, group: ConsumerGroupId) -> bool {
        self.counters.consumer_group.has_given(group.0) && self.groups.get(group).is_none()
    }

    /// The consumer groups that read a topic, by id, from `first` on.
    pub fn readers(&self, topic: TopicId, first: ConsumerGroupId) -> impl Iterator<Item = ConsumerGroupId> {
        self.groups.readers_from(topic, first)
    }

    /// A consumer group's name, and how many members it has.
    pub fn consumer_group(&self, group: ConsumerGroupId) -> Option<(&QualifiedName, usize)> {
        self.groups.get(group).map(|group| (&group.name, group.size()))
    }

    /// How many consumer groups have ever been deleted.
    pub fn groups_deleted(&self) -> u64 {
        self.counters.consumer_group.given() - self.groups.count() as u64
    }

    /// Refuses with [`ErrorCode::Fenced`] unless `epoch` is exactly that of the partition's present grant.
    ///
    /// The verdict is final only if the view's revision is at least the epoch.
    pub fn check_grant(
        &self,
        group: ConsumerGroupId,
        topic: TopicId,
        partition: u32,
        epoch: Epoch,
    ) -> Result<GrantState> {
        let group = self.groups.get(group).ok_or_else(|| deleted(group))?;
        let grant = match group.seat((topic, partition)) {
            Some(seat) => {
                Some((seat.epoch, GrantState { member: seat.owner, revoking: seat.revoking_since.is_some() }))
            }
            None => group
                .reset
                .filter(|_| group.seats.contains_key(&topic))
                .filter(|_| (partition as usize) < self.topics.known(topic).partitions.len())
                .map(|epoch| (epoch, GrantState { member: None, revoking: false })),
        };
        let fact = match grant {
            Some((live, state)) if live == epoch => return Ok(state),
            Some((live, _)) => format!("has granted partition {partition} under epoch {live}, not {epoch}"),
            None => format!("has not granted partition {partition} of that topic to anyone"),
        };
        refuse!(Fenced, "consumer group `{}` {fact}; stop using the partition, and sync with the group", group.name)
    }

    /// The member of this session, or why there is none.
    pub fn member(&self, session: Joined) -> Result<&Member> {
        self.session(session).map(|(_, member)| member)
    }

    /// The sessions of all groups, in order.
    pub fn sessions(&self) -> impl Iterator<Item = Joined> {
        self.groups.iter().flat_map(|group| group.members().map(|member| Joined { group: group.id, member: member.id }))
    }

    /// The oldest revision since which one of the member's partitions is revoking. See also
    /// [`Member::newest_revocation`].
    pub fn revoking_since(&self, session: Joined) -> Option<Revision> {
        self.groups.get(session.group)?.members.get(&session.member)?.oldest_revocation()
    }

    /// The member's grants, unless they have not changed since `known`.
    pub fn sync(&self, session: Joined, known: Revision) -> Result<Synced> {
        let (group, member) = self.session(session)?;
        Ok(Synced { version: member.version, topics: (member.version > known).then(|| self.grants(group, member)) })
    }

    pub(super) fn session(&self, session: Joined) -> Result<(&Group, &Member)> {
        let group = self.groups.get(session.group).ok_or_else(|| deleted(session.group))?;
        match group.members.get(&session.member) {
            Some(member) => Ok((group, member)),
            None if group.ended.get(&session.member).is_some_and(|ended| ended.replaced) => Err(replaced(group)),
            None => refuse!(
                NotAMember,
                "consumer group `{}` has no member {}: it has left or expired, or never joined; join again",
                group.name,
                session.member
            ),
        }
    }

    fn grants(&self, group: &Group, member: &Member) -> Vec<TopicGrants> {
        let mut owned: Vec<Key> = member.share.owned().filter(|key| member.is_told_of(key.0)).collect();
        owned.sort();
        let mut owned = owned.into_iter().peekable();
        let of_topic = |id| {
            let (topic, seats) = (self.topics.known(id), &group.seats[&id]);
            let grant = |(_, partition): Key| {
                let (seat, placement) = (seats[partition as usize], topic.partitions[partition as usize].placement());
                Grant { partition, placement, epoch: seat.epoch, revoking: seat.revoking_since.is_some() }
            };
            let grants = std::iter::from_fn(|| owned.next_if(|key| key.0 == id)).map(grant).collect();
            TopicGrants { id, name: topic.name.clone(), grants }
        };
        group.topics().filter(|topic| member.is_told_of(*topic)).map(of_topic).collect()
    }
}

pub(crate) fn deleted(group: ConsumerGroupId) -> ServerError {
    let fault = format!("the consumer group with id {group} has been deleted, or never existed");
    ServerError::new(ErrorCode::ConsumerGroupNotFound, format!("{fault}; start a new consumer to create it anew"))
}

pub(super) fn replaced(group: &Group) -> ServerError {
    let fault = format!("another process has joined consumer group `{}` under this instance name", group.name);
    ServerError::new(ErrorCode::InstanceReplaced, format!("{fault}; stop this one, or give each its own name"))
}

pub(super) fn instance_of_another_user(group: &QualifiedName) -> ServerError {
    let fault = format!("another user's member has that instance name in consumer group `{group}`");
    ServerError::new(ErrorCode::Denied, format!("{fault}; choose another name"))
}
