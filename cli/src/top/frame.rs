//! What two samples say about a cluster. This is also the JSON that `--json` prints.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use corelog_protocol::messages::{ClusterDescription, NodeDescription, ShardMeasures, Traffic};
use serde::Serialize;

use super::sampler::Sample;

#[derive(Debug, Serialize)]
pub struct Frame {
    pub metadata_leader: Option<u32>,
    pub partitions: u64,
    pub leaderless: u64,
    pub under_replicated: u64,
    /// Whether a shard has more topics or groups than it has named. Their figures may then be too low.
    pub truncated: bool,
    pub total: Load,
    pub nodes: Vec<Node>,
    pub shards: Vec<Shard>,
    /// The busiest first.
    pub topics: Vec<Topic>,
    /// The one with the most lag first.
    pub groups: Vec<Group>,
}

#[derive(Debug, Serialize)]
pub struct Node {
    pub id: u32,
    pub address: String,
    pub rack: Option<String>,
    /// Whether all its shards answered.
    pub alive: bool,
    pub shards: u16,
    /// Of those that answered, if any did.
    #[serde(flatten)]
    pub load: Option<Load>,
}

#[derive(Debug, Serialize)]
pub struct Shard {
    pub node: u32,
    pub shard: u16,
    pub alive: bool,
    #[serde(flatten)]
    pub load: Option<Load>,
}

/// One shard's figures, or the sum of several.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Load {
    pub replicas: u64,
    pub leaders: u64,
    pub connections: u64,
    pub queued_bytes: u64,
    pub disk_bytes: u64,
    pub disk_full: bool,
    /// Needs two samples of one process.
    pub rates: Option<Rates>,
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Rates {
    /// In cores.
    pub cpu: f64,
    pub requests_per_s: f64,
    pub errors_per_s: f64,
    pub written_bytes_per_s: f64,
    #[serde(flatten)]
    pub flow: Flow,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Flow {
    pub records_in_per_s: f64,
    pub bytes_in_per_s: f64,
    pub records_out_per_s: f64,
    pub bytes_out_per_s: f64,
}

#[derive(Debug, Default, Serialize)]
pub struct Topic {
    pub name: String,
    pub partitions: u64,
    pub leaders: u64,
    pub records: u64,
    pub rates: Option<Flow>,
}

#[derive(Debug, Default, Serialize)]
pub struct Group {
    pub name: String,
    pub members: u64,
    pub lag: u64,
    pub max_partition_lag: u64,
}

/// A shard's measures, with earlier ones of the same process and the seconds since those.
#[derive(Clone, Copy)]
struct Change<'a> {
    now: &'a ShardMeasures,
    since: Option<(&'a ShardMeasures, f64)>,
}

impl Frame {
    pub fn new(cluster: &ClusterDescription, metadata_leader: Option<u32>, now: &Sample, before: &Sample) -> Self {
        let change = |key: &(u32, u16)| {
            let now = now.get(key)?;
            let before = before.get(key).filter(|before| before.boot == now.boot && before.at_us < now.at_us);
            Some(Change { now, since: before.map(|before| (before, (now.at_us - before.at_us) as f64 / 1e6)) })
        };
        let (mut nodes, mut shards) = (Vec::new(), Vec::new());
        for NodeDescription { id, address, rack, shards: count, .. } in &cluster.nodes {
            let loads: Vec<_> = (0..*count).map(|shard| change(&(id.0, shard)).map(Change::load)).collect();
            let (alive, load) = (loads.iter().all(Option::is_some), loads.iter().flatten().copied().reduce(Load::plus));
            nodes.push(Node { id: id.0, address: address.clone(), rack: rack.clone(), alive, shards: *count, load });
            shards.extend(loads.into_iter().zip(0..).map(|(load, shard)| Shard {
                node: id.0,
                shard,
                alive: load.is_some(),
                load,
            }));
        }
        let total = nodes.iter().filter_map(|node| node.load).fold(Load::default(), Load::plus);
        Self {
            metadata_leader,
            partitions: cluster.partitions,
            leaderless: cluster.partitions.saturating_sub(total.leaders),
            under_replicated: now.values().map(|it| it.under_replicated).fold(0, u64::saturating_add),
            truncated: now.values().any(|it| it.more_topics > 0 || it.more_groups > 0),
            total,
            nodes,
            shards,
            topics: topics(now.keys().filter_map(change)),
            groups: groups(now),
        }
    }
}

impl Change<'_> {
    fn load(self) -> Load {
        let now = self.now;
        let rates = self.since.map(|(before, seconds)| {
            let rate = |total: fn(&ShardMeasures) -> u64| total(now).saturating_sub(total(before)) as f64 / seconds;
            Rates {
                cpu: rate(|it| it.cpu_us) / 1e6,
                requests_per_s: rate(|it| it.requests),
                errors_per_s: rate(|it| it.errors),
                written_bytes_per_s: rate(|it| it.written_bytes),
                flow: Flow::of(now.traffic.since(before.traffic), seconds),
            }
        });
        let &ShardMeasures { replicas, leaders, connections, queued_bytes, disk_bytes, disk_full, .. } = now;
        Load { replicas, leaders, connections, queued_bytes, disk_bytes, disk_full, rates }
    }
}

