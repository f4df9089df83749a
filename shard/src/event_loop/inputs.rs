//! Taking a round's input: disk completions, peers, other shards and clients. Each has its own share of the round.

use std::time::Duration;

use corelog_protocol::ConsensusGroupId;
use corelog_runtime::Io;
use corelog_store::{Event, LogId};

use super::Shard;
use crate::context::{Call, ConnectionKind, Origin, ReadOwner, ShardMessage, ShareId, login_revision};
use crate::peer::Incoming;

/// How many inputs of one kind a round takes.
const SHARE: usize = 4096;
/// How long a round goes on taking requests, so that the first of them do not wait for the last to reach the disk.
const REQUEST_TIME: Duration = Duration::from_millis(2);

/// The bytes for the disk at which a round takes no more of one kind. Several blocks of this size in flight keep a disk
/// busier than one large one, and are still in the processor's cache when they are written.
const BLOCK_BYTES: usize = 1 << 20;

/// Peers get longer, since what they send is already under way.
const PEER_TIME: Duration = Duration::from_millis(10);

impl<I: Io> Shard<I> {
    /// True if some input was left for the next round.
    pub(super) fn take_inputs(&mut self) -> bool {
        let mut more = (0..SHARE).all(|_| self.take_store_event());
        more |= self.take_until(self.ctx.now + PEER_TIME, Self::take_peer_message);
        for take in [Self::take_shard_message, Self::take_client_call] {
            let until = self.ctx.io.now() + REQUEST_TIME;
            more |= self.take_until(until, take);
        }
        more
    }

    fn take_until(&mut self, until: Duration, take: fn(&mut Self) -> bool) -> bool {
        let full = self.ctx.store.backlog() + BLOCK_BYTES;
        for _ in 0..SHARE {
            if !take(self) {
                return false;
            }
            if self.ctx.store.backlog() >= full || self.ctx.io.now() >= until {
                break;
            }
        }
        true
    }

    fn take_store_event(&mut self) -> bool {
        let Some(event) = self.ctx.store.poll() else { return false };
        match (event, &mut self.controller) {
            // It only wakes the loop. `RaftGroups::report_durable_writes` tells the replicas, later in this round.
            (Event::Durable(_), _) => {}
            (Event::Read { id, result }, controller) => match (self.ctx.take_read_owner(id), controller) {
                (ReadOwner::MetadataReplica, Some(controller)) => {
                    controller.groups.handle_read(id, result, &mut self.ctx)
                }
                (owner, _) => self.partitions.handle_read(owner, id, result, &self.cluster.view(), &mut self.ctx),
            },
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
            (Event::Failed(error), _) => self.ctx.fail(error.into()),
        }
        true
    }

    fn note_damage(&mut self, log: LogId) {
        self.partitions.replicas.groups.handle_damage(log, &mut self.ctx);
        if let Some(controller) = &mut self.controller {
            controller.groups.handle_damage(log, &mut self.ctx);
        }
    }

