//! The one error type.

use std::fmt;
use std::sync::Arc;

use corelog_protocol::{ErrorCode, LeaderHint, ServerError};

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
}

/// Why a call failed. Its text names the cause and the remedy.
#[derive(Clone, Debug)]
pub struct Error {
    kind: ErrorKind,
    code: Option<ErrorCode>,
    unknown: bool,
    message: Arc<str>,
    leader: Option<Box<LeaderHint>>,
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

    pub(crate) fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        Self { kind, code: None, unknown: false, message: message.to_string().into(), leader: None }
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
        self.leader.as_deref()
    }
}

impl From<ServerError> for Error {
    fn from(error: ServerError) -> Self {
        use ErrorCode::*;
        let kind = match error.code {
            InvalidName | InvalidArgument | LimitExceeded | OffsetExpired | OffsetAhead => ErrorKind::InvalidInput,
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
        Self { kind, code: Some(error.code), unknown, message: error.message.into(), leader: error.leader }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        if self.unknown { f.write_str(" (the write may still have taken effect)") } else { Ok(()) }
    }
}

impl std::error::Error for Error {}
