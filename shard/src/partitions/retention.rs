//! Retention: a leader finds where its partition should start, and logs a trim. One heap of deadlines drives it.
//!
//! Ages are read off the trusted clock, but deadlines are on the steady one, so a clock that leaps strands none.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use corelog_metadata::View;
use corelog_partition::{Command, KIND_COMMAND};
use corelog_protocol::messages::Retention;
use corelog_protocol::{ConsensusGroupId, Index, Offset, Revision, Term, Timestamp};
use corelog_runtime::Io;
use corelog_store::{Entry, From, Read, ReadError, ReadId};

use super::control_entries::ControlEntries;
use super::{PartitionReplica, Partitions};
use crate::ports::Ports;

/// The searches that start in one round, and those that wait for the disk together.
const SLICE: usize = 256;
const READS: usize = 16;
/// Deadlines are rounded up to a tenth of the age, within these bounds. So one trim covers many batches, and one disk
/// write many trims.
const SHORTEST_STEP: Duration = Duration::from_millis(100);
const LONGEST_STEP: Duration = Duration::from_secs(60);
/// How long a partition may stay a little over its size, and how long a failed search or a node that was cut off waits.
const PAUSE: Duration = Duration::from_secs(1);
/// A partition that is over its size by more than this part of it is trimmed at once.
const SLACK_DIVISOR: u64 = 8;

/// The partitions that wait for a look.
#[derive(Default)]
pub(super) struct Expiries {
    due: BTreeSet<(Duration, ConsensusGroupId)>,
    reading: BTreeMap<ReadId, Search>,
    /// While the node has no metadata leader, and until it has caught up with one, it may not have heard that a
    /// retention was lifted.
    held_until: Duration,
}

/// What a leader knows about the expiry of its records.
#[derive(Default)]
pub(super) struct Expiry {
    retention: Retention,
    /// The placement that `retention` was read from.
    placement: Revision,
    /// Its place in [`Expiries::due`].
    due: Option<Duration>,
    /// No batch that is left expires before this.
    young_until: Duration,
    /// Set while the oldest batch was logged by a clock that is ahead of ours: when we saw that, and the end then.
    /// Those batches are at least that old, so a wrong clock cannot keep them for ever.
    witnessed: Option<(Duration, Cut)>,
    /// The end at which the partition was last cut to its size.
    fitted: Option<Offset>,
    control: ControlEntries,
    /// Whether control entries have filled another share since then.
    recount: bool,
    searching: bool,
    /// Its last trim.
    logged: Index,
    not_before: Duration,
}

/// A new start, and the last entry before it.
type Cut = (Offset, Index);

pub(super) struct Search {
    group: ConsensusGroupId,
    term: Term,
    retention: Retention,
    goal: Goal,
    /// The partition's end and last applied entry when the search began.
    end: Cut,
}

#[derive(Clone, Copy, PartialEq)]
enum Goal {
    /// The first batch that was logged after this time.
    Young(Timestamp),
    /// The newest batch, which stays even if it alone passes the size.
    Newest,
    /// The first of the newest batches that fit the size, with `control` bytes set aside for control entries.
    Fitting { newest: Cut, control: u64 },
}

impl Expiries {
    pub fn take(&mut self, read: ReadId) -> Option<Search> {
        self.reading.remove(&read)
    }

    pub fn deadline(&self) -> Option<Duration> {
        self.due.first().filter(|_| self.reading.len() < READS).map(|(at, _)| self.held_until.max(*at))
    }

    pub fn schedule(&mut self, group: ConsensusGroupId, expiry: &mut Expiry, at: Option<Duration>) {
        if expiry.due != at {
            if let Some(former) = std::mem::replace(&mut expiry.due, at) {
                self.due.remove(&(former, group));
            }
            self.due.extend(at.map(|at| (at, group)));
        }
    }
}

impl Expiry {
    fn age(&self) -> Duration {
        Duration::from_millis(self.retention.age.unwrap_or(u64::MAX))
    }

    fn step(&self) -> Duration {
        (self.age() / 10).clamp(SHORTEST_STEP, LONGEST_STEP)
    }

    fn due_by_age(&self) -> Option<Duration> {
        self.retention.age.map(|_| self.young_until)
    }

    pub fn count_control_entry(&mut self, index: Index) {
        self.recount |= self.control.count(index);
    }

