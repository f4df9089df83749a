//! The bytes of a Kafka connection, before its login and after it: through the guard, the codec and every handler.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::future::ready;
use std::ops::Range;
use std::pin::pin;
use std::rc::Rc;
use std::task::{self, Poll, Waker};
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use corelog_kafka::{
    Authenticator, Broker, ConnectionError, Context, Frames, PartitionWatch, Pending, Reservation, SaslStep, Session,
    Settings, Socket,
};
use corelog_metadata::{Command, Metadata, Plan, View};
use corelog_protocol::batch::{BatchBuilder, Compression, seal};
use corelog_protocol::credentials::Mechanism;
use corelog_protocol::frame::{self, FrameReader};
use corelog_protocol::messages::{CreateTopic, LoginStep, Retention, WriteId};
use corelog_protocol::{
    ClientId, ConsensusGroupId, ErrorCode, NodeId, Offset, Operation, Principal, Reply, Request, Revision, Secret,
    ServerError, Timestamp, UserId,
};

use crate::peer_messages::bootstrap;

const TOPIC: &str = "orders";
const NODE: NodeId = NodeId(1);
/// What the guard lets a request weigh.
const HEAVIEST: usize = 97 << 20;

thread_local! {
    static VIEW: Rc<View> = Rc::new(view());
}

/// Sends its input in pieces of one size, and keeps what it is told.
struct Client<'a> {
    input: Cell<&'a [u8]>,
    piece: usize,
    told: RefCell<Vec<u8>>,
}

/// Has one topic, and refuses every call. Its time passes only in sleeps.
#[derive(Default)]
struct Refuser(Rc<Cell<Duration>>);

/// Lets a fetch session wait on that time for partitions that never change, and gives it 4 KiB.
#[derive(Default)]
struct Quiet(Rc<Cell<Duration>>);

/// Lets in whoever gets as far as a password, or the end of SCRAM.
struct Anyone;

pub(crate) fn check(input: &[u8]) -> bool {
    let stranger = Client::new(input, 7);
    _ = finish(corelog_kafka::log_in(&stranger, &mut Frames::default(), &mut Anyone));
    stranger.replies();

    let (replies, end) = serve_connection(input, usize::MAX);
    assert_eq!(serve_connection(input, 5), (replies, end.clone()), "the outcome depends on how the bytes are split");
    assert!(!matches!(end, Err(ConnectionError::Unencodable(_))), "{end:?}");
    replies > 0 || matches!(end, Err(ConnectionError::Unacknowledged(_)))
}

pub(crate) fn seeds() -> Vec<Vec<u8>> {
    let mut builder = BatchBuilder::with_capacity(0);
    builder.push(Timestamp(0), None, Some(b"paid"), &[]);
    let mut batch = builder.finish(Compression::None);
    seal(&mut batch, None);
    let mut seeds = corelog_kafka::sample_requests(TOPIC, &batch);
    for (mechanism, message) in [("PLAIN", "\0ada\0password"), ("SCRAM-SHA-512", "n,,n=ada,r=nonce")] {
        let frames = corelog_kafka::sample_requests(mechanism, message.as_bytes());
        // SaslHandshake and SaslAuthenticate, in version 1.
        let [handshake, step] = [17, 36].map(|key| frames.iter().find(|frame| frame[4..8] == [0, key, 0, 1]));
        seeds.push([handshake, step, step].into_iter().flatten().flatten().copied().collect());
    }
    seeds
}

fn serve_connection(input: &[u8], piece: usize) -> (usize, Result<(), ConnectionError>) {
    let client = Client::new(input, piece);
    let settings = Settings { node: NODE, create_topics: true, topic_defaults: Default::default() };
    let cx = Context::new(Box::new(Refuser::default()), settings, UserId::NODE);
    let end =
        finish(corelog_kafka::serve_connection(&client, &mut Frames::default(), &cx, &Session::default())).map(drop);
    (client.replies(), end)
}

/// Nothing here waits for anything outside the future.
fn finish<T>(future: impl Future<Output = T>) -> T {
    let (mut future, mut task) = (pin!(future), task::Context::from_waker(Waker::noop()));
    let polls = (0..1_000_000).map(|_| future.as_mut().poll(&mut task));
    let outcome = { polls }.find_map(|poll| if let Poll::Ready(outcome) = poll { Some(outcome) } else { None });
    outcome.expect("the connection ends with its input")
}

fn view() -> View {
    let mut metadata = Metadata::found(&bootstrap());
    let (write, name) = (WriteId { client: ClientId(1), number: 1 }, TOPIC.parse().expect("it is a name"));
    let create = CreateTopic { write, name, partitions: 2, replicas: None, retention: Retention::default() };
    let Ok(Plan::Log(request)) = metadata.plan(UserId::NODE, create.into(), NODE) else { panic!("it has a place") };
    let created = metadata.apply(Revision(1), Command { principal: Principal::NODE, request }, &mut Vec::new());
    created.expect("the topic is new");
    metadata.view().clone()
}

