//! The state that all handles of a simulation share.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::task::Waker;
use std::time::Duration;

use fastrand::Rng;

use super::disk::Disk;
use super::network::{Network, SocketId};
use super::{Stats, Throttle};
use crate::tasks::Tasks;
use crate::timers::Timers;

/// A host's place in [`World::machines`].
pub(super) type HostId = usize;

/// Only tasks hold references back to this state, so cancelling them frees everything.
pub(super) struct Shared {
    pub tasks: Tasks<HostId>,
    pub timers: Timers,
    pub world: RefCell<World>,
}

impl Shared {
    pub fn now(&self) -> Duration {
        self.world.borrow().timeline.now
    }

    pub fn with_network(&self, act: impl FnOnce(&mut Network, &mut Timeline)) {
        let world = &mut *self.world.borrow_mut();
        act(&mut world.network, &mut world.timeline);
    }
}

pub(super) struct World {
    pub timeline: Timeline,
    pub machines: Vec<Machine>,
    pub network: Network,
    pub disk_latency: RangeInclusive<Duration>,
}

pub(super) struct Machine {
    pub ip: IpAddr,
    /// Counts the processes that have ended here.
    pub incarnation: u64,
    /// While the process is paused, the tasks whose turn came meanwhile.
    pub paused: Option<Vec<Waker>>,
    pub throttle: Option<Throttle>,
    /// The wall clock at the start of the simulation, in milliseconds since the Unix epoch.
    pub clock_offset: i64,
    pub disk: Disk,
}

/// Something that a network, a disk or a processor does by itself.
pub(super) enum Event {
    Arrival(SocketId),
    Keepalive,
    Completion(HostId, u64),
    /// A throttled task gets its turn.
    Turn(Waker),
}

/// The virtual clock, the random number generator and the scheduled events.
pub(super) struct Timeline {
    pub now: Duration,
    pub rng: Rng,
    pub stats: Stats,
    events: BTreeMap<(Duration, u64), Event>,
    issued: u64,
}

impl Timeline {
    /// A number that is larger than any given before.
    pub fn next_id(&mut self) -> u64 {
        self.issued += 1;
        self.issued
    }

    pub fn schedule(&mut self, at: Duration, event: Event) {
        let id = self.next_id();
        self.events.insert((at, id), event);
    }

    pub fn earliest(&self) -> Option<Duration> {
        self.events.first_key_value().map(|(key, _)| key.0)
    }

    pub fn pick(&mut self, range: &RangeInclusive<Duration>) -> Duration {
        Duration::from_nanos(self.rng.u64(range.start().as_nanos() as u64..=range.end().as_nanos() as u64))
    }
}

impl World {
    pub fn new(seed: u64) -> Self {
        let (rng, stats) = (Rng::with_seed(seed), Stats::default());
        Self {
            timeline: Timeline { now: Duration::ZERO, rng, stats, events: BTreeMap::new(), issued: 0 },
            machines: Vec::new(),
            network: Network::new(),
            disk_latency: Duration::from_micros(50)..=Duration::from_millis(1),
        }
    }

    /// Moves the clock forward to `time`, and runs the events that are due by then.
    pub fn advance(&mut self, time: Duration) {
        let now = self.timeline.now.max(time);
        self.timeline.now = now;
        while let Some(entry) = self.timeline.events.first_entry().filter(|entry| entry.key().0 <= now) {
            match entry.remove() {
                Event::Arrival(socket) => self.network.deliver(socket, &mut self.timeline),
                Event::Keepalive => self.network.end_silent(now),
                Event::Completion(host, id) => self.machines[host].disk.complete(id, &mut self.timeline),
                Event::Turn(waker) => waker.wake(),
            }
        }
    }
}
