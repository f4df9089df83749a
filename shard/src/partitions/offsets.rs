//! Requests about a partition's offsets: where it stands, where a time lies, and moving its start.

use corelog_metadata::View;
use corelog_protocol::messages::{
    DescribePartitions, FindOffsets, FoundOffset, Landmark, Outcomes, Part, PartitionLag, PartitionReport,
    ReadCommitted, ReadLag, Trim, Trimmed,
};
use corelog_protocol::{ConsensusGroupId, Offset, Reply};
use corelog_runtime::Io;

use super::lookups::Goal;
use super::reads::FreshRead;
use super::tally::{Place, Waiter};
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

    pub(super) fn read_lag<I: Io>(&mut self, origin: Origin, call: ReadLag, view: &View, ports: &mut Ports<I>) {
        let lag = |Led { hosted, .. }: Led| {
            let progress = hosted.machine.state.progress(call.consumer_group);
            PartitionLag {
                records: hosted.machine.state.records_from(progress.committed.unwrap_or_default()),
                progress,
            }
        };
        let partitions = call.partitions.iter().map(|part| self.led(part.group, view).map(lag)).collect();
        ports.answers.push(origin, Ok(Reply::ReadLag(Outcomes { partitions })));
    }

    pub(super) fn read_committed<I: Io>(
        &mut self,
        origin: Origin,
        call: ReadCommitted,
        view: &View,
        ports: &mut Ports<I>,
    ) {
        for (part, place) in call.partitions.iter().zip(self.tallies.read.open(origin, &call)) {
            let read = FreshRead::Outcome(Waiter::Read(place, call.consumer_group), Ok(()));
            match self.led(part.group, view) {
                Ok(_) => self.confirm(part.group, read, ports),
                Err(error) => self.tallies.read.put(place, Err(error), &mut ports.answers),
            }
        }
    }

    pub(super) fn find_offsets<I: Io>(&mut self, origin: Origin, call: FindOffsets, view: &View, ports: &mut Ports<I>) {
        for (&Part { group, ask }, place) in call.partitions.iter().zip(self.tallies.find.open(origin, &call)) {
            match (self.led(group, view), ask) {
                (Err(error), _) => self.tallies.find.put(place, Err(error), &mut ports.answers),
                // Every leader gives the same answer, and lag monitors ask for it.
                (Ok(led), Landmark::Offset(offset)) if led.hosted.machine.state.readable(offset).is_ok() => {
                    self.lookups.push(group, place, Goal::Age(offset));
                }
                (Ok(_), _) => self.confirm(group, FreshRead::Find(place, ask), ports),
            }
        }
    }

    pub(super) fn find_confirmed<I: Io>(
        &mut self,
        group: ConsensusGroupId,
        place: Place,
        landmark: Landmark,
        ports: &mut Ports<I>,
    ) {
        let state = &self.groups.get(group).expect("it has just been confirmed").machine.state;
        let offset = match landmark {
            Landmark::Start => state.start(),
            Landmark::End => state.end(),
            Landmark::Offset(offset) => {
                return self.lookups.push(group, place, Goal::Age(offset.clamp(state.start(), state.end())));
            }
            Landmark::Time(time) => return self.lookups.push(group, place, Goal::Time(time)),
            Landmark::AfterTerm(term) => return self.lookups.push(group, place, Goal::AfterTerm(term)),
        };
        let found = FoundOffset { offset, logged_at: None, record_time: None };
        self.tallies.find.put(place, Ok(found), &mut ports.answers);
    }

    pub(super) fn trim<I: Io>(&mut self, origin: Origin, call: Trim, view: &View, ports: &mut Ports<I>) {
        for (&Part { group, ask: start }, place) in call.partitions.iter().zip(self.tallies.trim.open(origin, &call)) {
            match self.led(group, view).map(|led| &led.hosted.machine.state) {
                Ok(state) if state.start() < start && start <= state.end() => {
                    self.lookups.push(group, place, Goal::Trim(start));
                }
                Ok(_) => self.confirm(group, FreshRead::Trim(place, start), ports),
                Err(error) => self.tallies.trim.put(place, Err(error), &mut ports.answers),
            }
        }
    }

    pub(super) fn trim_confirmed<I: Io>(
        &mut self,
        group: ConsensusGroupId,
        place: Place,
        start: Offset,
        ports: &mut Ports<I>,
    ) {
        let state = &self.groups.get(group).expect("it has just been confirmed").machine.state;
        let outcome = match state.readable(start) {
            _ if start <= state.start() => Ok(Trimmed { start: state.start() }),
            Ok(_) => return self.lookups.push(group, place, Goal::Trim(start)),
            Err(error) => Err(error),
        };
        self.tallies.trim.put(place, outcome, &mut ports.answers);
    }
}
