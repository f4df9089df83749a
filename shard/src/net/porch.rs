//! The bound on connections that have not yet said who they are.

use std::cell::{Cell, RefCell};
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv6Addr};
use std::rc::Rc;

use corelog_runtime::Doorbell;

/// A newcomer always gets a place. When there is none, the oldest connection of the source that holds the most gives
/// its place up, so strangers who open many connections and then wait displace only themselves.
pub(crate) struct Porch {
    limit: usize,
    arrivals: Cell<u64>,
    crowd: RefCell<Crowd>,
}

/// An IPv4 address or an IPv6 network, since one machine may have all the addresses of that.
type Source = Option<IpAddr>;

#[derive(Default)]
struct Crowd {
    count: usize,
    /// Each source's connections, in the order of their arrival.
    sources: BTreeMap<Source, BTreeMap<u64, Doorbell>>,
    /// The last is the source with the most connections and, among equals, with the oldest.
    sizes: BTreeSet<(usize, Reverse<u64>, Source)>,
}

/// One connection's place, which it leaves by dropping this.
pub(super) struct Place {
    porch: Rc<Porch>,
    source: Source,
    pub rank: Rank,
}

/// How a connection came.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Rank {
    /// How many others of its source were waiting.
    pub others: usize,
    pub arrival: u64,
}

impl Porch {
    pub fn new(limit: usize) -> Rc<Self> {
        Rc::new(Self { limit, arrivals: Cell::new(0), crowd: RefCell::default() })
    }

    /// `evict` is rung if the connection has to give its place up.
    pub(super) fn enter(self: &Rc<Self>, address: Option<IpAddr>, evict: Doorbell) -> Place {
        if self.crowd.borrow().count >= self.limit {
            self.make_room();
        }
        let source = address.map(|address| match address.to_canonical() {
            IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
            address => address,
        });
        let arrival = self.arrivals.replace(self.arrivals.get() + 1);
        let others = self.crowd.borrow_mut().change(source, |waiting| {
            waiting.insert(arrival, evict);
            waiting.len() - 1
        });
        Place { porch: self.clone(), source, rank: Rank { others, arrival } }
    }

    /// Sends one connection away. False if there is none.
    pub(super) fn make_room(&self) -> bool {
        let crowd = &mut *self.crowd.borrow_mut();
        let Some(&(.., source)) = crowd.sizes.last() else { return false };
        crowd.change(source, BTreeMap::pop_first).inspect(|(_, evict)| evict.ring()).is_some()
    }
}

impl Crowd {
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

impl Drop for Place {
    fn drop(&mut self) {
        self.porch.crowd.borrow_mut().change(self.source, |waiting| waiting.remove(&self.rank.arrival));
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
        let porch = Porch::new(3);
        let enter = |address: &str| {
            let bell = Doorbell::new();
            (porch.enter(address.parse().ok(), bell.clone()), bell)
        };
        let crowd = ["10.0.0.1", "2001:db8::1", "2001:db8::2", "10.0.0.2"].map(enter);
        assert_eq!(crowd.each_ref().map(|(_, bell)| has_rung(bell)), [false, true, false, false]);
        assert_eq!(crowd.each_ref().map(|(place, _)| place.rank.others), [0, 0, 1, 0]);

        let _last = enter("10.0.0.3");
        assert_eq!(crowd.each_ref().map(|(_, bell)| has_rung(bell)), [true, false, false, false]);
        drop(crowd);
        assert_eq!(porch.crowd.borrow().count, 1);
    }
}
