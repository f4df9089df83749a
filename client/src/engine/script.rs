//! A driver for tests, in which the test plays the nodes frame by frame.
//!
//! Tasks are polled only when they are woken, and time moves only when the test moves it. The script itself answers
//! handshakes, pings and the lookups of the one topic, `orders`, whose partitions all prefer node 1.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use corelog_protocol::frame::{FrameReader, FrameWriter, VERSION};
use corelog_protocol::messages::*;
use corelog_protocol::*;

use super::{Action, Clock, ConnectionId, Engine, Task, lock};
use crate::{Client, ClientOptions, Error, ErrorKind, Result};

#[derive(Default)]
struct ManualClock(Mutex<Duration>);

impl Clock for ManualClock {
    fn now(&self) -> Duration {
        *lock(&self.0)
    }

    fn wall(&self) -> SystemTime {
        SystemTime::UNIX_EPOCH + self.now()
    }
}

struct Woken(AtomicBool);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Ordering::Relaxed);
    }
}

/// A request that has reached a node.
pub struct SeenRequest<C> {
    pub node: u32,
    pub seen: Revision,
    pub call: C,
    connection: ConnectionId,
    id: u64,
}

/// The result of a future that the script runs.
pub struct Started<T>(Arc<Mutex<Option<T>>>);

impl<T> Started<T> {
    pub fn is_done(&self) -> bool {
        lock(&self.0).is_some()
    }

    #[track_caller]
    pub fn result(self) -> T {
        lock(&self.0).take().expect("the future is still waiting")
    }
}

pub struct Script {
    pub partitions: u32,
    pub topic: TopicId,
    /// The revision of the answers, which is also that of the topic's last change.
    pub revision: Revision,
    /// Nodes that take connections and say nothing.
    pub frozen: BTreeSet<u32>,
    /// Nodes that refuse connections.
    pub dead: BTreeSet<u32>,
    /// Whether the nodes ask for a login, which is then the test's to answer.
    pub needs_login: bool,
    /// The operations that the script has answered by itself.
    pub routine: Vec<Operation>,
    engine: Engine,
    clock: Arc<ManualClock>,
    timer: Option<Duration>,
    tasks: Vec<(Arc<Woken>, Task)>,
    sockets: BTreeMap<ConnectionId, u32>,
    asked: Vec<SeenRequest<Request>>,
}

impl Script {
    pub fn new(partitions: u32) -> (Self, Client) {
        let (mut script, connecting) = Self::unconnected(partitions);
        let client = script.finish(connecting).unwrap();
        (script, client)
    }

    pub fn unconnected(partitions: u32) -> (Self, Task<Result<Client>>) {
        Self::with_options(partitions, ClientOptions::default())
    }

    pub fn with_options(partitions: u32, options: ClientOptions) -> (Self, Task<Result<Client>>) {
        let clock = Arc::new(ManualClock::default());
        let (engine, connecting) = Engine::new("node:1,node:2", options, clock.clone(), 7).unwrap();
        let (frozen, dead, routine, sockets, tasks, asked) = Default::default();
        let (topic, revision) = (TopicId(1), Revision(1));
        let script = Self {
            partitions,
            topic,
            revision,
            frozen,
            dead,
            needs_login: false,
            routine,
            engine,
            clock,
            timer: None,
            tasks,
            sockets,
            asked,
        };
        (script, connecting)
    }

    pub fn placement(partition: u32) -> Placement {
        let replicas = vec![NodeId(1), NodeId(2), NodeId(3)];
        Placement { group: ConsensusGroupId(100 + u64::from(partition)), slot: Slot(partition), replicas, moving: None }
    }

