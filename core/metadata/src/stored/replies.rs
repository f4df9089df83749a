//! The writes whose answers are remembered, and those answers.

use corelog_protocol::frame::{decode_control, encode_control};
use corelog_protocol::messages::{self as wire, WriteId};
use corelog_protocol::{Operation, Reply, Request};

use super::Stored;
use crate::Result;

macro_rules! writes {
    ($($name:ident $(.$part:ident)? $(as $logged:ident $(.$logged_part:ident)?)? => $reply:ident;)*) => {
        /// The id of a write, and the operation that its client sent.
        pub(crate) fn write_of(request: &Request) -> Option<(WriteId, Operation)> {
            match request {
                $(
                    Request::$name(body) => Some((body$(.$part)?.write, Operation::$name)),
                    $(Request::$logged(body) => Some((body$(.$logged_part)?.write, Operation::$name)),)?
                )*
                _ => None,
            }
        }

        pub(crate) fn encode(reply: &Reply) -> Vec<u8> {
            let mut bytes = Vec::new();
            match reply {
                $(Reply::$name(body) => encode_control(&$reply::store(body), &mut bytes),)*
                other => unreachable!("{:?} is not a write", other.operation()),
            }
            bytes
        }

        pub(crate) fn decode(operation: Operation, bytes: &[u8]) -> Result<Reply> {
            match operation {
                $(Operation::$name => decode_control(bytes).map($reply::load).map(Reply::$name),)*
                other => unreachable!("{other:?} is not a write"),
            }
        }
    };
}

writes! {
    CreateStream => StreamCreated;
    DeleteStream => Done;
    CreateTopic as CreateTopicWithAssignments => TopicChanged;
    AddPartitions as AddPartitionsWithAssignments => TopicChanged;
    RemovePartitions => TopicChanged;
    DeleteTopic => Done;
    AlterTopic => Done;
    DeclareTopic.topic as DeclareTopicWithAssignments.topic => TopicChanged;
    PlacePartitions.growth as PlacePartitionsWithAssignments.growth => TopicChanged;
    AlterNode => Done;
    SetRetention => Done;
    SetReplicas => Done;
    Reassign => Done;
    SetNodeState => Done;
    CreateConsumerGroup => GroupCreated;
    DeleteConsumerGroup => Done;
    DeleteEmptyGroup => Done;
    AlterConsumerGroup => Done;
    LeaveConsumerGroup => Done;
    ResetConsumerGroup => ResetGranted;
    CreateUser => Done;
    DeleteUser => Done;
    SetPassword => Done;
    SetVerifier => Done;
    AlterUser => Done;
    GrantAccess => Done;
    RevokeAccess => Done;
    CreateAcls => Done;
    DeleteAcls => Done;
    CreateToken => Done;
    DeleteToken => Done;
}

stored_structs! {
    Done for wire::Done {}
    StreamCreated for wire::StreamCreated { id: u64 }
    TopicChanged for wire::TopicChanged { id: u128, partitions: u32 }
    GroupCreated for wire::ConsumerGroupCreated { id: u64 }
    ResetGranted for wire::ResetGranted { group: u64, epoch: u64 }
}
