//! The counters from which all ids come.

use corelog_protocol::{ClusterId, TopicId};

use crate::View;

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

/// The ids that [`Topics`](crate::Topics) gives out. The nodes' metadata replicas take theirs from here too.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct TopicCounters {
    pub consensus_group: Counter,
    pub replica: Counter,
    pub topic: Counter,
}

/// The counters of all parts, as a snapshot holds them.
#[derive(Clone, Copy)]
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
    pub fn of(view: &View) -> Self {
        let TopicCounters { consensus_group, replica, topic } = view.topics.counters;
        let (consumer_group, member) = (view.consumer_groups.ids, view.consumer_groups.member_ids);
        let (stream, producer) = (view.streams.ids, view.producer_ids);
        Self { consensus_group, replica, topic, stream, consumer_group, member, producer }
    }

    pub fn install(self, view: &mut View) {
        let Self { consensus_group, replica, topic, stream, consumer_group, member, producer } = self;
        view.topics.counters = TopicCounters { consensus_group, replica, topic };
        (view.consumer_groups.ids, view.consumer_groups.member_ids) = (consumer_group, member);
        (view.streams.ids, view.producer_ids) = (stream, producer);
    }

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
