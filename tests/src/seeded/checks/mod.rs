//! What must hold once the storm is over.

mod idle;
mod progress;
mod stores;

pub(super) use idle::check_idle;
pub(super) use progress::{check_majority_serves, check_nothing_is_lost, check_nothing_wrong_is_served};
pub(super) use stores::check_replicas_agree;
