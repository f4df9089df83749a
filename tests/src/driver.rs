//! Drives the client's engine on the simulated runtime.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::future::poll_fn;
use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use corelog_client::engine::{Action, Clock, ConnectionId, Engine};
use corelog_client::{Client, ClientOptions};
use corelog_protocol::frame::FrameReader;
use corelog_protocol::limits;
use corelog_runtime::sim::{SimIo, SimStream};
use corelog_runtime::{Doorbell, Io, Stream};

use crate::job::until;
use crate::trace::labelled;
use crate::wire::read_more;

/// As long as a kernel tries, so that the engine's own deadlines decide.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(120);

thread_local! {
    static CLOCKS: RefCell<BTreeMap<u64, SimIo>> = RefCell::default();
    static LAST_CLOCK: Cell<u64> = Cell::default();
}

/// The engine wants a clock that can move between threads. A `SimIo` cannot, so this only names one.
struct SimClock(u64);

impl SimClock {
    fn new(io: SimIo) -> Self {
        LAST_CLOCK.set(LAST_CLOCK.get() + 1);
        CLOCKS.with_borrow_mut(|clocks| clocks.insert(LAST_CLOCK.get(), io));
        Self(LAST_CLOCK.get())
    }
}

impl Clock for SimClock {
    fn now(&self) -> Duration {
        CLOCKS.with_borrow(|clocks| clocks[&self.0].now())
    }

    fn wall(&self) -> SystemTime {
        SystemTime::UNIX_EPOCH + CLOCKS.with_borrow(|clocks| clocks[&self.0].wall_clock())
    }
}

impl Drop for SimClock {
    fn drop(&mut self) {
        drop(CLOCKS.try_with(|clocks| clocks.borrow_mut().remove(&self.0)));
    }
}

/// Fails the calls that wait when the host is killed.
struct StopOnDrop(Engine);

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        self.0.stop();
    }
}

pub(crate) async fn connect(
    io: SimIo,
    label: Rc<str>,
    servers: &str,
    options: ClientOptions,
) -> corelog_client::Result<Client> {
    let (engine, connecting) = Engine::new(servers, options, Arc::new(SimClock::new(io.clone())), io.random())?;
    io.spawn(labelled(label.clone(), pump(io.clone(), label, StopOnDrop(engine))));
    connecting.await
}

async fn pump(io: SimIo, label: Rc<str>, guard: StopOnDrop) {
    let engine = &guard.0;
    let mut connections = BTreeMap::<_, Doorbell>::new();
    let mut alarm = None;
    loop {
        let next = poll_fn(|cx| engine.poll_action(cx));
        let action = match alarm {
            Some(time) => until(io.sleep_until(time), next).await,
            None => Some(next.await),
        };
        match action {
            None => {
                alarm = None;
                engine.handle_timeout();
            }
            Some(Action::Connect { id, address }) => {
                let (closed, exchange) = (Doorbell::new(), serve(io.clone(), engine.clone(), id, address));
                connections.insert(id, closed.clone());
                io.spawn(labelled(label.clone(), async move {
                    until(closed.wait(), exchange).await;
                }));
            }
            Some(Action::Close(id)) => connections.remove(&id).iter().for_each(Doorbell::ring),
            Some(Action::Spawn(task)) => io.spawn(labelled(label.clone(), task)),
            Some(Action::WakeAt(time)) => alarm = Some(time),
            Some(Action::Stop) => return connections.values().for_each(Doorbell::ring),
        }
    }
}

async fn serve(io: SimIo, engine: Engine, id: ConnectionId, address: Arc<str>) {
    let exchange = async {
        let socket = io.connect(&address, CONNECT_TIMEOUT).await?;
        engine.handle_connected(id);
        let received = until(transmit(&engine, id, &socket), receive(&engine, id, &socket)).await;
        received.unwrap_or_else(|| Err(io::ErrorKind::BrokenPipe.into()))
    };
    if let Err(error) = exchange.await {
        engine.handle_closed(id, &error.to_string());
    }
}

async fn receive(engine: &Engine, id: ConnectionId, socket: &SimStream) -> io::Result<()> {
    let mut frames = FrameReader::new(limits::FRAME_BYTES);
    loop {
        read_more(socket, &mut frames).await?;
        while let Some(frame) = frames.next_frame().expect("a node sends only frames") {
            engine.handle_frame(id, frame);
        }
        if frames.is_mid_frame() {
            engine.handle_progress(id);
        }
    }
}

/// Returns when a write fails.
async fn transmit(engine: &Engine, id: ConnectionId, socket: &SimStream) {
    let mut chunks = Vec::new();
    loop {
        poll_fn(|cx| engine.poll_transmit(id, cx, &mut chunks)).await;
        let (Ok(()), emptied) = socket.write_all(chunks).await else { return };
        chunks = emptied;
    }
}
