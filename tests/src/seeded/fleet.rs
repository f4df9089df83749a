//! Which machines are in use, and what the operator wants done to them.

use std::collections::BTreeSet;

/// What the operator cannot do through a client.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum HostAction {
    /// Puts a machine into service.
    Start(u32),
    /// Sends SIGTERM, and becomes [`HostAction::AwaitStart`].
    Restart(u32),
    AwaitStart(u32),
    /// Cuts a machine's power for good.
    Lose(u32),
}

#[derive(Default)]
pub(super) struct Fleet {
    /// The machines that faults hit, and that are started again whenever they are down.
    pub in_service: BTreeSet<u32>,
    /// It is taken away once it is done.
    pub action: Option<HostAction>,
    /// While a bare majority is checked, host actions wait.
    pub on_hold: bool,
    /// The node whose removal has been asked for. It goes out of service when it says that it has been removed.
    pub leaving: Option<u32>,
    pub has_lost_one: bool,
    /// Whether any node has been drained or removed, after which a topic may find too few.
    pub was_short: bool,
    /// The fewest replicas that the operator has asked for.
    pub fewest_replicas: u32,
}

impl Fleet {
    pub fn new(founders: u32) -> Self {
        Self { in_service: (1..=founders).collect(), fewest_replicas: u32::MAX, ..Self::default() }
    }
}
