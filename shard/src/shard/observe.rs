//! Handing a shard's figures to those who ask.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use corelog_protocol::messages::MeasureShard;
use corelog_protocol::{ErrorCode, Reply, Slot};
use corelog_runtime::Io;

use super::Shard;
use crate::call::Origin;
use crate::metrics::{Census, PACE, Reading};
use crate::partitions::census::Counting;

/// The most topics, and the most groups, that a client is told of.
const ROWS: usize = 500;
/// The clients that may wait for one census. Each gets a copy of the reply.
const ASKERS: usize = 32;
/// Elections are logged once there has been none for this long, or the first of them is as old as the second span.
const ELECTION_LULL: Duration = Duration::from_secs(1);
const ELECTION_REPORT: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct Observer {
    /// Those of this shard's elections that the board has.
    elections_posted: u64,
    elections: ElectionLog,
    /// Clients that wait for the next census, and the rows that each wants.
    askers: Vec<(Origin, usize)>,
    running: Option<Survey>,
    last: Option<Arc<Reading>>,
}

/// A census under way, and who it is for.
struct Survey {
    counting: Counting,
    ticket: u64,
    askers: Vec<(Origin, usize)>,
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

impl<I: Io> Shard<I> {
    /// Ends a round. Returns when there is more to do.
    pub(super) fn observe(&mut self) -> Option<Duration> {
        self.report_elections();
        let due = self.survey();
        self.ports.meters.busy += self.ports.io.now().saturating_sub(self.ports.now);
        due
    }

    pub(super) fn measure(&mut self, origin: Origin, request: MeasureShard) {
        if self.observer.askers.len() < ASKERS {
            self.observer.askers.push((origin, ROWS.min(request.rows.into())));
        } else {
            let text = format!("{ASKERS} requests already wait for this shard's measures; retry shortly");
            self.ports.answers.refuse(origin, ErrorCode::Overloaded, &text);
        }
    }

    fn report_elections(&mut self) {
        let (observer, board, won) = (&mut self.observer, &self.commons.board, self.ports.meters.elections);
        if won != observer.elections_posted {
            board.elections.fetch_add(won - mem::replace(&mut observer.elections_posted, won), Ordering::Relaxed);
        }
        if self.head.is_some()
            && let Some(elections) = observer.elections.follow(board.elections.load(Ordering::Relaxed), self.ports.now)
        {
            tracing::info!(elections, "replicas on this node have been elected to lead");
        }
    }

    /// Begins a census if one is wanted, and counts a slice of it.
    fn survey(&mut self) -> Option<Duration> {
        let (observer, now) = (&mut self.observer, self.ports.now);
        let (served, earliest) = observer.last.as_ref().map_or((0, now), |last| (last.ticket, last.at + PACE));
        if observer.running.is_none() {
            let ticket = self.commons.board.asked();
            if ticket == served && observer.askers.is_empty() {
                return None;
            }
            if now < earliest {
                return Some(earliest);
            }
            observer.running =
                Some(Survey { counting: Counting::default(), ticket, askers: mem::take(&mut observer.askers) });
        }
        let (view, before) = (&self.metadata.view, observer.last.as_ref().map(|last| &last.census));
        let done = |survey: &mut Survey| survey.counting.advance(&self.partitions, view, before, &self.ports.store);
        if let Some(Survey { counting, ticket, askers }) = observer.running.take_if(done) {
            let reading = Arc::new(self.read(ticket, counting.finish()));
            self.answer_askers(&reading, askers);
            if ticket != served {
                self.commons.board.hand_in(self.post.me(), reading.clone());
            }
            self.observer.last = Some(reading);
        }
        // The next round counts on, or delivers the answers.
        Some(now)
    }

    fn answer_askers(&mut self, reading: &Reading, askers: Vec<(Origin, usize)>) {
        let Some(most) = askers.iter().map(|(_, rows)| *rows).max() else { return };
        let all = reading.measures(self.commons.boot, if reading.may_name { most } else { 0 });
        for (origin, rows) in askers {
            let mut measures = all.clone();
            measures.more_topics += measures.topics.drain(rows.min(all.topics.len())..).len() as u64;
            measures.more_groups += measures.groups.drain(rows.min(all.groups.len())..).len() as u64;
            self.ports.answers.push(origin, Ok(Reply::MeasureShard(measures)));
        }
    }

    fn read(&self, ticket: u64, mut census: Census) -> Reading {
        let (ports, view, me) = (&self.ports, &self.metadata.view, self.commons.identity.node);
        for (group, hosted) in self.head.iter().flat_map(|head| head.coordinator.groups.iter()) {
            census.damaged += u64::from(!ports.store.damage(hosted.log(group)).is_empty());
        }
        let others = view.nodes().map(|node| node.registration.id).filter(|node| *node != me);
        let slot = Slot(self.post.me().0.into());
        Reading {
            ticket,
            at: ports.now,
            cpu: self.commons.board.usage().unwrap_or_default().thread_cpu,
            view: view.clone(),
            may_name: self.gate.holder.lease().holds(ports.now),
            metadata_leader: self.head.as_ref().and_then(|head| head.coordinator.leader()),
            census,
            meters: ports.meters.clone(),
            requests: self.clients.requests.clone(),
            guard: self.clients.guard,
            forwarded: self.router.forwarded(),
            connections: self.clients.connections() as u64,
            connection_limit: self.clients.desk().limit() as u64,
            queues: self.clients.queues(ports.store.backlog()),
            unlinked_nodes: others.filter(|node| ports.links.connected(*node, slot).is_none()).count() as u64,
            store: ports.store.stats(),
            disk_full: !ports.store.has_room(),
            write_wait: ports.store.writing_since().map_or(Duration::ZERO, |since| ports.now.saturating_sub(since)),
        }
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
