//! Sampling a shard's metrics, for scrapes and for `MeasureShard` requests.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use corelog_metadata::View;
use corelog_protocol::messages::MeasureShard;
use corelog_protocol::{ErrorCode, Reply, ShardId, Slot};
use corelog_runtime::Io;

use crate::connections::Connections;
use crate::context::{Answers, AuthLease, Origin, ShardContext};
use crate::controller::Controller;
use crate::metrics::{PartitionStats, SAMPLE_INTERVAL, ShardSample};
use crate::partition::{Replicas, StatsScan};
use crate::shared::NodeShared;

/// The most topics, and the most consumer groups, that a client is told of.
const ROWS: usize = 500;
/// The clients that may wait for one sample. Each gets a copy of the reply.
const MOST_WAITERS: usize = 32;
/// Elections are logged after a lull this long, or at the latest `ELECTION_REPORT` after the first.
const ELECTION_LULL: Duration = Duration::from_secs(1);
const ELECTION_REPORT: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct MetricsCollector {
    /// How many of this shard's elections have been added to the board.
    elections_posted: u64,
    elections: ElectionLog,
    /// Clients that wait for the next sample, and the rows that each wants.
    waiters: Vec<(Origin, usize)>,
    running: Option<Collection>,
    last: Option<Arc<ShardSample>>,
}

/// A scan under way, and who waits for its sample.
struct Collection {
    scan: StatsScan,
    ticket: u64,
    waiters: Vec<(Origin, usize)>,
}

/// Turns the node's count of elections into one report for each wave.
#[derive(Default)]
struct ElectionLog {
    reported: u64,
    seen: u64,
    /// When the first and the latest of the unreported ones were seen.
    wave: Option<(Duration, Duration)>,
}

impl ElectionLog {
    fn follow(&mut self, count: u64, now: Duration) -> Option<u64> {
        if mem::replace(&mut self.seen, count) != count {
            self.wave = Some((self.wave.map_or(now, |(first, _)| first), now));
        }
        self.wave.take_if(|(first, last)| now >= *last + ELECTION_LULL || now >= *first + ELECTION_REPORT)?;
        Some(count - mem::replace(&mut self.reported, count))
    }
}

/// The parts of a shard that a sample is taken from.
pub(super) struct MetricSources<'a, I: Io> {
    pub shared: &'a NodeShared,
    pub shard: ShardId,
    pub view: &'a View,
    pub replicas: &'a Replicas,
    pub controller: Option<&'a Controller>,
    pub connections: &'a Connections<I>,
    pub forwarded: u64,
    pub lease: AuthLease,
}

impl MetricsCollector {
    /// Ends a round. Returns when there is more to do.
    pub fn end_round<I: Io>(&mut self, from: &MetricSources<I>, ctx: &mut ShardContext<I>) -> Option<Duration> {
        self.report_elections(from, ctx);
        let due = self.collect(from, ctx);
        ctx.counters.busy += ctx.io.now().saturating_sub(ctx.now);
        due
    }

    pub fn measure(&mut self, origin: Origin, request: MeasureShard, answers: &mut Answers) {
        if self.waiters.len() < MOST_WAITERS {
            self.waiters.push((origin, ROWS.min(request.rows.into())));
        } else {
            let text = format!("{MOST_WAITERS} requests already wait for this shard's measures; retry shortly");
            answers.refuse(origin, ErrorCode::Overloaded, &text);
        }
    }

    fn report_elections<I: Io>(&mut self, from: &MetricSources<I>, ctx: &ShardContext<I>) {
        let (board, won) = (&from.shared.board, ctx.counters.elections);
        if won != self.elections_posted {
            board.elections.fetch_add(won - mem::replace(&mut self.elections_posted, won), Ordering::Relaxed);
        }
        if from.controller.is_some()
            && let Some(elections) = self.elections.follow(board.elections.load(Ordering::Relaxed), ctx.now)
        {
            tracing::info!(elections, "replicas on this node have been elected to lead");
        }
    }

