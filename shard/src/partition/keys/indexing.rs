//! Keeping one partition's index up to date, for as long as it is asked.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use corelog_partition::keys::{Indexer, KeyHasher, KeyIndex, Span};
use corelog_protocol::batch::BatchError;
use corelog_protocol::{ConsensusGroupId, Index, Offset, ServerError};
use corelog_runtime::Io;
use corelog_store::ReadError;

use super::lookup::{Lookup, Question};
use super::process;
use crate::context::Job;
use crate::partition::reader::{self, ReadSlot, history_version};
use crate::partition::replica::HostedPartition;
use crate::partition::replicas::Scope;

/// What one step reads, in spans.
const STEP_SPANS: usize = 4;
/// The part of a span that is indexed on the shard.
const INLINE_DIVISOR: usize = 4;

pub(super) struct PartitionIndex {
    group: ConsensusGroupId,
    hasher: KeyHasher,
    span_bytes: usize,
    /// Lookups share it, so that they outlast its eviction.
    spans: Rc<RefCell<KeyIndex>>,
    /// Follows the partition's end.
    tail: Walk,
    /// Indexes a new history. Until it gets there, the old spans serve: they only have more keys than are left.
    refresh: Option<Walk>,
    /// The history that the spans were made of, or are being made of.
    version: Index,
    /// Each with the partition's end when it came, or when the history last changed to `awaited_version`.
    waiting: VecDeque<(Offset, Question)>,
    awaited_version: Index,
    pub last_use: u64,
    pub used_at: Duration,
    /// Its part of the shard's count of memory.
    pub charged: usize,
}

/// An indexer on its way through the partition.
struct Walk {
    indexer: Option<Indexer>,
    /// Where its growing span started when the step began, and the partition's end then.
    from: Offset,
    end: Offset,
    read: Option<ReadSlot>,
    job: Option<Job<Indexed>>,
}

type Indexed = (Indexer, Result<Vec<Span>, BatchError>);

impl Walk {
    fn new(indexer: Indexer) -> Self {
        Self { from: indexer.offsets().start, end: Offset(0), indexer: Some(indexer), read: None, job: None }
    }

    /// Starts a step or goes on with it. Returns its outcome once it has ended. After an error the walk is void.
    fn step<I: Io>(
        &mut self,
        (group, span_bytes): (ConsensusGroupId, usize),
        index: &mut KeyIndex,
        scope: &mut Scope<I>,
    ) -> Option<Result<(), ServerError>> {
        if let Some(offsets) = self.indexer.as_ref().map(Indexer::offsets) {
            let end = scope.replicas.groups.get(group)?.machine.state.end();
            let slot = self.read.get_or_insert_with(|| {
                (self.from, self.end) = (offsets.start, end);
                reader::scan(group, offsets.end, STEP_SPANS * span_bytes, scope)
            });
            let (result, mut indexer, end) = (slot.take()?, self.indexer.take()?, self.end);
            self.read = None;
            self.job = Some(match result {
                Ok(entries) => {
                    let (sources, state) = (reader::sources(entries), &scope.replicas.groups.get(group)?.machine.state);
                    let chunks = state.history().map_or(&[][..], |history| history.chunks_from(offsets.end));
                    let is_read = |start| sources.last().is_some_and(|last| start < last.offsets.end);
                    let ends = Vec::from_iter(chunks.iter().take_while(|it| is_read(it.start)).map(|it| it.end));
                    process(sources, span_bytes / INLINE_DIVISOR, scope.ctx, move |sources| {
                        let spans = indexer.feed(sources, &ends, end);
                        (indexer, spans)
                    })
                }
                // Only the lookups that get that far need fail.
                Err(ReadError::Damaged { end_offset, .. }) if end_offset > offsets.end.0 => {
                    let spans = indexer.pass_over(Offset(end_offset).min(end));
                    Job::done((indexer, Ok(spans)))
                }
                Err(error) => return Some(Err(scope.unreadable(group, error))),
            });
        }
        let (indexer, spans) = self.job.as_mut()?.take()?;
        let sealed = self.from..indexer.offsets().start;
        (self.job, self.indexer) = (None, Some(indexer));
        Some(spans.map(|spans| index.replace(sealed, spans)).map_err(ServerError::from))
    }
}

