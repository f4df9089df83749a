//! What is kept of a member that speaks Kafka's consumer protocol, and how its heartbeats and commits find it.

use corelog_protocol::limits::NAME_LENGTH;
use corelog_protocol::messages::{ConsumerHeartbeat, KafkaMember, MemberOrigin, ServerAssignor};
use corelog_protocol::{Revision, TopicId, UserId};

use super::queries::replaced;
use super::{ConsumerGroup, Member};
use crate::Result;
use crate::limits::{PARTITIONS_PER_GROUP, PATTERN_BYTES};

/// How many epochs there are: Kafka's are positive numbers of 32 bits.
const EPOCHS: u64 = i32::MAX as u64;

/// A member's own id, and the topics that it has asked for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct KafkaConsumer {
    pub id: String,
    pub client: String,
    /// The names of its topics, in order. Heartbeats do not repeat them.
    pub subscription: Vec<String>,
    /// The subscribed topics that existed at its last heartbeat, in order.
    pub topics: Vec<TopicId>,
    /// The topics that it no longer asks for but may still commit, in order. The group keeps them meanwhile.
    pub leaving: Vec<TopicId>,
    pub details: ConsumerDetails,
}

/// What only format 2 keeps of such a member.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct ConsumerDetails {
    pub origin: MemberOrigin,
    /// Its regular expression, or empty.
    pub pattern: String,
    /// The topics that the metadata leader has last found for the pattern, in order.
    pub matched: Vec<TopicId>,
    pub assignor: Option<ServerAssignor>,
    /// Whether it is a static member that has stopped, and so released its instance name.
    pub paused: bool,
}

impl ConsumerDetails {
    /// These details after a heartbeat.
    pub(super) fn after(&self, beat: &ConsumerHeartbeat) -> Result<Self> {
        let pattern = beat.details.pattern.as_ref().unwrap_or(&self.pattern).clone();
        let details = Self {
            origin: if beat.epoch == ConsumerHeartbeat::JOIN { &beat.details.origin } else { &self.origin }.clone(),
            matched: if pattern.is_empty() {
                Vec::new()
            } else {
                beat.details.matched.as_ref().unwrap_or(&self.matched).clone()
            },
            pattern,
            assignor: beat.details.assignor.or(self.assignor),
            paused: beat.epoch == ConsumerHeartbeat::PAUSE,
        };
        if !details.is_sound() {
            refuse!(InvalidArgument, "a member's host and rack have {NAME_LENGTH} bytes at most; shorten them");
        }
        Ok(details)
    }

    fn texts(&self) -> [&str; 3] {
        [&self.origin.host, self.origin.rack.as_deref().unwrap_or_default(), &self.pattern]
    }

    fn footprint(&self) -> usize {
        let bytes = || 24 + self.texts().map(str::len).iter().sum::<usize>() + 19 * self.matched.len();
        if *self == Self::default() { 0 } else { bytes() }
    }

    fn is_sound(&self) -> bool {
        let [host, rack, pattern] = self.texts().map(str::len);
        host.max(rack) <= NAME_LENGTH && pattern <= PATTERN_BYTES && self.matched.is_sorted_by(|a, b| a < b)
    }
}

impl KafkaConsumer {
    pub(super) fn reads(&self, topic: TopicId) -> bool {
        self.topics.binary_search(&topic).is_ok()
    }

    /// Whether it may hold partitions of the topic.
    pub(super) fn uses(&self, topic: TopicId) -> bool {
        self.reads(topic) || self.leaving.binary_search(&topic).is_ok()
    }

    /// An upper bound on its snapshot bytes.
    pub(super) fn footprint(&self) -> usize {
        let names: usize = self.subscription.iter().map(|name| 2 + name.len()).sum();
        let ids = 19 * (self.topics.len() + self.leaving.len());
        10 + self.id.len() + self.client.len() + names + ids + self.details.footprint()
    }

    pub(super) fn is_sound(&self) -> bool {
        let is_ordered = |topics: &[TopicId]| topics.len() <= PARTITIONS_PER_GROUP && topics.is_sorted_by(|a, b| a < b);
        self.id.len().max(self.client.len()) <= NAME_LENGTH
            && self.subscription.len() <= PARTITIONS_PER_GROUP
            && self.details.is_sound()
            && self.subscription.iter().all(|name| name.len() <= NAME_LENGTH)
            && is_ordered(&self.topics)
            && is_ordered(&self.leaving)
    }
}

impl Member {
    /// The epoch that stands for its present grants in Kafka's consumer protocol.
    pub fn epoch(&self) -> i32 {
        if self.is_paused() { ConsumerHeartbeat::PAUSE } else { epoch_of(self.version) }
    }

