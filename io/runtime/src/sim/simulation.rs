//! Running a simulation, and faults between its hosts.

use std::cell::Cell;
use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::pin::pin;
use std::rc::Rc;
use std::task::{Context, Poll};
use std::time::Duration;

use super::disk::Disk;
use super::network::Network;
use super::world::{Event, Machine, Shared, World};
use super::{Host, Stats};
use crate::tasks::{Runnable, Tasks};
use crate::timers::Timers;

/// Wall clocks start within [`CLOCK_SKEW_MILLIS`] after 2025-01-01 00:00 UTC.
const START_MILLIS: i64 = 1_735_689_600_000;
const CLOCK_SKEW_MILLIS: i64 = 50;

/// This many polls in a row take [`BUSY_TIME`], so that tasks that keep waking each other cannot freeze the clock.
const BUSY_POLLS: u32 = 1000;
const BUSY_TIME: Duration = Duration::from_micros(100);

/// Hosts, the network between them and their clock. The same seed and the same calls give the same run.
///
/// Dropping it drops every task.
pub struct Simulation {
    seed: u64,
    shared: Rc<Shared>,
    polls_in_a_row: Cell<u32>,
    main_woken: Cell<bool>,
}

impl Simulation {
    /// A simulation with no hosts, at time zero.
    pub fn new(seed: u64) -> Self {
        let shared = Shared { tasks: Tasks::default(), timers: Timers::default(), world: World::new(seed).into() };
        Self { seed, shared: Rc::new(shared), polls_in_a_row: Cell::new(0), main_woken: Cell::new(false) }
    }

    /// Adds a machine with an empty disk. Panics if another has that address.
    pub fn add_host(&self, ip: IpAddr) -> Host {
        let mut world = self.shared.world.borrow_mut();
        assert!(world.machines.iter().all(|machine| machine.ip != ip), "two hosts have the address {ip}");
        let clock_offset = START_MILLIS + world.timeline.rng.i64(0..CLOCK_SKEW_MILLIS);
        world.machines.push(Machine {
            ip,
            incarnation: 0,
            paused: None,
            throttle: None,
            clock_offset,
            disk: Disk::new(),
        });
        Host { shared: self.shared.clone(), id: world.machines.len() - 1 }
    }

    /// The virtual time, which is also every host's [`Io::now`](crate::Io::now).
    pub fn now(&self) -> Duration {
        self.shared.now()
    }

    /// What has happened so far.
    pub fn stats(&self) -> Stats {
        self.shared.world.borrow().timeline.stats.clone()
    }

