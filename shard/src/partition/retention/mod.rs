//! Retention: a leader finds where its partition should start, and logs a trim. One heap of deadlines drives it.
//!
//! Ages are read off the trusted clock, but deadlines are on the steady one, so a jump of the wall clock delays no
//! deadline.

mod control_entries;
mod state;

use std::collections::BTreeMap;
use std::time::Duration;

use corelog_partition::{Command, KIND_COMMAND};
use corelog_protocol::messages::Retention;
use corelog_protocol::{ConsensusGroupId, DeadlineQueue, Index, Offset, Term, Timestamp};
use corelog_runtime::Io;
use corelog_store::{Read, ReadId};

use self::control_entries::ControlEntries;
pub(super) use self::state::RetentionState;
use self::state::{Cut, PAUSE, next_step};
use super::reader::{self, Query, Seek};
use super::replica::PartitionReplica;
use super::replicas::Scope;
use crate::context::{ReadOwner, ReadResult};

/// The most searches that start in one round.
const SLICE: usize = 256;
/// The most searches that wait for the disk at once.
const MAX_READS: usize = 16;

/// Schedules and runs the searches for each partition's new start.
#[derive(Default)]
pub(crate) struct RetentionEnforcer {
    due: DeadlineQueue<ConsensusGroupId>,
    reading: BTreeMap<ReadId, Search>,
    /// While the node has no metadata leader, and until it has caught up with one, it may not have heard that a
    /// retention was lifted.
    held_until: Duration,
}

struct Search {
    group: ConsensusGroupId,
    term: Term,
    retention: Retention,
    target: SearchTarget,
    /// The partition's end and last applied entry when the search began.
    end: Cut,
}

#[derive(Clone, Copy, PartialEq)]
enum SearchTarget {
    /// The first batch that was logged after this time.
    Young(Timestamp),
    /// The newest batch, which stays even if it alone passes the size.
    Newest,
    /// The first of the newest batches that fit the size, with `control` bytes set aside for control entries.
    Fitting { newest: Cut, control: u64 },
}

impl RetentionEnforcer {
    pub fn handle_read<I: Io>(&mut self, read: ReadId, found: ReadResult, scope: &mut Scope<I>) {
        if let Some(search) = self.reading.remove(&read) {
            self.finish_search(search, found, scope);
        }
    }

    pub fn deadline(&self) -> Option<Duration> {
        self.due.next().filter(|_| self.reading.len() < MAX_READS).map(|at| self.held_until.max(at))
    }

    pub fn cancel(&mut self, group: ConsensusGroupId) {
        self.due.remove(&group);
    }

    /// Postpones all trims. Call it in each round in which the node has no metadata leader.
    pub fn hold(&mut self, now: Duration) {
        self.held_until = now + PAUSE;
    }

    /// Sets the deadline of a partition that is served here. Call it whenever the partition is processed.
    pub fn watch<I: Io>(&mut self, group: ConsensusGroupId, scope: &mut Scope<I>) {
        let Some(hosted) = scope.replicas.groups.get_mut(group) else { return };
        let (log, applied, base) = (hosted.log(), hosted.applied, hosted.raft.base().index);
        let PartitionReplica { state, leader: Some(leader), .. } = &mut hosted.machine else { return };
        let expiry = &mut leader.expiry;
        if std::mem::replace(&mut expiry.placement, scope.view.placement_revision()) != scope.view.placement_revision()
        {
            let retention =
                scope.view.locate(group).map_or_else(Retention::default, |(topic, _)| topic.settings.retention());
            if std::mem::replace(&mut expiry.retention, retention) != retention {
                (expiry.fitted, expiry.young_until) = (None, Duration::ZERO);
                (expiry.control, expiry.recount) = (ControlEntries::new(retention.bytes), false);
                self.cancel(group);
            }
        }
        expiry.control.drop_through(base);
        if expiry.searching || applied < expiry.logged || state.start() == state.end() {
            return;
        }
        let bytes = || scope.ctx.store.record_bytes(log) + state.history_bytes_from(state.start());
        let by_size = expiry.due_by_size(state.end(), bytes, scope.ctx.now);
        if let Some(due) = [expiry.due_by_age(), by_size, self.due.get(&group)].into_iter().flatten().min() {
            self.due.set(group, due.max(expiry.not_before));
        }
    }

