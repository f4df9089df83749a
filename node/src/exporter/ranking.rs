//! Choosing the topics and consumer groups that get series of their own. The rest are summed.

use std::collections::BTreeMap;

use corelog_metadata::View;
use corelog_protocol::messages::Traffic;
use corelog_protocol::{ConsumerGroupId, TopicId};
use corelog_runtime::Io;
use corelog_shard::metrics::{Lag, ShardSample, TopK};

/// How many topics, and how many groups, a page names.
const NAMED: usize = 100;
/// The label of the rest. No topic can have this name, and a group that has it is labelled with its stream.
const REST: &str = "(other)";
/// How many are looked at before shard 0's loop gets its turn.
const SLICE: usize = 1024;

/// A topic on this node, or the rest of them.
#[derive(Clone, Copy, Default)]
pub(super) struct TopicRow {
    pub records: u64,
    /// Each record counts in the row that its topic had when it was scraped. So every row only rises.
    pub traffic: Traffic,
}

/// What the ranking of topics remembers from one scrape to the next.
#[derive(Default)]
pub(super) struct Topics {
    known: BTreeMap<TopicId, Known>,
    rest: Traffic,
}

#[derive(Clone, Copy, Default)]
struct Known {
    row: TopicRow,
    total: Traffic,
    /// The part of `total` that is new with this scrape.
    new: Traffic,
    named: bool,
}

impl Topics {
    /// The topics with the most traffic since the last scrape, and then the rest.
    pub async fn rank<I: Io>(&mut self, io: &I, samples: &[&ShardSample], view: &View) -> Vec<(String, TopicRow)> {
        let (mut now, mut yielder) = (BTreeMap::<_, Known>::new(), Yielder(io, 0));
        for sample in samples {
            for (id, count) in &sample.stats.topics {
                let topic = now.entry(*id).or_default();
                topic.total += count.traffic;
                topic.row.records = topic.row.records.saturating_add(count.records);
                yielder.step().await;
            }
        }
        let mut largest = TopK::new(NAMED);
        for (id, topic) in &mut now {
            let before = self.known.get(id).copied().unwrap_or_default();
            (topic.new, topic.row.traffic) = (topic.total.since(before.total), before.row.traffic);
            largest.offer((topic.new.bytes(), before.named, topic.row.records), *id);
            yielder.step().await;
        }
        let mut rows = Vec::new();
        for id in largest.into_sorted() {
            let (Some(topic), Some(known)) = (view.topic(id), now.get_mut(&id)) else { continue };
            known.named = true;
            known.row.traffic += known.new;
            rows.push((topic.name.to_string(), known.row));
        }
        let mut records = 0;
        for topic in now.values().filter(|topic| !topic.named) {
            self.rest += topic.new;
            records = topic.row.records.saturating_add(records);
            yielder.step().await;
        }
        self.known = now;
        rows.push((REST.to_owned(), TopicRow { records, traffic: self.rest }));
        rows
    }
}

/// A consumer group in the partitions that this node leads, or the rest of them.
#[derive(Clone, Copy)]
pub(super) struct GroupRow {
    pub lag: Lag,
    pub members: Option<u64>,
}

/// The groups with the most lag, and then the rest.
pub(super) async fn rank_groups<I: Io>(io: &I, samples: &[&ShardSample], view: &View) -> Vec<(String, GroupRow)> {
    let (mut lags, mut yielder) = (BTreeMap::<ConsumerGroupId, Lag>::new(), Yielder(io, 0));
    for sample in samples {
        for (id, lag) in &sample.stats.consumer_groups {
            lags.entry(*id).or_default().add(*lag);
            yielder.step().await;
        }
    }
    let mut largest = TopK::new(NAMED);
    for (id, lag) in &lags {
        largest.offer(lag.sum, *id);
        yielder.step().await;
    }
    let mut rows = Vec::new();
    for id in largest.into_sorted() {
        if let (Some(lag), Some((name, members))) = (lags.remove(&id), view.consumer_groups.name_and_size(id)) {
            let label = if name.name == REST { format!("{}/{REST}", name.stream) } else { name.to_string() };
            rows.push((label, GroupRow { lag, members: Some(members as u64) }));
        }
    }
    let mut rest = Lag::default();
    lags.into_values().for_each(|lag| rest.add(lag));
    rows.push((REST.to_owned(), GroupRow { lag: rest, members: None }));
    rows
}

/// Yields after each slice of steps.
struct Yielder<'a, I>(&'a I, usize);

impl<I: Io> Yielder<'_, I> {
    async fn step(&mut self) {
        self.1 += 1;
        if self.1.is_multiple_of(SLICE) {
            self.0.yield_now().await;
        }
    }
}
