//! A member of a consumer group, and the partitions that it owns or awaits.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use corelog_protocol::messages::JoinConsumerGroup;
use corelog_protocol::{MemberId, Revision, TopicId, UserId};

use super::Key;
use super::consumer::KafkaConsumer;

/// A member of a consumer group.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Member {
    /// Its id.
    pub id: MemberId,
    /// The user that joined.
    pub user: UserId,
    /// Its stable name, if it has one.
    pub instance: Option<String>,
    /// It expires when it has sent no sync for this long.
    pub session_timeout: Duration,
    /// A revoking partition is taken from it after this long.
    pub revocation_timeout: Duration,
    /// The revision that last changed its grants or its topics.
    pub version: Revision,
    pub(crate) token: u128,
    /// Set if it speaks Kafka's consumer protocol.
    pub(crate) consumer: Option<Arc<KafkaConsumer>>,
    /// The topics of a native member, in order, unless it reads all of its group's.
    pub(crate) own_topics: Option<Arc<[TopicId]>>,
    pub(crate) share: Share,
}

impl Member {
    pub(super) fn new(id: MemberId, user: UserId, join: JoinConsumerGroup, version: Revision) -> Self {
        Self {
            id,
            user,
            instance: join.instance,
            session_timeout: Duration::from_millis(join.session_timeout_ms.into()),
            revocation_timeout: Duration::from_millis(join.revocation_timeout_ms.into()),
            version,
            token: join.token,
            consumer: None,
            own_topics: None,
            share: Share::default(),
        }
    }

    /// The revision at which its oldest pending revocation began.
    pub fn oldest_revocation(&self) -> Option<Revision> {
        self.share.outgoing.first().map(|(since, _)| *since)
    }

    /// The revision at which its newest pending revocation began.
    pub fn newest_revocation(&self) -> Option<Revision> {
        self.share.outgoing.last().map(|(since, _)| *since)
    }
}

/// An index of one member's partitions, so that work for one member never scans the group.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Share {
    /// The partitions of which the member is both owner and target. No set is empty.
    kept: BTreeMap<TopicId, BTreeSet<u32>>,
    kept_count: usize,
    /// The partitions that it owns and is to give up, by the revision at which the revocation began.
    pub outgoing: BTreeSet<(Revision, Key)>,
    /// The partitions of which it is the target, but not the owner.
    pub incoming: BTreeSet<Key>,
}

/// What a partition is to a member.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    Kept,
    Outgoing(Revision),
    Incoming,
}

impl Share {
    pub fn owned_count(&self) -> usize {
        self.kept_count + self.outgoing.len()
    }

    pub fn target_count(&self) -> usize {
        self.kept_count + self.incoming.len()
    }

    /// How many partitions of this topic it is the target of.
    pub fn targets_in(&self, topic: TopicId) -> usize {
        self.kept.get(&topic).map_or(0, BTreeSet::len) + self.incoming.range((topic, 0)..=(topic, u32::MAX)).count()
    }

    pub fn last_kept_in(&self, topic: TopicId) -> Option<Key> {
        Some((topic, *self.kept.get(&topic)?.last()?))
    }

    pub fn kept_topics(&self) -> impl Iterator<Item = TopicId> {
        self.kept.keys().copied()
    }

    pub fn owned(&self) -> impl Iterator<Item = Key> {
        let kept = self.kept.iter().flat_map(|(topic, numbers)| numbers.iter().map(|number| (*topic, *number)));
        kept.chain(self.outgoing.iter().map(|(_, key)| *key))
    }

    /// The partitions that it owns or is the target of.
    pub fn all(&self) -> Vec<Key> {
        self.owned().chain(self.incoming.iter().copied()).collect()
    }

    pub fn insert(&mut self, key: Key, role: Role) {
        let inserted = match role {
            Role::Kept => {
                self.kept_count += 1;
                self.kept.entry(key.0).or_default().insert(key.1)
            }
            Role::Outgoing(since) => self.outgoing.insert((since, key)),
            Role::Incoming => self.incoming.insert(key),
        };
        assert!(inserted, "a partition is indexed once");
    }

    pub fn remove(&mut self, key: Key, role: Role) {
        let removed = match role {
            Role::Kept => {
                self.kept_count -= 1;
                let numbers = self.kept.entry(key.0).or_default();
                let removed = numbers.remove(&key.1);
                if numbers.is_empty() {
                    self.kept.remove(&key.0);
                }
                removed
            }
            Role::Outgoing(since) => self.outgoing.remove(&(since, key)),
            Role::Incoming => self.incoming.remove(&key),
        };
        assert!(removed, "every partition is indexed");
    }
}
