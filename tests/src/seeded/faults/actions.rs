//! What the operator has done to the machines.

use corelog_node::NodeError;

use super::Nemesis;
use crate::seeded::fleet::HostAction;

impl Nemesis<'_> {
    pub(super) fn do_host_action(&mut self) {
        let fleet = &mut *self.run_state.fleet.borrow_mut();
        let Some(action) = fleet.action.filter(|_| !fleet.on_hold) else { return };
        fleet.action = match action {
            HostAction::Start(node) => {
                fleet.in_service.insert(node);
                None
            }
            HostAction::Restart(node) => {
                self.world.ask_to_stop(node);
                Some(HostAction::AwaitStart(node))
            }
            HostAction::AwaitStart(_) => Some(action),
            HostAction::Lose(node) => {
                self.run_state.disturb(self.now());
                self.world.cut_power(node);
                fleet.in_service.remove(&node);
                fleet.has_lost_one = true;
                None
            }
        };
    }

    /// Takes a node out of service if it has stopped because it was removed.
    pub(super) fn retire_if_removed(&mut self, node: u32, error: &NodeError) -> bool {
        let fleet = &mut *self.run_state.fleet.borrow_mut();
        let is_told = error.to_string().contains(&format!("node {node} has been removed from the cluster"));
        is_told && fleet.leaving == Some(node) && fleet.in_service.remove(&node)
    }
}
