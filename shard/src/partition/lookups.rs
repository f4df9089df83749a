//! Searches for one batch of a partition, by offset, time or term. They are queued, since each may read and decompress
//! a large batch.

use std::collections::{BTreeMap, VecDeque};
use std::ops::ControlFlow;
use std::time::Duration;

use corelog_consensus::Replica;
use corelog_partition::{Command, KIND_COMMAND};
use corelog_protocol::messages::FoundOffset;
use corelog_protocol::{ConsensusGroupId, Index, Offset, Term, Timestamp};
use corelog_runtime::Io;
use corelog_store::{Entry, Read, ReadError, ReadId};

use super::reader::{self, Query, Seek};
use super::replicas::Scope;
use super::replies::{ReplyPart, Waiter};
use super::time_search::TimeSearch;
use crate::context::{ReadOwner, ReadResult};

const MAX_READS: usize = 8;
/// How long a round goes on starting lookups.
const ROUND_TIME: Duration = Duration::from_millis(2);

#[derive(Default)]
pub(super) struct Lookups {
    queued: VecDeque<(ConsensusGroupId, ReplyPart, LookupTarget)>,
    reading: BTreeMap<ReadId, Lookup>,
}

struct Lookup {
    group: ConsensusGroupId,
    part: ReplyPart,
    target: LookupTarget,
    /// The partition's end and last applied entry when the search began. They are the result if nothing is found.
    end: (Offset, Index),
}

#[derive(Clone, Copy)]
pub(super) enum LookupTarget {
    /// When the record at this offset was logged.
    Age(Offset),
    /// The next step of a search by timestamp.
    Time(TimeSearch),
    /// The first record of a later term.
    AfterTerm(Term),
    /// The last entry that holds only records before this offset.
    Trim(Offset),
}

impl Lookups {
    pub fn push(&mut self, group: ConsensusGroupId, part: ReplyPart, target: LookupTarget) {
        self.queued.push_back((group, part, target));
    }

    pub fn handle_read<I: Io>(&mut self, read: ReadId, result: ReadResult, scope: &mut Scope<I>) {
        if let Some(lookup) = self.reading.remove(&read) {
            self.finish(lookup, result, scope);
        }
    }

    pub fn can_start(&self) -> bool {
        !self.queued.is_empty() && self.reading.len() < MAX_READS
    }

    pub fn start<I: Io>(&mut self, scope: &mut Scope<I>) {
        let mut until = None;
        while self.can_start()
            && let now = scope.ctx.io.now()
            && now < *until.get_or_insert(now + ROUND_TIME)
            && let Some((group, part, target)) = self.queued.pop_front()
        {
            let hosted = match (scope.replicas.served(group, scope.view), target) {
                (Ok(served), _) => served.hosted,
                (Err(error), LookupTarget::Trim(_)) => {
                    scope.replicas.replies.trim.put(part, Err(error), &mut scope.ctx.answers);
                    continue;
                }
                (Err(error), _) => {
                    scope.replicas.replies.find.put(part, Err(error), &mut scope.ctx.answers);
                    continue;
                }
            };
            let lookup = Lookup { group, part, target, end: (hosted.machine.state.end(), hosted.applied) };
            let applied = hosted.applied;
            let (seek, through) = match target {
                LookupTarget::Age(offset) | LookupTarget::Trim(offset) => (Seek::Offset(offset), applied),
                LookupTarget::Time(search) => search.next_read(),
                LookupTarget::AfterTerm(term) => (Seek::Entry(first_index_after(&hosted.raft, term)), applied),
            };
            match reader::read(ReadOwner::Lookup, Query { group, seek, through, max_bytes: Some(0) }, scope) {
                Read::Ready(result) => self.finish(lookup, result, scope),
                Read::Pending(read) => drop(self.reading.insert(read, lookup)),
            }
        }
    }

    fn finish<I: Io>(&mut self, lookup: Lookup, read: ReadResult, scope: &mut Scope<I>) {
        let Lookup { group, part, target, end: (end, applied) } = lookup;
        // Damage must not keep anyone from deleting records, or from seeing how far behind a consumer group is.
        let (entry, before) = match (read, target) {
            (Err(ReadError::Damaged { first_index, .. }), LookupTarget::Trim(_) | LookupTarget::Age(_)) => {
                (Ok(None), Index(first_index).previous())
            }
            (read, _) => (
                read.map(|entries| entries.into_iter().next()).map_err(|error| scope.unreadable(group, error)),
                applied,
            ),
        };
        // Leadership may have moved during the read.
        let found = scope.served(group).and_then(|served| Ok((served.hosted.machine.state.start(), entry?)));
        let outcome = match target {
            LookupTarget::Trim(start) => {
                let through = |entry: Option<Entry>| entry.map_or(before, |entry| Index(entry.index).previous());
                return match found.map(|(_, entry)| Command::Trim { start, through: through(entry) }) {
                    Ok(trim) => scope.propose(group, KIND_COMMAND, trim.encode(), Waiter::Trim(part)),
                    Err(error) => scope.replicas.replies.trim.put(part, Err(error), &mut scope.ctx.answers),
                };
            }
            LookupTarget::Age(offset) => {
                let logged_at = found.map(|(_, entry)| entry.map(|entry| Timestamp(entry.logged_at)));
                logged_at.map(|logged_at| FoundOffset { offset, logged_at, ..FoundOffset::default() })
            }
            LookupTarget::AfterTerm(_) => found.map(|(start, entry)| {
                let offset = entry.and_then(|entry| entry.records).map_or(end, |records| Offset(records.first_offset));
                FoundOffset { offset: offset.max(start), ..FoundOffset::default() }
            }),
            LookupTarget::Time(search) => {
                match found.and_then(|(start, entry)| search.advance(entry, start, scope.replicas.decompression)) {
                    Ok(ControlFlow::Continue(search)) => return self.push(group, part, LookupTarget::Time(search)),
                    Ok(ControlFlow::Break(found)) => Ok(found),
                    Err(error) => Err(error),
                }
            }
        };
        scope.replicas.replies.find.put(part, outcome, &mut scope.ctx.answers);
    }
}

/// The first entry of a later term, or the index after the last.
fn first_index_after(raft: &Replica, term: Term) -> Index {
    let (mut low, mut high) = (raft.base().index.next(), raft.last().next());
    while low < high {
        let middle = Index(low.0.midpoint(high.0));
        if raft.term_at(middle) > Some(term) { high = middle } else { low = middle.next() }
    }
    low
}