    /// The regular expression that it has subscribed to, or empty.
    pub fn pattern(&self) -> &str {
        self.consumer.as_ref().map_or("", |consumer| &consumer.details.pattern)
    }

    pub(crate) fn origin(&self) -> MemberOrigin {
        self.consumer.as_ref().map(|consumer| consumer.details.origin.clone()).unwrap_or_default()
    }

    pub(super) fn is_paused(&self) -> bool {
        self.consumer.as_ref().is_some_and(|consumer| consumer.details.paused)
    }

    /// The names of the topics that it has asked for, if it speaks that protocol.
    pub fn subscription(&self) -> Option<&[String]> {
        self.consumer.as_ref().map(|consumer| &consumer.subscription[..])
    }

    /// How Kafka's tools show it, if it speaks that protocol.
    pub(crate) fn kafka(&self) -> Option<KafkaMember> {
        let KafkaConsumer { id, client, .. } = self.consumer.as_deref()?;
        Some(KafkaMember { id: id.clone(), client: client.clone(), metadata: Vec::new(), assignment: Vec::new() })
    }

    pub(super) fn consumer_footprint(&self) -> usize {
        self.consumer.as_ref().map_or(0, |consumer| consumer.footprint())
    }
}

impl ConsumerGroup {
    /// The member that calls itself `id`.
    pub(super) fn consumer_named(&self, user: UserId, id: &str) -> Result<&Member> {
        let session = self.tokens.get(&token(id));
        let is_named = |member: &&Member| member.consumer.as_ref().is_some_and(|consumer| consumer.id == id);
        let name = &self.name;
        match session.and_then(|session| self.members.get(session)) {
            Some(member) if is_named(&member) && member.user == user => Ok(member),
            Some(_) => refuse!(Denied, "consumer group `{name}` has another's member of that id; choose a new id"),
            None if session.and_then(|id| self.ended.get(id)).is_some_and(|ended| ended.replaced) => {
                Err(replaced(name))
            }
            None => refuse!(NotAMember, "consumer group `{name}` has no member of that id; join again"),
        }
    }

    /// Refuses a member that states an instance name which is not its own.
    pub(super) fn check_holds(&self, id: &str, instance: &str) -> Result<()> {
        match self.instances.get(instance) {
            Some(holder) if self.members[holder].token == token(id) => Ok(()),
            Some(_) => Err(replaced(&self.name)),
            None => {
                refuse!(NotAMember, "no member of consumer group `{}` has that instance name; join again", self.name)
            }
        }
    }

    /// The member that calls itself `id`, and the version of its grants that `epoch` stands for.
    pub(super) fn consumer(&self, user: UserId, id: &str, epoch: i32) -> Result<(&Member, Revision)> {
        let member = self.consumer_named(user, id)?;
        if matches!(epoch, ConsumerHeartbeat::JOIN | ConsumerHeartbeat::PAUSE) {
            return Ok((member, Revision(0)));
        }
        let Some(told) = version_of(epoch, member.version).filter(|_| !member.is_paused()) else {
            refuse!(Fenced, "consumer group `{}` has not given this member epoch {epoch}; join again", self.name);
        };
        Ok((member, told))
    }
}

/// The token of the session of the member that calls itself `id`. It is FNV-1a, which no release may change.
pub(super) fn token(id: &str) -> u128 {
    const BASIS: u128 = 0x6c62_272e_07bb_0142_62b8_2175_6295_c58d;
    const PRIME: u128 = (1 << 88) + 0x13b;
    id.bytes().fold(BASIS, |hash, byte| (hash ^ u128::from(byte)).wrapping_mul(PRIME))
}

/// The epoch that stands for a version of a member's grants.
pub(super) fn epoch_of(version: Revision) -> i32 {
    (version.0.saturating_sub(1) % EPOCHS + 1) as i32
}

/// The version, up to `latest`, that an epoch stands for.
fn version_of(epoch: i32, latest: Revision) -> Option<Revision> {
    let epoch = u64::try_from(epoch).ok()?;
    let behind = (epoch_of(latest) as u64 + EPOCHS - epoch) % EPOCHS;
    latest.0.checked_sub(behind).filter(|version| *version > 0 && behind < EPOCHS / 2).map(Revision)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn epochs_stay_positive_and_find_their_versions_when_they_wrap() {
        for version in [1, 7, EPOCHS - 1, EPOCHS, EPOCHS + 1, 5 * EPOCHS + 3].map(Revision) {
            let epoch = epoch_of(version);
            assert!(epoch > 0);
            assert_eq!(version_of(epoch, version), Some(version));
            assert_eq!(version_of(epoch, Revision(version.0 + 1_000)), Some(version));
            assert_eq!(version_of(epoch_of(Revision(version.0 + 1)), version), None);
        }
        assert_eq!(version_of(-7, Revision(9)), None);
    }
}
