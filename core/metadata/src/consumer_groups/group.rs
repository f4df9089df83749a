//! The state of one consumer group.

use std::collections::BTreeMap;
use std::sync::Arc;

use corelog_protocol::messages::{GroupProtocol, GroupState, Release};
use corelog_protocol::{ConsumerGroupId, Epoch, MemberId, QualifiedName, Revision, TopicId};
use rpds::VectorSync;

use super::Key;
use super::classic::{FormerGeneration, Generation};
use super::member::{Member, Role, Share};
use crate::{Map, Result, footprint};

/// A group remembers this many ended sessions, and one more for each member.
const ENDED_SESSIONS: usize = 64;

/// Who has a partition. It lacks an owner or a target only in the middle of an edit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Ownership {
    pub owner: Option<MemberId>,
    pub target: Option<MemberId>,
    pub epoch: Epoch,
    /// Set while it has an owner that is not its target.
    pub revoking_since: Option<Revision>,
}

impl Ownership {
    fn roles(self) -> [Option<(MemberId, Role)>; 2] {
        let owner = self.owner.map(|owner| (owner, self.revoking_since.map_or(Role::Kept, Role::Outgoing)));
        let target = self.target.filter(|_| self.target != self.owner).map(|target| (target, Role::Incoming));
        [owner, target]
    }
}

/// A session that is over. It is kept so that its delayed join changes nothing, and to tell it what happened.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct EndedSession {
    pub member: MemberId,
    pub token: u128,
    pub at: Revision,
    pub replaced: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct ConsumerGroup {
    pub id: ConsumerGroupId,
    pub name: QualifiedName,
    pub generation: u64,
    /// The hour in which it was last used. That matters only while it has no members.
    pub last_used: u32,
    /// The epoch that holds all partitions, while there are no `members`.
    pub(super) reset: Option<Epoch>,
    /// Set while its members speak Kafka's classic protocol. They are not among `members`.
    pub classic: Option<Arc<Generation>>,
    /// What is left of its last classic generation, while there is no present one.
    pub former: FormerGeneration,
    /// The topics. Their partitions are listed only while the group has members.
    pub(super) topics: BTreeMap<TopicId, VectorSync<Ownership>>,
    pub(super) members: Map<MemberId, Member>,
    pub(super) instances: Map<String, MemberId>,
    /// Of members and of ended sessions.
    pub(super) tokens: Map<u128, MemberId>,
    pub(super) ended: Map<MemberId, EndedSession>,
    pub(super) ended_by_age: Map<(Revision, MemberId), u128>,
    /// The footprint of what is kept of the members that speak Kafka's consumer protocol.
    pub(super) consumer_bytes: usize,
    /// The footprint of the members' own topics.
    pub(super) own_topic_bytes: usize,
}

impl ConsumerGroup {
    pub(super) fn new(id: ConsumerGroupId, name: QualifiedName, topics: &[TopicId]) -> Self {
        let topics = topics.iter().map(|topic| (*topic, VectorSync::new_sync())).collect();
        Self { id, name, topics, ..Self::default() }
    }

    pub fn topics(&self) -> impl ExactSizeIterator<Item = TopicId> {
        self.topics.keys().copied()
    }

    pub fn members(&self) -> impl ExactSizeIterator<Item = &Member> {
        self.members.values()
    }

    /// How many members it has, of any protocol.
    pub fn size(&self) -> usize {
        self.classic.as_ref().map_or(self.members.size(), |generation| generation.ids.len())
    }

    pub fn has_members(&self) -> bool {
        self.size() > 0
    }

    pub fn protocol(&self) -> GroupProtocol {
        match (self.classic.as_ref().map(|generation| &generation.record), &self.former.kind) {
            (Some(it), _) => GroupProtocol::Classic { kind: it.kind.clone(), assignor: it.assignor.clone() },
            (None, Some(kind)) => GroupProtocol::Classic { kind: kind.clone(), assignor: String::new() },
            _ if self.consumer_bytes > 0 => GroupProtocol::Consumer,
            _ => GroupProtocol::Native,
        }
    }

    /// The state according to the log, which does not hold the rebalances of a classic group.
    pub fn state(&self) -> GroupState {
        match self.members().any(|member| member.oldest_revocation().is_some() || member.is_paused()) {
            true => GroupState::Reconciling,
            false if self.has_members() => GroupState::Stable,
            false => GroupState::Empty,
        }
    }

    pub(super) fn check_not_classic(&self) -> Result<()> {
        if self.classic.is_some() { self.refuse_protocol("speak") } else { Ok(()) }
    }

    pub(super) fn check_can_be_classic(&self) -> Result<()> {
        if self.members.is_empty() { Ok(()) } else { self.refuse_protocol("do not speak") }
    }

    fn refuse_protocol(&self, verb: &str) -> Result<()> {
        let fault = format!("the members of consumer group `{}` {verb} Kafka's classic protocol", self.name);
        refuse!(ProtocolMismatch, "{fault}; stop them all first, or use another group")
    }

