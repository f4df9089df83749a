//! Starting, diverting and finishing moves.
//!
//! A move adds its new replica at once. The old one stays until the partition's leader reports that the group has
//! committed its members without it. That report names the revision which asked for those members, so it counts for
//! nothing once the move has been diverted or a disk has been replaced, nor for a later move.

use corelog_protocol::messages::{Done, Move, Step};
use corelog_protocol::{ConsensusGroupId, ReplicaId, Revision};

use super::{Context, Partition, Replica, Topic, Topics};
use crate::limits::MOVES;

impl Topics {
    pub(crate) fn rearrange(&mut self, ctx: Context, steps: &[(ConsensusGroupId, Step)]) -> Done {
        for &(group, step) in steps {
            if self.is_valid_step(ctx, group, step) {
                self.take_step(ctx, group, step);
                self.placement_revision = ctx.revision;
            }
        }
        Done {}
    }

    fn is_valid_step(&self, ctx: Context, group: ConsensusGroupId, step: Step) -> bool {
        let Some((topic, number)) = self.locate(group) else { return false };
        let partition = &topic.partitions[number as usize];
        let holds = |node| partition.position_of(node).is_some();
        match (step, partition.moving) {
            (Step::Start(Move { from, to }), None) => {
                let (has, wants) = (partition.replicas.len(), topic.replicas_of(partition));
                let is_due = match (from, to) {
                    (Some(_), Some(_)) => has == wants || (has > wants && partition.pin.is_some()),
                    (None, Some(_)) => has < wants,
                    (Some(_), None) => has > wants,
                    (None, None) => false,
                };
                is_due
                    && self.move_count() < MOVES
                    && from.is_none_or(holds)
                    && to.is_none_or(|node| ctx.nodes.is_active(node) && self.can_take(node, partition))
            }
            (Step::Divert(node), Some(Move { from, .. })) => holds(node) && from != Some(node),
            (Step::Prefer(node), None) => holds(node),
            _ => false,
        }
    }

    fn take_step(&mut self, ctx: Context, group: ConsensusGroupId, step: Step) {
        let (now, mut ids) = (ctx.revision, self.counters.replica);
        self.edit(group, now, |partition| match step {
            Step::Start(moving) => {
                let newcomer = moving.to.map(|node| Replica { node, id: ReplicaId(ids.take()), founding: false });
                partition.replicas = partition.replicas.iter().copied().chain(newcomer).collect();
                (partition.moving, partition.revised) = (Some(moving), now);
            }
            Step::Divert(node) => {
                let to = partition.joiner().filter(|joiner| *joiner != node);
                (partition.moving, partition.revised) = (Some(Move { from: Some(node), to }), now);
            }
            Step::Prefer(node) => {
                let position = partition.position_of(node).expect("the step fits");
                partition.replicas.swap(0, position);
                if partition.pin.as_ref().is_some_and(|pin| pin.nodes[0] == node) {
                    partition.settle_pin();
                }
            }
        });
        self.counters.replica = ids;
    }

    pub(crate) fn awaits_arrival(&self, group: ConsensusGroupId, revised: Revision) -> bool {
        self.partition(group).is_some_and(|partition| partition.moving.is_some() && partition.revised == revised)
    }

    pub(crate) fn finish_moves(&mut self, ctx: Context, arrived: &[(ConsensusGroupId, Revision)]) -> Done {
        let mut left = Vec::new();
        for &(group, revised) in arrived {
            if self.awaits_arrival(group, revised) {
                left.extend(self.edit(group, ctx.revision, |partition| {
                    let left = partition.finish_move();
                    partition.settle_pin();
                    left
                }));
                self.placement_revision = ctx.revision;
            }
        }
        self.retired.extend(left);
        Done {}
    }

    /// Whether its replicas lie on different nodes of the cluster.
    pub(super) fn is_well_placed(&self, ctx: Context, partition: &Partition) -> bool {
        let is_first = |(position, node)| partition.position_of(node) == Some(position);
        partition.nodes().all(|node| ctx.nodes.get(node).is_some()) && partition.nodes().enumerate().all(is_first)
    }

    /// Whether commands could have led to this partition of a snapshot.
    pub(crate) fn is_sound(&self, ctx: Context, partition: &Partition, topic: &Topic) -> bool {
        let holds = |node| partition.position_of(node).is_some();
        let move_is_sound = partition.moving.is_none_or(|Move { from, to }| {
            from != to && from.is_none_or(holds) && to.is_none_or(holds) && partition.replicas.len() > 1
        });
        self.is_well_placed(ctx, partition)
            && move_is_sound
            && partition.pin.as_ref().is_none_or(|pin| pin.is_sound(ctx.nodes, topic))
            && (1..=usize::from(topic.widest)).contains(&partition.members().count())
            && partition.revised <= topic.changed
    }
}

impl Partition {
    /// Returns the replica that has left, whose place in the order the newcomer takes.
    pub(super) fn finish_move(&mut self) -> Option<ReplicaId> {
        let Move { from, to } = self.moving.take()?;
        let (mut replicas, position) = (self.replicas.to_vec(), self.position_of(from?)?);
        let last = to.and_then(|node| self.position_of(node)).unwrap_or(position);
        replicas.swap(position, last);
        let left = replicas.remove(last);
        self.replicas = replicas.into();
        Some(left.id)
    }
}
