//! What a handler knows of its connection, and how it asks the node.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use corelog_metadata::{Need, Node, Resource, Topic, View};
use corelog_protocol::limits::NAME_LENGTH;
use corelog_protocol::messages::WriteId;
use corelog_protocol::{
    Call, ClientId, DEFAULT_STREAM, ErrorCode, NodeId, Operation, QualifiedName, Right, ServerError, TopicId, UserId,
};
use kafka_protocol::messages::BrokerId;
use kafka_protocol::protocol::StrBytes;
use uuid::Uuid;

use crate::consumer_groups::Withholding;
use crate::fetch_state::FetchState;
use crate::names::{broker_id, host_and_port, text};
use crate::produce::Resumption;
use crate::request::Library;
use crate::{Broker, TopicDefaults};

/// How long a request is retried. It outlasts an election, and stays well below any client's own timeout.
pub(crate) const RETRY_TIMEOUT: Duration = Duration::from_secs(5);
/// The pause before a retry.
const RETRY_PAUSE: Duration = Duration::from_millis(50);

/// How the node's Kafka port is set up.
#[derive(Clone, Copy, Debug)]
pub struct Settings {
    /// The node.
    pub node: NodeId,
    /// Whether a Metadata request may create the topics that it names.
    pub create_topics: bool,
    /// What a new topic gets where its client leaves that open.
    pub topic_defaults: TopicDefaults,
}

/// Where Kafka clients reach a node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Endpoint {
    pub id: BrokerId,
    /// Its name or address.
    pub host: StrBytes,
    pub port: i32,
    pub rack: Option<StrBytes>,
}

impl Endpoint {
    /// `None` if the node has no Kafka port.
    pub fn of(Node { registration: node, .. }: &Node) -> Option<Self> {
        let (host, port) = host_and_port(node.kafka_address.as_ref()?)?;
        Some(Self { id: broker_id(node.id), host, port: port.into(), rack: node.rack.as_deref().map(text) })
    }
}

/// One connection, after its login.
pub struct Context {
    pub(crate) broker: Box<dyn Broker>,
    pub(crate) settings: Settings,
    pub(crate) user: UserId,
    pub(crate) fetches: FetchState,
    client: ClientId,
    writes: Cell<u64>,
    pub(crate) client_id: RefCell<StrBytes>,
    pub(crate) library: Cell<Option<Library>>,
    pub(crate) withholding: Cell<Option<Withholding>>,
    /// When a request for offsets last found no leader in a partition that could have had one.
    pub(crate) missed_leader: Cell<Option<Duration>>,
    pub(crate) resumption: RefCell<Resumption>,
}

impl Context {
    /// The context of a connection of `user`.
    pub fn new(broker: Box<dyn Broker>, settings: Settings, user: UserId) -> Self {
        let client = ClientId(u128::from(broker.random()) << 64 | u128::from(broker.random()));
        let (writes, client_id, library, withholding, missed_leader, resumption) = Default::default();
        let fetches = FetchState::new(broker.reserve(user));
        Self {
            broker,
            settings,
            user,
            fetches,
            client,
            writes,
            client_id,
            library,
            withholding,
            missed_leader,
            resumption,
        }
    }

    /// Makes one attempt at a request, which is queued at once. A request of the partition plane stays on this node.
    pub(crate) fn call<C: Call>(&self, call: C) -> impl Future<Output = Result<C::Reply, ServerError>> + use<C> {
        let pending = self.broker.call(call.into());
        async {
            let text = "the node answered another operation; run the same release on every node";
            C::unwrap(pending.await?).ok_or_else(|| ServerError::new(ErrorCode::Malformed, text))
        }
    }

    /// Repeats a request for a few seconds, while its error may pass.
    pub(crate) async fn call_with_retry<C: Call + Clone>(&self, call: C) -> Result<C::Reply, ServerError> {
        self.call_until(call, self.now() + RETRY_TIMEOUT).await
    }

    /// The same until a deadline.
    pub(crate) async fn call_until<C: Call + Clone>(
        &self,
        call: C,
        deadline: Duration,
    ) -> Result<C::Reply, ServerError> {
        self.call_while(call, deadline, || Ok(())).await
    }

