//! The sources of all ids.

use corelog_protocol::{ClusterId, TopicId};

/// Counts the ids that have been given out. The first is 1.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Counter(u64);

impl Counter {
    pub fn after(given: u64) -> Self {
        Self(given)
    }

    /// Passes over `count` ids.
    pub fn skip(&mut self, count: u64) {
        self.0 += count;
    }

    pub fn take(&mut self) -> u64 {
        self.0 += 1;
        self.0
    }

    pub fn given(self) -> u64 {
        self.0
    }

    pub fn has_given(self, id: u64) -> bool {
        (1..=self.0).contains(&id)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Counters {
    pub consensus_group: Counter,
    pub replica: Counter,
    pub topic: Counter,
    pub stream: Counter,
    pub consumer_group: Counter,
    pub member: Counter,
    pub producer: Counter,
}

impl Counters {
    /// Whether every counter is too far from its end ever to overflow.
    pub fn have_room(&self) -> bool {
        let Self { consensus_group, replica, topic, stream, consumer_group, member, producer } = *self;
        [consensus_group, replica, topic, stream, consumer_group, member, producer].iter().all(|c| c.0 < 1 << 62)
    }
}

/// The high half tells clusters apart, and the low half orders a cluster's topics by age.
pub(crate) fn topic_id(cluster: ClusterId, number: u64) -> TopicId {
    TopicId((cluster.0 ^ cluster.0 >> 64) << 64 | u128::from(number))
}
