//! Every course that the metadata can take, worked out once with the real state machine.
//!
//! A topic has two partitions, so that a second member is due one. The model follows the one that moves.

use std::collections::BTreeMap;

use corelog_metadata::{BootstrapConfig, Command, GrantState, Metadata, Plan};
use corelog_protocol::messages::{
    CreateTopic, ExpireMember, ForceTransfer, Formats, JoinConsumerGroup, Joined, Registration, Release,
    ReleasePartitions, WriteId,
};
use corelog_protocol::{
    ClientId, ClusterId, ConsumerGroupId, DirectoryId, Epoch, NodeId, Principal, QualifiedName, Reply, Request,
    Revision, TopicId, UserId,
};

const NODE: NodeId = NodeId(1);
const PARTITION: u32 = 1;

/// A request to the metadata leader. Members are numbered in the order in which they join.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Change {
    Join,
    Release(usize, Epoch),
    Force(usize),
    Expire(usize),
}

/// The partition's grant, as a sync tells it to its owner.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grant {
    pub owner: usize,
    pub epoch: Epoch,
    pub revoking: bool,
}

/// What has happened to the partition so far.
#[derive(Clone, Copy, Default)]
pub struct Past {
    pub taken_by_force: bool,
    pub owner_expired: bool,
    pub revocation_cancelled: bool,
}

/// The metadata after some changes.
pub struct Stage {
    pub grant: Option<Grant>,
    pub past: Past,
    /// This stage and those before it. A shard's view may be any of them.
    pub views: Vec<usize>,
    /// The changes that would be logged, and the stages that they lead to.
    pub next: BTreeMap<Change, usize>,
    metadata: Metadata,
    sessions: Vec<Joined>,
}

pub struct History {
    /// In stage 0 the first member has joined.
    pub stages: Vec<Stage>,
    pub group: ConsumerGroupId,
    topic: TopicId,
}

impl History {
    pub fn of(members: usize) -> Self {
        let (address, peer_address) = ("n1:7400".to_owned(), "n1:7401".to_owned());
        let node = Registration {
            id: NODE,
            directory: DirectoryId(1),
            shards: 1,
            address,
            peer_address,
            kafka_address: None,
            rack: None,
            formats: Formats::CURRENT,
        };
        let mut metadata = Metadata::found(&BootstrapConfig { cluster: ClusterId(1), founders: vec![node] });
        let write = WriteId { client: ClientId(1), number: 1 };
        let (name, retention) = (name("orders"), Default::default());
        log(&mut metadata, CreateTopic { write, name, partitions: 2, replicas: None, retention }.into()).unwrap();
        let topic = metadata.view().topics().next().unwrap().id;
        let Some(Reply::JoinConsumerGroup(first)) = log(&mut metadata, join(0)) else { panic!("nobody can join") };

        let (grant, sessions) = (grant(&metadata, &[first]), vec![first]);
        let stages = vec![Stage { grant, past: Past::default(), views: vec![0], next: [].into(), metadata, sessions }];
        let mut history = Self { stages, group: first.group, topic };
        let mut at = 0;
        while at < history.stages.len() {
            history.changes(at, members).into_iter().for_each(|change| history.branch(at, change));
            at += 1;
        }
        history
    }

    /// What the partition's leader makes of an epoch, if its view is the stage `view`.
    pub fn check_grant(&self, view: usize, epoch: Epoch) -> Option<GrantState> {
        self.stages[view].metadata.view().check_grant(self.group, self.topic, PARTITION, epoch).ok()
    }

    fn changes(&self, at: usize, members: usize) -> Vec<Change> {
        let stage = &self.stages[at];
        let mut changes = Vec::from_iter((stage.sessions.len() < members).then_some(Change::Join));
        changes.extend((0..stage.sessions.len()).flat_map(|member| [Change::Force(member), Change::Expire(member)]));
        // A member releases only a grant that it has seen revoking, but the request may arrive at any later time.
        let revoked = stage.views.iter().filter_map(|&view| self.stages[view].grant).filter(|grant| grant.revoking);
        changes.extend(revoked.map(|grant| Change::Release(grant.owner, grant.epoch)));
        changes.sort();
        changes.dedup();
        changes
    }

    fn request(&self, stage: &Stage, change: Change) -> Request {
        match change {
            Change::Join => join(stage.sessions.len()),
            Change::Release(member, epoch) => {
                let partitions = vec![Release { topic: self.topic, partition: PARTITION, epoch }];
                ReleasePartitions { session: stage.sessions[member], partitions }.into()
            }
            Change::Force(member) => {
                ForceTransfer { session: stage.sessions[member], since: stage.metadata.view().revision() }.into()
            }
            Change::Expire(member) => ExpireMember { session: stage.sessions[member] }.into(),
        }
    }

    fn branch(&mut self, at: usize, change: Change) {
        let (from, id) = (&self.stages[at], self.stages.len());
        let (mut metadata, mut sessions, mut past) = (from.metadata.clone(), from.sessions.clone(), from.past);
        match log(&mut metadata, self.request(from, change)) {
            Some(Reply::JoinConsumerGroup(session)) => sessions.push(session),
            Some(_) => {}
            None => return,
        }
        let grant = grant(&metadata, &sessions);
        let moved = grant.map(|grant| grant.epoch) != from.grant.map(|grant| grant.epoch);
        let is_revoking = |grant: Option<Grant>| grant.is_some_and(|grant| grant.revoking);
        past.taken_by_force |= moved && matches!(change, Change::Force(_));
        past.owner_expired |= moved && matches!(change, Change::Expire(_));
        past.revocation_cancelled |= !moved && is_revoking(from.grant) && !is_revoking(grant);
        let views = [&from.views[..], &[id]].concat();
        self.stages.push(Stage { grant, past, views, next: BTreeMap::new(), metadata, sessions });
        self.stages[at].next.insert(change, id);
    }
}

fn name(text: &str) -> QualifiedName {
    text.parse().unwrap()
}

fn join(member: usize) -> Request {
    Request::from(JoinConsumerGroup {
        name: name("billing"),
        topics: vec![name("orders")],
        token: member as u128,
        instance: None,
        rejoining: None,
        session_timeout_ms: 10_000,
        revocation_timeout_ms: 10_000,
    })
}

/// The reply, unless the leader refuses the request or finds that it changes nothing.
fn log(metadata: &mut Metadata, request: Request) -> Option<Reply> {
    let Ok(Plan::Log(request)) = metadata.plan(UserId::NODE, request, NODE) else { return None };
    let revision = Revision(metadata.view().revision().0 + 1);
    Some(metadata.apply(revision, Command { principal: Principal::NODE, request }, &mut Vec::new()).unwrap())
}

fn grant(metadata: &Metadata, sessions: &[Joined]) -> Option<Grant> {
    let mut grants = sessions.iter().enumerate().filter_map(|(owner, &session)| {
        let topics = metadata.view().sync(session, Revision(0)).ok()?.topics?;
        let grant = topics.into_iter().flat_map(|topic| topic.grants).find(|grant| grant.partition == PARTITION)?;
        Some(Grant { owner, epoch: grant.epoch, revoking: grant.revoking })
    });
    let grant = grants.next();
    assert_eq!(grants.next(), None, "two members are told that they own the partition");
    grant
}
