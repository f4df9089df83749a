//! A request on its way through a node, and the way back for its answer.

use corelog_protocol::{
    ErrorCode, NodeId, Operation, Permission, Principal, Reply, Request, Revision, ServerError, ShardId,
};

use crate::clients::Admitted;
use crate::links::Session;

/// A request that someone waits on.
#[derive(Debug)]
pub(crate) struct Call {
    pub origin: Origin,
    /// Who has sent it. It stays with the call to wherever that is served.
    pub principal: Principal,
    /// The node that is to serve it, for a call outside the metadata plane that is meant for another.
    pub at: Option<NodeId>,
    /// The latest revision that its sender has seen.
    pub seen: Revision,
    pub request: Request,
}

impl Call {
    /// A call that the node makes for itself.
    pub fn own(origin: Origin, seen: Revision, request: Request) -> Self {
        Self { origin, principal: Principal::NODE, at: None, seen, request }
    }
}

/// Who waits for an answer. It is not `Clone`, so no request is answered twice.
#[derive(Debug)]
pub(crate) enum Origin {
    Client(Admitted),
    /// Another shard of this node.
    Shard {
        shard: ShardId,
        ticket: u64,
    },
    /// Another node, which has forwarded a request.
    Peer {
        session: Session,
        operation: u16,
        ticket: u64,
    },
    /// One shard's share of a request that names partitions of several.
    Share {
        gather: u64,
        shard: ShardId,
    },
    /// The gate, which keeps the real origin under this ticket.
    Watched(u64),
    /// This node, enrolling after its start.
    Enrolment,
    /// This node, renewing its lease on logins.
    Lease,
    /// This shard, reporting the moves that its groups have completed.
    Arrivals,
}

/// An answer that the router has yet to deliver.
#[derive(Debug)]
pub(crate) struct Answer {
    pub origin: Origin,
    pub result: Result<Reply, ServerError>,
    /// The revision that it rests on, where that may be later than this shard's own.
    pub revision: Revision,
}

/// The answers of the current round.
#[derive(Debug, Default)]
pub(crate) struct Answers(pub Vec<Answer>);

impl Answers {
    pub fn push(&mut self, origin: Origin, result: Result<Reply, ServerError>) {
        self.0.push(Answer { origin, result, revision: Revision(0) });
    }

    pub fn refuse(&mut self, origin: Origin, code: ErrorCode, text: &str) {
        self.push(origin, Err(ServerError::new(code, text)));
    }
}

/// Whether it changes nothing and may have a large reply.
pub(crate) fn is_read(operation: Operation) -> bool {
    operation == Operation::Fetch || operation.permission() == Permission::Describe
}
