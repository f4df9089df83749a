//! What the operator has done to the machines.

use corelog_node::NodeError;

use super::Director;
use crate::seeded::fleet::Chore;

impl Director<'_> {
    pub(super) fn do_chore(&mut self) {
        let fleet = &mut *self.stage.fleet.borrow_mut();
        let Some(chore) = fleet.chore.filter(|_| !fleet.on_hold) else { return };
        fleet.chore = match chore {
            Chore::Start(node) => {
                fleet.in_service.insert(node);
                None
            }
            Chore::Restart(node) => {
                self.world.ask_to_stop(node);
                Some(Chore::AwaitStart(node))
            }
            Chore::AwaitStart(_) => Some(chore),
            Chore::Lose(node) => {
                self.stage.disturb(self.now());
                self.world.cut_power(node);
                fleet.in_service.remove(&node);
                fleet.has_lost_one = true;
                None
            }
        };
    }

    /// Takes a node out of service if it has stopped because it was removed.
    pub(super) fn retire_if_removed(&mut self, node: u32, error: &NodeError) -> bool {
        let fleet = &mut *self.stage.fleet.borrow_mut();
        let is_told = error.to_string().contains(&format!("node {node} has been removed from the cluster"));
        is_told && fleet.leaving == Some(node) && fleet.in_service.remove(&node)
    }
}
