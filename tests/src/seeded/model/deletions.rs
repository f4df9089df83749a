//! What may have been deleted, and what was seen to be gone.
//!
//! A partition loses its oldest records first, so it is enough to find a reason for the last that went.

use std::collections::BTreeMap;
use std::time::Duration;

use corelog_protocol::Term;
use corelog_protocol::batch::BATCH_HEADER_BYTES;

use super::records::{Records, Sent, TopicKey};
use crate::{applied, branches, millis};

/// How long a changed limit takes to reach every leader of a healthy cluster. With faults there is no bound.
const SPREADING: Duration = millis(300);
/// More than a record takes in a batch beside its value, with its key.
const RECORD_BYTES: usize = 24;
/// What a commit counts as, and how much of them never costs the newest batch its place.
const COMMIT_BYTES: u64 = 48;
const LEAST_COMMIT_BYTES: u64 = 16 << 10;

/// `None` lifts it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Limit {
    Age(Option<Duration>),
    Size(Option<u64>),
}

/// Without a partition it is of all, and without an offset it goes to the end.
#[derive(Clone, Copy, Debug, Default, Hash)]
pub(crate) struct Purge {
    pub partition: Option<u32>,
    pub before: Option<u64>,
}

#[derive(Debug, Hash)]
enum Reason {
    /// With the time by which another had replaced it.
    Limit(Limit, Option<Duration>),
    /// With the number of the first record that was sent after it had ended.
    Purge(Purge, Option<usize>),
}

/// A client was told that a partition starts no earlier than an offset.
#[derive(Clone, Copy, Debug, Hash)]
struct Gone {
    topic: TopicKey,
    partition: u32,
    before: u64,
    at: Duration,
    /// The most that any two readings of the nodes' clocks had been off from each other.
    skew: Duration,
    /// The most entries that the partition had applied.
    entries: u64,
}

#[derive(Default, Hash)]
pub(super) struct Deletions {
    /// With the time at which each was asked for.
    reasons: Vec<(TopicKey, Duration, Reason)>,
    gone: Vec<Gone>,
    /// Offsets that a consumer was moved over, each with the first of them, when they may have been a gap.
    skips: Vec<(u64, Gone)>,
    /// Whether acknowledged records may be in a gap, because every copy of a last write was damaged.
    has_lost_writes: bool,
    /// The term, the start and the end that a partition's latest leader has told.
    bounds: BTreeMap<(TopicKey, u32), (Term, u64, u64)>,
    /// The least and the most that any node's wall clock has been ahead of the steady one.
    leads: Option<(Duration, Duration)>,
    consensus_groups: BTreeMap<(TopicKey, u32), u64>,
}

impl Records {
    /// A node's wall clock is this far ahead of the steady one.
    pub fn clock_leads(&mut self, lead: Duration) {
        let (least, most) = self.deletions.leads.unwrap_or((lead, lead));
        self.deletions.leads = Some((least.min(lead), most.max(lead)));
    }

    pub fn placed(&mut self, topic: TopicKey, partition: u32, group: u64) {
        self.deletions.consensus_groups.insert((topic, partition), group);
    }

    pub fn limiting(&mut self, topic: TopicKey, limit: Limit, now: Duration) {
        self.deletions.reasons.push((topic, now, Reason::Limit(limit, None)));
    }

    /// The limit that was asked for last is set, and has replaced the others of its kind.
    pub fn limited(&mut self, topic: TopicKey, limit: Limit, now: Duration) {
        for (_, _, reason) in self.deletions.reasons.iter_mut().rev().filter(|(of, ..)| *of == topic).skip(1) {
            if let Reason::Limit(former, replaced) = reason
                && std::mem::discriminant(former) == std::mem::discriminant(&limit)
            {
                replaced.get_or_insert(now);
            }
        }
    }

    /// Returns, by partition, the offsets before which nothing may be left once it has ended.
    pub fn purging(&mut self, topic: TopicKey, purge: Purge, now: Duration) -> Vec<(u32, u64)> {
        self.deletions.reasons.push((topic, now, Reason::Purge(purge, None)));
        let partitions = (0..self.partitions_used(topic)).filter(|it| purge.partition.is_none_or(|only| only == *it));
        partitions.map(|it| (it, self.known_end(topic, it).min(purge.before.unwrap_or(u64::MAX)))).collect()
    }

    pub fn purged(&mut self, topic: TopicKey, starts: Vec<(u32, u64)>) {
        if let Some((_, _, Reason::Purge(_, next))) = self.deletions.reasons.last_mut() {
            *next = Some(self.sent.len());
        }
        starts.into_iter().for_each(|(partition, start)| self.must_start_at(topic, partition, start));
    }

    /// A consumer that expected `from` was moved on to `to`.
    pub fn skipped(&mut self, topic: TopicKey, partition: u32, from: u64, to: u64, now: Duration) {
        assert!(to > from, "a consumer of {}/{partition} was moved back from {from} to {to}", self.name(topic));
        if branches().contains_key("doubtful tail cut") {
            let gone = self.gone(topic, partition, to, now);
            self.deletions.skips.push((from, gone));
        } else {
            self.started(topic, partition, to, now);
        }
    }

    pub fn allow_lost_writes(&mut self) {
        self.deletions.has_lost_writes = true;
    }

