//! What must hold once the storm is over.

mod balance;
mod expiry;
mod idle;
mod progress;
mod stores;
mod table;

pub(super) use balance::check_placement_settles;
pub(super) use expiry::{await_erasure, check_records_expire};
pub(super) use idle::check_idle;
pub(super) use progress::{
    check_cut_link_is_survived, check_group_finishes, check_kafka_groups_finish, check_majority_serves,
    check_nothing_is_lost, check_nothing_wrong_is_served, end_workload, is_blocked_by_doubts,
};
pub(super) use stores::check_replicas_agree;
pub(super) use table::check_table_is_compacted;
