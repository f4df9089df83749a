//! What the operator of a run sets out to do.

use fastrand::Rng;

use super::plan::pick;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Operation {
    /// Starts every machine that is no founder.
    Grow,
    SetReplicas,
    DrainAndResume,
    RestartInTurn,
    /// Removes a node that runs.
    Remove,
    /// Loses a node for good, and removes it.
    LoseAndRemove,
}

impl Operation {
    /// The operations of a run, and how many machines they use.
    pub fn draw(rng: &mut Rng, founders: u32) -> (Vec<Self>, u32) {
        let machines = match founders {
            1 => 3,
            3 => pick(rng, &[3, 4, 5, 5]),
            _ => founders,
        };
        let optional = [Self::SetReplicas, Self::SetReplicas, Self::DrainAndResume, Self::RestartInTurn];
        let mut operations: Vec<_> = optional.into_iter().filter(|_| rng.bool()).collect();
        if machines > 3 {
            let (remove, lose) = (Some(Self::Remove), Some(Self::LoseAndRemove));
            operations.extend(pick(rng, &[None, remove, remove, lose, lose]));
        }
        rng.shuffle(&mut operations);
        if machines > founders {
            operations.insert(0, Self::Grow);
        }
        (operations, machines)
    }

    pub fn removes(self) -> bool {
        matches!(self, Self::Remove | Self::LoseAndRemove)
    }
}
