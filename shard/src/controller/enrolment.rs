//! Telling the cluster, after each start, that this node is back.
//!
//! The answer's revision marks the point from which the node's view of the metadata is current. Before it, the view
//! comes from an old checkpoint and may be behind what the shards have already acted on. A node that has a root
//! password goes on to seed root, and takes that answer's revision instead, so that a current view can check logins.

use std::time::Duration;

use corelog_protocol::Revision;
use corelog_protocol::messages::{EnrollNode, Registration, SeedRoot};

use crate::NodeError;
use crate::context::{Call, CallResult, Origin};

const RETRY: Duration = Duration::from_millis(20);

pub(crate) struct Enrolment {
    me: Registration,
    seed: Option<SeedRoot>,
    is_enrolled: bool,
    /// The revision of the enrolment. A leader that has not come as far is deposed, and may not know whether root
    /// exists.
    seen: Revision,
    state: State,
}

enum State {
    Due(Duration),
    Asked,
    Granted(Revision),
}

impl Enrolment {
    pub fn new(me: Registration, seed: Option<SeedRoot>) -> Self {
        Self { me, seed, is_enrolled: false, seen: Revision(0), state: State::Due(Duration::ZERO) }
    }

    pub fn deadline(&self) -> Option<Duration> {
        if let State::Due(at) = self.state { Some(at) } else { None }
    }

    pub fn next_call(&mut self, now: Duration) -> Option<Call> {
        self.deadline().filter(|at| *at <= now)?;
        self.state = State::Asked;
        let request = match &self.seed {
            Some(seed) if self.is_enrolled => seed.clone().into(),
            _ => EnrollNode { node: self.me.clone(), fresh: false }.into(),
        };
        Some(Call::own(Origin::Enrolment, self.seen, request))
    }

    pub fn handle_answer(&mut self, result: CallResult, revision: Revision, now: Duration) -> Result<(), NodeError> {
        self.state = match result {
            Ok(_) if self.seed.is_some() && !self.is_enrolled => {
                (self.is_enrolled, self.seen) = (true, revision);
                State::Due(now)
            }
            Ok(_) => State::Granted(revision.max(self.seen)),
            Err(error) if error.code.is_retriable() => State::Due(now + RETRY),
            Err(error) => return Err(NodeError::Refused(error)),
        };
        Ok(())
    }

    pub fn is_complete(&self, revision: Revision) -> bool {
        matches!(self.state, State::Granted(needed) if needed <= revision)
    }
}