    /// Begins a scan if a sample is wanted, and advances it by one slice.
    fn collect<I: Io>(&mut self, from: &MetricSources<I>, ctx: &mut ShardContext<I>) -> Option<Duration> {
        let now = ctx.now;
        let (served, earliest) = self.last.as_ref().map_or((0, now), |last| (last.ticket, last.at + SAMPLE_INTERVAL));
        if self.running.is_none() {
            let ticket = from.shared.board.asked();
            if ticket == served && self.waiters.is_empty() {
                return None;
            }
            if now < earliest {
                return Some(earliest);
            }
            self.running =
                Some(Collection { scan: StatsScan::default(), ticket, waiters: mem::take(&mut self.waiters) });
        }
        let (view, before) = (from.view, self.last.as_ref().map(|last| &last.stats));
        let done = |collection: &mut Collection| collection.scan.advance(from.replicas, view, before, &ctx.store);
        if let Some(Collection { scan, ticket, waiters }) = self.running.take_if(done) {
            let sample = Arc::new(sample(from, ticket, scan.finish(), ctx));
            answer_waiters(&sample, waiters, from.shared.boot, &mut ctx.answers);
            if ticket != served {
                from.shared.board.submit(from.shard, sample.clone());
            }
            self.last = Some(sample);
        }
        // The next round continues the scan, or delivers the answers.
        Some(now)
    }
}

fn answer_waiters(sample: &ShardSample, waiters: Vec<(Origin, usize)>, boot: u64, answers: &mut Answers) {
    let Some(most) = waiters.iter().map(|(_, rows)| *rows).max() else { return };
    let all = sample.measures(boot, if sample.may_name { most } else { 0 });
    for (origin, rows) in waiters {
        let mut measures = all.clone();
        measures.more_topics += measures.topics.drain(rows.min(all.topics.len())..).len() as u64;
        measures.more_groups += measures.groups.drain(rows.min(all.groups.len())..).len() as u64;
        answers.push(origin, Ok(Reply::MeasureShard(measures)));
    }
}

fn sample<I: Io>(
    from: &MetricSources<I>,
    ticket: u64,
    mut stats: PartitionStats,
    ctx: &ShardContext<I>,
) -> ShardSample {
    let (view, me) = (from.view, from.shared.config.node);
    for hosted in from.controller.iter().flat_map(|controller| controller.groups.iter()) {
        stats.damaged += u64::from(!ctx.store.damage(hosted.log()).is_empty());
    }
    let others = view.nodes().map(|node| node.registration.id).filter(|node| *node != me);
    let slot = Slot(from.shard.0.into());
    ShardSample {
        ticket,
        at: ctx.now,
        cpu: from.shared.board.usage().unwrap_or_default().thread_cpu,
        view: view.clone(),
        may_name: from.lease.holds(ctx.now),
        metadata_leader: from.controller.as_ref().and_then(|controller| controller.leader()),
        stats,
        counters: ctx.counters.clone(),
        requests: from.connections.requests.clone(),
        auth_counters: from.connections.auth_counters,
        forwarded: from.forwarded,
        connections: from.connections.count() as u64,
        connection_limit: from.connections.registry.limit() as u64,
        queues: from.connections.queues(ctx.store.backlog()),
        unlinked_nodes: others.filter(|node| ctx.links.connected(*node, slot).is_none()).count() as u64,
        store: ctx.store.stats(),
        disk_full: !ctx.store.has_room(),
        write_wait: ctx.store.writing_since().map_or(Duration::ZERO, |since| ctx.now.saturating_sub(since)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The reports over a minute, with a look every 100 ms.
    fn reports(count_at: impl Fn(u64) -> u64) -> Vec<u64> {
        let mut log = ElectionLog::default();
        (0..600).filter_map(|tick| log.follow(count_at(tick), Duration::from_millis(100 * tick))).collect()
    }

    #[test]
    fn ten_thousand_elections_make_one_report() {
        assert_eq!(reports(|tick| 250 * tick.min(40)), [10_000]);
    }

    #[test]
    fn elections_that_never_end_are_still_reported() {
        assert_eq!(reports(|tick| tick), [101; 5]);
    }
}