    pub fn start<T: Send + 'static>(&mut self, future: impl Future<Output = T> + Send + 'static) -> Started<T> {
        let slot = Arc::new(Mutex::new(None));
        let started = Started(slot.clone());
        self.spawn(Box::pin(async move {
            let result = future.await;
            *lock(&slot) = Some(result);
        }));
        self.settle();
        started
    }

    /// Runs a future that needs nothing from the test.
    #[track_caller]
    pub fn finish<T>(&mut self, future: impl Future<Output = T>) -> T {
        self.try_finish(future).expect("the future is still waiting")
    }

    /// Runs a future as far as it gets by itself, and drops it.
    pub fn try_finish<T>(&mut self, future: impl Future<Output = T>) -> Option<T> {
        let woken = Arc::new(Woken(true.into()));
        let mut future = std::pin::pin!(future);
        while woken.0.swap(false, Ordering::Relaxed) {
            let polled = future.as_mut().poll(&mut Context::from_waker(&woken.clone().into()));
            self.settle();
            if let Poll::Ready(result) = polled {
                return Some(result);
            }
        }
        None
    }

    pub fn wait_ms(&mut self, millis: u64) {
        let until = self.clock.now() + Duration::from_millis(millis);
        while let Some(time) = self.timer.take_if(|time| *time <= until) {
            *lock(&self.clock.0) = time;
            self.engine.handle_timeout();
            self.settle();
        }
        *lock(&self.clock.0) = until;
    }

    /// Lets time pass with the client's process stopped, so that it meets its timer before its sockets.
    pub fn suspend_ms(&mut self, millis: u64) {
        *lock(&self.clock.0) += Duration::from_millis(millis);
        self.timer = None;
        self.engine.handle_timeout();
        self.settle();
    }

    pub fn has(&self, operation: Operation) -> bool {
        self.asked.iter().any(|asked| asked.call.operation() == operation)
    }

    /// Takes the oldest request of an operation. [`take!`] is the short way to call it.
    #[track_caller]
    pub fn take<C: Call>(&mut self, unwrap: fn(Request) -> Option<C>) -> SeenRequest<C> {
        let SeenRequest { node, seen, call, connection, id } = self.take_oldest(C::OPERATION);
        SeenRequest { node, seen, call: unwrap(call).unwrap(), connection, id }
    }

    /// Forgets the requests of an operation, which stay unanswered.
    pub fn ignore(&mut self, operation: Operation) {
        self.asked.retain(|asked| asked.call.operation() != operation);
    }

    pub fn answer<C: Call>(&mut self, asked: &SeenRequest<C>, reply: C::Reply) {
        self.deliver(asked, C::OPERATION, Ok(C::wrap(reply)));
        self.settle();
    }

    /// Refuses the oldest request of an operation.
    #[track_caller]
    pub fn refuse(&mut self, operation: Operation, code: ErrorCode) {
        let asked = self.take_oldest(operation);
        self.deliver(&asked, operation, Err(refusal(code)));
        self.settle();
    }

    /// Gives every partition of a request the same outcome.
    pub fn answer_each<C>(&mut self, asked: &SeenRequest<C>, outcome: Result<C::Outcome, ServerError>)
    where
        C: PartitionCall<Outcome: Clone>,
    {
        self.answer(asked, Outcomes { partitions: vec![outcome; asked.call.parts().len()] });
    }

    /// Breaks the connection that a request came on.
    pub fn cut<C>(&mut self, asked: &SeenRequest<C>) {
        self.engine.handle_closed(asked.connection, "connection reset");
        self.settle();
    }

    /// Ends the connection that a request came on as a node does: with an error that answers no request.
    pub fn dismiss<C>(&mut self, asked: &SeenRequest<C>, code: ErrorCode) {
        let unasked = SeenRequest { node: asked.node, seen: asked.seen, call: (), connection: asked.connection, id: 0 };
        self.deliver(&unasked, Operation::Hello, Err(refusal(code)));
        self.settle();
    }

    /// Reports that TLS has failed on the connection that a request came on.
    pub fn distrust<C>(&mut self, asked: &SeenRequest<C>) {
        self.engine.handle_refused(asked.connection, &Error::new(ErrorKind::Tls, format!("node {}", asked.node)));
        self.settle();
    }

    #[track_caller]
    fn take_oldest(&mut self, operation: Operation) -> SeenRequest<Request> {
        let index = self.asked.iter().position(|asked| asked.call.operation() == operation);
        let Some(index) = index else { panic!("no {operation:?} was sent") };
        self.asked.remove(index)
    }

    fn spawn(&mut self, task: Task) {
        self.tasks.push((Arc::new(Woken(true.into())), task));
    }

    fn settle(&mut self) {
        for _ in 0..10_000 {
            if !(self.run_tasks() | self.run_actions() | self.run_sockets()) {
                return;
            }
        }
        panic!("the client spins");
    }

    fn run_tasks(&mut self) -> bool {
        let mut ran = false;
        self.tasks.retain_mut(|(woken, task)| {
            let due = woken.0.swap(false, Ordering::Relaxed);
            ran |= due;
            !due || task.as_mut().poll(&mut Context::from_waker(&woken.clone().into())).is_pending()
        });
        ran
    }

    fn run_actions(&mut self) -> bool {
        let Poll::Ready(action) = self.engine.poll_action(&mut Context::from_waker(Waker::noop())) else {
            return false;
        };
        match action {
            Action::Connect { id, address } => {
                let node = address.strip_prefix("node:").unwrap().parse().unwrap();
                self.sockets.insert(id, node);
                if self.dead.contains(&node) {
                    self.engine.handle_closed(id, "connection refused");
                } else {
                    self.engine.handle_connected(id);
                }
            }
            Action::Close(id) => {
                self.sockets.remove(&id);
                self.asked.retain(|asked| asked.connection != id);
            }
            Action::Spawn(task) => self.spawn(task),
            Action::WakeAt(time) => self.timer = Some(time),
            Action::Stop => self.engine.stop(),
        }
        true
    }

    fn run_sockets(&mut self) -> bool {
        let mut ran = false;
        for (connection, node) in self.sockets.clone() {
            let (mut chunks, mut cx) = (Vec::new(), Context::from_waker(Waker::noop()));
            if self.frozen.contains(&node) || self.engine.poll_transmit(connection, &mut cx, &mut chunks).is_pending() {
                continue;
            }
            ran = true;
            let mut frames = reader_of(&chunks);
            while let Some(frame) = frames.next_frame().unwrap() {
                let (id, seen) = (frame.header.request, frame.header.revision);
                let asked = SeenRequest { node, seen, call: Request::read(frame).unwrap(), connection, id };
                match self.routine_reply(&asked) {
                    Some(reply) => {
                        self.routine.push(reply.operation());
                        self.deliver(&asked, reply.operation(), Ok(reply));
                    }
                    None => self.asked.push(asked),
                }
            }
        }
        ran
    }

    fn routine_reply(&self, asked: &SeenRequest<Request>) -> Option<Reply> {
        let node = |id| NodeDescription {
            id: NodeId(id),
            address: format!("node:{id}"),
            shards: 1,
            kafka_address: None,
            rack: None,
            replicas: 0,
            state: corelog_protocol::messages::NodeState::Active,
        };
        let (nodes, partitions) = ((1..=3).map(node).collect(), self.partitions);
        Some(match &asked.call {
            Request::Hello(_) => {
                let (cluster, node) = (ClusterId(1), NodeId(asked.node));
                Hello::wrap(Welcome {
                    version: VERSION,
                    cluster,
                    node,
                    shard: ShardId(0),
                    shards: 1,
                    needs_login: self.needs_login,
                })
            }
            Request::DescribeShard(_) => DescribeShard::wrap(ShardReport {
                replicas: 0,
                leaders: 1,
                under_replicated: 0,
                forwarded: 0,
                slow: false,
            }),
            Request::DescribeCluster(_) => {
                let partitions = partitions.into();
                DescribeCluster::wrap(ClusterDescription { metadata_leader: NodeId(1), nodes, partitions, moving: 0 })
            }
            Request::DescribeTopic(call) => DescribeTopic::wrap(TopicDescription {
                summary: TopicSummary {
                    id: self.topic,
                    name: call.name.clone(),
                    partitions,
                    replicas: 3,
                    retention: Default::default(),
                },
                changed: self.revision,
                partitions: (call.known != self.revision).then(|| (0..partitions).map(Self::placement).collect()),
                nodes,
            }),
            Request::AllocateProducer(_) => AllocateProducer::wrap(ProducerAllocated { id: ProducerId(9) }),
            _ => return None,
        })
    }

    fn deliver<C>(&self, asked: &SeenRequest<C>, operation: Operation, answer: Result<Reply, ServerError>) {
        let (mut writer, mut chunks) = (FrameWriter::default(), Vec::new());
        Reply::write(answer, operation as u16, asked.id, self.revision, &mut writer);
        writer.take(&mut chunks);
        self.engine.handle_frame(asked.connection, reader_of(&chunks).next_frame().unwrap().unwrap());
    }
}

fn reader_of(chunks: &[Bytes]) -> FrameReader {
    let mut frames = FrameReader::new(limits::FRAME_BYTES);
    chunks.iter().for_each(|chunk| frames.push(chunk));
    frames
}

pub fn refusal(code: ErrorCode) -> ServerError {
    ServerError::new(code, format!("the node says {code:?}"))
}

/// A follower's answer that names the leader.
pub fn led_by(node: u32) -> ServerError {
    let mut error = refusal(ErrorCode::NotLeader);
    error.leader = Some(LeaderHint { node: NodeId(node), shard: ShardId(0), address: format!("node:{node}") }.into());
    error
}

/// Takes the oldest request of the named operation from a script.
macro_rules! take {
    ($script:expr, $operation:ident) => {
        $script.take(|request| match request {
            corelog_protocol::Request::$operation(call) => Some(call),
            _ => None,
        })
    };
}
pub(crate) use take;
