//! The settings of consumers and readers.

use std::time::Duration;

use corelog_protocol::limits;

use crate::Position;
use crate::client::FOREVER;

const DEFAULT_PREFETCH_BYTES: usize = 32 << 20;

/// What to do when the next offset to read has been deleted or lost, or lies beyond the partition's end.
///
/// After lost records, every policy but `Fail` goes on with the first record that follows them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum ResetPolicy {
    /// Like `Earliest`, but the calls that show no events return an [`ErrorKind::Skipped`](crate::ErrorKind::Skipped)
    /// once for the records that are skipped. The next call goes on.
    #[default]
    Report,
    /// Show [`Event::Reset`](crate::Event::Reset), and go on from the partition's first record.
    Earliest,
    /// Show it likewise, and go on from the partition's end.
    Latest,
    /// Return an error, about once a second, until the application seeks. Other partitions go on.
    Fail,
}

/// How a [`Consumer`](crate::Consumer) behaves.
#[derive(Clone, Debug)]
#[must_use]
pub struct ConsumerOptions {
    pub(super) start: Position,
    pub(super) reset: ResetPolicy,
    pub(super) instance: Option<String>,
    pub(super) session_timeout: Duration,
    pub(super) revocation_timeout: Duration,
    pub(super) max_poll_interval: Duration,
    pub(super) manual_commit: bool,
    pub(super) commit_interval: Duration,
    pub(super) prefetch_bytes: usize,
    pub(super) until_end: bool,
}

impl Default for ConsumerOptions {
    fn default() -> Self {
        Self {
            start: Position::Earliest,
            reset: ResetPolicy::default(),
            instance: None,
            session_timeout: limits::DEFAULT_SESSION_TIMEOUT,
            revocation_timeout: limits::DEFAULT_REVOCATION_TIMEOUT,
            max_poll_interval: Duration::from_secs(300),
            manual_commit: false,
            commit_interval: Duration::from_secs(1),
            prefetch_bytes: DEFAULT_PREFETCH_BYTES,
            until_end: false,
        }
    }
}

impl ConsumerOptions {
    /// Where to start in a partition that the group has never committed. The default is the first record.
    ///
    /// Any other start is committed at once, also with manual commits, so that the next owner starts there too. A
    /// partition that is added after this member has joined is read from its first record, whatever the start.
    pub fn start(self, start: Position) -> Self {
        Self { start, ..self }
    }

    /// What to do about an offset outside its partition.
    pub fn reset(self, policy: ResetPolicy) -> Self {
        Self { reset: policy, ..self }
    }

    /// A stable name. A consumer that restarts under it within the session timeout gets its partitions back.
    pub fn instance(self, name: impl Into<String>) -> Self {
        Self { instance: Some(name.into()), ..self }
    }

    /// How long the group waits for a silent member. The default is 10 s, the least 1 s.
    pub fn session_timeout(self, timeout: Duration) -> Self {
        Self { session_timeout: timeout.min(FOREVER), ..self }
    }

    /// How long this member may take to hand a partition over before it is taken by force. The default is 30 s.
    pub fn revocation_timeout(self, timeout: Duration) -> Self {
        Self { revocation_timeout: timeout.min(FOREVER), ..self }
    }

    /// How long the application may go without asking for records before the member leaves. The default is 5 min.
    pub fn max_poll_interval(self, interval: Duration) -> Self {
        Self { max_poll_interval: interval.clamp(Duration::from_millis(4), FOREVER), ..self }
    }

    /// Commits only when the application says so.
    pub fn manual_commit(self) -> Self {
        Self { manual_commit: true, ..self }
    }

    /// The time between automatic commits. The default is 1 s.
    pub fn commit_interval(self, interval: Duration) -> Self {
        Self { commit_interval: interval.clamp(Duration::from_millis(1), FOREVER), ..self }
    }

    /// The bytes that may be fetched ahead of the application. The default is 32 MiB. A larger batch still comes.
    pub fn prefetch_bytes(self, bytes: usize) -> Self {
        Self { prefetch_bytes: bytes, ..self }
    }

    /// Whether to end once this member's partitions have reached the end offsets that were found when it joined.
    pub fn until_end(self, until_end: bool) -> Self {
        Self { until_end, ..self }
    }
}

/// What a [`Reader`](crate::Reader) reads.
#[derive(Clone, Debug)]
#[must_use]
pub struct ReaderOptions {
    pub(super) partitions: Option<Vec<u32>>,
    pub(super) from: Position,
    pub(super) reset: ResetPolicy,
    pub(super) prefetch_bytes: usize,
    pub(super) until_end: bool,
}

impl Default for ReaderOptions {
    fn default() -> Self {
        Self {
            partitions: None,
            from: Position::Earliest,
            reset: ResetPolicy::default(),
            prefetch_bytes: DEFAULT_PREFETCH_BYTES,
            until_end: false,
        }
    }
}

impl ReaderOptions {
    /// Reads only these partitions. The default is all, and those added later from their first record.
    pub fn partitions(self, partitions: impl IntoIterator<Item = u32>) -> Self {
        Self { partitions: Some(partitions.into_iter().collect()), ..self }
    }

    /// Where to start in each partition. The default is the first record. An offset beyond the end is an error.
    pub fn from(self, position: Position) -> Self {
        Self { from: position, ..self }
    }

    /// What to do about an offset that has been deleted.
    pub fn reset(self, policy: ResetPolicy) -> Self {
        Self { reset: policy, ..self }
    }

    /// The bytes that may be fetched ahead of the application. The default is 32 MiB. A larger batch still comes.
    pub fn prefetch_bytes(self, bytes: usize) -> Self {
        Self { prefetch_bytes: bytes, ..self }
    }

    /// Whether to end at the end offsets that are found when the reader is made.
    pub fn until_end(self, until_end: bool) -> Self {
        Self { until_end, ..self }
    }
}
