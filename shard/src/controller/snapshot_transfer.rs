//! Sending a snapshot of the metadata to a follower, so that neither loop stalls and the link keeps its heartbeats.
//!
//! The bytes go ahead in pieces, a few at a time, and the follower restores them on a helper thread. Only then does
//! consensus send its install, with a reference in place of the bytes. So Raft's messages keep their order, and none
//! waits.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use corelog_consensus::{Member, Snapshot, Want};
use corelog_protocol::{Index, NodeId, Slot};
use corelog_runtime::Io;

use super::snapshots::{POLL, Restored};
use super::{GROUP, Group, Hosted, snapshots};
use crate::context::{Job, ShardContext};
use crate::peer::{Envelope, Transfer};

const PIECE_BYTES: usize = 128 << 10;
/// The bytes under way to one follower. Heartbeats queue behind no more than this.
const WINDOW_BYTES: usize = 4 * PIECE_BYTES;
/// A transfer that the other side has shown no interest in for this long is given up.
const ABANDONED_AFTER: Duration = Duration::from_secs(60);

/// The leader's side.
#[derive(Default)]
pub(super) struct Uploads {
    /// Followers that need a snapshot at the same time share one.
    encoded: Option<(Index, Job<Snapshot>)>,
    followers: BTreeMap<NodeId, Upload>,
}

struct Upload {
    to: Member,
    sent: usize,
    received: usize,
    wanted_at: Duration,
}

impl Uploads {
    /// The log must keep the entries after this one, or the snapshot would be too old when it has arrived.
    pub fn pinned(&self) -> Option<Index> {
        self.encoded.as_ref().map(|(index, _)| *index)
    }

    pub fn handle_link_reset(&mut self, node: NodeId) {
        self.followers.remove(&node);
    }

    pub fn handle_receipt(&mut self, from: NodeId, index: Index, bytes: u64) {
        let is_current = self.pinned() == Some(index);
        match self.followers.get_mut(&from).filter(|_| is_current) {
            Some(upload) if (1..=upload.sent as u64).contains(&bytes) => upload.received = bytes as usize,
            Some(_) => _ = self.followers.remove(&from),
            None => {}
        }
    }

    /// Serves the followers that need a snapshot. Returns when there is more to do.
    pub fn advance<I: Io>(&mut self, group: &mut Group, ctx: &mut ShardContext<I>) -> Option<Duration> {
        let hosted = group.get(GROUP)?;
        if self.pinned().is_some_and(|index| index < hosted.raft.base().index) || !hosted.raft.is_leader() {
            *self = Self::default();
        }
        // A follower that is being probed wants nothing for a moment, so a transfer goes on while the want is absent.
        let wanting =
            hosted.raft.wants().filter_map(|want| if let Want::Snapshot { to } = want { Some(to) } else { None });
        let wanting: Vec<_> = wanting.filter(|to| ctx.links.connected(to.node, Slot::METADATA).is_some()).collect();
        self.followers.retain(|_, upload| ctx.now < upload.wanted_at + ABANDONED_AFTER);
        for &to in &wanting {
            let (sent, received) =
                self.followers.get(&to.node).filter(|it| it.to == to).map_or((0, 0), |it| (it.sent, it.received));
            self.followers.insert(to.node, Upload { to, sent, received, wanted_at: ctx.now });
        }
        if self.followers.is_empty() {
            self.encoded = None;
            return None;
        }
        let (_, job) = self.encoded.get_or_insert_with(|| (hosted.applied, snapshots::encode(hosted, ctx)));
        let Some(snapshot) = job.outcome() else { return Some(ctx.now + POLL) };

        // Format 1 has no pieces.
        let in_pieces = ctx.has_format_2();
        for upload in self.followers.values_mut().filter(|_| in_pieces) {
            upload.send_pieces(snapshot, hosted, ctx);
        }
        let is_due = |_: &NodeId, it: &mut Upload| {
            wanting.contains(&it.to) && (!in_pieces || it.received == snapshot.data.len())
        };
        for (_, Upload { to, .. }) in self.followers.extract_if(.., is_due) {
            let data = if in_pieces { reference(snapshot.index) } else { snapshot.data.clone() };
            group.step(GROUP, ctx, |raft, cx| raft.send_snapshot(to, Snapshot { data, ..*snapshot }, cx));
        }
        None
    }
}

