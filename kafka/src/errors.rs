//! Our errors as Kafka's, and the faults for which its protocol has no reply.

use corelog_protocol::{ErrorCode, ServerError};
use kafka_protocol::ResponseError as Kafka;
use kafka_protocol::protocol::StrBytes;

use crate::names::text;

/// Why a connection is closed. Kafka's protocol has no other answer to a request that cannot be read.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what its fields mean")]
pub enum ConnectionError {
    /// The API, or this version of it, is not in the table.
    #[error("version {version} of API {key} is not served; use the versions that ApiVersions lists")]
    Unserved { key: i16, version: i16 },
    /// The request does not parse.
    #[error("the request is malformed: {0}; check that the client speaks Kafka's protocol")]
    Malformed(String),
    /// The frame states a length beyond the limit.
    #[error("the request is {length} bytes, but the limit is {limit}; send smaller ones, and check the TLS settings")]
    TooLarge { length: usize, limit: usize },
    /// Its lists together pass the limit.
    #[error("the request lists more than {0} topics, partitions and other items; split it")]
    TooManyItems(usize),
    /// It came before the login.
    #[error("the cluster requires a login; configure SASL with PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512")]
    LoginRequired,
    /// It came after the lifetime that the login was given.
    #[error("the session has expired; use a client that logs in again, or raise `kafka_session_lifetime`")]
    SessionExpired,
    /// A produce that wants no reply has failed. Closing is the only way to make its client look for the cause.
    #[error("a produce with acks=0 was refused: {0}")]
    Unacknowledged(String),
    /// The reply has no form in the version that was asked for.
    #[error("the reply cannot be encoded: {0}; use a newer client")]
    Unencodable(String),
}

/// Kafka's code for an error about a topic or a partition.
pub(crate) fn code(error: &ServerError) -> i16 {
    let error = match error.code {
        ErrorCode::Malformed | ErrorCode::InvalidArgument | ErrorCode::Conflict => Kafka::InvalidRequest,
        ErrorCode::UnsupportedVersion | ErrorCode::UnknownOperation => Kafka::UnsupportedVersion,
        ErrorCode::InvalidName => Kafka::InvalidTopicException,
        ErrorCode::InvalidSetting => Kafka::InvalidConfig,
        ErrorCode::InvalidAssignment => Kafka::InvalidReplicaAssignment,
        ErrorCode::LimitExceeded | ErrorCode::Unsafe => Kafka::PolicyViolation,
        ErrorCode::AlreadyExists => Kafka::TopicAlreadyExists,
        ErrorCode::StreamNotFound | ErrorCode::TopicNotFound | ErrorCode::PartitionNotFound => {
            Kafka::UnknownTopicOrPartition
        }
        ErrorCode::ConsumerGroupNotFound => Kafka::GroupIdNotFound,
        ErrorCode::NotEmpty => Kafka::NonEmptyGroup,
        ErrorCode::NoReassignment => Kafka::NoReassignmentInProgress,
        ErrorCode::PreferredUnavailable => Kafka::PreferredLeaderNotAvailable,
        // The one code that every client retries in every request, and that says that nothing was written.
        ErrorCode::NotLeader | ErrorCode::Unavailable | ErrorCode::Overloaded => Kafka::NotLeaderOrFollower,
        ErrorCode::OutcomeUnknown => Kafka::RequestTimedOut,
        ErrorCode::DiskFull | ErrorCode::Damaged => Kafka::KafkaStorageError,
        ErrorCode::InvalidBatch => Kafka::InvalidRecord,
        ErrorCode::OutOfOrderSequence => Kafka::OutOfOrderSequenceNumber,
        ErrorCode::UnknownProducer => Kafka::UnknownProducerId,
        ErrorCode::ProducerFenced => Kafka::InvalidProducerEpoch,
        ErrorCode::OffsetExpired | ErrorCode::OffsetAhead => Kafka::OffsetOutOfRange,
        ErrorCode::StaleTerm => Kafka::FencedLeaderEpoch,
        ErrorCode::UnknownTerm => Kafka::UnknownLeaderEpoch,
        ErrorCode::NotAMember => Kafka::UnknownMemberId,
        ErrorCode::NotCoordinator => Kafka::NotCoordinator,
        ErrorCode::InstanceInUse => Kafka::UnreleasedInstanceId,
        ErrorCode::InvalidPattern => Kafka::InvalidRegularExpression,
        ErrorCode::InstanceReplaced => Kafka::FencedInstanceId,
        ErrorCode::Fenced | ErrorCode::StaleCommit | ErrorCode::StaleGeneration => Kafka::IllegalGeneration,
        ErrorCode::Revoking | ErrorCode::Rebalancing => Kafka::RebalanceInProgress,
        ErrorCode::ProtocolMismatch => Kafka::InconsistentGroupProtocol,
        ErrorCode::MetadataTooLarge => Kafka::OffsetMetadataTooLarge,
        ErrorCode::TopicSubscribed => Kafka::GroupSubscribedToTopic,
        ErrorCode::Denied => Kafka::TopicAuthorizationFailed,
        _ => Kafka::UnknownServerError,
    };
    error.code()
}

/// Kafka's code for a topic that was not found by its name, or by its id.
pub(crate) fn lookup_code(error: &ServerError, by_id: bool) -> i16 {
    match error.code {
        ErrorCode::TopicNotFound if by_id => Kafka::UnknownTopicId.code(),
        _ => code(error),
    }
}

/// The same where a topic's records are used. There a name that no topic could have is merely unknown.
pub(crate) fn use_code(error: &ServerError, by_id: bool) -> i16 {
    match error.code {
        ErrorCode::InvalidName => Kafka::UnknownTopicOrPartition.code(),
        _ => lookup_code(error, by_id),
    }
}

/// Kafka's code for an error about a consumer group.
pub(crate) fn group_code(error: &ServerError) -> i16 {
    match error.code {
        ErrorCode::InvalidName => Kafka::InvalidGroupId.code(),
        ErrorCode::LimitExceeded => Kafka::GroupMaxSizeReached.code(),
        ErrorCode::StreamNotFound => Kafka::GroupIdNotFound.code(),
        ErrorCode::Denied => Kafka::GroupAuthorizationFailed.code(),
        passing if passing.is_retriable() => Kafka::CoordinatorNotAvailable.code(),
        _ => code(error),
    }
}

/// The error's text, for the replies that have room for one.
pub(crate) fn message(error: &ServerError) -> Option<StrBytes> {
    Some(text(&error.message))
}
