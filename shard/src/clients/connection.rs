//! One client's connection, over a socket or a line.

use std::time::Duration;

use corelog_protocol::{ErrorCode, Reply, Revision, ServerError};
use corelog_runtime::Io;

use super::desk::Place;
use super::line::LineEnd;
use crate::net::Pipe;

/// When frames or replies have used up their budget, a client that has stalled for this long is disconnected.
const CROWDED_STALL: Duration = Duration::from_secs(2);

pub(super) struct Connection<I: Io> {
    pub wire: Wire<I>,
    pub place: Place,
    /// It came to the peer port, and may enrol.
    pub is_node: bool,
    pub charged: usize,
    /// When its user's quota lets its next request pass, once that has been worked out.
    pub due: Option<Duration>,
    /// How many of its unanswered requests could end its own login.
    pub changing: usize,
    /// Why its login has ended, and until when it may stay for the answers to those.
    pub leaving: Option<(ServerError, Duration)>,
    reading: Stall,
    writing: Stall,
}

pub(super) enum Wire<I: Io> {
    Socket(Pipe<I, u64>),
    Line(LineEnd),
}

/// Does the same with either kind of [`Wire`].
macro_rules! either {
    ($wire:expr, $it:ident => $action:expr) => {
        match $wire {
            Wire::Socket($it) => $action,
            Wire::Line($it) => $action,
        }
    };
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
    pub fn new(wire: Wire<I>, place: Place, is_node: bool) -> Self {
        let (reading, writing) = Default::default();
        Self { wire, place, is_node, charged: 0, due: None, changing: 0, leaving: None, reading, writing }
    }

    /// Ends it if it holds memory and makes no progress. False if it is to be dropped without another word.
    pub fn check_stalls(&mut self, timeout: Duration, reply_budget: usize, now: Duration) -> bool {
        let (board, progress) = (&self.place.tenant.board, either!(&self.wire, it => it.progress()));
        let patience = |crowded| if crowded { CROWDED_STALL } else { timeout };
        let (read_limit, write_limit) =
            (patience(board.is_crowded()), patience(board.reply_pressure() >= reply_budget));
        // A trickle would keep everybody else waiting for as long as it liked.
        let read = if board.is_crowded() { progress.strides } else { progress.reads };
        if self.reading.observe(progress.mid_frame, read, now) >= read_limit {
            // It has until the next check to take the reason.
            if self.wire.is_ending() {
                return false;
            }
            let text = format!("a frame was left unfinished for {read_limit:?}; connect again and send it whole");
            self.wire.end(ServerError::new(ErrorCode::LimitExceeded, text));
        }
        let reads_replies = self.writing.observe(progress.unsent > 0, progress.writes, now) < write_limit;
        if !reads_replies {
            let text = format!("replies were left unread for {write_limit:?}; connect again and read them");
            self.wire.end(ServerError::new(ErrorCode::LimitExceeded, text));
        }
        reads_replies
    }
}

impl<I: Io> Wire<I> {
    pub fn attend(&self) {
        either!(self, it => it.attend());
    }

    pub fn relist(&self) {
        either!(self, it => it.relist());
    }

    /// The operation and the size of the next request.
    pub fn peek(&self) -> Option<(u16, usize)> {
        either!(self, it => it.peek())
    }

    pub fn unsent(&self) -> usize {
        either!(self, it => it.unsent())
    }

    pub fn is_closed(&self) -> bool {
        either!(self, it => it.is_closed())
    }

    pub fn is_ending(&self) -> bool {
        match self {
            Self::Socket(pipe) => pipe.is_finishing(),
            Self::Line(line) => line.is_closed(),
        }
    }

    pub fn answer(&self, result: Result<Reply, ServerError>, operation: u16, id: u64, revision: Revision) {
        match self {
            Self::Socket(pipe) => pipe.send(|out| Reply::write(result, operation, id, revision, out)),
            Self::Line(line) => line.answer(id, result, revision),
        }
    }

    /// Gives the client the reason, and closes.
    pub fn end(&self, reason: ServerError) {
        match self {
            Self::Socket(pipe) => {
                pipe.send(|out| Reply::write(Err(reason), 0, 0, Revision(0), out));
                pipe.finish();
            }
            Self::Line(line) => line.end(reason),
        }
    }
}
