//! An entry as consensus sees it, and as the store does.

use corelog_protocol::{Term, Timestamp};

use super::replica::StateMachine;

pub(super) fn stored<M: StateMachine>(entry: corelog_consensus::Entry, index: u64) -> corelog_store::Entry {
    let records = M::records(&entry);
    let corelog_consensus::Entry { term, logged_at, kind, payload } = entry;
    corelog_store::Entry { index, term: term.0, kind, logged_at: logged_at.0, records, payload }
}

pub(super) fn replicated(entry: corelog_store::Entry) -> corelog_consensus::Entry {
    let corelog_store::Entry { term, kind, logged_at, payload, .. } = entry;
    corelog_consensus::Entry { term: Term(term), logged_at: Timestamp(logged_at), kind, payload }
}
