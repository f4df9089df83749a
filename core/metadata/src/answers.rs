//! The answers to recent writes, so that a retry gets the first answer and has no second effect.

use std::collections::BTreeMap;

use corelog_protocol::messages::WriteId;
use corelog_protocol::{ClientId, Operation, Reply, Request, Revision};
use serde::{Deserialize, Serialize};

use crate::Result;
use crate::limits::{ANSWER_BYTES, ANSWERS_PER_CLIENT};

/// What an answer is taken to cost beyond its own bytes.
const OVERHEAD: usize = 96;

/// A write, and the operation that its client sent.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Write {
    id: WriteId,
    operation: Operation,
}

impl Write {
    pub fn of(request: &Request) -> Option<Self> {
        let (id, operation) = match request {
            Request::CreateStream(body) => (body.write, Operation::CreateStream),
            Request::DeleteStream(body) => (body.write, Operation::DeleteStream),
            Request::CreateTopic(body) => (body.write, Operation::CreateTopic),
            Request::CreateTopicWithAssignments(body) => (body.write, Operation::CreateTopic),
            Request::DeleteTopic(body) => (body.write, Operation::DeleteTopic),
            Request::AddPartitions(body) => (body.write, Operation::AddPartitions),
            Request::AddPartitionsWithAssignments(body) => (body.write, Operation::AddPartitions),
            Request::RemovePartitions(body) => (body.write, Operation::RemovePartitions),
            Request::SetRetention(body) => (body.write, Operation::SetRetention),
            Request::SetReplicas(body) => (body.write, Operation::SetReplicas),
            Request::SetNodeState(body) => (body.write, Operation::SetNodeState),
            Request::CreateConsumerGroup(body) => (body.write, Operation::CreateConsumerGroup),
            Request::DeleteConsumerGroup(body) => (body.write, Operation::DeleteConsumerGroup),
            Request::DeleteEmptyGroup(body) => (body.write, Operation::DeleteEmptyGroup),
            Request::LeaveConsumerGroup(body) => (body.write, Operation::LeaveConsumerGroup),
            Request::ResetConsumerGroup(body) => (body.write, Operation::ResetConsumerGroup),
            Request::CreateUser(body) => (body.write, Operation::CreateUser),
            Request::DeleteUser(body) => (body.write, Operation::DeleteUser),
            Request::SetPassword(body) => (body.write, Operation::SetPassword),
            Request::AlterUser(body) => (body.write, Operation::AlterUser),
            Request::GrantAccess(body) => (body.write, Operation::GrantAccess),
            Request::RevokeAccess(body) => (body.write, Operation::RevokeAccess),
            Request::CreateToken(body) => (body.write, Operation::CreateToken),
            Request::DeleteToken(body) => (body.write, Operation::DeleteToken),
            _ => return None,
        };
        Some(Self { id, operation })
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Answer {
    operation: u16,
    /// The reply's control body.
    outcome: Result<Vec<u8>>,
}

impl Answer {
    fn weight(&self) -> usize {
        OVERHEAD + self.outcome.as_ref().map_or_else(|error| error.message.len(), Vec::len)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Client {
    last_write: Revision,
    answers: BTreeMap<u64, Answer>,
}

impl Client {
    fn weight(&self) -> usize {
        self.answers.values().map(Answer::weight).sum()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Answers {
    clients: BTreeMap<ClientId, Client>,
    #[serde(skip)]
    by_age: BTreeMap<Revision, ClientId>,
    #[serde(skip)]
    weight: usize,
}

impl Answers {
    /// The answer that settles this write without running it, if there is one.
    pub fn recall(&self, write: Write) -> Option<Result<Reply>> {
        let answers = &self.clients.get(&write.id.client)?.answers;
        let answer = answers.get(&write.id.number);
        let forgotten = answers.len() == ANSWERS_PER_CLIENT && answers.range(..write.id.number).next().is_none();
        (answer.is_some() || forgotten).then(|| replay(write, answer))
    }

    pub fn remember(&mut self, revision: Revision, write: Write, outcome: &Result<Reply>) {
        let outcome = outcome.as_ref().map_err(Clone::clone).map(|reply| {
            let mut control = Vec::new();
            reply.encode_control(&mut control);
            control
        });
        let answer = Answer { operation: write.operation as u16, outcome };
        let client = self.clients.entry(write.id.client).or_default();
        self.by_age.remove(&client.last_write);
        self.by_age.insert(revision, write.id.client);
        client.last_write = revision;
        self.weight += answer.weight();
        client.answers.insert(write.id.number, answer);
        if client.answers.len() > ANSWERS_PER_CLIENT {
            self.weight -= client.answers.pop_first().map_or(0, |(_, oldest)| oldest.weight());
        }
        while self.weight > ANSWER_BYTES {
            let (_, idlest) = self.by_age.pop_first().expect("answers belong to clients");
            self.weight -= self.clients.remove(&idlest).expect("the index names known clients").weight();
        }
    }

    /// Rebuilds what a snapshot leaves out, and tells whether the rest is sound.
    pub fn reindex(&mut self, revision: Revision) -> bool {
        self.by_age = self.clients.iter().map(|(id, client)| (client.last_write, *id)).collect();
        self.weight = self.clients.values().map(Client::weight).sum();
        self.by_age.len() == self.clients.len()
            && self.weight <= ANSWER_BYTES
            && self.clients.values().all(|client| {
                (1..=revision.0).contains(&client.last_write.0) && client.answers.len() <= ANSWERS_PER_CLIENT
            })
    }
}

fn replay(write: Write, answer: Option<&Answer>) -> Result<Reply> {
    let number = write.id.number;
    let Some(answer) = answer else {
        refuse!(
            Conflict,
            "write {number} is older than this client's last {ANSWERS_PER_CLIENT}, so it may have been applied \
             already; check its effect, and keep fewer writes in flight"
        );
    };
    if answer.operation != write.operation as u16 {
        refuse!(InvalidArgument, "this client has used write {number} for another operation; number each write anew");
    }
    Reply::decode_control(write.operation, answer.outcome.as_ref().map_err(Clone::clone)?)
}
