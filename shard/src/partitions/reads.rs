//! Answers that a client acts on as if they were fresh. A leader that has been deposed may not know it yet, so each
//! waits for a ReadIndex round that began after its request had arrived. Nothing is written.

use corelog_consensus::ReadStatus;
use corelog_protocol::messages::Landmark;
use corelog_protocol::{ConsensusGroupId, ErrorCode, Offset, ServerError};
use corelog_runtime::Io;

use super::Partitions;
use super::tally::{Place, Waiter};
use crate::ports::Ports;

/// What waits for the leader to be confirmed.
pub(super) enum FreshRead {
    /// An outcome that was found without an entry.
    Outcome(Waiter, Result<(), ServerError>),
    Find(Place, Landmark),
    /// A trim that may change nothing.
    Trim(Place, Offset),
    /// A fetch, and the position in it of a partition whose offset lies beyond the end.
    BeyondEnd(u64, usize),
}

impl Partitions {
    /// Begins a read of a partition that was just found to be served here.
    pub(super) fn confirm<I: Io>(&mut self, group: ConsensusGroupId, read: FreshRead, ports: &mut Ports<I>) {
        let begun = self.groups.step(group, ports, |raft, cx| raft.read_index(cx));
        let index = begun.and_then(Result::ok).expect("a serving leader takes reads");
        let office = self.groups.get_mut(group).and_then(|hosted| hosted.machine.office.as_mut());
        office.expect("a serving leader is in office").reads.push_back((index, read));
    }

    /// Answers the reads that are confirmed. Call it whenever the partition is settled.
    pub(super) fn finish_reads<I: Io>(&mut self, group: ConsensusGroupId, ports: &mut Ports<I>) {
        while let Some(hosted) = self.groups.get_mut(group)
            && let Some(office) = &mut hosted.machine.office
            && let Some((_, read)) = office.reads.pop_front_if(|(read, _)| {
                read.index <= hosted.applied && hosted.raft.read_status(*read) == ReadStatus::Confirmed
            })
        {
            let state = &hosted.machine.state;
            match read {
                FreshRead::Outcome(waiter, outcome) => {
                    self.tallies.resolve(waiter, outcome.map(|()| state), &mut ports.answers);
                }
                FreshRead::Find(place, landmark) => self.find_confirmed(group, place, landmark, ports),
                FreshRead::Trim(place, start) => self.trim_confirmed(group, place, start, ports),
                FreshRead::BeyondEnd(fetch, _) => self.fetches.finish_part(fetch, &mut ports.answers),
            }
        }
    }

    /// Refuses a read whose leader has been deposed.
    pub(super) fn abandon_read<I: Io>(&mut self, read: FreshRead, ports: &mut Ports<I>) {
        tracing::debug!(target: "branch", "read outlived its leader");
        let error = ServerError::new(ErrorCode::Unavailable, "the partition is changing its leader; retry shortly");
        let answers = &mut ports.answers;
        match read {
            FreshRead::Outcome(waiter, _) => self.tallies.resolve(waiter, Err(error), answers),
            FreshRead::Find(place, _) => self.tallies.find.put(place, Err(error), answers),
            FreshRead::Trim(place, _) => self.tallies.trim.put(place, Err(error), answers),
            FreshRead::BeyondEnd(fetch, position) => self.fetches.fail_part(fetch, position, error, answers),
        }
    }
}
