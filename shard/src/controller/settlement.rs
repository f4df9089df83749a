//! When a placement revision is *settled*: no crash can undo it, so irreversible steps may follow.
//!
//! If the last write of every voter rots in a crash, its entries are undone although they were committed. A log that
//! was deleted, or a membership that was changed, on the strength of such an entry would not come back with them.

use std::time::Duration;

use corelog_protocol::Revision;
use corelog_runtime::Io;
use corelog_store::{Round, Store};

/// The other voters have marked their writes long before this, and a stalled disk here must not hold up a deletion.
const LONGEST_WAIT: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Settlement {
    settled: Revision,
    /// A later revision, the round that holds its entry, and when it counts as settled regardless.
    pending: Option<(Revision, Round, Duration)>,
}

impl Settlement {
    /// Takes the applied placement revision, and returns the last one whose entry a durable mark covers.
    pub fn advance<I: Io>(&mut self, applied: Revision, store: &Store<I>, now: Duration) -> Revision {
        if let Some((revision, ..)) = self.pending.take_if(|(_, round, until)| store.is_marked(*round) || now >= *until)
        {
            self.settled = revision;
        }
        if self.pending.is_none() && applied > self.settled {
            self.pending = Some((applied, store.staged(), now + LONGEST_WAIT));
        }
        self.settled
    }
}
