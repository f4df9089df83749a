//! How far each replica of the metadata group has come, as its leader sees it.

use corelog_consensus::{Member, Replica};
use corelog_protocol::messages::{Quorum, QuorumReplica};
use corelog_protocol::{Index, Timestamp};

pub(super) fn describe(raft: &Replica, at: Timestamp) -> Quorum {
    let replica = |(member, held, keeps_up): (Member, Index, bool)| QuorumReplica {
        node: member.node,
        is_voter: raft.membership().is_voter(member.replica),
        held,
        keeps_up,
    };
    let mut replicas: Vec<_> = raft.followers().chain([(raft.me(), raft.last(), true)]).map(replica).collect();
    replicas.sort_by_key(|replica| replica.node);
    Quorum { leader: raft.me().node, term: raft.term(), committed: raft.commit(), at, replicas }
}