impl Upload {
    fn send_pieces<I: Io>(&mut self, snapshot: &Snapshot, hosted: &Hosted, ctx: &mut ShardContext<I>) {
        let total = snapshot.data.len();
        while self.sent < total.min(self.received + WINDOW_BYTES) {
            let (offset, data) = (self.sent as u64, snapshot.data.slice(self.sent..total.min(self.sent + PIECE_BYTES)));
            self.sent += data.len();
            let piece = Transfer::Piece { index: snapshot.index, offset, total: total as u64, data };
            send(hosted.raft.me(), self.to, piece, ctx);
        }
    }
}

/// The follower's side. A deposed leader may still be sending, so each sender has its own download.
#[derive(Default)]
pub(super) struct Downloads(BTreeMap<NodeId, Download>);

struct Download {
    from: Member,
    index: Index,
    received: u64,
    pieces: Vec<Bytes>,
    restoring: Option<Job<Restored>>,
    /// When the last receipt was sent, unless one is owed.
    answered_at: Option<Duration>,
}

impl Downloads {
    pub fn handle_link_reset(&mut self, node: NodeId) {
        self.0.remove(&node);
    }

    pub fn handle_piece<I: Io>(&mut self, me: Member, from: Member, piece: Transfer, ctx: &mut ShardContext<I>) {
        let Transfer::Piece { index, offset, total, data } = piece else { return };
        if offset == 0 {
            let (pieces, restoring, answered_at) = Default::default();
            self.0.insert(from.node, Download { from, index, received: 0, pieces, restoring, answered_at });
        }
        let end = offset.saturating_add(data.len() as u64);
        let is_sound =
            end <= total && total <= corelog_store::MAX_SNAPSHOT as u64 && (end == total || data.len() >= PIECE_BYTES);
        let is_next = |it: &&mut Download| (it.index, it.received) == (index, offset) && it.restoring.is_none();
        let Some(download) = self.0.get_mut(&from.node).filter(is_next).filter(|_| is_sound) else {
            return send(me, from, Transfer::Receipt { index, bytes: 0 }, ctx);
        };
        download.pieces.push(data);
        (download.received, download.answered_at) = (end, None);
        if end == total {
            download.restoring = Some(snapshots::restore(std::mem::take(&mut download.pieces), ctx));
        }
    }

    /// Sends the receipts that are owed. The last one waits until the snapshot is restored. Returns when to look again.
    pub fn advance<I: Io>(&mut self, me: Member, ctx: &mut ShardContext<I>) -> Option<Duration> {
        self.0.retain(|_, download| download.answered_at.is_none_or(|at| ctx.now < at + ABANDONED_AFTER));
        let mut due = None;
        for download in self.0.values_mut().filter(|download| download.answered_at.is_none()) {
            if download.restoring.as_ref().is_some_and(|job| job.outcome().is_none()) {
                due = Some(ctx.now + POLL);
            } else {
                download.answered_at = Some(ctx.now);
                send(me, download.from, Transfer::Receipt { index: download.index, bytes: download.received }, ctx);
            }
        }
        due
    }

    /// The snapshot that an install from this node refers to.
    pub fn take(&mut self, from: NodeId, referred: &Bytes) -> Option<Restored> {
        let download = self.0.remove(&from).filter(|download| reference(download.index) == *referred)?;
        download.restoring?.outcome().cloned()
    }
}

/// No snapshot starts with this version.
const REFERENCE: u8 = 0;

fn reference(index: Index) -> Bytes {
    [REFERENCE].into_iter().chain(index.0.to_le_bytes()).collect()
}

pub(super) fn is_reference(data: &Bytes) -> bool {
    data.first() == Some(&REFERENCE)
}

fn send<I: Io>(me: Member, to: Member, message: Transfer, ctx: &mut ShardContext<I>) {
    ctx.links.send(to.node, Slot::METADATA, &Envelope { group: GROUP, from: me.replica, to: to.replica, message });
}
