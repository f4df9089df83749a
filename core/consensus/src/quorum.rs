//! Majorities.

use crate::Member;

/// Whether `counts` is true of more than half of `voters`.
pub(crate) fn is_majority(voters: &[Member], counts: impl Fn(Member) -> bool) -> bool {
    voters.iter().filter(|&&voter| counts(voter)).count() > voters.len() / 2
}

/// The highest value that a majority has reached, given each voter's. Voters are few, so counting beats a sort that
/// would need a buffer.
pub(crate) fn majority_value<T: Ord + Default>(reached: impl Iterator<Item = T> + Clone) -> T {
    let half = reached.clone().count() / 2;
    let is_reached_widely = |value: &T| reached.clone().filter(|other| other >= value).count() > half;
    reached.clone().filter(is_reached_widely).max().unwrap_or_default()
}