    /// Starts the searches that are due.
    pub fn start<I: Io>(&mut self, scope: &mut Scope<I>) {
        for _ in 0..SLICE {
            if self.deadline().is_none_or(|at| at > scope.ctx.now) {
                break;
            }
            let Some(group) = self.due.pop_due(scope.ctx.now) else { break };
            // Processing the group sets its next deadline.
            scope.replicas.groups.touch(group);
            let Some(hosted) = scope.replicas.groups.get_mut(group) else { continue };
            let end = (hosted.machine.state.end(), hosted.applied);
            let Some(leader) = &mut hosted.machine.leader else { continue };
            let expiry = &mut leader.expiry;

            let target = match expiry.due_by_age() {
                Some(due) if due <= scope.ctx.now => {
                    let Some(cutoff) = scope.ctx.clock.cutoff(expiry.age()) else {
                        tracing::debug!(target: "branch", "expiry is held for an unconfirmed clock");
                        // A peer may confirm the clock at any moment.
                        expiry.young_until = next_step(scope.ctx.now, expiry.step());
                        continue;
                    };
                    SearchTarget::Young(cutoff)
                }
                _ if expiry.retention.bytes.is_some() => {
                    expiry.recount = false;
                    SearchTarget::Newest
                }
                _ => continue,
            };
            expiry.searching = true;
            let search = Search { group, term: leader.term, retention: expiry.retention, target, end };
            self.search(search, scope);
        }
    }

    fn search<I: Io>(&mut self, search: Search, scope: &mut Scope<I>) {
        let Some(hosted) = scope.replicas.groups.get(search.group) else { return };
        let (end, applied) = search.end;
        let seek = match search.target {
            SearchTarget::Young(cutoff) => Seek::Logged(Timestamp(cutoff.0 + 1)),
            SearchTarget::Fitting { control, .. } => {
                Seek::Newest(search.retention.bytes.unwrap_or(u64::MAX).saturating_sub(control))
            }
            SearchTarget::Newest => {
                let gap = hosted.machine.state.gap_at(Offset(end.0.saturating_sub(1)));
                Seek::Offset(Offset(gap.map_or(end, |gap| gap.start).0.saturating_sub(1)))
            }
        };
        match reader::read(
            ReadOwner::Retention,
            Query { group: search.group, seek, through: applied, max_bytes: None },
            scope,
        ) {
            Read::Ready(found) => self.finish_search(search, found, scope),
            Read::Pending(read) => drop(self.reading.insert(read, search)),
        }
    }

    /// Proposes the trim that a search has found, or starts the next search.
    fn finish_search<I: Io>(&mut self, search: Search, found: ReadResult, scope: &mut Scope<I>) {
        let Search { group, term, retention, target, end } = search;
        scope.replicas.groups.touch(group);
        let Some(hosted) = scope.replicas.groups.get_mut(group) else { return };
        let (serves, start) = (hosted.serves(), hosted.machine.state.start());
        // A search takes a damaged range for one batch, which would make the others look like control entries.
        let is_whole = scope.ctx.store.damage(hosted.log()).is_empty();
        let Some(leader) = hosted.machine.leader.as_mut().filter(|leader| leader.term == term) else {
            return;
        };
        let expiry = &mut leader.expiry;
        expiry.searching = false;
        let (Ok(found), true) = (found, serves && self.held_until <= scope.ctx.now && expiry.retention == retention)
        else {
            expiry.not_before = next_step(scope.ctx.now, PAUSE);
            expiry.recount |= !matches!(target, SearchTarget::Young(_)) && expiry.retention.bytes.is_some();
            return;
        };
        let kept = found.first().and_then(|entry| {
            Some(((Offset(entry.records?.first_offset), Index(entry.index).previous()), Timestamp(entry.logged_at)))
        });
        let cut = match (target, kept.map(|(cut, _)| cut)) {
            (SearchTarget::Young(cutoff), _) => {
                let cut = expiry.cut_by_age(kept, end, scope.ctx.now, cutoff);
                let leap = scope.ctx.clock.next_leap(expiry.age()).map(|at| next_step(at, expiry.step()));
                expiry.young_until = expiry.young_until.min(leap.unwrap_or(Duration::MAX));
                cut
            }
            (SearchTarget::Newest, None) => (start, Index(0)),
            // The log can only be cut at its front, so the entries after the last batch can go only with it.
            (SearchTarget::Newest, Some((_, before)))
                if is_whole && scope.ctx.has_format_2() && expiry.control.fill_the_size(before.next(), end.1) =>
            {
                end
            }
            (SearchTarget::Newest, Some(newest)) => {
                expiry.searching = true;
                let target = SearchTarget::Fitting { newest, control: 0 };
                return self.search(Search { target, ..search }, scope);
            }
            (SearchTarget::Fitting { newest, control }, Some(cut)) if expiry.control.bytes_after(cut.1) > control => {
                let target = SearchTarget::Fitting { newest, control: control + expiry.control.share() };
                expiry.searching = true;
                return self.search(Search { target, ..search }, scope);
            }
            (SearchTarget::Fitting { newest, .. }, cut) => cut.unwrap_or(newest),
        };
        if !matches!(target, SearchTarget::Young(_)) {
            expiry.fitted = Some(end.0);
            expiry.control.drop_through(cut.1);
        }
        if cut.0 > start {
            tracing::debug!(target: "branch", "retention trims a partition");
            expiry.logged = hosted.raft.last().next();
            scope.append(group, KIND_COMMAND, Command::Trim { start: cut.0, through: cut.1 }.encode());
        }
    }
}
