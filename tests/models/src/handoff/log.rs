//! The real partition, and a referee that notes what it lets through.

use std::hash::{Hash, Hasher};

use corelog_partition::{Command, Partition};
use corelog_protocol::batch::{self, BatchBuilder, Compression};
use corelog_protocol::{ConsumerGroupId, Epoch, Offset, Timestamp};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Log {
    partition: Partition,
    /// The partition's snapshot, which stands in for it when a state is hashed.
    image: Vec<u8>,
    pub seen: Seen,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Seen {
    /// The highest epoch whose claim was accepted.
    pub claimed: Epoch,
    pub committed: Offset,
    pub accepted_old_claim: bool,
    pub accepted_foreign_commit: bool,
    pub went_back: bool,
}

impl Hash for Log {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        (&self.image, self.seen).hash(hasher);
    }
}

impl Log {
    pub fn with_records(records: u64) -> Self {
        let mut builder = BatchBuilder::with_capacity(0);
        (0..records).for_each(|_| builder.push(Timestamp(0), None, Some(b"paid"), &[]));
        let mut batch = builder.finish(Compression::None);
        batch::seal(&mut batch, None);
        let mut partition = Partition::default();
        partition.apply_records(&batch, Timestamp(0)).unwrap();
        Self { image: partition.snapshot().into(), partition, seen: Seen::default() }
    }

    /// Takes the fence down, so that any epoch passes as the claimed one.
    pub fn lower_fence(&mut self, group: ConsumerGroupId, epoch: Epoch) {
        for command in [Command::Forget { consumer_group: group }, Command::Claim { consumer_group: group, epoch }] {
            self.partition.apply_command(command).unwrap();
        }
    }

    /// Returns whether the partition accepted the command.
    pub fn apply(&mut self, group: ConsumerGroupId, command: Command) -> bool {
        let before = self.partition.clone();
        let accepted = self.partition.apply_command(command.clone()).is_ok();
        if self.partition != before {
            self.image = self.partition.snapshot().into();
        }
        match command {
            Command::Claim { epoch, .. } if accepted => {
                self.seen.accepted_old_claim |= epoch < self.seen.claimed;
                self.seen.claimed = self.seen.claimed.max(epoch);
            }
            Command::Commit { at, .. } if accepted => {
                self.seen.accepted_foreign_commit |= at.epoch != self.seen.claimed
            }
            _ => {}
        }
        let committed = self.partition.progress(group).committed.unwrap_or_default();
        self.seen.went_back |= committed < self.seen.committed;
        self.seen.committed = committed;
        accepted
    }
}