fn topics<'a>(changes: impl Iterator<Item = Change<'a>>) -> Vec<Topic> {
    let mut topics = BTreeMap::<_, Topic>::new();
    for Change { now, since } in changes {
        let earlier: BTreeMap<_, _> =
            since.iter().flat_map(|(it, _)| &it.topics).map(|it| (&it.name, it.traffic)).collect();
        for part in &now.topics {
            let topic =
                topics.entry(&part.name).or_insert_with(|| Topic { name: part.name.to_string(), ..Topic::default() });
            topic.partitions = topic.partitions.max(part.partitions);
            topic.leaders = topic.leaders.saturating_add(part.leaders);
            topic.records = topic.records.saturating_add(part.records);
            let flow = since.and_then(|(before, seconds)| {
                // A topic that a whole list lacked is new. One that a cut list lacked may have any past.
                let start = earlier.get(&part.name).copied().or((before.more_topics == 0).then(Traffic::default))?;
                Some(Flow::of(part.traffic.since(start), seconds))
            });
            topic.rates = topic.rates.into_iter().chain(flow).reduce(Flow::plus);
        }
    }
    let bytes = |topic: &Topic| topic.rates.map_or(0, |it| (it.bytes_in_per_s + it.bytes_out_per_s) as u64);
    let mut topics: Vec<_> = topics.into_values().collect();
    topics.sort_by_key(|topic| Reverse((bytes(topic), topic.records)));
    topics
}

fn groups(sample: &Sample) -> Vec<Group> {
    let mut groups = BTreeMap::<_, Group>::new();
    for part in sample.values().flat_map(|shard| &shard.groups) {
        let group =
            groups.entry(&part.name).or_insert_with(|| Group { name: part.name.to_string(), ..Group::default() });
        group.members = group.members.max(part.members);
        group.lag = group.lag.saturating_add(part.lag);
        group.max_partition_lag = group.max_partition_lag.max(part.max_lag);
    }
    let mut groups: Vec<_> = groups.into_values().collect();
    groups.sort_by_key(|group| Reverse(group.lag));
    groups
}

impl Load {
    fn plus(self, other: Self) -> Self {
        Self {
            replicas: self.replicas.saturating_add(other.replicas),
            leaders: self.leaders.saturating_add(other.leaders),
            connections: self.connections.saturating_add(other.connections),
            queued_bytes: self.queued_bytes.saturating_add(other.queued_bytes),
            disk_bytes: self.disk_bytes.saturating_add(other.disk_bytes),
            disk_full: self.disk_full || other.disk_full,
            rates: self.rates.into_iter().chain(other.rates).reduce(Rates::plus),
        }
    }
}

impl Rates {
    fn plus(self, other: Self) -> Self {
        Self {
            cpu: self.cpu + other.cpu,
            requests_per_s: self.requests_per_s + other.requests_per_s,
            errors_per_s: self.errors_per_s + other.errors_per_s,
            written_bytes_per_s: self.written_bytes_per_s + other.written_bytes_per_s,
            flow: self.flow.plus(other.flow),
        }
    }
}

impl Flow {
    fn of(traffic: Traffic, seconds: f64) -> Self {
        Self {
            records_in_per_s: traffic.records_in as f64 / seconds,
            bytes_in_per_s: traffic.bytes_in as f64 / seconds,
            records_out_per_s: traffic.records_out as f64 / seconds,
            bytes_out_per_s: traffic.bytes_out as f64 / seconds,
        }
    }

    fn plus(self, other: Self) -> Self {
        Self {
            records_in_per_s: self.records_in_per_s + other.records_in_per_s,
            bytes_in_per_s: self.bytes_in_per_s + other.bytes_in_per_s,
            records_out_per_s: self.records_out_per_s + other.records_out_per_s,
            bytes_out_per_s: self.bytes_out_per_s + other.bytes_out_per_s,
        }
    }
}

#[cfg(test)]
mod tests {
    use corelog_protocol::messages::TopicMeasures;

    use super::*;

    fn measures(seconds: u64, more_topics: u64, topics: &[(&str, u64)]) -> ShardMeasures {
        let topic = |&(name, records_in): &(&str, u64)| {
            let traffic = Traffic { records_in, bytes_in: 10 * records_in, ..Traffic::default() };
            TopicMeasures { name: name.parse().unwrap(), partitions: 2, leaders: 1, records: records_in, traffic }
        };
        let topics = topics.iter().map(topic).collect();
        ShardMeasures { at_us: seconds * 1_000_000, more_topics, topics, ..ShardMeasures::default() }
    }

    #[test]
    fn a_topic_has_a_rate_only_where_its_past_is_known() {
        let whole = [measures(1, 0, &[("old", 100)]), measures(3, 0, &[("old", 120), ("new", 50)])];
        let cut = [measures(1, 9, &[("old", 0)]), measures(3, 9, &[("old", 8), ("risen", 9000)])];
        let changes = [&whole, &cut].map(|[before, now]| Change { now, since: Some((before, 2.0)) });
        let topics = topics(changes.into_iter());
        let rates: Vec<_> = topics.iter().map(|it| (&*it.name, it.rates.map(|it| it.records_in_per_s))).collect();
        assert_eq!(rates, [("new", Some(25.0)), ("old", Some(14.0)), ("risen", None)]);
    }
}