    fn due_by_size(&self, end: Offset, bytes: impl FnOnce() -> u64, now: Duration) -> Option<Duration> {
        if self.recount {
            return Some(Duration::ZERO);
        }
        let limit = self.retention.bytes.filter(|_| self.fitted != Some(end))?;
        let excess = (bytes() + self.control.bytes_after(Index(0))).checked_sub(limit).filter(|excess| *excess > 0)?;
        Some(if excess > limit / SLACK_DIVISOR { Duration::ZERO } else { next_step(now, PAUSE) })
    }

    /// Where the partition starts, given its first batch that is young enough and when that was logged.
    fn cut_by_age(&mut self, kept: Option<(Cut, Timestamp)>, end: Cut, now: Duration, cutoff: Timestamp) -> Cut {
        let age = self.age();
        let wall = Timestamp(cutoff.0.saturating_add_unsigned(age.as_millis() as u64));
        self.young_until = Duration::ZERO;
        let Some((cut, logged_at)) = kept else {
            self.witnessed = None;
            return end;
        };
        self.witnessed.take_if(|(_, (seen_end, _))| *seen_end <= cut.0);
        if let Some((_, seen)) = self.witnessed.take_if(|(at, _)| *at + age <= now) {
            return seen;
        }
        if logged_at > wall {
            self.witnessed.get_or_insert((now, end));
        }
        let by_log = Duration::from_millis(wall.0.saturating_sub(logged_at.0).try_into().unwrap_or(0));
        let lived = self.witnessed.map_or(by_log, |(at, _)| by_log.max(now - at));
        self.young_until = next_step(now + age.saturating_sub(lived), self.step());
        cut
    }
}

/// The first multiple of `step` after `time`.
fn next_step(time: Duration, step: Duration) -> Duration {
    time + step - Duration::from_nanos((time.as_nanos() % step.as_nanos()) as u64)
}

impl Partitions {
    /// Call it in each round in which the node has no metadata leader.
    pub fn hold_retention(&mut self, now: Duration) {
        self.expiries.held_until = now + PAUSE;
    }

    /// Sets the deadline of a partition that is served here. Call it whenever the partition is settled.
    pub(super) fn watch_retention<I: Io>(&mut self, group: ConsensusGroupId, view: &View, ports: &Ports<I>) {
        let Some(hosted) = self.groups.get_mut(group) else { return };
        let (log, applied, base) = (hosted.log(group), hosted.applied, hosted.raft.base().index);
        let PartitionReplica { state, office: Some(office), .. } = &mut hosted.machine else { return };
        let expiry = &mut office.expiry;
        if std::mem::replace(&mut expiry.placement, view.placement_revision()) != view.placement_revision() {
            let retention = view.locate(group).map_or_else(Retention::default, |(topic, _)| topic.settings.retention());
            if std::mem::replace(&mut expiry.retention, retention) != retention {
                (expiry.fitted, expiry.young_until) = (None, Duration::ZERO);
                (expiry.control, expiry.recount) = (ControlEntries::new(retention.bytes), false);
                self.expiries.schedule(group, expiry, None);
            }
        }
        expiry.control.drop_through(base);
        if expiry.searching || applied < expiry.logged || state.start() == state.end() {
            return;
        }
        let by_size = expiry.due_by_size(state.end(), || ports.store.record_bytes(log), ports.now);
        let due = [expiry.due_by_age(), by_size, expiry.due].into_iter().flatten().min();
        self.expiries.schedule(group, expiry, due.map(|due| due.max(expiry.not_before)));
    }

    pub(super) fn start_expiries<I: Io>(&mut self, ports: &mut Ports<I>) {
        for _ in 0..SLICE {
            if self.expiries.deadline().is_none_or(|at| at > ports.now) {
                break;
            }
            let Some((_, group)) = self.expiries.due.pop_first() else { break };
            // Settling it sets its next deadline.
            self.groups.touch(group);
            let Some(hosted) = self.groups.get_mut(group) else { continue };
            let end = (hosted.machine.state.end(), hosted.applied);
            let Some(office) = &mut hosted.machine.office else { continue };
            let expiry = &mut office.expiry;
            expiry.due = None;
            let goal = match expiry.due_by_age() {
                Some(due) if due <= ports.now => {
                    let Some(cutoff) = ports.clock.cutoff(expiry.age()) else {
                        tracing::debug!(target: "branch", "expiry is held for an unconfirmed clock");
                        // A peer may confirm the clock at any moment.
                        expiry.young_until = next_step(ports.now, expiry.step());
                        continue;
                    };
                    Goal::Young(cutoff)
                }
                _ if expiry.retention.bytes.is_some() => {
                    expiry.recount = false;
                    Goal::Newest
                }
                _ => continue,
            };
            expiry.searching = true;
            let search = Search { group, term: office.term, retention: expiry.retention, goal, end };
            self.search(search, ports);
        }
    }

