//! A metadata leader with the classic group `billing`, a clock, and shorthands for its members' requests.

use std::collections::BTreeMap;
use std::time::Duration;

use corelog_metadata::{ClassicGroups, Effect, Plan};
use corelog_protocol::messages::*;
use corelog_protocol::*;

use crate::world::*;

pub const SESSION: u64 = 10;
pub const REBALANCE: u64 = 60;

/// Names a request whose answer may come later.
pub type RequestId = u32;

pub struct ClassicLeader {
    pub world: World,
    /// Who sends the requests.
    pub user: UserId,
    /// While this is set, generations wait to be logged.
    pub log_hangs: bool,
    groups: ClassicGroups<RequestId>,
    now: Duration,
    last_id: RequestId,
    answers: BTreeMap<RequestId, Outcome<Reply>>,
    unlogged: Vec<RecordGeneration>,
}

fn text(text: &str) -> Vec<u8> {
    [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat()
}

/// A consumer's metadata. Anything may follow the topics.
pub fn subscription(topic: &str, rest: &[u8]) -> Vec<u8> {
    [&[0, 1, 0, 0, 0, 1], &text(topic)[..], rest].concat()
}

/// A consumer's assignment of partitions of `orders`.
pub fn assignment(partitions: &[u32]) -> Vec<u8> {
    let numbers = [partitions.len() as u32].into_iter().chain(partitions.iter().copied()).flat_map(u32::to_be_bytes);
    subscription("orders", &numbers.collect::<Vec<_>>())
}

pub fn assignors(names: &[&str]) -> Vec<Assignor> {
    names.iter().map(|name| Assignor { name: (*name).into(), metadata: subscription("orders", &[]) }).collect()
}

pub fn newcomer() -> JoinClassicGroup {
    JoinClassicGroup {
        name: name("billing"),
        member: String::new(),
        instance: None,
        client: "app".into(),
        session_timeout_ms: SESSION as u32 * 1000,
        rebalance_timeout_ms: REBALANCE as u32 * 1000,
        kind: "consumer".into(),
        assignors: assignors(&["range"]),
        id_first: false,
        can_skip_assignment: false,
        host: "10.0.0.9".into(),
    }
}

pub fn instance(instance: &str) -> JoinClassicGroup {
    JoinClassicGroup { instance: Some(instance.into()), ..newcomer() }
}

pub fn again(session: &KafkaSession) -> JoinClassicGroup {
    JoinClassicGroup { member: session.member.clone(), instance: session.instance.clone(), ..newcomer() }
}

impl ClassicLeader {
    pub fn new() -> Self {
        Self::of(World::with_orders(4))
    }

    pub fn of(world: World) -> Self {
        let (groups, (now, last_id, answers, unlogged)) =
            (ClassicGroups::new(world.view(), Duration::ZERO, |_| false, Duration::ZERO), Default::default());
        Self { world, user: USER, log_hangs: false, groups, now, last_id, answers, unlogged }
    }

    /// A stable group whose members have one partition each, in order. The first leads.
    pub fn with<const N: usize>(joins: [JoinClassicGroup; N]) -> (Self, [KafkaSession; N]) {
        let (mut host, mut sessions) = (Self::new(), Vec::new());
        for join in joins {
            let instance = join.instance.clone();
            let request_id = host.join(join);
            sessions = host.rejoin(&sessions);
            sessions.push(KafkaSession { instance, ..host.session(request_id) });
        }
        let shares: Vec<_> = (0..N as u32).map(|partition| vec![partition]).collect();
        host.assign(&Vec::from_iter(sessions.iter().zip(shares.iter().map(Vec::as_slice))));
        (host, sessions.try_into().unwrap())
    }

    pub fn join(&mut self, join: JoinClassicGroup) -> RequestId {
        self.groups.join(self.last_id + 1, self.user, join, self.world.view(), self.now);
        self.request_id()
    }

    /// A join that must be answered at once.
    #[track_caller]
    pub fn join_now(&mut self, join: JoinClassicGroup) -> Outcome<ClassicJoined> {
        let request_id = self.join(join);
        self.joined(request_id)
    }

    #[track_caller]
    pub fn assert_join_refused(&mut self, join: JoinClassicGroup, code: ErrorCode, text: &str) {
        assert_refused(self.join_now(join), code, text);
    }

    /// A join that must open a generation at once.
    pub fn enter(&mut self, join: JoinClassicGroup) -> KafkaSession {
        let request_id = self.join(join);
        self.session(request_id)
    }

    /// Lets these members join again, which must complete the rebalance.
    pub fn rejoin(&mut self, sessions: &[KafkaSession]) -> Vec<KafkaSession> {
        let last_id: Vec<_> = sessions.iter().map(|session| self.join(again(session))).collect();
        let renewed = last_id.into_iter().zip(sessions);
        renewed
            .map(|(request_id, old)| KafkaSession { instance: old.instance.clone(), ..self.session(request_id) })
            .collect()
    }

    #[track_caller]
    pub fn joined(&mut self, request_id: RequestId) -> Outcome<ClassicJoined> {
        self.answer::<JoinClassicGroup>(request_id)
    }

    #[track_caller]
    pub fn session(&mut self, request_id: RequestId) -> KafkaSession {
        let ClassicJoined { member, round } = self.joined(request_id).unwrap();
        KafkaSession { member, instance: None, generation: round.unwrap().generation }
    }

    pub fn sync(&mut self, session: &KafkaSession, shares: &[(&KafkaSession, &[u32])]) -> RequestId {
        let assignments = shares.iter().map(|(to, partitions)| (to.member.clone(), assignment(partitions))).collect();
        self.sync_bytes(session, assignments)
    }

    pub fn sync_bytes(&mut self, session: &KafkaSession, assignments: Vec<(String, Vec<u8>)>) -> RequestId {
        let (name, session) = (name("billing"), session.clone());
        let sync = SyncClassicGroup { name, session, kind: None, assignor: None, assignments };
        self.groups.sync(self.last_id + 1, self.user, sync, self.world.view(), self.now);
        self.request_id()
    }

    #[track_caller]
    pub fn synced(&mut self, request_id: RequestId) -> Outcome<Vec<u8>> {
        self.answer::<SyncClassicGroup>(request_id).map(|synced| synced.assignment)
    }

    /// The first of these members, which leads, assigns the partitions.
    #[track_caller]
    pub fn assign(&mut self, shares: &[(&KafkaSession, &[u32])]) {
        let request_id = self.sync(shares[0].0, shares);
        assert_eq!(self.synced(request_id), Ok(assignment(shares[0].1)));
    }

    pub fn heartbeat(&mut self, session: &KafkaSession) -> Result<(), ErrorCode> {
        let beat = ClassicHeartbeat { name: name("billing"), session: session.clone() };
        self.groups.heartbeat(self.last_id + 1, self.user, &beat, self.world.view(), self.now);
        let request_id = self.request_id();
        self.answer::<ClassicHeartbeat>(request_id).map(drop).map_err(|error| error.code)
    }

    pub fn leave(&mut self, member: &str, instance: Option<&str>) -> Result<(), ErrorCode> {
        let request_id = self.begin_leave(member, instance);
        self.answer::<LeaveClassicGroup>(request_id).map(drop).map_err(|error| error.code)
    }

    pub fn begin_leave(&mut self, member: &str, instance: Option<&str>) -> RequestId {
        let (member, instance) = (member.to_owned(), instance.map(String::from));
        let leave = LeaveClassicGroup { name: name("billing"), member, instance };
        self.groups.leave(self.last_id + 1, self.user, &leave, self.world.view(), self.now);
        self.request_id()
    }

    /// The epoch under which a partition of `orders` may be committed.
    pub fn commit(&mut self, session: Option<&KafkaSession>, partition: usize) -> Result<Epoch, ErrorCode> {
        let partitions = vec![self.world.topic("orders").partitions[partition].group];
        let commit = PrepareCommit { name: name("billing"), session: session.cloned(), partitions };
        self.groups.check_commit(self.user, &commit, self.world.view(), self.now).map_err(|error| error.code)?;
        match self.world.view().plan_commit(self.user, &commit, 1).map_err(|error| error.code)? {
            Plan::Answer(reply) => PrepareCommit::unwrap(reply).unwrap().permit.unwrap().epochs[0],
            Plan::Log(request) => {
                assert_eq!(PrepareCommit::unwrap(self.world.apply(request).unwrap()).unwrap().permit, None);
                self.commit(session, partition)
            }
        }
    }

    /// Whether the leader of the first partition would take this epoch.
    pub fn is_in_force(&mut self, epoch: Epoch) -> bool {
        let (group, topic) = (self.world.billing().summary.id, self.world.topic("orders").id);
        self.world.view().check_grant(group, topic, 0, epoch).is_ok()
    }

    pub fn state(&mut self) -> GroupState {
        let mut summary = self.world.billing().summary;
        self.groups.annotate(&mut summary);
        summary.state
    }

    pub fn is_waiting(&self, request_id: RequestId) -> bool {
        !self.answers.contains_key(&request_id)
    }

    /// Lets time pass, while these members send a heartbeat each second. Only deadlines wake the leader.
    pub fn pass(&mut self, seconds: u64, alive: &[&KafkaSession]) {
        for _ in 0..seconds {
            alive.iter().for_each(|session| _ = self.heartbeat(session));
            self.now += Duration::from_secs(1);
            if self.groups.deadline().is_some_and(|due| due <= self.now) {
                self.groups.expire(self.world.view(), self.now);
                self.settle();
            }
        }
    }

    /// The leader stands still for this long.
    pub fn pause(&mut self, seconds: u64) {
        self.now += Duration::from_secs(seconds);
        self.groups.postpone(Duration::from_secs(seconds));
    }

    /// Another leader takes over from a snapshot. Returns the requests that were left waiting.
    pub fn fail_over(&mut self) -> Vec<RequestId> {
        self.unlogged.clear();
        self.log_hangs = false;
        self.world.restart();
        let first_of_its_term = Revision(self.world.view().revision().0 + 1);
        self.world.metadata.skip(first_of_its_term);
        std::mem::replace(&mut self.groups, ClassicGroups::new(self.world.view(), Duration::ZERO, |_| false, self.now))
            .into_waiting()
            .collect()
    }

    pub fn settle(&mut self) {
        loop {
            for effect in self.groups.take_effects() {
                match effect {
                    Effect::Answer(request_id, answer) => assert!(self.answers.insert(request_id, answer).is_none()),
                    Effect::Record(record) => self.unlogged.push(*record),
                }
            }
            if self.log_hangs || self.unlogged.is_empty() {
                return;
            }
            let record = self.unlogged.remove(0);
            let outcome = self.world.apply(record.clone());
            self.groups.recorded(&record.name, &outcome, self.world.view(), self.now);
        }
    }

    fn request_id(&mut self) -> RequestId {
        self.settle();
        self.last_id += 1;
        self.last_id
    }

    #[track_caller]
    fn answer<C: Call>(&mut self, request_id: RequestId) -> Outcome<C::Reply> {
        self.answers.get(&request_id).expect("the request is answered").clone().map(|reply| C::unwrap(reply).unwrap())
    }
}
