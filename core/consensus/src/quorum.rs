//! Majorities.

use corelog_protocol::Index;

use crate::Member;

/// Whether `counts` is true of more than half of `voters`.
pub(crate) fn is_majority(voters: &[Member], counts: impl Fn(Member) -> bool) -> bool {
    voters.iter().filter(|&&voter| counts(voter)).count() > voters.len() / 2
}

/// The highest index that a majority holds, given what each voter holds. Voters are few, so counting beats a sort
/// that would need a buffer.
pub(crate) fn majority_index(held: impl Iterator<Item = Index> + Clone) -> Index {
    let half = held.clone().count() / 2;
    let is_held_widely = |index: &Index| held.clone().filter(|other| other >= index).count() > half;
    held.clone().filter(is_held_widely).max().unwrap_or_default()
}