impl<'a> Client<'a> {
    fn new(input: &'a [u8], piece: usize) -> Self {
        Self { input: Cell::new(input), piece, told: RefCell::default() }
    }

    /// Counts what it was told, which must be whole frames. A native client's hello is refused in its own protocol.
    fn replies(&self) -> usize {
        let (mut told, mut count) = (Bytes::from(self.told.take()), 0);
        while told.has_remaining() {
            if count == 0 && told[0] == frame::VERSION {
                let mut native = FrameReader::new(told.len());
                native.push(&told);
                assert!(matches!(native.next_frame(), Ok(Some(_))) && !native.is_mid_frame());
                break;
            }
            let length = told.get_u32();
            told.advance(length as usize);
            count += 1;
        }
        count
    }
}

impl Socket for Client<'_> {
    type Held = ();

    async fn allowance(&self, _: usize) -> usize {
        0
    }

    async fn read(&self, mut buffer: BytesMut, limit: usize) -> Option<BytesMut> {
        assert!((1..=buffer.capacity() - buffer.len()).contains(&limit), "a read has room");
        assert!(limit <= 4 * buffer.len() + (4 << 10), "memory follows the bytes that arrive");
        let (piece, rest) = self.input.get().split_at(limit.min(self.piece).min(self.input.get().len()));
        self.input.set(rest);
        buffer.extend_from_slice(piece);
        (!piece.is_empty()).then_some(buffer)
    }

    async fn write(&self, chunks: Vec<Bytes>) -> bool {
        self.told.borrow_mut().extend(chunks.concat());
        true
    }

    async fn hold(&self, bytes: usize) {
        assert!(bytes <= HEAVIEST);
    }
}

impl Broker for Refuser {
    fn call(&self, _: Request) -> Pending<Result<Reply, ServerError>> {
        Box::pin(ready(Err(ServerError::new(ErrorCode::Denied, "no"))))
    }

    fn call_leaders(&self, request: Request, _: Duration) -> Pending<(Reply, Vec<NodeId>)> {
        let (nodes, refused) = (vec![NODE; request.groups().len()], Err(ServerError::new(ErrorCode::Denied, "no")));
        let reply = Reply::gather(request.operation(), &nodes, [(NODE, refused)].into()).expect("it names partitions");
        Box::pin(ready((reply, nodes)))
    }

    fn throttle_time(&self, _: Operation) -> Duration {
        Duration::ZERO
    }

    fn audit_denial(&self, _: Operation, _: String) {}

    fn watch(&self) -> Box<dyn PartitionWatch> {
        Box::new(Quiet(self.0.clone()))
    }

    fn reserve(&self, _: UserId) -> Box<dyn Reservation> {
        Box::new(Quiet::default())
    }

    fn view(&self) -> Rc<View> {
        VIEW.with(Rc::clone)
    }

    fn is_alive(&self, _: NodeId) -> bool {
        true
    }

    fn leadership(&self, _: corelog_protocol::ConsensusGroupId) -> Option<corelog_kafka::Leadership> {
        None
    }

    fn is_offline(&self, _: &corelog_metadata::Partition) -> bool {
        true
    }

    fn is_well_connected(&self, _: NodeId) -> bool {
        true
    }

    fn client_address(&self) -> Option<std::net::IpAddr> {
        None
    }

    fn now(&self) -> Duration {
        self.0.get()
    }

    fn sleep_until(&self, deadline: Duration) -> Pending<()> {
        self.0.set(deadline);
        // The other half of the connection gets its turn, as it would during any real wait.
        let mut has_waited = false;
        Box::pin(std::future::poll_fn(move |_| {
            if std::mem::replace(&mut has_waited, true) { Poll::Ready(()) } else { Poll::Pending }
        }))
    }

    fn random(&self) -> u64 {
        7
    }
}

impl PartitionWatch for Quiet {
    fn sync(&self) -> Pending<()> {
        Box::pin(ready(()))
    }

    fn add(&mut self, _: Vec<(ConsensusGroupId, Range<Offset>)>) {}

    fn remove(&mut self, _: Vec<ConsensusGroupId>) {}

    fn take_changed(&mut self) -> BTreeSet<ConsensusGroupId> {
        BTreeSet::new()
    }

    fn wait(&self, deadline: Duration) -> Pending<()> {
        self.0.set(deadline);
        Box::pin(ready(()))
    }
}

impl Reservation for Quiet {
    fn resize(&mut self, bytes: usize) -> bool {
        bytes <= 4 << 10
    }
}

impl Authenticator for Anyone {
    type Identity = ();

    async fn scram(&mut self, _: Mechanism, step: LoginStep) -> Result<SaslStep<()>, ServerError> {
        Ok(SaslStep { message: "go on".into(), identity: matches!(step, LoginStep::ScramFinal(_)).then_some(()) })
    }

    async fn plain(&mut self, _: &str, _: Secret) -> Result<(), ServerError> {
        Ok(())
    }

    fn begin_session(&mut self, (): &()) -> Result<Option<Duration>, ServerError> {
        Ok(Some(Duration::MAX))
    }
}
