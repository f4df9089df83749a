//! The errors that a node sends to a client.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::batch::BatchError;
use crate::{NodeId, Offset, ShardId};

macro_rules! error_codes {
    ($($(#[$doc:meta])* $name:ident = $code:literal, $class:ident;)*) => {
        /// Why a node did not do what was asked.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
        #[serde(from = "u16", into = "u16")]
        #[non_exhaustive]
        pub enum ErrorCode {
            $($(#[$doc])* $name,)*
            /// A code from a later release. The error's text tells what it means.
            Other(u16),
        }

        impl From<u16> for ErrorCode {
            fn from(code: u16) -> Self {
                match code {
                    $($code => Self::$name,)*
                    other => Self::Other(other),
                }
            }
        }

        impl From<ErrorCode> for u16 {
            fn from(code: ErrorCode) -> Self {
                match code {
                    $(ErrorCode::$name => $code,)*
                    ErrorCode::Other(other) => other,
                }
            }
        }

        impl ErrorCode {
            /// Whether the same request may succeed when it is sent again.
            pub fn is_retriable(self) -> bool {
                match self {
                    $(Self::$name => matches!(Class::$class, Class::Retry),)*
                    Self::Other(_) => false,
                }
            }
        }
    };
}

enum Class {
    Retry,
    Final,
}

error_codes! {
    /// The frame or its body does not parse.
    Malformed = 1, Final;
    /// The two sides share no protocol version.
    UnsupportedVersion = 2, Final;
    /// The node knows no operation of that code.
    UnknownOperation = 3, Final;
    /// Only nodes may send that operation.
    InternalOperation = 4, Final;
    /// A name is empty, too long, or holds a character that names may not.
    InvalidName = 5, Final;
    /// A value in the request makes no sense.
    InvalidArgument = 6, Final;
    /// The request passes a limit, which the text names.
    LimitExceeded = 7, Final;
    /// No setting has that name, or it cannot have that value.
    InvalidSetting = 130, Final;
    /// The partitions cannot lie on the nodes that were named for them.
    InvalidAssignment = 131, Final;

    /// The name is taken.
    AlreadyExists = 20, Final;
    /// No such stream.
    StreamNotFound = 21, Final;
    /// No such topic.
    TopicNotFound = 22, Final;
    /// No such partition. It may have been deleted with its topic.
    PartitionNotFound = 23, Final;
    /// No such consumer group.
    ConsumerGroupNotFound = 24, Final;
    /// The stream still has topics or groups, or the group still has members.
    NotEmpty = 25, Final;
    /// Another client's change came first.
    Conflict = 26, Final;
    /// No such node. It may have been removed.
    NodeNotFound = 27, Final;
    /// The step would cost a majority, or a copy that no node can replace.
    Unsafe = 28, Final;
    /// The partition has no reassignment and no move to cancel.
    NoReassignment = 140, Final;
    /// The preferred leader is down, behind, full or draining, so it cannot take over.
    PreferredUnavailable = 141, Final;

    /// This node does not lead the partition. The error names the leader, if one is known.
    NotLeader = 40, Retry;
    /// The node cannot serve that yet. Nothing was written.
    Unavailable = 41, Retry;
    /// A queue is full. Nothing was written.
    Overloaded = 42, Retry;
    /// The leader changed, or a link failed, while the write was under way. It may still take effect.
    OutcomeUnknown = 43, Retry;
    /// The disk has no room for records. Nothing was written.
    DiskFull = 44, Final;
    /// The stored records fail their checksum.
    Damaged = 45, Final;

    /// The batch's checksum is wrong, or its records do not parse.
    InvalidBatch = 60, Final;
    /// The batch's sequence does not follow the producer's last one. An earlier batch must be sent first.
    OutOfOrderSequence = 61, Final;
    /// The producer has since written with a higher epoch.
    ProducerFenced = 62, Final;
    /// The offset lies before the partition's start.
    OffsetExpired = 63, Final;
    /// The offset lies beyond the partition's end.
    OffsetAhead = 64, Final;
    /// The partition has forgotten the producer, or never had its first batch, and the sequence is not 0.
    UnknownProducer = 65, Final;
    /// The partition does not end where a conditional append expects it to.
    OffsetMismatch = 66, Final;

    /// The member has left or expired, or never joined.
    NotAMember = 80, Final;
    /// Another process has joined under the member's instance name.
    InstanceReplaced = 81, Final;
    /// The epoch is not the partition's current grant.
    Fenced = 82, Final;
    /// The partition is being handed over. Its owner may commit it, but gets no more records.
    Revoking = 83, Final;
    /// A later commit of the same grant has been applied.
    StaleCommit = 84, Final;
    /// The members of the classic group are to join its next generation.
    Rebalancing = 85, Final;
    /// The classic group has gone on to another generation, or has given the partition to another member.
    StaleGeneration = 86, Final;
    /// The group's members speak another protocol, or share no assignor with this one.
    ProtocolMismatch = 87, Final;
    /// A commit's metadata is too long, or the partition holds as much metadata as it may.
    MetadataTooLarge = 120, Final;
    /// A member of the group reads the topic whose offsets were to be deleted.
    TopicSubscribed = 121, Final;

    /// The cluster requires a login, and the connection has made none.
    LoginRequired = 100, Final;
    /// The user, the password or the token is wrong, or the user is locked.
    BadCredentials = 101, Final;
    /// The token has expired.
    TokenExpired = 102, Final;
    /// Since the login, its user was deleted or locked, its password changed or its token deleted.
    LoginRevoked = 103, Final;
    /// The user lacks a permission, which the text names.
    Denied = 104, Final;
    /// The user has as many connections to this node as it may.
    TooManyConnections = 105, Final;
    /// No such user.
    UserNotFound = 106, Final;
    /// No such token.
    TokenNotFound = 107, Final;
    /// The port speaks TLS, and the client does not.
    TlsRequired = 108, Final;
    /// The user has no password for that mechanism.
    VerifierNotFound = 144, Final;

    /// The partition has had an election since the term that the request names.
    StaleTerm = 136, Retry;
    /// The leader has not reached the term that the request names.
    UnknownTerm = 137, Retry;
    /// A follower in the reader's rack serves the partition. The error names it where it would name a leader.
    NearerReplica = 138, Retry;
    /// The node is cut off from some of its peers, so a Kafka client is to look for its group's coordinator again.
    NotCoordinator = 124, Final;
    /// A Kafka client that has not stopped holds the instance name.
    InstanceInUse = 125, Final;
    /// The regular expression does not parse, or is too large.
    InvalidPattern = 126, Final;
}

/// Where a partition's leader is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LeaderHint {
    /// The leader's node.
    pub node: NodeId,
    /// The shard that holds the partition there.
    pub shard: ShardId,
    /// The node's address for clients.
    pub address: String,
}

/// The particulars of a refused batch.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RefusedBatch {
    /// The partition's first offset.
    pub start: Offset,
    /// What is wrong with the batch itself, if it is not its sequence.
    pub fault: Option<BatchError>,
}

/// A typed code, and a text that names the cause and the remedy.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
#[non_exhaustive]
pub struct ServerError {
    /// What kind of error it is.
    pub code: ErrorCode,
    /// The text for people.
    pub message: String,
    /// With [`ErrorCode::NotLeader`] and [`ErrorCode::NearerReplica`], where to go instead.
    pub leader: Option<Box<LeaderHint>>,
    /// What a partition's leader has found in a batch that it refuses. It does not leave the node.
    #[serde(skip)]
    pub batch: Option<Box<RefusedBatch>>,
}

impl ServerError {
    /// An error that names no leader.
    pub fn new(code: ErrorCode, message: impl fmt::Display) -> Self {
        Self { code, message: message.to_string(), leader: None, batch: None }
    }
}
