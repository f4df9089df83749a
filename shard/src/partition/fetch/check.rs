//! Whether this shard serves one partition of a fetch.

use std::cmp::Ordering;

use corelog_protocol::messages::{Fetch, FetchFrom, Part};
use corelog_protocol::{ErrorCode, ServerError, Term};
use corelog_runtime::Io;

use super::followers;
use crate::partition::replica::HostedPartition;
use crate::partition::replicas::Scope;

/// Where the reader is, as seen from this node.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Locality<'a> {
    Unknown,
    SameRack,
    OtherRack(&'a str),
}

impl<'a> Locality<'a> {
    /// Before format 2 a follower may be of a release that serves no reader.
    pub fn of<I: Io>(fetch: &'a Fetch, scope: &Scope<I>) -> Self {
        match fetch.rack.as_deref().filter(|_| scope.ctx.has_format_2()) {
            Some(rack) if followers::is_in_rack(scope.replicas.me, rack, scope.view) => Self::SameRack,
            Some(rack) => Self::OtherRack(rack),
            None => Self::Unknown,
        }
    }
}

/// The replica that serves the part. Only a leader refuses an offset, and only at a follower may it lie beyond the end.
pub(super) fn check<'a, I: Io>(
    fetch: &Fetch,
    &Part { group, ask: from }: &Part<FetchFrom>,
    locality: Locality,
    scope: &'a mut Scope<I>,
) -> Result<&'a HostedPartition, ServerError> {
    let (view, locality) = (scope.view, if from.at_leader { Locality::Unknown } else { locality });
    let at_follower = locality == Locality::SameRack
        && followers::current(group, scope).is_some_and(|hosted| followers::can_serve(hosted, from));
    if at_follower {
        tracing::trace!(target: "branch", "a follower serves a fetch");
    } else {
        scope.served(group)?;
    }
    let hosted = scope.replicas.groups.get(group).expect("it follows or leads");
    from.term.map_or(Ok(()), |known| check_term(known, hosted.raft.term()))?;
    if let Some(consumer_group) = fetch.consumer_group
        && let Some((topic, number)) = view.locate(group)
        && view.check_grant(consumer_group, topic.id, number, from.epoch)?.revoking
    {
        let text = format!("partition {number} is being handed to another member; commit and release it");
        return Err(ServerError::new(ErrorCode::Revoking, text));
    }
    if !at_follower {
        hosted.machine.state.readable(from.offset)?;
    }
    if !fetch.takes_sparse && hosted.machine.state.history().is_some_and(|history| from.offset < history.end) {
        let text = "the partition is compacted, which this client's release cannot read; upgrade the client";
        return Err(ServerError::new(ErrorCode::UnsupportedVersion, text));
    }
    if let Locality::OtherRack(rack) = locality
        && hosted.machine.state.gap_at(from.offset).is_none()
        && let Some(referral) = followers::referral(hosted, rack, scope)
    {
        return Err(referral);
    }
    Ok(hosted)
}

fn check_term(known: Term, term: Term) -> Result<(), ServerError> {
    let code = match known.cmp(&term) {
        Ordering::Equal => return Ok(()),
        Ordering::Less => ErrorCode::StaleTerm,
        Ordering::Greater => ErrorCode::UnknownTerm,
    };
    Err(ServerError::new(
        code,
        format!("the fetch names term {known}, but this replica is in {term}; look its leader up"),
    ))
}
