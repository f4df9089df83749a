//! The applications of a run. They tell the model all that they hear.

mod admin;
mod bounds;
mod former_owner;
mod kafka;
mod member;
mod operator;
mod producer;
mod reader;
mod table;

use std::rc::Rc;
use std::time::Duration;

use corelog_client::{Client, ClientOptions, Credentials};
use corelog_protocol::{ErrorCode, ROOT_USER};
use corelog_runtime::Io;
use fastrand::Rng;

pub(super) use self::kafka::{GroupProtocol, drain_kafka_group};
pub(super) use self::member::drain_group;
pub(super) use self::producer::produce_one;
pub(super) use self::reader::read_to_end;
use self::table::TableRole;
pub(super) use self::table::{TABLE, keys, read_table};
use super::faults::Fault;
use super::plan::{pick, span};
use super::run_state::RunState;
use crate::{Application, Job, Wire, World, millis, password_of, sleep, within};

/// The topic that consumer groups read. It grows, and is never deleted.
pub(super) const LASTING: &str = "lasting";
/// The topic that is deleted and created again.
const PASSING: &str = "passing";
/// The topic that keeps its first record for ever, and gets no other until progress is checked.
pub(super) const QUIET: &str = "quiet";
pub(super) const GROUP: &str = "workers";

/// The timeout of a client that outlasts every fault.
pub(super) const PATIENT: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    Producer(&'static str),
    Reader(&'static str),
    Member,
    Admin,
    FormerOwner,
    OffsetWatcher,
    BoundsWatcher,
    Operator,
    KafkaProducer,
    KafkaMember(GroupProtocol),
    Table(TableRole),
}

/// An application, and what it does.
pub(super) struct ActorHandle {
    pub app: Application,
    pub role: Role,
    job: Job<()>,
}

/// What a task of the workload works with.
pub(super) struct Actor {
    run_state: Rc<RunState>,
    app: Application,
    rng: Rng,
    /// The node whose rack its clients are in. Half of the applications name none.
    near: Option<u32>,
}

/// Creates the first topics, and starts the applications.
pub(super) fn start(world: &World, run_state: &Rc<RunState>, rng: &mut Rng) -> Vec<ActorHandle> {
    let mut actor = Actor::new(run_state, world.add_application(), rng);
    world.run(async {
        let client = actor.connect(PATIENT).await;
        for topic in [LASTING, QUIET] {
            admin::create(&mut actor, &client, topic).await;
        }
        if let Some(plan) = &run_state.plan.table {
            table::create(&mut actor, &client, plan).await;
        }
        // So that a run whose faults leave no quiet moment has something to lose, too.
        for topic in [LASTING, QUIET] {
            produce_one(&actor, &client, topic, 0).await.expect("a healthy cluster stores a record");
        }
    });
    let mut roles = vec![Role::Producer(LASTING)];
    let optional: [&[Role]; 8] = [
        &[Role::Producer(LASTING)],
        &[Role::Reader(LASTING)],
        &[Role::Admin],
        &[Role::Producer(PASSING), Role::Reader(PASSING), Role::Admin],
        &[Role::Member, Role::Member, Role::OffsetWatcher],
        &[Role::Member],
        &[Role::FormerOwner],
        &[Role::BoundsWatcher],
    ];
    for role in optional.into_iter().filter(|_| rng.bool()).flatten() {
        if *role != Role::Admin || !roles.contains(role) {
            roles.push(*role);
        }
    }
    if run_state.plan.table.is_some() {
        use TableRole::*;
        let optional = [Writer, Reader, Looker, Follower, Admin].into_iter().filter(|_| rng.bool());
        roles.extend(optional.chain([Writer]).map(Role::Table));
    }
    if run_state.plan.kafka_producer {
        roles.push(Role::KafkaProducer);
    }
    for protocol in &run_state.plan.kafka_groups {
        roles.extend(vec![Role::KafkaMember(*protocol); rng.usize(2..=3)]);
    }
    if !run_state.plan.operations.is_empty() {
        roles.push(Role::Operator);
    }
    let cast = |role| {
        let app = world.add_application();
        ActorHandle { job: play(role, Actor::new(run_state, app.clone(), rng)), app, role }
    };
    roles.into_iter().map(cast).collect()
}

fn play(role: Role, actor: Actor) -> Job<()> {
    actor.app.clone().spawn(async move {
        tracing::info!("plays {role:?}");
        match role {
            Role::Producer(topic) => producer::run(actor, topic).await,
            Role::Reader(topic) => reader::run(actor, topic).await,
            Role::Member => member::run(actor).await,
            Role::Admin => admin::run(actor).await,
            Role::FormerOwner => former_owner::run(actor).await,
            Role::OffsetWatcher => member::watch_offsets(actor).await,
            Role::BoundsWatcher => bounds::run(actor).await,
            Role::Operator => operator::run(actor).await,
            Role::KafkaProducer => kafka::produce(actor).await,
            Role::KafkaMember(protocol) => kafka::consume(actor, protocol).await,
            Role::Table(role) => table::run(actor, role).await,
        }
    })
}

impl ActorHandle {
    /// The others must learn the outcome of each of their writes.
    pub fn may_crash(&self) -> bool {
        matches!(
            self.role,
            Role::Producer(_)
                | Role::Reader(_)
                | Role::Member
                | Role::KafkaProducer
                | Role::KafkaMember(_)
                | Role::Table(_)
        )
    }

    /// Starts it again after a crash.
    pub fn revive(&mut self, run_state: &Rc<RunState>, rng: &mut Rng) {
        self.job = play(self.role, Actor::new(run_state, self.app.clone(), rng));
    }

    pub fn has_ended(&self) -> bool {
        self.job.is_done()
    }
}

impl Actor {
    pub fn new(run_state: &Rc<RunState>, app: Application, rng: &mut Rng) -> Self {
        let mut rng = rng.fork();
        let near = rng.bool().then(|| rng.u32(1..=run_state.plan.shards.len() as u32));
        Self { run_state: run_state.clone(), app, rng, near }
    }

    pub async fn connect(&self, timeout: Duration) -> Client {
        let options = ClientOptions::default().timeout(timeout);
        let mut options = self.near.map(World::rack_of).into_iter().fold(options, ClientOptions::rack);
        if self.run_state.plan.secured {
            options = options.credentials(Credentials::password(ROOT_USER, password_of(ROOT_USER).expose()));
        }
        loop {
            if let Ok(client) = self.app.connect(options.clone()).await {
                return client;
            }
            sleep(&self.app.io(), millis(50)).await;
        }
    }

    /// Waits until every node is up, and every partition has a leader and all its replicas in sync.
    pub async fn await_in_sync(&self, client: &Client) {
        loop {
            let status = client.cluster_status().await.expect("a healed cluster answers");
            if status.leaderless + status.under_replicated == 0 && status.nodes.iter().all(|node| node.alive) {
                return;
            }
            tracing::info!("waiting for {status:?}");
            sleep(&self.app.io(), millis(100)).await;
        }
    }

    /// Ends the application's process, with all that it has on its way.
    pub fn end(&self) -> impl FnOnce() + use<> {
        let host = self.app.host().clone();
        move || host.kill()
    }

    /// One attempt at a raw connection to a node.
    pub async fn wire(&self, node: u32) -> Option<Wire> {
        let (mut wire, welcome) = Wire::connect(&self.app.io(), self.app.server(node), None).await.ok()?;
        if welcome.needs_login {
            wire.log_in(ROOT_USER, &password_of(ROOT_USER)).await.ok()?.ok()?;
        }
        Some(wire)
    }

    pub fn now(&self) -> Duration {
        self.app.io().now()
    }

    fn goes_on(&self) -> bool {
        !self.run_state.closing.get()
    }

    /// Repeats a call for as long as full disks refuse it.
    pub(super) async fn until_room<T, E, F: Future<Output = Result<T, E>>>(
        &self,
        call: impl Fn() -> F,
        code: impl Fn(&E) -> Option<ErrorCode>,
    ) -> Result<T, E> {
        loop {
            match call().await {
                Err(error) if code(&error) == Some(ErrorCode::DiskFull) => sleep(&self.app.io(), millis(50)).await,
                outcome => return outcome,
            }
        }
    }

    /// Waits for up to `most`, and for the end of a lull.
    async fn rest(&mut self, most: Duration) {
        let io = self.app.io();
        sleep(&io, span(&mut self.rng, most)).await;
        while self.goes_on() && io.now() < self.run_state.lull_until.get() {
            sleep(&io, millis(20)).await;
        }
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        pick(&mut self.rng, choices)
    }

    /// Awaits a call of a client with the run's timeout. It may be made of a few requests, each with that deadline.
    async fn ends<T>(&self, what: &str, call: impl Future<Output = T>) -> T {
        let plan = &self.run_state.plan;
        let frozen = if plan.has(Fault::PauseApplication) { 4 * plan.storm + millis(3000) } else { Duration::ZERO };
        let limit = 4 * plan.client_timeout + millis(1000) + frozen;
        within(&self.app.io(), limit, call).await.unwrap_or_else(|| panic!("{what} has not ended after {limit:?}"))
    }
}
