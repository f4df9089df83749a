//! The parts of a snapshot.

use std::time::Duration;

use corelog_protocol::credentials::{TokenHash, Verifier};
use corelog_protocol::{Secret, ServerError, messages as wire};

use super::Stored;
use super::values::*;
use crate::counters::Counter;
use crate::{access, consumer_groups, counters, reply_cache, snapshot};

stored_structs! {
    Header for snapshot::Header {
        cluster: u128, format: u16, revision: u64, placement_revision: u64, counters: Counters,
        retired: Vec<(u64, u64)>, nodes: Vec<Node>, removed: Vec<(u32, u128)>, streams: Vec<(String, u64)>,
    }
    Counters for counters::Counters {
        consensus_group: u64, replica: u64, topic: u64, stream: u64, consumer_group: u64, member: u64, producer: u64,
    }
    Node for crate::Node {
        registration: Registration, metadata_replica: u64, state: NodeState, rank: u32, former_directories: Vec<u128>,
    }

    Topic for crate::Topic {
        id: u128, name: Name, replicas: u8, by_default: bool, widest: u8, settings: Retention, changed: u64,
        partitions: Vec<Partition>,
    }
    Partition for crate::Partition {
        group: u64, slot: u32, replicas: Vec<Replica>, moving: Option<Move>, revised: u64,
        founders: Option<Vec<(u32, u64)>>,
    } + without { pin }
    Replica for crate::Replica { node: u32, id: u64, founding: bool }

    ConsumerGroup for consumer_groups::GroupImage {
        id: u64, name: Name, generation: u64, reset: Option<u64>, classic: Option<Generation>, members: Vec<Member>,
        ended: Vec<EndedSession>, topics: Vec<(u128, Vec<Ownership>)>,
    } + without { last_used, former }
    Member for crate::Member {
        id: u64, user: u32, instance: Option<String>, session_timeout: Duration, revocation_timeout: Duration,
        version: u64, token: u128, consumer: Option<KafkaConsumer>,
    } + without { own_topics, share }
    KafkaConsumer for consumer_groups::KafkaConsumer {
        id: String, client: String, subscription: Vec<String>, topics: Vec<u128>, leaving: Vec<u128>,
    } + without { details }
    ConsumerDetails for consumer_groups::ConsumerDetails {
        origin: MemberOrigin, pattern: String, matched: Vec<u128>, assignor: Option<ServerAssignor>, paused: bool,
    }
    FormerGeneration for consumer_groups::FormerGeneration { kind: Option<String>, number: i32 }
    GroupSettings for crate::GroupSettings { session_timeout_ms: Option<u32>, heartbeat_interval_ms: Option<u32> }
    EndedSession for consumer_groups::EndedSession { member: u64, token: u128, at: u64, replaced: bool }
    Ownership for consumer_groups::Ownership { owner: Option<u64>, target: Option<u64>, epoch: u64, revoking_since: Option<u64> }

    Access for access::AccessImage { revision: u64, ids: u64, decoy_key: Option<Secret>, users: Vec<User> }
    User for crate::User {
        id: u32, name: String, home: String, quotas: Quotas, locked: bool, password: Option<Password>,
        privileges: Vec<Privilege>, tokens: Vec<Token>,
    } + without { sha256 }
    Quotas for wire::Quotas { produce_rate: Option<u64>, consume_rate: Option<u64>, connections: Option<u32> }
    Password for access::Password { verifier: Verifier, since: u64 }
    Token for access::Token { name: String, hash: TokenHash, since: u64, expires: i64 }

    Client for reply_cache::Client { last_write: u64, answers: Vec<(u64, Answer)> }
    Answer for reply_cache::Answer { operation: u16, outcome: Outcome }
}

/// A classic generation, and the ids of its members.
type Generation = (ClassicGeneration, Vec<u64>);

/// A reply, or an error's code and text. The last part is the room for a leader, which no such error names.
type Outcome = Result<Vec<u8>, (u16, String, Option<()>)>;

/// Format 1 has room for the retention alone. Any further setting takes a section.
impl Stored<crate::Settings> for Retention {
    fn store(live: &crate::Settings) -> Self {
        Stored::store(&live.limits)
    }

    fn load(self) -> crate::Settings {
        <Self as Stored<wire::Retention>>::load(self).into()
    }
}

impl Stored<Counter> for u64 {
    fn store(live: &Counter) -> Self {
        live.given()
    }

    fn load(self) -> Counter {
        Counter::after(self)
    }
}

impl Stored<consumer_groups::Generation> for Generation {
    fn store(live: &consumer_groups::Generation) -> Self {
        (Stored::store(&live.record), Stored::store(&live.ids))
    }

    fn load(self) -> consumer_groups::Generation {
        consumer_groups::Generation::new(self.0.load(), self.1.load(), Vec::new())
    }
}

impl Stored<crate::Result<Vec<u8>>> for Outcome {
    fn store(live: &crate::Result<Vec<u8>>) -> Self {
        live.clone().map_err(|error| (error.code.into(), error.message, None))
    }

    fn load(self) -> crate::Result<Vec<u8>> {
        self.map_err(|(code, text, _)| ServerError::new(code.into(), text))
    }
}

/// The bytes of a classic generation's record.
pub(crate) fn generation_bytes(record: &wire::ClassicGeneration) -> usize {
    let mut bytes = Vec::new();
    corelog_protocol::frame::encode_control(&ClassicGeneration::store(record), &mut bytes);
    bytes.len()
}