impl PartitionIndex {
    pub fn new(hosted: &HostedPartition, hasher: KeyHasher, span_bytes: usize) -> Self {
        let (group, version) = (hosted.group, history_version(hosted));
        let tail = Walk::new(Indexer::new(hasher, hosted.machine.state.start(), span_bytes));
        let (spans, refresh, waiting, last_use, used_at, charged) = Default::default();
        Self {
            group,
            hasher,
            span_bytes,
            spans,
            tail,
            refresh,
            version,
            waiting,
            awaited_version: version,
            last_use,
            used_at,
            charged,
        }
    }

    pub fn is_awaited(&self) -> bool {
        !self.waiting.is_empty()
    }

    pub fn is_behind(&self) -> bool {
        self.is_awaited() || self.refresh.is_some()
    }

    pub fn into_waiting(self) -> impl Iterator<Item = Question> {
        self.waiting.into_iter().map(|(_, question)| question)
    }

    /// Takes a question, and adds it to `lookups` as soon as the index has all that the partition has now.
    pub fn push(&mut self, question: Question, hosted: &HostedPartition, lookups: &mut VecDeque<Lookup>) {
        let state = &hosted.machine.state;
        self.spans.borrow_mut().clip(state.start());
        if self.refresh.is_none() && std::mem::replace(&mut self.version, history_version(hosted)) != self.version {
            self.refresh = Some(Walk::new(Indexer::new(self.hasher, state.start(), self.span_bytes)));
        }
        self.waiting.push_back((state.end(), question));
        self.release(hosted, lookups);
    }

    /// True if a step has ended.
    pub fn advance<I: Io>(&mut self, lookups: &mut VecDeque<Lookup>, scope: &mut Scope<I>) -> bool {
        let (walked, mut has_moved) = ((self.group, self.span_bytes), false);
        let stepped = self.is_awaited().then(|| self.tail.step(walked, &mut self.spans.borrow_mut(), scope)).flatten();
        if let Some(Err(error)) = &stepped {
            self.tail = Walk::new(Indexer::new(self.hasher, self.tail.from, self.span_bytes));
            self.waiting.drain(..).for_each(|(_, question)| question.answer(Err(error.clone()), scope));
        }
        if let Some(refresh) = &mut self.refresh
            && let Some(outcome) = refresh.step(walked, &mut self.spans.borrow_mut(), scope)
        {
            has_moved = true;
            let history = scope.replicas.groups.get(self.group).and_then(|hosted| hosted.machine.state.history());
            let end = history.map_or(Offset(0), |history| history.end).min(self.tail.from);
            let has_more = refresh.indexer.as_ref().is_some_and(|indexer| indexer.offsets().end < end);
            self.refresh.take_if(|_| outcome.is_err() || !has_more);
        }
        scope.replicas.groups.get(self.group).into_iter().for_each(|hosted| self.release(hosted, lookups));
        has_moved || stepped.is_some()
    }

    fn release(&mut self, hosted: &HostedPartition, lookups: &mut VecDeque<Lookup>) {
        let Some(tail) = self.tail.indexer.as_ref() else { return };
        // A pass may have dropped an indexed record for one that is not indexed yet.
        if std::mem::replace(&mut self.awaited_version, history_version(hosted)) != self.awaited_version {
            self.waiting.iter_mut().for_each(|(end, _)| *end = hosted.machine.state.end());
        }
        let is_covered = |(end, _): &mut (Offset, Question)| *end <= tail.offsets().end;
        while let Some((_, question)) = self.waiting.pop_front_if(is_covered) {
            let hash = self.hasher.hash(&question.key);
            lookups.push_back(Lookup::new(question, hash, tail, self.spans.clone(), hosted));
        }
    }

    /// Brings its part of `total` up to date.
    pub fn charge(&mut self, total: &mut usize) {
        let walks = [Some(&self.tail), self.refresh.as_ref()].into_iter().flatten();
        let growing: usize = walks.flat_map(|walk| &walk.indexer).map(Indexer::memory).sum();
        let memory = size_of::<Self>() + self.spans.borrow().memory() + growing;
        *total = *total + memory - std::mem::replace(&mut self.charged, memory);
    }

    pub fn shrink_by(&mut self, bytes: usize) {
        let mut spans = self.spans.borrow_mut();
        let memory = spans.memory().saturating_sub(bytes);
        spans.shrink_to(memory);
    }
}
