//! The entries of the log, each under the code of its operation.

use corelog_protocol::frame::{Body, encode_body};
use corelog_protocol::tagged::{SectionError, Sections};
use corelog_protocol::{Operation, Request, Secret, credentials, messages as wire};

use super::Stored;
pub(crate) use super::values::Principal;
use super::values::*;

macro_rules! entries {
    ($($name:ident $fields:tt $(+ $kind:ident $more:tt)*)*) => {
        stored_structs! { $($name for wire::$name $fields $(+ $kind $more)*)* }

        pub(crate) fn exists(operation: Operation) -> bool {
            matches!(operation, $(Operation::$name)|*)
        }

        pub(crate) fn write(request: &Request, tagged_fields: bool, out: &mut Vec<u8>) {
            match request {
                $(Request::$name(body) => encode_body(&$name::store(body), tagged_fields, out),)*
                other => unreachable!("no plan logs {:?}", other.operation()),
            }
        }

        /// `None` if the operation has no entry.
        pub(crate) fn read(operation: Operation, bytes: &[u8]) -> Option<Result<Request, SectionError>> {
            match operation {
                $(Operation::$name => Some(read_body(bytes).map($name::load).map(Request::$name)),)*
                _ => None,
            }
        }
    };
}

entries! {
    CreateStream { write: WriteId, name: String }
    DeleteStream { write: WriteId, name: String }

    CreateTopicWithAssignments {
        write: WriteId, name: Name, id: u128, replicas: u8, by_default: bool, retention: Retention,
        partitions: Vec<Assignment>,
    }
    AddPartitionsWithAssignments { write: WriteId, topic: u128, first: u32, partitions: Vec<Assignment> }
    RemovePartitions { write: WriteId, name: Name, total: u32 }
    DeleteTopic { write: WriteId, name: Name }
    DeclareTopicWithAssignments { topic: CreateTopicWithAssignments, settings: Vec<(String, String)>, by_hand: bool }
    PlacePartitionsWithAssignments { growth: AddPartitionsWithAssignments }
    AlterTopic { write: WriteId, name: Name, replace: bool, changes: Vec<(String, SettingChange)> }
    AlterNode { write: WriteId, node: Option<u32>, replace: bool, changes: Vec<(String, SettingChange)> }
    SetRetention { write: WriteId, name: Name, age: Option<Option<u64>>, bytes: Option<Option<u64>> }
    SetReplicas { write: WriteId, name: Name, replicas: u8 }
    Reassign { write: WriteId, name: Name, partitions: Vec<(u32, Reassignment)> }
    AllocateProducer {}

    EnrollNode { node: Registration, fresh: bool }
    SetNodeState { write: WriteId, node: u32, state: NodeState }
    ForgetNode { node: u32 }
    Rearrange { steps: Vec<(u64, Step)> }
    FinishMoves { arrived: Vec<(u64, u64)> }

    CreateConsumerGroup { write: WriteId, name: Name, topics: Vec<Name> }
    DeleteConsumerGroup { write: WriteId, name: Name }
    DeleteEmptyGroup { write: WriteId, name: Name }
    ResetConsumerGroup { write: WriteId, name: Name }
    JoinConsumerGroup {
        name: Name, topics: Vec<Name>, token: u128, instance: Option<String>, rejoining: Option<u64>,
        session_timeout_ms: u32, revocation_timeout_ms: u32,
    }
    Subscribe { join: JoinConsumerGroup, renewal: bool } + without { prefixes }
    AdvanceClock {}
    LeaveConsumerGroup { write: WriteId, session: Session }
    ReleasePartitions { session: Session, partitions: Vec<Release> }
    ExpireMember { session: Session }
    ForceTransfer { session: Session, since: u64 }
    ConsumerHeartbeat {
        name: Name, member: String, client: String, epoch: i32, instance: Option<String>, session_timeout_ms: u32,
        revocation_timeout_ms: u32, topics: Option<Vec<String>>, owned: Option<Vec<(u128, Vec<u32>)>>,
    } + tagged { 1 => details: HeartbeatDetails }
    AlterConsumerGroup {
        write: WriteId, name: Name, session_timeout_ms: Option<Option<u32>>, heartbeat_interval_ms: Option<Option<u32>>,
    }
    RecordGeneration { name: Name, group: Option<u64>, generation: Option<ClassicGeneration> }
        + tagged { 1 => hosts: Vec<String>, 2 => empty: Option<(String, i32)> }
    OpenOffsets { name: Name, topics: Vec<u128> }
    BeginOffsetDeletion { name: Name, topic: Name, whole: bool }
    FinishOffsetDeletion { name: Name, topic: Name, epoch: u64 }
    LocateOffsets { name: Name, session: Option<KafkaSession>, logged: bool }

    SeedRoot { password: credentials::Verifier, overwrite: bool, decoy_key: Secret }
        + tagged { 1 => sha256: Option<Box<credentials::Verifier>> }
    CreateUser { write: WriteId, name: String, password: Option<credentials::Verifier>, home: Option<String> }
        + tagged { 1 => sha256: Option<Box<credentials::Verifier>> }
    DeleteUser { write: WriteId, name: String }
    SetPassword { write: WriteId, user: Option<String>, password: credentials::Verifier }
        + tagged { 1 => sha256: Option<Box<credentials::Verifier>> }
    SetVerifier { write: WriteId, user: String, mechanism: Mechanism, verifier: Option<credentials::Verifier> }
    AlterUser {
        write: WriteId, name: String, home: Option<String>, locked: Option<bool>, produce_rate: Option<Option<u64>>,
        consume_rate: Option<Option<u64>>, connections: Option<Option<u32>>,
    }
    GrantAccess { write: WriteId, user: String, privileges: Vec<Privilege> }
    RevokeAccess { write: WriteId, user: String, privileges: Vec<Privilege> }
    CreateAcls { write: WriteId, acls: Vec<Acl> }
    DeleteAcls { write: WriteId, acls: Vec<Acl> }
    CreateToken { write: WriteId, user: Option<String>, name: String, hash: credentials::TokenHash, expires: i64 }
    DeleteToken { write: WriteId, user: Option<String>, name: String }
}

stored_structs! {
    WriteId for wire::WriteId { client: u128, number: u64 }
    Assignment for wire::Assignment { group: u64, slot: u32, replicas: Vec<(u32, u64)> }
    Session for wire::Joined { group: u64, member: u64 }
    Release for wire::Release { topic: u128, partition: u32, epoch: u64 }
    KafkaSession for wire::KafkaSession { member: String, instance: Option<String>, generation: i32 }
}

stored_enums! {
    SettingChange for wire::SettingChange { Delete, Set(value: String), Append(items: String), Subtract(items: String) }
    Step for wire::Step { Start(moving: Move), Divert(node: u32), Prefer(node: u32) }
    Reassignment for wire::Reassignment { Cancel, To(nodes: Vec<u32>), Unpin }
}

fn read_body<B: Body>(bytes: &[u8]) -> Result<B, SectionError> {
    let (mut body, mut sections) = Sections::after::<B>(bytes)?;
    body.read_tagged(&mut sections)?;
    sections.finish().map(|()| body)
}
