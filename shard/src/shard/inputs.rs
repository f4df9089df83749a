//! Taking a round's input: disk completions, peers, other shards and clients. Each has its own share of the round.

use std::time::Duration;

use corelog_protocol::ConsensusGroupId;
use corelog_runtime::Io;
use corelog_store::{Event, LogId};

use super::Shard;
use crate::call::{Call, Origin};
use crate::clients::since;
use crate::links::Incoming;
use crate::mail::{Mail, Visitor};

/// How many inputs of one kind a round takes.
const SHARE: usize = 4096;
/// How long a round goes on taking requests, so that the first of them do not wait for the last to reach the disk.
const REQUEST_TIME: Duration = Duration::from_millis(2);

/// Peers get longer, since what they send is already under way.
const PEER_TIME: Duration = Duration::from_millis(10);

impl<I: Io> Shard<I> {
    /// True if some was left for the next round.
    pub(super) fn take_inputs(&mut self) -> bool {
        let mut more = (0..SHARE).all(|_| self.take_store_event());
        more |= self.take_until(self.ports.now + PEER_TIME, Self::take_peer_message);
        for take in [Self::take_mail, Self::take_client_call] {
            let until = self.ports.io.now() + REQUEST_TIME;
            more |= self.take_until(until, take);
        }
        more
    }

    fn take_until(&mut self, until: Duration, take: fn(&mut Self) -> bool) -> bool {
        for _ in 0..SHARE {
            if !take(self) {
                return false;
            }
            if self.ports.io.now() >= until {
                break;
            }
        }
        true
    }

    fn take_store_event(&mut self) -> bool {
        let Some(event) = self.ports.store.poll() else { return false };
        match (event, &mut self.head) {
            // The groups redeem their writes when they are settled.
            (Event::Durable(_), _) => {}
            (Event::Read { id, result }, Some(head)) if head.coordinator.groups.awaits(id) => {
                head.coordinator.groups.handle_read(id, result, &mut self.ports);
            }
            (Event::Read { id, result }, _) => {
                self.partitions.handle_read(id, result, &self.metadata.view, &mut self.ports)
            }
            (Event::Damaged { log, first_index, last_index }, _) => {
                tracing::warn!(
                    "entries {first_index} to {last_index} of consensus group {} are damaged on this disk",
                    log.group
                );
                self.note_damage(log);
            }
            (Event::Repaired { log, first_index, last_index }, _) => {
                tracing::info!("entries {first_index} to {last_index} of consensus group {} are replaced", log.group);
                self.note_damage(log);
            }
            (Event::CheckpointDue, _) => self.begin_checkpoint(),
            (Event::Failed(error), _) => self.ports.fail(error.into()),
        }
        true
    }

    fn note_damage(&mut self, log: LogId) {
        self.partitions.groups.handle_damage(log, &mut self.ports);
        if let Some(head) = &mut self.head {
            head.coordinator.groups.handle_damage(log, &mut self.ports);
        }
    }

    fn take_peer_message(&mut self) -> bool {
        let Some(incoming) = self.ports.links.poll() else { return false };
        let ports = &mut self.ports;
        match (incoming, &mut self.head) {
            (Incoming::Reset(peer), head) => {
                self.partitions.groups.handle_link_reset(peer);
                self.router.handle_link_reset(peer, ports);
                if let Some(head) = head {
                    head.coordinator.handle_link_reset(peer);
                }
            }
            (Incoming::Consensus(peer, envelope), Some(head)) if envelope.group == ConsensusGroupId::METADATA => {
                head.coordinator.handle_message(peer, envelope, ports);
            }
            (Incoming::Consensus(peer, envelope), _) => self.partitions.groups.handle_message(peer, envelope, ports),
            (Incoming::Repair(peer, envelope), Some(head)) if envelope.group == ConsensusGroupId::METADATA => {
                head.coordinator.groups.handle_repair(peer, envelope, ports);
            }
            (Incoming::Repair(peer, envelope), _) => self.partitions.groups.handle_repair(peer, envelope, ports),
            (Incoming::Transfer(peer, envelope), Some(head)) => head.coordinator.handle_transfer(peer, envelope, ports),
            (Incoming::Transfer(peer, _), None) => ports.links.reset(peer, "only a first shard takes the metadata"),
            (Incoming::Operation(session, frame), _) => {
                if let Some(call) = self.router.handle_peer_frame(session, frame, ports) {
                    self.dispatch(call);
                }
            }
        }
        true
    }

    fn take_mail(&mut self) -> bool {
        let Some(mail) = self.post.receive() else { return false };
        match mail {
            Mail::Call { from, ticket, principal, at, seen, request } => {
                self.dispatch(Call { origin: Origin::Shard { shard: from, ticket }, principal, at, seen, request });
            }
            Mail::Answer { ticket, revision, result } => {
                self.ports.answers.0.push(self.router.handle_shard_answer(ticket, revision, result));
            }
            Mail::Socket { socket, reader, visitor } => match (socket.attach(&self.ports.io), visitor) {
                (Ok(stream), Visitor::Peer(caller)) => {
                    self.ports.links.accept(stream, reader, caller, &self.metadata.view)
                }
                (Ok(stream), Visitor::Applicant) => self.clients.adopt(&self.ports.io, stream, reader, None),
                (Ok(stream), Visitor::Client { principal, id, version, accepted }) => {
                    // The view that the door has checked the login against is in our mailbox, if we do not have it.
                    if since(principal) > self.metadata.view.revision() {
                        self.follow_metadata();
                    }
                    let welcome =
                        (principal, id, version, accepted.map_or_else(|| self.welcome(version), |reply| *reply));
                    self.clients.adopt(&self.ports.io, stream, reader, Some(welcome));
                }
                (Ok(stream), Visitor::Kafka) => self.kafka.adopt(stream),
                (Err(error), _) => tracing::warn!("cannot take over a socket: {error}; check the limit on open files"),
            },
        }
        true
    }

    fn take_client_call(&mut self) -> bool {
        let Some(call) = self.clients.next_call(self.ports.store.backlog(), self.ports.now) else { return false };
        self.dispatch(call);
        true
    }
}
