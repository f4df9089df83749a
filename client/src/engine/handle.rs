//! The side of the engine that calls, producers and consumers use.

use std::future::poll_fn;
use std::marker::PhantomData;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use corelog_protocol::messages::{PartitionCall, Placement};
use corelog_protocol::{Call, ClientId, ErrorCode, Reply, Timestamp};
use tokio::sync::oneshot;

use super::connection::{Endpoint, Pending, TrafficClass};
use super::transport::unreachable;
use super::{Action, BufferPool, ConnectionId, Engine, Route, Routes, lock};
use crate::calls::Writes;
use crate::position::to_timestamp;
use crate::{ClientOptions, Error, Result};

/// The engine runs for as long as this lives.
pub(crate) struct Handle {
    engine: Engine,
    random: Mutex<fastrand::Rng>,
    pub buffers: BufferPool,
    pub timeout: Duration,
    pub password_iterations: u32,
    pub rack: Option<String>,
    pub writes: Writes,
}

impl Handle {
    pub(super) fn new(engine: Engine, options: ClientOptions, seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let writes = Writes::new(ClientId(random.u128(..)));
        let ClientOptions { timeout, password_iterations, rack, .. } = options;
        let buffers = engine.buffers();
        Self { engine, random: Mutex::new(random), buffers, timeout, password_iterations, rack, writes }
    }

    pub fn now(&self) -> Duration {
        self.engine.clock.now()
    }

    /// The deadline of a call that starts now.
    pub fn deadline(&self) -> Duration {
        self.now() + self.timeout
    }

    pub fn wall(&self) -> Timestamp {
        to_timestamp(self.engine.clock.wall())
    }

    pub fn random(&self) -> u128 {
        lock(&self.random).u128(..)
    }

    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        let mut transport = self.engine.lock();
        if !transport.stopped {
            transport.act(Action::Spawn(Box::pin(task)));
        }
    }

    pub fn timer(&self) -> Timer {
        Timer { engine: self.engine.clone(), key: None }
    }

    pub async fn sleep_until(&self, time: Duration) {
        let mut timer = self.timer();
        poll_fn(|cx| timer.poll_until(cx, time)).await;
    }

    pub fn routes<T>(&self, visit: impl FnOnce(&mut Routes) -> T) -> T {
        visit(&mut self.engine.lock().routes)
    }

    pub fn seeds_refusing(&self) -> Option<Error> {
        self.engine.lock().seeds_refusing()
    }

    /// The best guess at a partition's leader.
    pub fn leader(&self, placement: &Placement) -> Route {
        self.engine.lock().routes.leader(placement)
    }

    /// Improves the guess after a failure at `tried`.
    pub fn redirect(&self, placement: &Placement, tried: Route, error: &Error) {
        self.engine.lock().routes.redirect(placement, tried, error);
    }

    pub fn open_fetch_lane(&self) -> TrafficClass {
        TrafficClass::Fetch(self.engine.lock().next_id())
    }

    pub fn close_lane(&self, class: TrafficClass) {
        self.engine.lock().close_where(&Error::closed(), |_, endpoint| endpoint.class == class);
    }

    pub fn send_to_contact<C: Call>(&self, address: Arc<str>, call: C, deadline: Duration) -> Attempt<C> {
        self.attempt(Ok(Endpoint { address, shard: None, class: TrafficClass::Control }), call, deadline)
    }

    pub fn send_to_shard<C: Call>(&self, route: Route, class: TrafficClass, call: C, deadline: Duration) -> Attempt<C> {
        let address = self.engine.lock().routes.address(route.node);
        let endpoint = address.map(|address| Endpoint { address, shard: Some(route.shard), class }).ok_or_else(|| {
            self.engine.lock().look_up_nodes(self.now());
            unreachable(&format!("node {}", route.node), "its address is not known")
        });
        self.attempt(endpoint, call, deadline)
    }

    fn attempt<C: Call>(&self, endpoint: Result<Endpoint>, call: C, deadline: Duration) -> Attempt<C> {
        let (reply, answer) = oneshot::channel();
        let mut transport = self.engine.lock();
        let pending = Pending { unsent: Some(call.into()), reply, started: self.now(), deadline };
        let place = match endpoint {
            Ok(endpoint) => transport.send(endpoint, pending),
            Err(error) => {
                pending.fail(&error);
                None
            }
        };
        Attempt { engine: self.engine.clone(), place, answer, call: PhantomData }
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.engine.lock().act(Action::Stop);
    }
}

/// One try of one request. Dropping it forgets the request.
pub(crate) struct Attempt<C> {
    engine: Engine,
    place: Option<(ConnectionId, u64)>,
    answer: oneshot::Receiver<Result<Reply>>,
    call: PhantomData<fn() -> C>,
}

impl<C: Call> Future for Attempt<C> {
    type Output = Result<C::Reply>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let answer = ready!(Pin::new(&mut self.answer).poll(cx));
        self.place = None;
        let reply = answer.unwrap_or_else(|_| Err(Error::closed().with_unknown(true)))?;
        Poll::Ready(C::unwrap(reply).ok_or_else(mismatch))
    }
}

impl<C: PartitionCall> Attempt<C> {
    /// Exactly one outcome for each of the `parts` partitions that the request named.
    pub fn poll_outcomes(&mut self, cx: &mut Context<'_>, parts: usize) -> Poll<Vec<Result<C::Outcome>>> {
        let error = match ready!(Pin::new(self).poll(cx)) {
            Ok(outcomes) if outcomes.partitions.len() == parts => {
                return Poll::Ready(outcomes.partitions.into_iter().map(|outcome| Ok(outcome?)).collect());
            }
            Ok(_) => mismatch(),
            Err(error) => error,
        };
        Poll::Ready((0..parts).map(|_| Err(error.clone())).collect())
    }
}

impl<C> Drop for Attempt<C> {
    fn drop(&mut self) {
        if let Some((id, request)) = self.place
            && let Some(connection) = self.engine.lock().connections.get_mut(&id)
        {
            connection.pending.remove(&request);
        }
    }
}

fn mismatch() -> Error {
    let message = "the node's answer does not fit the request; upgrade the older of client and node";
    Error::coded(ErrorCode::Malformed, message).with_unknown(true)
}

/// A timer that can be set again and again.
pub(crate) struct Timer {
    engine: Engine,
    key: Option<(Duration, u64)>,
}

impl Timer {
    /// Ready once the clock has reached `time`, or the engine has stopped.
    pub fn poll_until(&mut self, cx: &Context<'_>, time: Duration) -> Poll<()> {
        let mut transport = self.engine.lock();
        if let Some(key) = self.key.take() {
            transport.timers.remove(&key);
        }
        if transport.stopped || self.engine.clock.now() >= time {
            return Poll::Ready(());
        }
        let key = (time, transport.next_id());
        transport.timers.insert(key, cx.waker().clone());
        transport.wake_by(time);
        self.key = Some(key);
        Poll::Pending
    }

    /// Has the task polled again at `time`, or at once if that has passed.
    pub fn wake_at(&mut self, cx: &Context<'_>, time: Option<Duration>) {
        if time.is_some_and(|time| self.poll_until(cx, time).is_ready()) {
            cx.waker().wake_by_ref();
        }
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        if let Some(key) = self.key {
            self.engine.lock().timers.remove(&key);
        }
    }
}
