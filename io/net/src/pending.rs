//! The bound on connections that have not yet said who they are.

use std::cell::{Cell, RefCell};
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::rc::Rc;

use corelog_runtime::Doorbell;

use crate::address::source_network;

/// A newcomer always gets a place. When there is none, the oldest connection of the source that holds the most gives
/// its place up, so strangers who open many connections and then wait displace only themselves.
pub struct PendingConnections {
    limit: usize,
    arrivals: Cell<u64>,
    by_source: RefCell<BySource>,
}

/// An IPv4 address or an IPv6 network, since one machine may have all the addresses of that.
type Source = Option<IpAddr>;

#[derive(Default)]
struct BySource {
    count: usize,
    /// Each source's connections, in the order of their arrival.
    sources: BTreeMap<Source, BTreeMap<u64, Doorbell>>,
    /// The last is the source with the most connections and, among equals, with the oldest.
    sizes: BTreeSet<(usize, Reverse<u64>, Source)>,
}

/// One connection's place, which it leaves by dropping this.
pub(crate) struct PendingGuard {
    pending: Rc<PendingConnections>,
    source: Source,
    pub arrival: Arrival,
}

/// How a connection came.
#[derive(Clone, Copy, Debug, Default)]
pub struct Arrival {
    /// How many others of its source were waiting.
    pub others: usize,
    pub sequence: u64,
}

impl PendingConnections {
    pub fn new(limit: usize) -> Rc<Self> {
        Rc::new(Self { limit, arrivals: Cell::new(0), by_source: RefCell::default() })
    }

    /// `evict` is rung if the connection has to give its place up.
    pub(super) fn enter(self: &Rc<Self>, address: Option<IpAddr>, evict: Doorbell) -> PendingGuard {
        if self.by_source.borrow().count >= self.limit {
            self.make_room();
        }
        let source = address.map(source_network);
        let sequence = self.arrivals.replace(self.arrivals.get() + 1);
        let others = self.by_source.borrow_mut().change(source, |waiting| {
            waiting.insert(sequence, evict);
            waiting.len() - 1
        });
        PendingGuard { pending: self.clone(), source, arrival: Arrival { others, sequence } }
    }

    /// Sends one connection away. False if there is none.
    pub fn make_room(&self) -> bool {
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
        let by_source = ["10.0.0.1", "2001:db8::1", "2001:db8::2", "10.0.0.2"].map(enter);
        assert_eq!(by_source.each_ref().map(|(_, bell)| has_rung(bell)), [false, true, false, false]);
        assert_eq!(by_source.each_ref().map(|(guard, _)| guard.arrival.others), [0, 0, 1, 0]);

        let _last = enter("10.0.0.3");
        assert_eq!(by_source.each_ref().map(|(_, bell)| has_rung(bell)), [true, false, false, false]);
        drop(by_source);
        assert_eq!(pending.by_source.borrow().count, 1);
    }
}
