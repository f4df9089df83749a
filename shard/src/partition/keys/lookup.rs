//! One key's way through the spans that may hold it, from the newest on.

use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::rc::Rc;

use bytes::Bytes;
use corelog_partition::keys::{self, Indexer, KeyIndex, Match};
use corelog_protocol::batch::BatchError;
use corelog_protocol::messages::Latest;
use corelog_protocol::{ConsensusGroupId, ErrorCode, Index, Offset, ServerError, Term, limits};
use corelog_runtime::Io;

use super::process;
use crate::context::Job;
use crate::partition::reader::{self, ReadSlot, history_version};
use crate::partition::replica::HostedPartition;
use crate::partition::replicas::{Scope, deposed};
use crate::partition::replies::ReplyPart;

/// The spans' worth of uncompressed batches that are searched on the shard.
const INLINE_SPANS: usize = 2;

/// One key of a request.
pub(in crate::partition) struct Question {
    pub group: ConsensusGroupId,
    pub part: ReplyPart,
    pub key: Bytes,
    pub reply: Rc<OpenReply>,
    /// Whether it has been asked again because a trim came between.
    pub has_met_trim: bool,
}

/// The records that a request's reply holds until its last key is answered.
pub(in crate::partition) struct OpenReply {
    bytes: Cell<usize>,
    /// Those of all such replies on the shard, and from how many on it takes no more.
    total: Rc<Cell<usize>>,
    limit: usize,
}

impl OpenReply {
    pub fn new(total: Rc<Cell<usize>>, limit: usize) -> Self {
        Self { bytes: Cell::new(0), total, limit }
    }

    fn admit(&self, outcome: &mut Result<Latest, ServerError>) {
        if self.total.get() >= self.limit && outcome.as_ref().is_ok_and(|latest| latest.record.is_some()) {
            *outcome = Err(ServerError::new(ErrorCode::Overloaded, "too many lookups hold their results; retry"));
        }
        let mut bytes = self.bytes.get();
        Latest::fit(outcome, &mut bytes, limits::FETCH_BYTES);
        self.total.set(self.total.get() + bytes - self.bytes.replace(bytes));
    }
}

impl Drop for OpenReply {
    fn drop(&mut self) {
        self.total.set(self.total.get() - self.bytes.get());
    }
}

impl Question {
    pub fn answer<I: Io>(self, found: Result<Option<Match>, ServerError>, scope: &mut Scope<I>) {
        let mut outcome =
            found.map(|found| Latest { record: found.and_then(|it| Some((it.offset, it.batch?.into()))) });
        self.reply.admit(&mut outcome);
        scope.replicas.replies.get.put(self.part, outcome, &mut scope.ctx.answers);
    }
}

pub(super) enum Outcome {
    Stepped,
    Found(Result<Option<Match>, ServerError>),
    /// A pass or a trim may have dropped the record after a later one came, so the lookup has to start again.
    Outdated,
}

pub(super) struct Lookup {
    pub question: Question,
    hash: u64,
    /// The leader's term, its history and the partition's start when the lookup began.
    term: Term,
    version: Index,
    start: Offset,
    /// What to search before the complete spans, the first last.
    recent: Vec<Range<Offset>>,
    spans: Rc<RefCell<KeyIndex>>,
    /// The complete spans from this offset on are searched.
    searched_from: Offset,
    /// What is left of the offsets that are being searched, and the last match in them so far.
    left: Range<Offset>,
    found: Option<Match>,
    read: Option<ReadSlot>,
    job: Option<Job<Result<Option<Match>, BatchError>>>,
}

impl Lookup {
    pub fn new(
        question: Question,
        hash: u64,
        tail: &Indexer,
        spans: Rc<RefCell<KeyIndex>>,
        hosted: &HostedPartition,
    ) -> Self {
        let (term, version, start) = (hosted.raft.term(), history_version(hosted), hosted.machine.state.start());
        // The latest record of that hash is the key's, unless two hashes collide.
        let around = |latest: Offset| vec![tail.offsets().start..latest, latest..Offset(latest.0 + 1)];
        let (recent, searched_from) = (tail.latest(hash).map(around).unwrap_or_default(), tail.offsets().start);
        let (left, found, read, job) = Default::default();
        Self { question, hash, term, version, start, recent, spans, searched_from, left, found, read, job }
    }

    /// `None` while it waits.
    pub fn advance<I: Io>(&mut self, span_bytes: usize, scope: &mut Scope<I>) -> Option<Outcome> {
        let group = self.question.group;
        let Some(hosted) = scope.replicas.groups.get(group).filter(|hosted| hosted.raft.term() == self.term) else {
            return Some(Outcome::Found(Err(deposed())));
        };
        if history_version(hosted) != self.version {
            return Some(Outcome::Outdated);
        }
        let start = hosted.machine.state.start();
        if self.read.is_none() && self.job.is_none() {
            if self.left.is_empty() {
                let Some(next) = self.found.is_none().then(|| self.next_offsets()).flatten() else {
                    let found = self.found.take().filter(|found| found.offset >= start);
                    if found.is_none()
                        && start != self.start
                        && !std::mem::replace(&mut self.question.has_met_trim, true)
                    {
                        return Some(Outcome::Outdated);
                    }
                    return Some(Outcome::Found(Ok(found)));
                };
                self.left = next.start.max(start)..next.end;
                return Some(Outcome::Stepped);
            }
            let bytes = if self.left.end.0 - self.left.start.0 == 1 { 0 } else { span_bytes + span_bytes / 2 };
            self.read = Some(reader::scan(group, self.left.start, bytes, scope));
        }
        if let Some(slot) = &self.read {
            let sources = match slot.take()? {
                Ok(entries) => reader::sources(entries),
                Err(error) => return Some(Outcome::Found(Err(scope.unreadable(group, error)))),
            };
            let (key, offsets) = (self.question.key.clone(), self.left.clone());
            (self.read, self.left.start) = (None, sources.last().map_or(offsets.end, |last| last.offsets.end));
            let search = move |sources: &[_]| keys::find_last(sources, &key, &offsets);
            self.job = Some(process(sources, INLINE_SPANS * span_bytes, scope.ctx, search));
        }
        let found = self.job.as_mut()?.take()?;
        self.job = None;
        Some(match found {
            Ok(found) => {
                self.found = found.or(self.found.take());
                Outcome::Stepped
            }
            Err(error) => Outcome::Found(Err(error.into())),
        })
    }

    fn next_offsets(&mut self) -> Option<Range<Offset>> {
        self.recent.pop().or_else(|| {
            let offsets = self.spans.borrow().candidate(self.hash, self.searched_from)?;
            self.searched_from = offsets.start;
            Some(offsets)
        })
    }
}
