//! A request on its way through a node, and the way back for its answer.

use std::time::Duration;

use corelog_protocol::{
    ErrorCode, NodeId, Operation, Permission, Principal, Proof, Reply, Request, Revision, ServerError, ShardId, UserId,
};

use crate::peer::PeerConnectionId;

/// A reply, or the refusal of the whole request.
pub(crate) type CallResult = Result<Reply, ServerError>;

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
    /// A client of this shard.
    Client(Admitted),
    /// Another shard of this node.
    Shard { shard: ShardId, ticket: u64 },
    /// Another node, which has forwarded a request.
    Peer { connection: PeerConnectionId, operation: u16, ticket: u64 },
    /// One shard's share of a request that names partitions of several.
    Share { gather: u64, shard: ShardId },
    /// The authorizer, which keeps the real origin under this ticket.
    Tracked(u64),
    /// This node, enrolling after its start.
    Enrolment,
    /// This node, renewing its lease on logins.
    Lease,
    /// This shard, reporting the moves that its groups have completed.
    FinishedMoves,
}

/// An answer that the router has yet to deliver.
#[derive(Debug)]
pub(crate) struct Answer {
    pub origin: Origin,
    pub result: CallResult,
    /// The metadata revision that the answer depends on, where that may be later than this shard's own.
    pub revision: Revision,
}

/// The answers of the current round.
#[derive(Debug, Default)]
pub(crate) struct Answers(pub Vec<Answer>);

impl Answers {
    pub fn push(&mut self, origin: Origin, result: CallResult) {
        self.0.push(Answer { origin, result, revision: Revision(0) });
    }

    pub fn refuse(&mut self, origin: Origin, code: ErrorCode, text: &str) {
        self.push(origin, Err(ServerError::new(code, text)));
    }
}

/// Whether an operation changes nothing and may have a large reply.
pub(crate) fn is_read(operation: Operation) -> bool {
    operation.reads_records() || operation.permission() == Permission::Describe
}

/// A request that has been admitted, and what was charged for it.
#[derive(Debug)]
pub(crate) struct Admitted {
    pub connection: u64,
    pub user: UserId,
    pub id: u64,
    pub operation: u16,
    pub charge: usize,
    pub at: Duration,
}

/// Names one shard's share of a request, at the shard that serves it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum ShareId {
    /// The ticket of the request's gather, which is at this shard too.
    Local(u64),
    /// The shard that has forwarded the share, and its ticket for it.
    Forwarded(ShardId, u64),
}

impl Origin {
    pub fn share(&self) -> Option<ShareId> {
        match *self {
            Self::Share { gather, .. } => Some(ShareId::Local(gather)),
            Self::Shard { shard, ticket } => Some(ShareId::Forwarded(shard, ticket)),
            _ => None,
        }
    }
}

/// The revision from which a view knows of a login's password or token.
pub(crate) fn login_revision(principal: Principal) -> Revision {
    match principal.proof {
        Proof::Node => Revision(0),
        Proof::Password { since } | Proof::Token { since, .. } => since,
    }
}