    /// Runs until `future` is done. It belongs to no host, so it outlives a kill and ignores a pause.
    ///
    /// # Panics
    ///
    /// If nothing is left that could wake it.
    pub fn block_on<T>(&self, future: impl Future<Output = T>) -> T {
        let mut future = pin!(future);
        let waker = self.shared.tasks.main_waker();
        loop {
            if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
                return output;
            }
            while !self.main_woken.take() {
                assert!(
                    self.step(),
                    "deadlock at {:?} with seed {}: the future waits, but no task, timer, packet or disk can wake it",
                    self.now(),
                    self.seed
                );
            }
        }
    }

    /// Runs for `duration` of virtual time.
    pub fn run_for(&self, duration: Duration) {
        self.run_until(|| false, duration);
    }

    /// Runs until `condition` holds, which is checked after each step, or for `limit`. Tells whether it holds.
    pub fn run_until(&self, mut condition: impl FnMut() -> bool, limit: Duration) -> bool {
        let deadline = self.now().saturating_add(limit);
        while !condition() {
            if self.now() > deadline || !self.step_before(deadline) {
                self.advance(deadline);
                return condition();
            }
        }
        true
    }

    /// Polls one task or, if none is ready, moves the clock to the next event. False if there is neither.
    pub fn step(&self) -> bool {
        self.step_before(Duration::MAX - Duration::from_nanos(1))
    }

    fn step_before(&self, deadline: Duration) -> bool {
        if let Some(runnable) = self.shared.tasks.next() {
            self.run(runnable);
            return true;
        }
        self.shared.with_network(Network::close_abandoned);
        let next_event = self.shared.world.borrow().timeline.earliest();
        let next = next_event.into_iter().chain(self.shared.timers.earliest()).min();
        next.filter(|time| *time <= deadline).map(|time| self.advance(time)).is_some()
    }

    fn run(&self, runnable: Runnable<usize>) {
        match runnable {
            Runnable::Main => self.main_woken.set(true),
            Runnable::Task { index, owner, waker } => {
                let mut world = self.shared.world.borrow_mut();
                if let Some(deferred) = &mut world.machines[owner].paused {
                    return deferred.push(waker);
                }
                if let Some(turn) = world.machines[owner].throttle.and_then(|it| it.stopped_until(world.timeline.now)) {
                    return world.timeline.schedule(turn, Event::Turn(waker));
                }
                world.timeline.stats.polls += 1;
                drop(world);
                self.shared.tasks.poll(index, &waker);
            }
        }
        if self.polls_in_a_row.replace(self.polls_in_a_row.get() + 1) >= BUSY_POLLS {
            self.advance(self.now() + BUSY_TIME);
        }
    }

    fn advance(&self, time: Duration) {
        self.polls_in_a_row.set(0);
        self.shared.world.borrow_mut().advance(time);
        self.shared.timers.fire(self.now());
    }

    /// Sets how long bytes take from one socket to another. The default is 50 to 500 µs.
    pub fn set_network_latency(&self, latency: RangeInclusive<Duration>) {
        self.shared.world.borrow_mut().network.latency = latency;
    }

    /// Sets how long a disk operation takes. The default is 50 µs to 1 ms.
    pub fn set_disk_latency(&self, latency: RangeInclusive<Duration>) {
        self.shared.world.borrow_mut().disk_latency = latency;
    }

    /// Sets how many bytes a connection holds, in each direction, before its writer waits. The default is 256 KiB.
    pub fn set_socket_buffer(&self, bytes: usize) {
        assert!(bytes > 0, "a socket buffer holds at least one byte");
        self.shared.world.borrow_mut().network.window = bytes;
    }

    /// Adds `delay` to what `from` sends to `to`, in place of any earlier delay.
    pub fn set_link_delay(&self, from: &Host, to: &Host, delay: Duration) {
        self.shared.world.borrow_mut().network.delays.insert((from.id, to.id), delay);
    }

    /// Holds back what `from` sends to `to`. Connects in either direction time out. Nothing is lost, until the
    /// connections between the two break after two minutes.
    pub fn block(&self, from: &Host, to: &Host) {
        self.shared.with_network(|network, timeline| network.block(from.id, to.id, timeline));
    }

    /// Undoes [`Simulation::block`]. The bytes that were held arrive.
    pub fn unblock(&self, from: &Host, to: &Host) {
        self.shared.world.borrow_mut().network.blocked.remove(&(from.id, to.id));
        self.shared.with_network(Network::retransmit);
    }

    /// Unblocks every link, and takes away every extra delay.
    pub fn heal(&self) {
        let world = &mut *self.shared.world.borrow_mut();
        world.network.blocked.clear();
        world.network.delays.clear();
        world.network.retransmit(&mut world.timeline);
    }

    /// Breaks the connections between two hosts, at both ends at once. Bytes on their way are lost.
    pub fn reset_connections(&self, a: &Host, b: &Host) {
        let mut world = self.shared.world.borrow_mut();
        world.timeline.stats.connections_reset += world.network.reset_between(a.id, b.id);
    }
}

impl Drop for Simulation {
    fn drop(&mut self) {
        self.shared.tasks.cancel(|_| true);
    }
}
