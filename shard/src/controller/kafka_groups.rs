//! What the metadata leader does for Kafka's clients: it runs their classic groups, matches their patterns, and numbers
//! their commits.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use corelog_metadata::{ClassicGroups, Effect, Metadata, PatternMatcher, Plan, View};
use corelog_protocol::messages::{ConsumerHeartbeat, PrepareCommit, RecordGeneration};
use corelog_protocol::{Index, NodeId, QualifiedName, Reply, Request, Revision, ServerError, Term, UserId};

use super::commit_numbers::CommitNumbers;
use crate::context::{Answers, Call, Origin};
use crate::shared::NodeShared;

pub(super) struct KafkaGroups {
    pub classic: ClassicGroups<Origin>,
    /// The consumer groups whose generations are on their way into the log, in order.
    recording: VecDeque<(Index, QualifiedName)>,
    numbers: CommitNumbers,
    patterns: PatternMatcher,
}

impl KafkaGroups {
    pub fn new(term: Term, view: &View, shared: Arc<NodeShared>, now: Duration) -> Self {
        let delay = shared.config.tuning.kafka_rebalance_delay;
        let classic =
            ClassicGroups::new(view, delay, move |partition| shared.leaders.read().is_offline(partition), now);
        let (recording, patterns) = Default::default();
        Self { classic, recording, numbers: CommitNumbers::new(term), patterns }
    }

    /// Takes a request of the classic protocol, and returns any other.
    pub fn intercept(&mut self, call: Call, view: &View, now: Duration) -> Option<Call> {
        let user = call.principal.user;
        match call.request {
            Request::JoinClassicGroup(join) => self.classic.join(call.origin, user, join, view, now),
            Request::SyncClassicGroup(sync) => self.classic.sync(call.origin, user, sync, view, now),
            Request::ClassicHeartbeat(beat) => self.classic.heartbeat(call.origin, user, &beat, view, now),
            Request::LeaveClassicGroup(leave) => self.classic.leave(call.origin, user, &leave, view, now),
            _ => return Some(call),
        }
        None
    }

    pub fn plan_heartbeat(
        &mut self,
        user: UserId,
        mut beat: ConsumerHeartbeat,
        metadata: &Metadata,
        leader: NodeId,
        now: Duration,
    ) -> Result<Plan, ServerError> {
        let has_all_matches = self.patterns.resolve(user, &mut beat, metadata.view(), now)?;
        let mut plan = metadata.plan(user, beat.into(), leader)?;
        if let Plan::Answer(Reply::ConsumerHeartbeat(answer)) = &mut plan {
            // Its heartbeats drive the matching, so they are to come quickly.
            answer.awaiting |= !has_all_matches;
        }
        Ok(plan)
    }

    pub fn plan_commit(
        &mut self,
        user: UserId,
        commit: &PrepareCommit,
        view: &View,
        now: Duration,
    ) -> Result<Plan, ServerError> {
        self.classic.check_commit(user, commit, view, now)?;
        view.plan_commit(user, commit, self.numbers.next(commit))
    }

    /// Shows the rebalances under way in a listing or a description of groups.
    pub fn annotate(&self, mut reply: Reply) -> Reply {
        match &mut reply {
            Reply::ListConsumerGroups(list) => list.items.iter_mut().for_each(|group| self.classic.annotate(group)),
            Reply::DescribeConsumerGroup(group) => self.classic.annotate_members(group),
            _ => {}
        }
        reply
    }

    /// Sends the round's answers, and returns what has to be logged. Pass each to [`KafkaGroups::proposed`].
    pub fn end_round(&mut self, view: &View, now: Duration, answers: &mut Answers) -> Vec<RecordGeneration> {
        self.classic.expire(view, now);
        let mut records = Vec::new();
        for effect in self.classic.take_effects() {
            match effect {
                Effect::Answer(origin, answer) => answers.push(origin, answer),
                Effect::Record(record) => records.push(*record),
            }
        }
        records
    }

    pub fn proposed(&mut self, index: Index, group: QualifiedName) {
        self.recording.push_back((index, group));
    }

    pub fn applied(&mut self, revision: Revision, result: &Result<Reply, ServerError>, view: &View, now: Duration) {
        if let Some((_, group)) = self.recording.pop_front_if(|(index, _)| index.0 == revision.0) {
            self.classic.recorded(&group, result, view, now);
        }
    }
}
