//! Requests about a partition's offsets: where it stands, where a time lies, and moving its start.

use corelog_metadata::View;
use corelog_partition::Command;
use corelog_protocol::Reply;
use corelog_protocol::messages::{
    DescribePartitions, FindOffsets, FoundOffset, Landmark, Outcomes, Part, PartitionReport, ReadCommitted, Trim,
    Trimmed,
};
use corelog_runtime::Io;

use super::lookups::Goal;
use super::tally::Waiter;
use super::{Led, Partitions};
use crate::call::Origin;
use crate::ports::Ports;

impl Partitions {
    pub(super) fn describe<I: Io>(
        &mut self,
        origin: Origin,
        call: DescribePartitions,
        view: &View,
        ports: &mut Ports<I>,
    ) {
        let report = |Led { hosted, .. }: Led| {
            let mut in_sync: Vec<_> = hosted.raft.in_sync().map(|member| member.node).collect();
            in_sync.sort();
            let state = &hosted.machine.state;
            let (base, last) = (hosted.raft.base().index.0, hosted.raft.last().0);
            let held = hosted.raft.learners().map(|(_, held)| held.0.saturating_sub(base)).min();
            let copied = held.map(|held| (u128::from(held) * 100 / u128::from((last - base).max(1))) as u8);
            PartitionReport { term: hosted.raft.term(), start: state.start(), end: state.end(), in_sync, copied }
        };
        let partitions = call.partitions.iter().map(|part| self.led(part.group, view).map(report)).collect();
        ports.answers.push(origin, Ok(Reply::DescribePartitions(Outcomes { partitions })));
    }

    /// It goes through the log, or a leader that does not yet know that it is deposed would give an old offset.
    pub(super) fn read_committed<I: Io>(
        &mut self,
        origin: Origin,
        call: ReadCommitted,
        view: &View,
        ports: &mut Ports<I>,
    ) {
        for (part, place) in call.partitions.iter().zip(self.tallies.read.open(origin, &call)) {
            let barrier = self.led(part.group, view).map(|_| Command::Barrier);
            self.log_command(part.group, barrier, Waiter::Read(place, call.consumer_group), ports);
        }
    }

    pub(super) fn find_offsets<I: Io>(&mut self, origin: Origin, call: FindOffsets, view: &View, ports: &mut Ports<I>) {
        for (&Part { group, ask }, place) in call.partitions.iter().zip(self.tallies.find.open(origin, &call)) {
            let bounds =
                self.led(group, view).map(|led| (led.hosted.machine.state.start(), led.hosted.machine.state.end()));
            let offset = match (bounds, ask) {
                (Err(error), _) => Err(error),
                (Ok((start, _)), Landmark::Start) => Ok(start),
                (Ok((_, end)), Landmark::End) => Ok(end),
                (Ok((start, end)), Landmark::Offset(offset)) => {
                    self.lookups.push(group, place, Goal::Age(offset.clamp(start, end)));
                    continue;
                }
                (Ok(_), Landmark::Time(time)) => {
                    self.lookups.push(group, place, Goal::Time(time));
                    continue;
                }
                (Ok(_), Landmark::AfterTerm(term)) => {
                    self.lookups.push(group, place, Goal::AfterTerm(term));
                    continue;
                }
            };
            self.tallies.find.put(
                place,
                offset.map(|offset| FoundOffset { offset, logged_at: None, record_time: None }),
                &mut ports.answers,
            );
        }
    }

    pub(super) fn trim<I: Io>(&mut self, origin: Origin, call: Trim, view: &View, ports: &mut Ports<I>) {
        for (&Part { group, ask: start }, place) in call.partitions.iter().zip(self.tallies.trim.open(origin, &call)) {
            let checked = self.led(group, view).and_then(|Led { hosted, .. }| {
                let state = &hosted.machine.state;
                if start <= state.start() { Ok(Some(state.start())) } else { state.readable(start).map(|_| None) }
            });
            match checked {
                Ok(None) => self.lookups.push(group, place, Goal::Trim(start)),
                Ok(Some(start)) => self.tallies.trim.put(place, Ok(Trimmed { start }), &mut ports.answers),
                Err(error) => self.tallies.trim.put(place, Err(error), &mut ports.answers),
            }
        }
    }
}
