//! Lookup by key, at a partition's leader.
//!
//! A lookup waits until the leader is confirmed, then until the partition's index has reached its end, and then reads
//! the spans that may hold the key. An index is built when its partition is first asked, and only ever in memory.

mod indexing;
mod lookup;

use std::cell::Cell;
use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;
use std::time::Duration;

use corelog_partition::Source;
use corelog_partition::keys::KeyHasher;
use corelog_protocol::batch::{BatchHeader, Compression};
use corelog_protocol::messages::{Get, Part};
use corelog_protocol::{ConsensusGroupId, limits};
use corelog_runtime::Io;

use self::indexing::PartitionIndex;
pub(super) use self::lookup::Question;
use self::lookup::{Lookup, OpenReply, Outcome};
use super::replicas::{Scope, deposed};
use super::replies::PendingRead;
use crate::context::{Job, Origin, ShardContext};

/// The indexes that read at once, and the lookups that do.
const INDEXING: usize = 4;
const LOOKING: usize = 16;
/// How long a round goes on with them.
const ROUND_TIME: Duration = Duration::from_millis(1);
/// An index that was asked within this time gives up filters before it gives way, unless it has less than this fraction
/// of the memory.
const IN_USE: Duration = Duration::from_secs(60);
const SMALL_DIVISOR: usize = 64;

/// The indexes and the lookups of one shard.
pub(crate) struct KeyLookups {
    hasher: Option<KeyHasher>,
    span_bytes: usize,
    indexes: BTreeMap<ConsensusGroupId, PartitionIndex>,
    /// The indexes by when they were last used.
    by_use: BTreeMap<u64, ConsensusGroupId>,
    uses: u64,
    memory: usize,
    memory_limit: usize,
    /// What the replies that are not complete hold.
    reply_bytes: Rc<Cell<usize>>,
    /// The indexes that have something to read. The first ones do, and go to the back after each step.
    behind: VecDeque<ConsensusGroupId>,
    /// The first ones read.
    lookups: VecDeque<Lookup>,
    is_busy: bool,
}

impl KeyLookups {
    pub(super) fn new(memory_limit: usize, span_bytes: usize) -> Self {
        let (hasher, indexes, by_use, uses, memory, reply_bytes, behind, lookups, is_busy) = Default::default();
        Self { hasher, span_bytes, indexes, by_use, uses, memory, memory_limit, reply_bytes, behind, lookups, is_busy }
    }

    /// Serves `Get`.
    pub(super) fn get<I: Io>(&self, origin: Origin, call: Get, scope: &mut Scope<I>) {
        let parts = scope.replicas.replies.get.open(origin, &call);
        let reply = Rc::new(OpenReply::new(self.reply_bytes.clone(), self.memory_limit.max(2 * limits::FETCH_BYTES)));
        for (Part { group, ask: key }, part) in call.partitions.into_iter().zip(parts) {
            let question = Question { group, part, key, reply: reply.clone(), has_met_trim: false };
            match scope.served(group) {
                Ok(_) => scope.confirm(group, PendingRead::Get(question)),
                Err(error) => question.answer(Err(error), scope),
            }
        }
    }

    /// Whether the next round has work that no event will announce.
    pub(super) fn is_busy(&self) -> bool {
        self.is_busy
    }

    /// Takes a question whose leader is confirmed.
    pub(super) fn push<I: Io>(&mut self, question: Question, scope: &mut Scope<I>) {
        let group = question.group;
        let Some(hosted) = scope.replicas.groups.get(group).filter(|hosted| hosted.machine.leader.is_some()) else {
            return question.answer(Err(deposed()), scope);
        };
        let hasher = *self.hasher.get_or_insert_with(|| KeyHasher::new(scope.ctx.io.random()));
        let index = self.indexes.entry(group).or_insert_with(|| PartitionIndex::new(hosted, hasher, self.span_bytes));
        self.uses += 1;
        self.by_use.remove(&std::mem::replace(&mut index.last_use, self.uses));
        self.by_use.insert(self.uses, group);
        index.used_at = scope.ctx.now;
        let was_behind = index.is_behind();
        index.push(question, hosted, &mut self.lookups);
        match (was_behind, index.is_behind()) {
            (false, true) => self.behind.push_back(group),
            (true, false) => self.behind.retain(|other| *other != group),
            _ => {}
        }
        self.account(group, scope);
    }

