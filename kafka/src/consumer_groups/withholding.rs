//! Keeps offline partitions out of the assignment of a Java member of the consumer protocol.
//!
//! Java asks for the offsets of all its new partitions together, and starts none until it has them all. So the
//! connection holds an offline partition in the member's place, and passes it on once its offset can be read.

use std::collections::BTreeSet;

use corelog_protocol::messages::ConsumerHeartbeat;
use corelog_protocol::{QualifiedName, TopicId};

type Key = (TopicId, u32);
type Partitions = Vec<(TopicId, Vec<u32>)>;

/// What a connection knows of its member's partitions.
pub(crate) struct Withholding {
    member: (QualifiedName, String),
    /// What the member last said that it holds.
    owned: BTreeSet<Key>,
    /// What the group last gave it.
    assigned: BTreeSet<Key>,
    withheld: BTreeSet<Key>,
    /// The group has not heard of a change of `withheld`. Without that report, a revocation would never end.
    is_unreported: bool,
}

impl Withholding {
    /// Has a heartbeat report the withheld partitions as the member's. `None` if what the member holds is unknown.
    pub fn report(known: Option<Self>, beat: &mut ConsumerHeartbeat) -> Option<Self> {
        let member = (beat.name.clone(), beat.member.clone());
        let known = known.filter(|known| known.member == member && beat.epoch != ConsumerHeartbeat::JOIN);
        let mut this = match (known, beat.owned.as_ref().map(keys)) {
            (Some(known), None) => known,
            (Some(known), Some(owned)) => Self { owned, is_unreported: true, ..known },
            (None, owned) => {
                let (assigned, withheld) = Default::default();
                Self { member, owned: owned?, assigned, withheld, is_unreported: true }
            }
        };
        if std::mem::take(&mut this.is_unreported) {
            beat.owned = Some(by_topic(this.owned.union(&this.withheld)));
        }
        Some(this)
    }

    /// What the member is to be told, given the group's answer. `None` stands for no change, in both.
    pub fn filter(&mut self, assigned: Option<Partitions>, is_offline: impl Fn(Key) -> bool) -> Option<Partitions> {
        match assigned {
            Some(assigned) => self.assigned = keys(&assigned),
            None if self.withheld.iter().all(|key| is_offline(*key)) => return None,
            None => {}
        }
        let withheld = self.assigned.difference(&self.owned).copied().filter(|key| is_offline(*key)).collect();
        self.is_unreported = self.withheld != withheld;
        self.withheld = withheld;
        Some(by_topic(self.assigned.difference(&self.withheld)))
    }
}

fn keys(topics: &Partitions) -> BTreeSet<Key> {
    topics.iter().flat_map(|(topic, numbers)| numbers.iter().map(|number| (*topic, *number))).collect()
}

fn by_topic<'a>(sorted: impl Iterator<Item = &'a Key>) -> Partitions {
    let keys = Vec::from_iter(sorted);
    keys.chunk_by(|a, b| a.0 == b.0).map(|keys| (keys[0].0, keys.iter().map(|key| key.1).collect())).collect()
}
