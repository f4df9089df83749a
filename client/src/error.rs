//! The one error type.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use corelog_protocol::{ErrorCode, LeaderHint, Right, ServerError};

use crate::TopicPartition;

/// The result of a call to the cluster.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The broad cause of an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// No connection to a node could be made or kept.
    Unreachable,
    /// The call's deadline passed. The text names the last obstacle.
    TimedOut,
    /// A name, an option, an offset or a record is not acceptable.
    InvalidInput,
    /// The stream, topic, partition, consumer group, user or token does not exist, or no longer does.
    NotFound,
    /// The name is taken.
    AlreadyExists,
    /// The consumer no longer owns the partition, or is no longer a member of its group.
    Lost,
    /// Records fail their checksum, or do not parse.
    Damaged,
    /// The login is missing, wrong, expired or revoked, or the node has failed to prove that it knows the password.
    Unauthenticated,
    /// The user lacks a permission, which the text names.
    Denied,
    /// One side does not accept the other's certificate, or only one of them speaks TLS.
    Tls,
    /// The cluster refused for another reason, which [`Error::code`] tells.
    Refused,
    /// The runtime that drove the client has stopped.
    Closed,
    /// Records were deleted or lost before they were read. [`Error::skipped`] tells which, and the next call goes on.
    Skipped,
}

/// Records that a consumer or a reader has had to skip.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Skipped {
    /// Their partition.
    pub partition: TopicPartition,
    /// Their offsets. Reading goes on at the end of the range. In a gap, not every offset has had a record.
    pub offsets: Range<u64>,
}

#[derive(Clone, Debug)]
enum Detail {
    Leader(LeaderHint),
    Skipped(Skipped),
    FailedRecords(u64),
}

/// Why a call failed. Its text names the cause and the remedy.
#[derive(Clone, Debug)]
pub struct Error {
    kind: ErrorKind,
    code: Option<ErrorCode>,
    unknown: bool,
    message: Arc<str>,
    detail: Option<Box<Detail>>,
}

impl Error {
    /// The broad cause.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The protocol's code for the cause. After a timeout, that of the last refusal.
    pub fn code(&self) -> Option<ErrorCode> {
        self.code
    }

    /// Whether the write may have taken effect, or still may. If not, it is certain that nothing was written.
    pub fn outcome_unknown(&self) -> bool {
        self.unknown
    }

    /// With [`ErrorKind::Skipped`], the records that are skipped.
    pub fn skipped(&self) -> Option<&Skipped> {
        if let Detail::Skipped(skipped) = self.detail.as_deref()? { Some(skipped) } else { None }
    }

    /// From [`Producer::flush`](crate::Producer::flush), how many records have failed since the last flush.
    pub fn failed_records(&self) -> Option<u64> {
        if let Detail::FailedRecords(count) = self.detail.as_deref()? { Some(*count) } else { None }
    }

    pub(crate) fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        Self { kind, code: None, unknown: false, message: message.to_string().into(), detail: None }
    }

    /// An error that the client finds by itself, under the code that a node would give it.
    pub(crate) fn coded(code: ErrorCode, message: impl fmt::Display) -> Self {
        ServerError::new(code, message).into()
    }

    pub(crate) fn closed() -> Self {
        Self::new(ErrorKind::Closed, "the runtime that drove this client has stopped; connect again")
    }

    pub(crate) fn with_unknown(self, unknown: bool) -> Self {
        Self { unknown, ..self }
    }

    /// Says what was being done.
    pub(crate) fn context(self, context: impl fmt::Display) -> Self {
        Self { message: format!("{context}: {}", self.message).into(), ..self }
    }

    /// Makes it stand for `count` failed records, of which it was the first.
    pub(crate) fn for_records(self, count: u64) -> Self {
        let context = match count {
            1 => "1 record has failed".to_owned(),
            _ => format!("{count} records have failed, the first of them so"),
        };
        Self { detail: Some(Box::new(Detail::FailedRecords(count))), ..self.context(context) }
    }

    /// Says which right the whole call takes, if a step of it is denied. The step's own right is a lesser or a wider
    /// one, and granting that would not help.
    pub(crate) fn needing(self, right: Right, topic: &str) -> Self {
        if self.kind != ErrorKind::Denied {
            return self;
        }
        let message = format!("this needs the right to {right} on topic `{topic}`, and {}", self.message).into();
        Self { message, ..self }
    }

    /// Turns the last obstacle of a call into its timeout.
    pub(crate) fn timed_out(self) -> Self {
        let message = format!("timed out: {}", self.message).into();
        Self { kind: ErrorKind::TimedOut, message, ..self }
    }

    pub(crate) fn is_retriable(&self) -> bool {
        matches!(self.kind, ErrorKind::Unreachable | ErrorKind::TimedOut)
            || self.code.is_some_and(ErrorCode::is_retriable)
    }

    /// Whether a node that ends a connection with this would end the next one too.
    pub(crate) fn bars_entry(&self) -> bool {
        matches!(self.kind, ErrorKind::Unauthenticated | ErrorKind::Tls)
            || self.code == Some(ErrorCode::TooManyConnections)
    }

    pub(crate) fn leader(&self) -> Option<&LeaderHint> {
        if let Detail::Leader(hint) = self.detail.as_deref()? { Some(hint) } else { None }
    }
}

impl From<Skipped> for Error {
    fn from(skipped: Skipped) -> Self {
        let Skipped { partition, offsets: Range { start, end } } = &skipped;
        let message = format!(
            "offsets {start} to {} of {partition} were deleted or lost before they were read; the next call goes on \
             from offset {end}. Keep records for longer, or choose a `ResetPolicy` to skip without this error",
            end - 1
        );
        Self { detail: Some(Box::new(Detail::Skipped(skipped))), ..Self::new(ErrorKind::Skipped, message) }
    }
}

impl From<ServerError> for Error {
    fn from(error: ServerError) -> Self {
        use ErrorCode::*;
        let kind = match error.code {
            InvalidName | InvalidArgument | LimitExceeded | OffsetExpired | OffsetAhead => ErrorKind::InvalidInput,
            InvalidSetting | InvalidAssignment | MetadataTooLarge => ErrorKind::InvalidInput,
            StreamNotFound
            | TopicNotFound
            | PartitionNotFound
            | ConsumerGroupNotFound
            | NodeNotFound
            | UserNotFound
            | TokenNotFound => ErrorKind::NotFound,
            AlreadyExists => ErrorKind::AlreadyExists,
            NotAMember | InstanceReplaced | Fenced => ErrorKind::Lost,
            Damaged | InvalidBatch => ErrorKind::Damaged,
            LoginRequired | BadCredentials | TokenExpired | LoginRevoked => ErrorKind::Unauthenticated,
            Denied => ErrorKind::Denied,
            TlsRequired => ErrorKind::Tls,
            _ => ErrorKind::Refused,
        };
        let unknown = error.code == OutcomeUnknown;
        let detail = error.leader.map(|hint| Box::new(Detail::Leader(*hint)));
        Self { kind, code: Some(error.code), unknown, message: error.message.into(), detail }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        if self.unknown { f.write_str(" (the write may still have taken effect)") } else { Ok(()) }
    }
}

impl std::error::Error for Error {}