    /// An upper bound on the group's snapshot bytes. Only a join, a generation or an added partition raises that.
    pub(super) fn footprint(&self) -> usize {
        let partitions = self.topics.values().map(VectorSync::len).sum();
        footprint::new_group(&self.name, self.topics.len())
            + sessions_footprint(self.members.size(), self.ended.size(), partitions)
            + self.classic.as_ref().map_or(0, |generation| generation.footprint())
            + self.former.footprint()
            + self.consumer_bytes
            + self.own_topic_bytes
    }

    /// The owner and the target of a partition.
    pub fn owner_and_target(&self, topic: TopicId, partition: u32) -> (Option<MemberId>, Option<MemberId>) {
        if let Some(generation) = &self.classic {
            let owner = generation.owner((topic, partition));
            return (owner, owner);
        }
        let ownership = self.ownership((topic, partition)).unwrap_or_default();
        (ownership.owner, ownership.target)
    }

    pub(super) fn ownership(&self, (topic, number): Key) -> Option<Ownership> {
        self.topics.get(&topic)?.get(number as usize).copied()
    }

    pub(super) fn known_ownership(&self, key: Key) -> Ownership {
        self.ownership(key).expect("shares name only partitions that exist")
    }

    pub(super) fn share(&self, member: MemberId) -> &Share {
        &self.members[&member].share
    }

    pub(super) fn is_live(&self, member: MemberId, grant: &Release) -> bool {
        let ownership = self.ownership((grant.topic, grant.partition));
        ownership.is_some_and(|it| it.owner == Some(member) && it.epoch == grant.epoch)
    }

    pub(super) fn member_mut(&mut self, member: MemberId) -> &mut Member {
        self.members.get_mut(&member).expect("partitions name only members")
    }

    pub(super) fn partitions_mut(&mut self, topic: TopicId) -> &mut VectorSync<Ownership> {
        self.topics.get_mut(&topic).expect("the group reads the topic")
    }

    /// The one place where an ownership changes, so the members' shares always match. Returns the former ownership.
    pub(super) fn put(&mut self, key: Key, ownership: Ownership) -> Ownership {
        let former = std::mem::replace(&mut self.partitions_mut(key.0)[key.1 as usize], ownership);
        for (before, after) in
            former.roles().into_iter().zip(ownership.roles()).filter(|(before, after)| before != after)
        {
            if let Some((member, role)) = before {
                self.member_mut(member).share.remove(key, role);
            }
            if let Some((member, role)) = after {
                self.member_mut(member).share.insert(key, role);
            }
        }
        former
    }

    pub(super) fn insert_member(&mut self, member: Member) {
        if let Some(instance) = &member.instance {
            self.instances.insert_mut(instance.clone(), member.id);
        }
        self.consumer_bytes += member.consumer_footprint();
        self.own_topic_bytes += member.own_topics_footprint();
        self.tokens.insert_mut(member.token, member.id);
        self.members.insert_mut(member.id, member);
    }

    /// Removes a member that no partition names any more. A replaced one has already lost its instance name.
    pub(super) fn remove_member(&mut self, id: MemberId, at: Revision, replaced: bool) {
        let member = &self.members[&id];
        assert_eq!(member.share, Share::default(), "a member gives up its partitions before it goes");
        if let Some(instance) = member.instance.as_ref().filter(|_| !replaced) {
            self.instances.remove_mut(instance);
        }
        self.consumer_bytes -= member.consumer_footprint();
        self.own_topic_bytes -= member.own_topics_footprint();
        self.insert_ended(EndedSession { member: id, token: member.token, at, replaced });
        self.members.remove_mut(&id);
        while self.ended.size() > ENDED_SESSIONS + self.members.size() {
            let (_, &oldest) = self.ended_by_age.first().expect("every ended session has an age");
            self.forget_session(oldest);
        }
    }

    /// Frees the token of an ended session, if there is one.
    pub(super) fn forget_session(&mut self, token: u128) {
        if let Some(&EndedSession { member, at, .. }) =
            self.tokens.get(&token).and_then(|member| self.ended.get(member))
        {
            self.ended_by_age.remove_mut(&(at, member));
            self.ended.remove_mut(&member);
            self.tokens.remove_mut(&token);
        }
    }

    pub(super) fn insert_ended(&mut self, ended: EndedSession) {
        self.tokens.insert_mut(ended.token, ended.member);
        self.ended_by_age.insert_mut((ended.at, ended.member), ended.token);
        self.ended.insert_mut(ended.member, ended);
    }
}

/// An upper bound on the snapshot bytes of a group's sessions and ownerships until the next member is admitted.
pub(super) fn sessions_footprint(members: usize, ended: usize, partitions: usize) -> usize {
    let ended = if members == 0 { ended } else { ended.max(ENDED_SESSIONS + members) };
    members * footprint::MEMBER + ended * footprint::ENDED_SESSION + partitions * footprint::OWNERSHIP
}
