//! What entries and snapshots are made of.

use std::time::Duration;

use corelog_protocol::credentials::{self, TokenHash, Verifier};
use corelog_protocol::{self as protocol, Secret, messages as wire};

use super::Stored;

macro_rules! as_they_are {
    ($($type:ty),*) => {$(
        impl Stored<$type> for $type {
            fn store(live: &Self) -> Self {
                Clone::clone(live)
            }

            fn load(self) -> Self {
                self
            }
        }
    )*};
}

macro_rules! ids {
    ($($number:ty: $($id:ident)*;)*) => {$($(
        impl Stored<protocol::$id> for $number {
            fn store(live: &protocol::$id) -> Self {
                live.0
            }

            fn load(self) -> protocol::$id {
                protocol::$id(self)
            }
        }
    )*)*};
}

// The fields of credentials are private, so they are stored as they are. A golden test pins their bytes.
as_they_are!(bool, u8, u16, u32, u64, u128, i32, String, Duration, Secret, TokenHash, Verifier, Box<Verifier>);

ids! {
    u32: NodeId Slot UserId;
    u64: ConsensusGroupId ConsumerGroupId Epoch MemberId ReplicaId Revision StreamId;
    u128: ClientId ClusterId DirectoryId TopicId;
    i64: Timestamp;
}

stored_structs! {
    Name for protocol::QualifiedName { stream: String, name: String }
    Principal for protocol::Principal { user: u32, proof: Proof }
    Privilege for protocol::Privilege { right: Right, scope: Scope }
    Acl for protocol::Acl { user: Option<String>, scope: Scope, right: Right, denies: bool }
    Retention for wire::Retention { age: Option<u64>, bytes: Option<u64> }
    Move for wire::Move { from: Option<u32>, to: Option<u32> }
    Formats for wire::Formats { oldest: u16, newest: u16 }
    Registration for wire::Registration {
        id: u32, directory: u128, shards: u16, address: String, peer_address: String, kafka_address: Option<String>,
        rack: Option<String>, formats: Formats,
    }
    MemberOrigin for wire::MemberOrigin { host: String, rack: Option<String> }
    ClassicGeneration for wire::ClassicGeneration {
        number: i32, kind: String, assignor: String, leader: String, members: Vec<ClassicMember>,
    }
    ClassicMember for wire::ClassicMember {
        id: String, user: u32, instance: Option<String>, client: String, session_timeout_ms: u32,
        rebalance_timeout_ms: u32, metadata: Vec<u8>, assignment: Vec<u8>, partitions: Vec<(u128, Vec<u32>)>,
    }
}

/// Written out, since a tagged field is compared with its default.
#[derive(Clone, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub(crate) struct HeartbeatDetails {
    host: String,
    rack: Option<String>,
    pattern: Option<String>,
    assignor: Option<ServerAssignor>,
    matched: Option<Vec<u128>>,
}

impl Stored<Box<wire::HeartbeatDetails>> for HeartbeatDetails {
    fn store(live: &Box<wire::HeartbeatDetails>) -> Self {
        let wire::HeartbeatDetails { origin: wire::MemberOrigin { host, rack }, pattern, assignor, matched } = &**live;
        let (assignor, matched) = (Stored::store(assignor), Stored::store(matched));
        Self { host: host.clone(), rack: rack.clone(), pattern: pattern.clone(), assignor, matched }
    }

    fn load(self) -> Box<wire::HeartbeatDetails> {
        let Self { host, rack, pattern, assignor, matched } = self;
        let origin = wire::MemberOrigin { host, rack };
        Box::new(wire::HeartbeatDetails { origin, pattern, assignor: assignor.load(), matched: matched.load() })
    }
}

stored_enums! {
    ServerAssignor for wire::ServerAssignor { Uniform, Range }
    Proof for protocol::Proof { Node, Password { since: u64 }, Token { since: u64, expires: i64 } }
    Right for protocol::Right {
        Produce, Consume, Manage, Describe, Create, Delete, Alter, AlterConfigs, DescribeConfigs, IdempotentWrite,
    }
    Mechanism for credentials::Mechanism { Sha256, Sha512 }
    Pattern for protocol::Pattern { Exact(name: String), Prefix(prefix: String) }
    Scope for protocol::Scope {
        Cluster, Stream(name: Pattern), Topic { stream: String, name: Pattern }, Group { stream: String, name: Pattern },
        ClusterOnly,
    }
    NodeState for wire::NodeState { Active, Draining, Removing }
}

impl PartialEq for ServerAssignor {
    fn eq(&self, other: &Self) -> bool {
        std::mem::discriminant(self) == std::mem::discriminant(other)
    }
}