    /// Drops the index of a partition that this shard no longer leads.
    pub(super) fn cancel<I: Io>(&mut self, group: ConsensusGroupId, scope: &mut Scope<I>) {
        let Some(index) = self.indexes.remove(&group) else { return };
        self.by_use.remove(&index.last_use);
        self.memory -= index.charged;
        scope.ctx.counters.key_index_bytes = self.memory as u64;
        if index.is_behind() {
            self.behind.retain(|other| *other != group);
        }
        index.into_waiting().for_each(|question| question.answer(Err(deposed()), scope));
    }

    /// Call it once a round, after the groups are processed.
    pub(super) fn advance<I: Io>(&mut self, scope: &mut Scope<I>) {
        self.is_busy = false;
        if self.behind.is_empty() && self.lookups.is_empty() {
            return;
        }
        let until = scope.ctx.io.now() + ROUND_TIME;
        while self.advance_indexes(scope) | self.advance_lookups(scope) {
            if scope.ctx.io.now() >= until {
                return self.is_busy = true;
            }
        }
    }

    /// True if any has made a step.
    fn advance_indexes<I: Io>(&mut self, scope: &mut Scope<I>) -> bool {
        let mut has_moved = false;
        for place in (0..self.behind.len().min(INDEXING)).rev() {
            let Some(&group) = self.behind.get(place) else { continue };
            let index = self.indexes.get_mut(&group).expect("an index that is dropped leaves the queue");
            if index.advance(&mut self.lookups, scope) || !index.is_behind() {
                has_moved = true;
                self.behind.remove(place);
                self.behind.extend(index.is_behind().then_some(group));
                self.account(group, scope);
            }
        }
        has_moved
    }

    fn advance_lookups<I: Io>(&mut self, scope: &mut Scope<I>) -> bool {
        let mut has_moved = false;
        for place in (0..self.lookups.len().min(LOOKING)).rev() {
            let Some(outcome) = self.lookups[place].advance(self.span_bytes, scope) else { continue };
            has_moved = true;
            let mut question = || self.lookups.remove(place).expect("it is there").question;
            match outcome {
                Outcome::Stepped => {}
                Outcome::Found(found) => question().answer(found, scope),
                Outcome::Outdated => {
                    tracing::debug!(target: "branch", "a lookup starts again");
                    let question = question();
                    self.push(question, scope);
                }
            }
        }
        has_moved
    }

    /// Keeps the indexes within their memory. Those that nobody waits for may go, the longest unused first.
    fn account<I: Io>(&mut self, group: ConsensusGroupId, scope: &mut Scope<I>) {
        self.indexes.get_mut(&group).into_iter().for_each(|index| index.charge(&mut self.memory));
        while let Some(excess @ 1..) = self.memory.checked_sub(self.memory_limit) {
            let unused = self.by_use.values().copied().find(|it| *it != group && !self.indexes[it].is_awaited());
            let is_in_use = unused.is_none_or(|it| scope.ctx.now < self.indexes[&it].used_at + IN_USE);
            let (before, least) = (self.memory, unused.map_or(0, |_| self.memory_limit / SMALL_DIVISOR));
            let largest = is_in_use.then(|| self.indexes.values_mut().max_by_key(|index| index.charged)).flatten();
            if let Some(index) = largest.filter(|index| index.charged >= least) {
                index.shrink_by(excess);
                index.charge(&mut self.memory);
            }
            if self.memory >= before {
                let Some(unused) = unused else { break };
                self.cancel(unused, scope);
            }
        }
        scope.ctx.counters.key_index_bytes = self.memory as u64;
    }
}

/// Runs `work` over batches: at once if they are uncompressed and within `inline_bytes`, and else on a helper thread.
fn process<I: Io, T: Send + 'static>(
    sources: Vec<Source>,
    inline_bytes: usize,
    ctx: &ShardContext<I>,
    work: impl FnOnce(&[Source]) -> T + Send + 'static,
) -> Job<T> {
    let batches = || sources.iter().flat_map(|source| &source.batch);
    let is_light = batches().map(|batch| batch.len()).sum::<usize>() <= inline_bytes
        && batches().all(|batch| BatchHeader::parse(batch).is_ok_and(|it| it.compression == Compression::None));
    if is_light { Job::done(work(&sources)) } else { Job::start(ctx, move || work(&sources)) }
}
