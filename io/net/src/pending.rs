//! The bound on connections that have not finished their handshake.

use std::cell::{Cell, RefCell};
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::rc::Rc;

use corelog_runtime::Doorbell;

use crate::address::source_network;

/// The connections in their handshake. At the limit, a new one evicts the oldest connection of the busiest source, so a
/// client that opens many and then waits displaces only its own.
pub struct PendingConnections {
    limit: usize,
    arrivals: Cell<u64>,
    by_source: RefCell<BySource>,
}

/// An IPv4 address or an IPv6 network, since one machine may have a whole network.
type Source = Option<IpAddr>;

#[derive(Default)]
struct BySource {
    count: usize,
    /// Each source's connections, in the order of their arrival.
    sources: BTreeMap<Source, BTreeMap<u64, Doorbell>>,
    /// The last is the source with the most connections and, among equals, with the oldest.
    sizes: BTreeSet<(usize, Reverse<u64>, Source)>,
}

/// Counts one connection as pending until it is dropped.
pub(crate) struct PendingGuard {
    pending: Rc<PendingConnections>,
    source: Source,
    pub arrival: Arrival,
}

/// A pending connection's position at the time it arrived.
#[derive(Clone, Copy, Debug, Default)]
pub struct Arrival {
    /// How many others of its source were waiting.
    pub others: usize,
    /// Rises with each connection.
    pub sequence: u64,
}

impl PendingConnections {
    /// Holds up to `limit` connections.
    pub fn new(limit: usize) -> Rc<Self> {
        Rc::new(Self { limit, arrivals: Cell::new(0), by_source: RefCell::default() })
    }

    /// `evict` is rung if the connection is evicted.
    pub(super) fn enter(self: &Rc<Self>, address: Option<IpAddr>, evict: Doorbell) -> PendingGuard {
        if self.by_source.borrow().count >= self.limit {
            self.evict_one();
        }
        let source = address.map(source_network);
        let sequence = self.arrivals.replace(self.arrivals.get() + 1);
        let others = self.by_source.borrow_mut().change(source, |waiting| {
            waiting.insert(sequence, evict);
            waiting.len() - 1
        });
        PendingGuard { pending: self.clone(), source, arrival: Arrival { others, sequence } }
    }

    /// Evicts one connection. False if there is none.
    pub fn evict_one(&self) -> bool {
        let by_source = &mut *self.by_source.borrow_mut();
        let Some(&(.., source)) = by_source.sizes.last() else { return false };
        by_source.change(source, BTreeMap::pop_first).inspect(|(_, evict)| evict.ring()).is_some()
    }
}

impl BySource {
    fn change<T>(&mut self, source: Source, change: impl FnOnce(&mut BTreeMap<u64, Doorbell>) -> T) -> T {
        let size = |waiting: &BTreeMap<u64, _>| Some((waiting.len(), Reverse(*waiting.keys().next()?), source));
        let mut waiting = self.sources.remove(&source).unwrap_or_default();
        if let Some(size) = size(&waiting) {
            self.count -= waiting.len();
            self.sizes.remove(&size);
        }
        let outcome = change(&mut waiting);
        if let Some(size) = size(&waiting) {
            self.count += waiting.len();
            self.sizes.insert(size);
            self.sources.insert(source, waiting);
        }
        outcome
    }
}

impl Drop for PendingGuard {
    fn drop(&mut self) {
        self.pending.by_source.borrow_mut().change(self.source, |waiting| waiting.remove(&self.arrival.sequence));
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;
    use std::task::{Context, Waker};

    use super::*;

    fn has_rung(bell: &Doorbell) -> bool {
        pin!(bell.wait()).poll(&mut Context::from_waker(Waker::noop())).is_ready()
    }

    #[test]
    fn the_oldest_of_the_largest_source_makes_room() {
        let pending = PendingConnections::new(3);
        let enter = |address: &str| {
            let bell = Doorbell::new();
            (pending.enter(address.parse().ok(), bell.clone()), bell)
        };
        let entered = ["10.0.0.1", "2001:db8::1", "2001:db8::2", "10.0.0.2"].map(enter);
        assert_eq!(entered.each_ref().map(|(_, bell)| has_rung(bell)), [false, true, false, false]);
        assert_eq!(entered.each_ref().map(|(guard, _)| guard.arrival.others), [0, 0, 1, 0]);

        let _last = enter("10.0.0.3");
        assert_eq!(entered.each_ref().map(|(_, bell)| has_rung(bell)), [true, false, false, false]);
        drop(entered);
        assert_eq!(pending.by_source.borrow().count, 1);
    }
}