    pub fn has_lost_writes(&self) -> bool {
        self.deletions.has_lost_writes
    }

    /// The most that any two readings of the nodes' clocks have been off from each other.
    pub fn skew(&self) -> Duration {
        self.deletions.leads.map_or(Duration::ZERO, |(least, most)| most - least)
    }

    fn gone(&self, topic: TopicKey, partition: u32, before: u64, at: Duration) -> Gone {
        let skew = self.skew();
        let group = self.deletions.consensus_groups.get(&(topic, partition));
        Gone { topic, partition, before, at, skew, entries: group.and_then(|it| applied::highest(*it)).unwrap_or(0) }
    }

    /// A leader of `term` has told a partition's start and end. A deposed one may not yet know of later ones.
    pub fn bounded(&mut self, topic: TopicKey, partition: u32, told: (Term, u64, u64), now: Duration) {
        let (name, (term, start, end)) = (self.name(topic), told);
        let known = self.deletions.bounds.entry((topic, partition)).or_insert(told);
        assert!(start <= end, "{name}/{partition} starts at {start}, past its end {end}");
        if term >= known.0 {
            assert!(start >= known.1 && end >= known.2, "{name}/{partition} went back from {known:?} to {told:?}");
            *known = told;
        }
        self.started(topic, partition, start, now);
    }

    pub fn started(&mut self, topic: TopicKey, partition: u32, before: u64, at: Duration) {
        self.must_start_at(topic, partition, before);
        let (new, gone) = (self.gone(topic, partition, before, at), &mut self.deletions.gone);
        if before > 0 && !gone.iter().any(|it| (it.topic, it.partition) == (topic, partition) && it.before >= before) {
            gone.push(new);
        }
    }

    /// Nothing went without a purge or a limit that allowed it by then. `disturbed` is the time of the first fault.
    pub fn check_deletions(&self, disturbed: Option<Duration>) {
        if self.deletions.has_lost_writes {
            return;
        }
        // A gap holds no record that any client has heard of, so such a record must have been deleted.
        let deleted = self.deletions.skips.iter().filter_map(|(from, skip)| {
            let (last, _) = self.last_before(skip.topic, skip.partition, skip.before)?;
            (last >= *from).then_some(Gone { before: last + 1, ..*skip })
        });
        for gone in &self.deletions.gone.iter().copied().chain(deleted).collect::<Vec<_>>() {
            let last = self.last_before(gone.topic, gone.partition, gone.before);
            let asked = self.deletions.reasons.iter().filter(|(topic, at, _)| *topic == gone.topic && *at <= gone.at);
            let reasons: Vec<_> = asked.map(|(_, _, reason)| reason).collect();
            let (name, sent) = (self.name(gone.topic), last.map(|(offset, record)| (offset, self.sent[record].at)));
            assert!(
                reasons.iter().any(|reason| self.allows(reason, gone, last, disturbed)),
                "{name} has lost records early: {gone:?}, the last at (offset, sent) {sent:?}, under {reasons:?}"
            );
        }
    }

    fn allows(&self, reason: &Reason, gone: &Gone, last: Option<(u64, usize)>, disturbed: Option<Duration>) -> bool {
        match *reason {
            Reason::Purge(Purge { partition, before }, next) => {
                partition.is_none_or(|partition| partition == gone.partition)
                    && before.is_none_or(|before| gone.before <= before)
                    && last.zip(next).is_none_or(|((_, record), next)| record < next)
            }
            Reason::Limit(limit, replaced) => {
                let lapsed = replaced.map(|at| at + SPREADING).filter(|at| disturbed.is_none_or(|first| first > *at));
                let by = lapsed.map_or(gone.at, |at| at.min(gone.at));
                match limit {
                    // The clocks count whole milliseconds.
                    Limit::Age(age) => age.is_some_and(|age| {
                        last.is_none_or(|(_, record)| self.sent[record].at + age <= by + gone.skew + millis(1))
                    }),
                    Limit::Size(size) => size.is_some_and(|size| {
                        last.is_none_or(|(offset, record)| self.may_overflow(gone, offset, record, size, by))
                    }),
                }
            }
        }
    }

    /// Whether by that time the record's batch could have been followed by another, and all from it on exceed `size`.
    /// Commits count towards the size too, and take the newest batch with them once they alone exceed it.
    fn may_overflow(&self, gone: &Gone, offset: u64, record: usize, size: u64, by: Duration) -> bool {
        let (partition, commits) = (gone.partition, gone.entries * COMMIT_BYTES);
        let last = &self.sent[record];
        let may_follow = |sent: &Sent| sent.place.is_none_or(|place| place.0 == partition && place.1 > offset);
        let may_share_batch = |sent: &Sent| {
            sent.producer == last.producer
                && sent.place.is_some_and(|place| place.0 == partition)
                && sent.answered_before.is_none_or(|next| next > record)
        };
        let candidates = || self.sent.iter().filter(|sent| sent.topic == last.topic && !sent.refused && sent.at <= by);
        let counted = candidates().filter(|sent| may_follow(sent) || may_share_batch(sent));
        let bytes: usize = counted.map(|sent| BATCH_HEADER_BYTES + RECORD_BYTES + sent.value.len()).sum();
        commits > size.max(LEAST_COMMIT_BYTES) || (candidates().any(may_follow) && bytes as u64 + commits > size)
    }
}