    fn take_peer_message(&mut self) -> bool {
        let Some(incoming) = self.ctx.links.poll() else { return false };
        let ctx = &mut self.ctx;
        match (incoming, &mut self.controller) {
            (Incoming::Reset(peer), controller) => {
                self.partitions.replicas.groups.handle_link_reset(peer);
                self.router.handle_link_reset(peer, ctx);
                self.gossip.iter_mut().for_each(|gossip| gossip.handle_link_reset());
                if let Some(controller) = controller {
                    controller.handle_link_reset(peer);
                }
            }
            (Incoming::Consensus(peer, envelope), Some(controller)) if envelope.group == ConsensusGroupId::METADATA => {
                controller.handle_message(peer, envelope, ctx);
            }
            (Incoming::Consensus(peer, envelope), _) => {
                self.partitions.replicas.groups.handle_message(peer, envelope, ctx)
            }
            (Incoming::Repair(peer, envelope), Some(controller)) if envelope.group == ConsensusGroupId::METADATA => {
                controller.groups.handle_repair(peer, envelope, ctx);
            }
            (Incoming::Repair(peer, envelope), _) => self.partitions.replicas.groups.handle_repair(peer, envelope, ctx),
            (Incoming::Transfer(peer, envelope), Some(controller)) => controller.handle_transfer(peer, envelope, ctx),
            (Incoming::Transfer(peer, _), None) => ctx.links.reset(peer, "only a first shard takes the metadata"),
            (Incoming::Gossip(connection, news), _) => match &mut self.gossip {
                Some(gossip) => gossip.handle(connection, news, &mut ctx.links),
                None => ctx.links.reset(connection.peer, "only a first shard takes news of leaders"),
            },
            (Incoming::Delays(connection, report), controller) => match (&mut self.slow_monitor, controller) {
                (Some(monitor), Some(controller)) => monitor.handle(connection, report, controller.leader(), ctx),
                _ => ctx.links.reset(connection.peer, "only a first shard takes reports of delays"),
            },
            (Incoming::Operation(connection, frame), _) => {
                if let Some(call) = self.router.handle_peer_frame(connection, frame, ctx) {
                    self.dispatch(call);
                }
            }
        }
        true
    }

    fn take_shard_message(&mut self) -> bool {
        let Some(message) = self.channels.receive() else { return false };
        match message {
            ShardMessage::Call { from, ticket, principal, at, seen, request } => {
                self.dispatch(Call { origin: Origin::Shard { shard: from, ticket }, principal, at, seen, request });
            }
            ShardMessage::Answer { ticket, revision, result } => {
                self.ctx.answers.0.push(self.router.handle_shard_answer(ticket, revision, result));
            }
            ShardMessage::StopWaiting { from, ticket } => {
                let share =
                    if from == self.channels.me() { ShareId::Local(ticket) } else { ShareId::Forwarded(from, ticket) };
                self.router.stop_waiting(share);
                self.partitions.fetcher.stop_waiting(share);
            }
            ShardMessage::Watch { watcher, partitions } => {
                self.partitions.watch(watcher, partitions, &self.cluster.view(), &mut self.ctx)
            }
            ShardMessage::Unwatch { watcher, groups } => self.partitions.fetcher.watchers.remove(watcher, groups),
            ShardMessage::Changed { watcher, groups } => self.kafka.watches.deliver(watcher, groups),
            ShardMessage::SyncWatch(watcher) => {
                self.send_changes();
                self.channels.send(watcher.shard, ShardMessage::WatchSynced(watcher));
            }
            ShardMessage::WatchSynced(watcher) => self.kafka.watches.note_synced(watcher),
            ShardMessage::Socket { socket, reader, kind } => match (socket.attach(&self.ctx.io), kind) {
                (Ok(stream), ConnectionKind::Peer(dialer)) => {
                    self.ctx.links.accept(stream, reader, dialer, &self.cluster.view())
                }
                (Ok(stream), ConnectionKind::Enrolling) => self.connections.adopt(stream, reader, None),
                (Ok(stream), ConnectionKind::Client { principal, id, version, accepted }) => {
                    // Shard 0 has checked the login against a view that may still be in our mailbox.
                    if login_revision(principal) > self.cluster.view().revision() {
                        self.follow_metadata();
                    }
                    let welcome =
                        (principal, id, version, accepted.map_or_else(|| self.welcome(version), |reply| *reply));
                    self.connections.adopt(stream, reader, Some(welcome));
                }
                (Ok(stream), ConnectionKind::Kafka) => self.kafka.adopt(stream),
                (Err(error), _) => tracing::warn!("cannot take over a socket: {error}; check the limit on open files"),
            },
        }
        true
    }

    fn take_client_call(&mut self) -> bool {
        let Some(call) = self.connections.next_call(self.ctx.store.backlog(), self.ctx.now) else { return false };
        self.dispatch(call);
        true
    }
}
