//! One client's connection, over a socket or from a local task.

use std::time::Duration;

use corelog_net::{FlowControl, FramedConnection};
use corelog_protocol::{ErrorCode, Reply, Revision, ServerError};
use corelog_runtime::Io;

use super::local::LocalServerEnd;
use super::registry::ConnectionPermit;

/// When frames or replies have used up their budget, a client that has stalled for this long is disconnected.
const CONGESTED_STALL: Duration = Duration::from_secs(2);

pub(super) struct Connection<I: Io> {
    pub transport: Transport<I>,
    pub permit: ConnectionPermit,
    /// Whether it came to the peer port, and may enrol.
    pub is_node: bool,
    /// The bytes that its unanswered requests hold.
    pub charged: usize,
    /// When its user's quota lets its next request pass, once that has been worked out.
    pub due: Option<Duration>,
    /// How many of its unanswered requests could end its own login.
    pub revoking_requests: usize,
    /// Why its login has ended, and until when it may stay for the answers to such requests.
    pub revoked: Option<(ServerError, Duration)>,
    reading: Stall,
    writing: Stall,
}

pub(super) enum Transport<I: Io> {
    Socket(FramedConnection<I, u64>),
    Local(LocalServerEnd),
}

/// Since when a counter has stood still although it should move.
#[derive(Default)]
struct Stall(Option<(u64, Duration)>);

impl Stall {
    fn observe(&mut self, should_move: bool, counter: u64, now: Duration) -> Duration {
        self.0 = should_move.then(|| self.0.filter(|(seen, _)| *seen == counter).unwrap_or((counter, now)));
        self.0.map_or(Duration::ZERO, |(_, since)| now - since)
    }
}

impl<I: Io> Connection<I> {
    pub fn new(transport: Transport<I>, permit: ConnectionPermit, is_node: bool) -> Self {
        let (reading, writing) = Default::default();
        Self {
            transport,
            permit,
            is_node,
            charged: 0,
            due: None,
            revoking_requests: 0,
            revoked: None,
            reading,
            writing,
        }
    }

    /// Ends the connection if it holds memory and makes no progress. False if it must be dropped at once.
    pub fn check_stalls(&mut self, timeout: Duration, reply_budget: usize, now: Duration) -> bool {
        let (buffers, progress) = (&self.permit.tenant.buffers, self.transport.flow().progress());
        let patience = |congested| if congested { CONGESTED_STALL } else { timeout };
        let (read_limit, write_limit) =
            (patience(buffers.receive.is_congested()), patience(buffers.reply_pressure() >= reply_budget));
        // A trickle would keep everybody else waiting for as long as it liked.
        let read = if buffers.receive.is_congested() { progress.strides } else { progress.reads };
        if self.reading.observe(progress.mid_frame, read, now) >= read_limit {
            // The client has until the next check to read the reason.
            if self.transport.is_ending() {
                return false;
            }
            let text = format!("a frame was left unfinished for {read_limit:?}; connect again and send it whole");
            self.transport.end(ServerError::new(ErrorCode::LimitExceeded, text));
        }
        let reads_replies = self.writing.observe(progress.unsent > 0, progress.writes, now) < write_limit;
        if !reads_replies {
            let text = format!("replies were left unread for {write_limit:?}; connect again and read them");
            self.transport.end(ServerError::new(ErrorCode::LimitExceeded, text));
        }
        reads_replies
    }
}

impl<I: Io> Transport<I> {
    pub fn flow(&self) -> &FlowControl<u64> {
        match self {
            Self::Socket(framed) => framed.flow(),
            Self::Local(local) => local.flow(),
        }
    }

    /// The operation and the size of the next request.
    pub fn peek(&self) -> Option<(u16, usize)> {
        match self {
            Self::Socket(framed) => framed.peek(),
            Self::Local(local) => local.peek(),
        }
    }

    pub fn unsent(&self) -> usize {
        match self {
            Self::Socket(framed) => framed.unsent(),
            Self::Local(local) => local.unsent(),
        }
    }

    pub fn is_ending(&self) -> bool {
        match self {
            Self::Socket(framed) => framed.is_finishing(),
            Self::Local(local) => local.flow().is_closed(),
        }
    }

    pub fn answer(&self, result: Result<Reply, ServerError>, operation: u16, id: u64, revision: Revision) {
        match self {
            Self::Socket(framed) => framed.send(|out| Reply::write(result, operation, id, revision, out)),
            Self::Local(local) => local.answer(id, result, revision),
        }
    }

    /// Gives the client the reason, and closes.
    pub fn end(&self, reason: ServerError) {
        match self {
            Self::Socket(framed) => {
                framed.send(|out| Reply::write(Err(reason), 0, 0, Revision(0), out));
                framed.finish();
            }
            Self::Local(local) => local.end(reason),
        }
    }
}
