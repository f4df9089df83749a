//! The reply cache, which makes writes idempotent: a retry gets the first answer and has no second effect.

use std::collections::BTreeMap;

use corelog_protocol::messages::{FORMAT_2, WriteId};
use corelog_protocol::{ClientId, Operation, Reply, Request, Revision, UserId};

use crate::limits::{ANSWER_BYTES, ANSWERS_PER_CLIENT};
use crate::stored::{Stored, replies, state};
use crate::{Result, View};

/// The bytes charged for an answer beyond its own.
const OVERHEAD: usize = 96;

/// The owner of format 1's answers, which were cached without a user.
const ANYONE: UserId = UserId::NODE;

/// A client chooses its own id, so without the user in the key one user could read another's answers.
type Key = (UserId, ClientId);

/// A user's clients in a snapshot.
pub(crate) type StoredClients = Vec<(u128, state::Client)>;

/// A write, and the operation that its client sent.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Write {
    user: UserId,
    id: WriteId,
    operation: Operation,
}

impl Write {
    pub fn of(user: UserId, request: &Request, view: &View) -> Option<Self> {
        let user = if view.format() >= FORMAT_2 { user } else { ANYONE };
        replies::write_of(request).map(|(id, operation)| Self { user, id, operation })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Answer {
    pub operation: u16,
    /// The reply as it is stored.
    pub outcome: Result<Vec<u8>>,
}

impl Answer {
    fn weight(&self) -> usize {
        OVERHEAD + self.outcome.as_ref().map_or_else(|error| error.message.len(), Vec::len)
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Client {
    pub last_write: Revision,
    pub answers: BTreeMap<u64, Answer>,
}

impl Client {
    fn weight(&self) -> usize {
        self.answers.values().map(Answer::weight).sum()
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct ReplyCache {
    clients: BTreeMap<Key, Client>,
    by_age: BTreeMap<Revision, Key>,
    weight: usize,
}

impl ReplyCache {
    /// The cached answer, or an error if the write is too old to tell. `None` if the write is new.
    pub fn lookup(&self, write: Write) -> Option<Result<Reply>> {
        // The first try may have come before the switch of formats.
        [write.user, ANYONE].into_iter().find_map(|user| self.lookup_for(user, write))
    }

    fn lookup_for(&self, user: UserId, write: Write) -> Option<Result<Reply>> {
        let answers = &self.clients.get(&(user, write.id.client))?.answers;
        let answer = answers.get(&write.id.number);
        let forgotten = answers.len() == ANSWERS_PER_CLIENT && answers.range(..write.id.number).next().is_none();
        (answer.is_some() || forgotten).then(|| replay(write, answer))
    }

    pub fn insert(&mut self, revision: Revision, write: Write, outcome: &Result<Reply>) {
        let outcome = outcome.as_ref().map_err(Clone::clone).map(replies::encode);
        let answer = Answer { operation: write.operation as u16, outcome };
        let key = (write.user, write.id.client);
        let client = self.clients.entry(key).or_default();
        self.by_age.remove(&client.last_write);
        self.by_age.insert(revision, key);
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

    /// Whether some answers are kept without a user.
    pub fn has_shared(&self) -> bool {
        self.clients.first_key_value().is_some_and(|((user, _), _)| *user == ANYONE)
    }

    pub fn forget_shared(&mut self) {
        for (_, client) in self.clients.extract_if(.., |(user, _), _| *user == ANYONE) {
            self.by_age.remove(&client.last_write);
            self.weight -= client.weight();
        }
    }

    /// The answers without a user, and those of each user.
    pub fn stored(&self) -> (StoredClients, Vec<(u32, StoredClients)>) {
        let mut users = BTreeMap::<_, StoredClients>::new();
        for ((user, id), client) in &self.clients {
            users.entry(user.0).or_default().push((id.0, Stored::store(client)));
        }
        (users.remove(&ANYONE.0).unwrap_or_default(), users.into_iter().collect())
    }

    /// `None` if no log up to `revision` can have led to these.
    pub fn restore(shared: StoredClients, users: Vec<(u32, StoredClients)>, revision: Revision) -> Option<Self> {
        let mut answers = Self::default();
        for (user, clients) in users.into_iter().chain([(ANYONE.0, shared)]) {
            answers.clients.extend(clients.into_iter().map(|(id, it)| ((UserId(user), ClientId(id)), it.load())));
        }
        answers.reindex(revision).then_some(answers)
    }

    fn reindex(&mut self, revision: Revision) -> bool {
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
    replies::decode(write.operation, answer.outcome.as_ref().map_err(Clone::clone)?)
}