    fn search<I: Io>(&mut self, search: Search, ports: &mut Ports<I>) {
        let Some(hosted) = self.groups.get(search.group) else { return };
        let (end, applied) = search.end;
        let from = match search.goal {
            Goal::Young(cutoff) => From::LoggedTime(cutoff.0 + 1),
            Goal::Fitting { control, .. } => {
                From::Newest(search.retention.bytes.unwrap_or(u64::MAX).saturating_sub(control))
            }
            Goal::Newest => {
                let gap = hosted.machine.state.gap_at(Offset(end.0.saturating_sub(1)));
                From::Offset(gap.map_or(end, |gap| gap.start).0.saturating_sub(1))
            }
        };
        match ports.store.locate(hosted.log(search.group), from, applied.0) {
            Read::Ready(found) => self.finish_search(search, found, ports),
            Read::Pending(read) => drop(self.expiries.reading.insert(read, search)),
        }
    }

    pub(super) fn finish_search<I: Io>(
        &mut self,
        search: Search,
        found: Result<Vec<Entry>, ReadError>,
        ports: &mut Ports<I>,
    ) {
        let Search { group, term, retention, goal, end } = search;
        self.groups.touch(group);
        let Some(hosted) = self.groups.get_mut(group) else { return };
        let (serves, start) = (hosted.serves(), hosted.machine.state.start());
        // A search takes damaged batches for one, which would make the others look like control entries.
        let is_whole = ports.store.damage(hosted.log(group)).is_empty();
        let Some(office) = hosted.machine.office.as_mut().filter(|office| office.term == term) else { return };
        let expiry = &mut office.expiry;
        expiry.searching = false;
        let (Ok(found), true) =
            (found, serves && self.expiries.held_until <= ports.now && expiry.retention == retention)
        else {
            expiry.not_before = next_step(ports.now, PAUSE);
            expiry.recount |= !matches!(goal, Goal::Young(_)) && expiry.retention.bytes.is_some();
            return;
        };
        let kept = found.first().and_then(|entry| {
            Some(((Offset(entry.records?.first_offset), Index(entry.index).previous()), Timestamp(entry.logged_at)))
        });
        let cut = match (goal, kept.map(|(cut, _)| cut)) {
            (Goal::Young(cutoff), _) => {
                let cut = expiry.cut_by_age(kept, end, ports.now, cutoff);
                let leap = ports.clock.next_leap(expiry.age()).map(|at| next_step(at, expiry.step()));
                expiry.young_until = expiry.young_until.min(leap.unwrap_or(Duration::MAX));
                cut
            }
            (Goal::Newest, None) => (start, Index(0)),
            // The log can only be cut at its front, so the entries after the last batch can go only with it.
            (Goal::Newest, Some((_, before)))
                if is_whole && ports.has_format_2() && expiry.control.fill_the_size(end.1.0 - before.0 - 1) =>
            {
                end
            }
            (Goal::Newest, Some(newest)) => {
                expiry.searching = true;
                return self.search(Search { goal: Goal::Fitting { newest, control: 0 }, ..search }, ports);
            }
            (Goal::Fitting { newest, control }, Some(cut)) if expiry.control.bytes_after(cut.1) > control => {
                let goal = Goal::Fitting { newest, control: control + expiry.control.share() };
                expiry.searching = true;
                return self.search(Search { goal, ..search }, ports);
            }
            (Goal::Fitting { newest, .. }, cut) => cut.unwrap_or(newest),
        };
        if !matches!(goal, Goal::Young(_)) {
            expiry.fitted = Some(end.0);
            expiry.control.drop_through(cut.1);
        }
        if cut.0 > start {
            tracing::debug!(target: "branch", "retention trims a partition");
            expiry.logged = hosted.raft.last().next();
            let command = Command::Trim { start: cut.0, through: cut.1 }.encode();
            let proposed = self.groups.step(group, ports, |raft, cx| raft.propose(KIND_COMMAND, command, cx));
            assert!(proposed.is_some_and(|index| index.is_ok()), "a serving leader takes proposals");
        }
    }
}
