//! Settling a partition at the end of a round: applying, answering, and taking or leaving office.

use std::collections::VecDeque;
use std::ops::Range;

use corelog_consensus::Entry;
use corelog_metadata::View;
use corelog_partition::{Command, CommitTail, KIND_COMMAND, KIND_RECORDS, Tail};
use corelog_protocol::{ConsensusGroupId, ErrorCode, Index, Offset, ServerError, Timestamp};
use corelog_runtime::Io;
use corelog_store::KIND_LOST;

use super::damage::{lost_until, report_gap};
use super::replica::{FEW_ENTRIES, Office};
use super::skips::count_skipped;
use super::tally::{Tallies, Waiter};
use super::{PartitionReplica, Partitions};
use crate::call::Answers;
use crate::ports::Ports;

impl Partitions {
    pub(super) fn settle<I: Io>(&mut self, group: ConsensusGroupId, view: &View, ports: &mut Ports<I>) {
        let Some(hosted) = self.groups.get_mut(group) else { return };
        let before = (hosted.machine.state.start(), hosted.machine.state.end());

        // This comes before applying: under a later term, another leader's entry may sit at a waiter's index.
        let term = hosted.raft.is_leader().then(|| hosted.raft.term());
        if let Some(office) = hosted.machine.office.take_if(|office| Some(office.term) != term) {
            self.vacate(group, *office, ports);
        }
        let tallies = &mut self.tallies;
        self.groups.apply(group, ports, |replica, entry, ports| {
            if let Some(office) = &mut replica.office {
                // Before the switch a read adds an entry, which must not push records out.
                if entry.records.is_none() && ports.has_format_2() {
                    office.expiry.count_control_entry(Index(entry.index));
                }
                ports.meters.skipped_records += count_skipped(group, &replica.state, entry, view);
            }
            replica.apply(entry, tallies, &mut ports.answers, |gap| report_gap(group, gap, view))
        });

        let Some(hosted) = self.groups.get_mut(group) else { return };
        let (serves, term) = (hosted.serves(), hosted.raft.term());
        let piled_up = hosted.applied.0 >= hosted.raft.base().index.0 + FEW_ENTRIES
            && hosted.applied <= hosted.raft.commit()
            && hosted.machine.needs_no_entries(hosted.applied);
        let PartitionReplica { state, office, .. } = &mut hosted.machine;
        match office {
            Some(office) => office.tail.settle(state),
            None if serves => {
                let (tail, waiters) = (Tail::default(), VecDeque::new());
                *office = Some(Box::new(Office {
                    term,
                    tail,
                    waiters,
                    commits: CommitTail::default(),
                    reads: VecDeque::new(),
                    steering: true,
                    return_at: None,
                    deletions_seen: 0,
                    expiry: Default::default(),
                }));
            }
            None => {}
        }
        if (state.start(), state.end()) != before {
            self.fetches.wake(group);
        }
        if state.start() != before.0 {
            hosted.last_deletion = hosted.applied;
        }
        if state.start() != before.0 || piled_up {
            self.groups.save(group, Index(0), ports);
        }
        self.finish_reads(group, ports);
        self.settle_losses(group, ports);
        if serves {
            self.forget_deleted_consumers(group, view, ports);
            self.watch_retention(group, view, ports);
            self.steer(group, view, ports);
        }
        self.groups.finish(group, ports);
    }

    pub(super) fn vacate<I: Io>(&mut self, group: ConsensusGroupId, mut office: Office, ports: &mut Ports<I>) {
        self.expiries.schedule(group, &mut office.expiry, None);
        for (_, waiter) in office.waiters {
            tracing::debug!(target: "branch", "write outlived its leader");
            let text = "the partition lost its leader while the write was under way; retry it unchanged";
            self.tallies.resolve(waiter, Err(ServerError::new(ErrorCode::OutcomeUnknown, text)), &mut ports.answers);
        }
        office.reads.into_iter().for_each(|(_, read)| self.abandon_read(read, ports));
        self.fetches.wake(group);
        self.groups.pacing.end(group);
    }

    fn forget_deleted_consumers<I: Io>(&mut self, group: ConsensusGroupId, view: &View, ports: &mut Ports<I>) {
        let Some(hosted) = self.groups.get_mut(group) else { return };
        let PartitionReplica { state, office: Some(office), .. } = &mut hosted.machine else { return };
        let seen = std::mem::replace(&mut office.deletions_seen, view.groups_deleted());
        let deletions @ 1.. = view.groups_deleted().saturating_sub(seen) else { return };
        // Either list has them, and the shorter one is walked.
        let recent =
            view.groups_deleted_since(seen).filter(|_| state.consumer_groups().nth(deletions as usize).is_some());
        let stored: Vec<_> = match recent {
            Some(recent) => recent.map(|deleted| deleted.id).filter(|id| state.knows_consumer_group(*id)).collect(),
            None => state.consumer_groups().collect(),
        };
        // A claim that is logged but not yet applied must be forgotten too.
        let claiming = office.waiters.iter().filter_map(|(_, waiter)| match waiter {
            Waiter::Claim(_, consumers) => Some(*consumers),
            _ => None,
        });
        let deleted: Vec<_> =
            stored.into_iter().chain(claiming).filter(|id| view.consumer_group_deleted(*id)).collect();
        deleted.iter().for_each(|consumers| office.commits.forget(*consumers));
        for consumers in deleted {
            let command = Command::Forget { group: consumers }.encode();
            // If it is refused, this leader is on its way out, and the next one looks again.
            self.groups.step(group, ports, |raft, cx| raft.propose(KIND_COMMAND, command, cx));
        }
    }
}

impl PartitionReplica {
    fn apply(
        &mut self,
        entry: &corelog_store::Entry,
        tallies: &mut Tallies,
        answers: &mut Answers,
        report_gap: impl FnOnce(Range<Offset>),
    ) -> Result<(), String> {
        let outcome = match entry.kind {
            KIND_RECORDS => self.state.apply_records(&entry.payload, Timestamp(entry.logged_at)).map(Ok),
            KIND_COMMAND => Command::decode(&entry.payload).map(|command| self.state.apply_command(command)),
            KIND_LOST => {
                self.state.apply_loss(lost_until(entry).unwrap_or_default());
                Ok(Ok(()))
            }
            ..Entry::FIRST_HOST_KIND => {
                let floor = Entry::offset_floor(entry.kind, &entry.payload).unwrap_or_default();
                self.state.apply_floor(floor).map(|gap| {
                    if let Some(gap) = gap {
                        report_gap(gap);
                    }
                    Ok(())
                })
            }
            kind => return Err(format!("entry {} is of kind {kind}, which needs a newer release", entry.index)),
        };
        let outcome = outcome.map_err(|error| error.to_string())?;
        let Some(office) = &mut self.office else { return Ok(()) };
        while let Some((_, waiter)) = office.waiters.pop_front_if(|(index, _)| index.0 <= entry.index) {
            // A duplicate batch waits at whatever entry was last, and has no part in that entry's outcome.
            let outcome = if matches!(waiter, Waiter::Produce(..)) { Ok(()) } else { outcome.clone() };
            tallies.resolve(waiter, outcome.map(|()| &self.state), answers);
        }
        Ok(())
    }
}
