//! Requests that add an entry to a partition's log.

use std::time::Duration;

use bytes::{Bytes, BytesMut};
use corelog_metadata::View;
use corelog_partition::{Admission, Command, KIND_COMMAND, KIND_RECORDS};
use corelog_protocol::batch::{self, BatchError, BatchHeader, Compression};
use corelog_protocol::frame::Payload;
use corelog_protocol::messages::{Part, Produce, Produced};
use corelog_protocol::{ConsensusGroupId, ErrorCode, Index, ServerError};
use corelog_runtime::Io;

use super::Partitions;
use super::tally::{Place, Waiter};
use crate::call::Origin;
use crate::groups::{Load, Space};
use crate::ports::Ports;

/// A smaller batch is copied out of its frame, so that keeping it does not keep the whole frame.
const COPIED_BATCH: usize = 4 << 10;
/// A few bytes can take long to decompress. After this long, the rest of a request has to be sent again.
const DECOMPRESSION_TIME: Duration = Duration::from_millis(100);

impl Partitions {
    pub(super) fn produce<I: Io>(&mut self, origin: Origin, produce: Produce, view: &View, ports: &mut Ports<I>) {
        let places = self.tallies.produce.open(origin, &produce);
        let mut spent = Duration::ZERO;
        for (Part { group, ask: batch }, place) in produce.partitions.into_iter().zip(places) {
            let plain = BatchHeader::parse(&batch).is_ok_and(|header| header.compression == Compression::None);
            let began = (!plain).then(|| ports.io.now());
            let appended = if spent < DECOMPRESSION_TIME {
                self.append(group, batch, place, view, ports)
            } else {
                let text = "the request takes too long to decompress; send this batch again";
                Err(ServerError::new(ErrorCode::Overloaded, text))
            };
            spent += began.map_or(Duration::ZERO, |began| ports.io.now() - began);
            if let Err(error) = appended {
                self.tallies.produce.put(place, Err(error), &mut ports.answers);
            }
        }
    }

    fn append<I: Io>(
        &mut self,
        group: ConsensusGroupId,
        batch: Payload,
        place: Place,
        view: &View,
        ports: &mut Ports<I>,
    ) -> Result<(), ServerError> {
        let memory = self.decompression;
        let hosted = self.led(group, view)?.hosted;
        let (header, batch) = checked(batch, memory)?;
        let space = hosted.space(Load::Records, ports);
        let (state, office) = (&hosted.machine.state, hosted.machine.office.as_mut().expect("it serves"));
        match office.tail.check(state, &header)? {
            Admission::Next(_) if space != Space::Enough => {
                return Err(self.refuse_for_space(group, Load::Records, space, ports));
            }
            Admission::Next(offset) => {
                office.tail.record(state, &header);
                let mut batch = if batch.len() < COPIED_BATCH { BytesMut::from(&*batch) } else { batch.into_mut() };
                batch::stamp(&mut batch, offset, office.term);
                hosted.machine.count_produced(header.records, batch.len(), &mut ports.meters);
                self.log(group, KIND_RECORDS, batch.freeze(), Waiter::Produce(place, offset), ports);
            }
            Admission::Duplicate(offset) if offset < state.end() => {
                tracing::debug!(target: "branch", "duplicate of a committed batch");
                self.tallies.produce.put(place, Ok(Produced { offset }), &mut ports.answers);
            }
            Admission::Duplicate(offset) => {
                tracing::debug!(target: "branch", "duplicate of an uncommitted batch");
                office.waiters.push_back((hosted.raft.last(), Waiter::Produce(place, offset)))
            }
        }
        Ok(())
    }

    pub(super) fn refuse_for_space<I: Io>(
        &mut self,
        group: ConsensusGroupId,
        load: Load,
        space: Space,
        ports: &mut Ports<I>,
    ) -> ServerError {
        if let Space::Elsewhere(successor) = space {
            tracing::debug!(target: "branch", "a full leader hands over");
            self.groups.step(group, ports, |raft, cx| raft.transfer(successor.replica, cx));
            return ServerError::new(ErrorCode::Unavailable, "the leader's disk is full, so it is handing over; retry");
        }
        let refused = match load {
            Load::Records => {
                tracing::debug!(target: "branch", "a produce is refused for space");
                "no records"
            }
            Load::Commits => {
                tracing::debug!(target: "branch", "a commit is refused for space");
                "no commits or claims of consumer groups"
            }
        };
        let text = format!("the disks of the partition's replicas are full, so it takes {refused}; make room on them");
        ServerError::new(ErrorCode::DiskFull, text)
    }

    /// Logs a command of a partition that was just found to be served here, or passes the refusal on.
    pub(super) fn log_command<I: Io>(
        &mut self,
        group: ConsensusGroupId,
        command: Result<Command, ServerError>,
        waiter: Waiter,
        ports: &mut Ports<I>,
    ) {
        match command {
            Ok(command) => self.log(group, KIND_COMMAND, command.encode(), waiter, ports),
            Err(error) => self.tallies.resolve(waiter, Err(error), &mut ports.answers),
        }
    }

    pub(super) fn log<I: Io>(
        &mut self,
        group: ConsensusGroupId,
        kind: u8,
        payload: Bytes,
        waiter: Waiter,
        ports: &mut Ports<I>,
    ) {
        let proposed = self.groups.step(group, ports, |raft, cx| raft.propose(kind, payload, cx));
        let index: Index = proposed.and_then(Result::ok).expect("a serving leader takes proposals");
        let office = self.groups.get_mut(group).and_then(|hosted| hosted.machine.office.as_mut());
        office.expect("a serving leader is in office").waiters.push_back((index, waiter));
    }
}

/// A sound batch, whose header is true to its records.
fn checked(batch: Payload, memory: usize) -> Result<(BatchHeader, Payload), BatchError> {
    match batch::validate_within(&batch, memory) {
        Err(BatchError::Misstated(latest)) => {
            let mut batch = batch.into_mut();
            batch::restate_latest(&mut batch, latest);
            Ok((BatchHeader::parse(&batch)?, batch.into()))
        }
        header => Ok((header?, batch)),
    }
}
