//! Requests about a partition's offsets: where it stands, where a time lies, and moving its start.

use std::collections::BTreeMap;

use corelog_metadata::View;
use corelog_partition::Command;
use corelog_protocol::batch::Records;
use corelog_protocol::messages::{
    DescribePartitions, FindOffsets, FoundOffset, Landmark, Part, PartitionReport, ReadCommitted, Trim, Trimmed,
};
use corelog_protocol::{ConsensusGroupId, ErrorCode, Index, Offset, ServerError, Timestamp};
use corelog_runtime::Io;
use corelog_store::{Entry, From, Read, ReadError, ReadId};

use super::damage::lost_until;
use super::tally::{Place, Waiter};
use super::{Led, Partitions};
use crate::call::Origin;
use crate::ports::Ports;

/// The lookups that wait for the disk.
#[derive(Default)]
pub(super) struct Lookups(BTreeMap<ReadId, Lookup>);

impl Lookups {
    pub fn take(&mut self, read: ReadId) -> Option<Lookup> {
        self.0.remove(&read)
    }
}

/// A search for one batch of a partition.
pub(super) struct Lookup {
    group: ConsensusGroupId,
    place: Place,
    goal: Goal,
    /// The partition's end and last applied entry when the search began. Finding nothing means these.
    end: (Offset, Index),
}

#[derive(Clone, Copy)]
enum Goal {
    /// When the record at this offset was logged.
    Age(Offset),
    /// The first record of this time or later.
    Time(Timestamp),
    /// The last entry that holds only records before this offset.
    Trim(Offset),
}

impl Partitions {
    pub(super) fn describe<I: Io>(
        &mut self,
        origin: Origin,
        call: DescribePartitions,
        view: &View,
        ports: &mut Ports<I>,
    ) {
        self.answer_each(origin, &call, view, ports, |Led { hosted, .. }| {
            let mut in_sync: Vec<_> = hosted.raft.in_sync().map(|member| member.node).collect();
            in_sync.sort();
            let state = &hosted.machine.state;
            Ok(PartitionReport { term: hosted.raft.term(), start: state.start(), end: state.end(), in_sync })
        });
    }

    pub(super) fn read_committed<I: Io>(
        &mut self,
        origin: Origin,
        call: ReadCommitted,
        view: &View,
        ports: &mut Ports<I>,
    ) {
        self.answer_each(origin, &call, view, ports, |led| Ok(led.hosted.machine.state.progress(call.consumer_group)));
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
                    self.look_up(group, place, Goal::Age(offset.clamp(start, end)), view, ports);
                    continue;
                }
                (Ok(_), Landmark::Time(time)) => {
                    self.look_up(group, place, Goal::Time(time), view, ports);
                    continue;
                }
            };
            self.tallies.find.put(
                place,
                offset.map(|offset| FoundOffset { offset, logged_at: None }),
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
                Ok(None) => self.look_up(group, place, Goal::Trim(start), view, ports),
                Ok(Some(start)) => self.tallies.trim.put(place, Ok(Trimmed { start }), &mut ports.answers),
                Err(error) => self.tallies.trim.put(place, Err(error), &mut ports.answers),
            }
        }
    }

    fn look_up<I: Io>(&mut self, group: ConsensusGroupId, place: Place, goal: Goal, view: &View, ports: &mut Ports<I>) {
        let hosted = self.groups.get(group).expect("it was just found to be served here");
        let lookup = Lookup { group, place, goal, end: (hosted.machine.state.end(), hosted.applied) };
        let from = match goal {
            Goal::Age(offset) | Goal::Trim(offset) => From::Offset(offset.0),
            Goal::Time(time) => From::RecordTime(time.0),
        };
        match ports.store.read(hosted.log(group), from, hosted.applied.0, 0) {
            Read::Ready(result) => self.finish_lookup(lookup, result, view, ports),
            Read::Pending(read) => drop(self.lookups.0.insert(read, lookup)),
        }
    }

    pub(super) fn finish_lookup<I: Io>(
        &mut self,
        lookup: Lookup,
        read: Result<Vec<Entry>, ReadError>,
        view: &View,
        ports: &mut Ports<I>,
    ) {
        let Lookup { group, place, goal, end: (end, applied) } = lookup;
        // Damage must not keep anyone from deleting records, or from seeing how far behind a group is.
        let (entry, before) = match (read, goal) {
            (Err(ReadError::Damaged { first_index, .. }), Goal::Trim(_) | Goal::Age(_)) => {
                (Ok(None), Index(first_index).previous())
            }
            (read, _) => (
                read.map(|entries| entries.into_iter().next()).map_err(|error| self.unreadable(group, error, ports)),
                applied,
            ),
        };
        // Leadership may have moved during the read.
        let found = self.led(group, view).and_then(|led| Ok((led.hosted.machine.state.start(), entry?)));
        let outcome = match goal {
            Goal::Trim(start) => {
                let through = |entry: Option<Entry>| entry.map_or(before, |entry| Index(entry.index).previous());
                let command = found.map(|(_, entry)| Command::Trim { start, through: through(entry) });
                return self.log_command(group, command, Waiter::Trim(place), ports);
            }
            Goal::Age(offset) => {
                found.map(|(_, entry)| FoundOffset { offset, logged_at: entry.as_ref().map(logged_at) })
            }
            Goal::Time(time) => found.and_then(|(start, entry)| match entry {
                Some(entry) => first_record_from(&entry, time, start),
                None => Ok(FoundOffset { offset: end.max(start), logged_at: None }),
            }),
        };
        self.tallies.find.put(place, outcome, &mut ports.answers);
    }
}

fn logged_at(entry: &Entry) -> Timestamp {
    Timestamp(entry.logged_at)
}

/// If a trim has cut off the batch's records of that time, the offset after the batch stands in for them.
fn first_record_from(entry: &Entry, time: Timestamp, start: Offset) -> Result<FoundOffset, ServerError> {
    if let Some(end) = lost_until(entry) {
        return Ok(FoundOffset { offset: end.max(start), logged_at: None });
    }
    let damaged = |error| ServerError::new(ErrorCode::Damaged, error);
    let records = Records::new(entry.payload.clone()).map_err(damaged)?;
    let mut offset = records.header().end_offset().max(start);
    for record in records {
        let record = record.map_err(damaged)?;
        if record.timestamp >= time && record.offset >= start {
            offset = record.offset;
            break;
        }
    }
    Ok(FoundOffset { offset, logged_at: Some(logged_at(entry)) })
}