    /// The same, but gives up as soon as `check` fails.
    pub(crate) async fn call_while<C: Call + Clone>(
        &self,
        call: C,
        deadline: Duration,
        check: impl Fn() -> Result<(), ServerError>,
    ) -> Result<C::Reply, ServerError> {
        loop {
            check()?;
            match self.call(call.clone()).await {
                Err(error) if error.code.is_retriable() && self.now() < deadline => self.sleep(RETRY_PAUSE).await,
                answer => return answer,
            }
        }
    }

    /// Names a new metadata write.
    pub(crate) fn write_id(&self) -> WriteId {
        self.writes.set(self.writes.get() + 1);
        WriteId { client: self.client, number: self.writes.get() }
    }

    /// Whether the connection's user has a permission.
    pub(crate) fn may(&self, need: Need, resource: Resource) -> bool {
        self.view().access.allows(self.user, need, resource)
    }

    /// For the reply to a produce or a fetch. As in KIP-219, it is the wait that lies ahead, so a client that pauses
    /// for that long is not delayed again.
    pub(crate) fn throttle_ms(&self, operation: Operation) -> i32 {
        self.broker.throttle_time(operation).as_nanos().div_ceil(1_000_000).try_into().unwrap_or(i32::MAX)
    }

    /// The one stream that the connection sees.
    pub(crate) fn stream(&self) -> String {
        self.view().access.user(self.user).map_or(DEFAULT_STREAM, |user| &user.home).to_owned()
    }

    /// The full name of a topic or a group. It is not checked.
    pub(crate) fn qualify(&self, name: &str) -> QualifiedName {
        QualifiedName { stream: self.stream(), name: name.to_owned() }
    }

    /// The committed metadata. It holds what the user may not see, too.
    pub(crate) fn view(&self) -> Rc<View> {
        self.broker.view()
    }

    /// The topic of this name. A user who may not see it does not learn whether it exists.
    pub(crate) fn topic(&self, name: &str) -> Result<Arc<Topic>, ServerError> {
        self.topic_for(Right::Describe, name)
    }

    /// The same for a user who holds `right` on it, which need not include seeing it.
    pub(crate) fn topic_for(&self, right: Right, name: &str) -> Result<Arc<Topic>, ServerError> {
        let (view, name) = (self.view(), self.qualify(name));
        name.check()?;
        self.check_right(right, &name)?;
        view.topic_named(&name).cloned()
    }

    /// The topic with this id, if it is in the connection's stream.
    pub(crate) fn topic_by_id(&self, id: Uuid) -> Result<Arc<Topic>, ServerError> {
        let view = self.view();
        let Some(topic) = view.topic(TopicId(id.as_u128())).filter(|topic| topic.name.stream == self.stream()) else {
            let text = format!("no topic has the id {id}; look the topic up by its name again");
            return Err(ServerError::new(ErrorCode::TopicNotFound, text));
        };
        self.check_right(Right::Describe, &topic.name).map(|()| topic.clone())
    }

    /// The topics of the connection's stream that its user may see, the oldest first.
    pub(crate) fn topics(&self) -> Vec<Arc<Topic>> {
        let (view, stream) = (self.view(), self.stream());
        let is_seen =
            |topic: &&Arc<Topic>| topic.name.stream == stream && self.may(Need::Any, Resource::Topic(&topic.name));
        view.topics().filter(is_seen).cloned().collect()
    }

    /// The node that the connection has come to.
    pub(crate) fn node(&self) -> NodeId {
        self.settings.node
    }

    /// The live nodes that have a Kafka port, by id.
    pub(crate) fn brokers(&self) -> Vec<Endpoint> {
        let view = self.view();
        view.nodes().filter(|node| self.broker.is_alive(node.registration.id)).filter_map(Endpoint::of).collect()
    }

    /// What the client calls itself in the request that is being served.
    pub(crate) fn client_id(&self) -> String {
        let id = self.client_id.borrow();
        id[..id.floor_char_boundary(NAME_LENGTH)].to_owned()
    }

    /// Monotonic time.
    pub(crate) fn now(&self) -> Duration {
        self.broker.now()
    }

    /// Lets time pass.
    pub(crate) async fn sleep(&self, time: Duration) {
        self.broker.sleep_until(self.now() + time).await;
    }

    fn check_right(&self, right: Right, topic: &QualifiedName) -> Result<(), ServerError> {
        let text = "the user has no permission on that topic; ask a manager of the cluster for one";
        let is_allowed = self.may(Need::Right(right), Resource::Topic(topic));
        if is_allowed { Ok(()) } else { Err(ServerError::new(ErrorCode::Denied, text)) }
    }
}
