//! The metadata group on shard 0: its replica, and what its leader does.

mod commit_numbers;
mod kafka;
mod office;
mod replica;
mod sessions;
mod settlement;
mod snapshots;
mod steward;
mod transfer;

use std::time::Duration;

use corelog_consensus::{Entry, Member, Membership, Message, Snapshot, Timing};
use corelog_metadata::{Charter, Command, Metadata, View};
use corelog_protocol::messages::EnrollNode;
use corelog_protocol::{ConsensusGroupId, ErrorCode, Index, NodeId, ReplicaId, Request, Revision, Slot};
use corelog_runtime::Io;
use corelog_store::RecoveredLog;

use self::office::Office;
use self::replica::{KIND_COMMAND, MetadataReplica};
pub(crate) use self::settlement::Settlement;
use self::snapshots::{Job, POLL};
use self::transfer::{Downloads, Uploads, is_reference};
use crate::call::Call;
use crate::config::Tuning;
use crate::groups::{Beginning, Groups, Hosted, Stance};
use crate::links::{Endpoint, Envelope, Transfer};
use crate::ports::Ports;

const GROUP: ConsensusGroupId = ConsensusGroupId::METADATA;
/// The metadata group lives on shard 0 of every node.
pub(crate) const SLOT: Slot = Slot(0);

pub(crate) struct Coordinator {
    pub groups: Groups<MetadataReplica>,
    office: Option<Office>,
    balance: bool,
    uploads: Uploads,
    downloads: Downloads,
    /// The snapshot that the coming checkpoint waits for.
    saving: Option<Job<Snapshot>>,
    /// The index of the last one.
    saved: Index,
}

impl Coordinator {
    /// Starts this node's replica of the metadata group. A failure is left in `ports`.
    pub fn start<I: Io>(
        charter: &Charter,
        me: Member,
        recovered: Option<RecoveredLog>,
        tuning: &Tuning,
        ports: &mut Ports<I>,
    ) -> Self {
        // Requests wait for the revision that their client has seen, so followers must learn of commits at once.
        let mut groups = Groups::new(Timing { commit_delay: Duration::ZERO, ..tuning.consensus.clone() });
        let metadata = Metadata::found(charter);
        let founders = target_membership(metadata.view());
        let beginning = match recovered {
            Some(log) => Beginning::Recovered(log),
            None if founders.contains(me.replica) => Beginning::Founder(founders),
            None => Beginning::Newcomer(founders.members().filter(|founder| founder.node != me.node).collect()),
        };
        groups.start(GROUP, SLOT, me, MetadataReplica::new(metadata, tuning.metadata_tail), beginning, ports);
        let (uploads, downloads, saving, saved) = Default::default();
        Self { groups, office: None, balance: tuning.balance, uploads, downloads, saving, saved }
    }

    pub fn view(&self) -> &View {
        self.hosted().machine.metadata.view()
    }

    pub fn leader(&self) -> Option<NodeId> {
        self.hosted().raft.leader().map(|leader| leader.node)
    }

    /// Whether this node leads, as far as a client that has seen this revision can tell.
    pub fn serves(&self, seen: Revision) -> bool {
        let hosted = self.hosted();
        let in_office = self.office.as_ref().is_some_and(|office| office.term == hosted.raft.term());
        // A client that has seen more than we have has talked to a later leader.
        hosted.serves() && in_office && seen <= self.view().revision()
    }

    /// Serves a request of the metadata plane, if this node leads.
    pub fn handle<I: Io>(&mut self, call: Call, ports: &mut Ports<I>) {
        let serves = self.serves(call.seen);
        match &mut self.office {
            Some(office) if serves => office.handle(call, &mut self.groups, ports),
            _ => {
                self.note_replacement(&call.request, ports.now);
                let text = "the metadata group has no leader at the moment; check that a majority of the nodes is up";
                ports.answers.refuse(call.origin, ErrorCode::Unavailable, text);
            }
        }
    }

    /// A new data directory cannot replace its node's former one without a leader, whose election may wait for that one.
    fn note_replacement(&mut self, request: &Request, now: Duration) {
        if let Request::EnrollNode(EnrollNode { node, fresh: true, .. }) = request
            && self.view().node(node.id).is_some_and(|known| known.registration.directory != node.directory)
        {
            self.groups.blocked.note_replacement(node.id, now);
        }
    }

    pub fn handle_message<I: Io>(&mut self, peer: Endpoint, mut envelope: Envelope<Message>, ports: &mut Ports<I>) {
        let is_install = envelope.message.entries().is_empty();
        if let Some(data) = envelope.message.payloads_mut().next().filter(|data| is_install && is_reference(data)) {
            let Some((bytes, restored)) = self.downloads.take(peer.node, data) else {
                return ports.links.reset(peer, "it refers to a snapshot that has not arrived");
            };
            (*data, self.machine().restored) = (bytes, Some(restored));
        }
        // Whichever state is left over goes to a helper thread, and not with its last view on some loop.
        let former = self.machine().restored.is_some().then(|| self.view().clone());
        self.groups.handle_message(peer, envelope, ports);
        if let Some(former) = former {
            snapshots::discard((former, self.machine().restored.take()), &ports.io);
        }
    }

    pub fn handle_transfer<I: Io>(&mut self, peer: Endpoint, envelope: Envelope<Transfer>, ports: &mut Ports<I>) {
        let (me, from) = (self.hosted().raft.me(), Member { replica: envelope.from, node: peer.node });
        match envelope.message {
            _ if envelope.to != me.replica => {}
            Transfer::Receipt { index, bytes } => self.uploads.handle_receipt(peer.node, index, bytes),
            piece => self.downloads.handle_piece(me, from, piece, ports),
        }
    }

    pub fn handle_link_reset(&mut self, peer: Endpoint) {
        self.groups.handle_link_reset(peer);
        if peer.shard.0 == 0 {
            self.uploads.handle_link_reset(peer.node);
            self.downloads.handle_link_reset(peer.node);
        }
    }

    /// Starts the snapshot for a checkpoint. A node that stops has nobody to keep waiting, and takes it in place.
    pub fn begin_saving<I: Io>(&mut self, ports: &Ports<I>) {
        if self.groups.stance == Stance::Stopping {
            self.saving = None;
            self.groups.begin_saving();
        } else if self.hosted().applied != self.saved {
            self.saving = Some(snapshots::encode(self.hosted(), &ports.io));
        }
    }

    pub fn is_saved(&self) -> bool {
        self.saving.is_none() && self.groups.is_saved()
    }

    /// Takes up what the helper threads have finished, and moves the transfers on. Returns when to look again.
    fn advance_snapshots<I: Io>(&mut self, ports: &mut Ports<I>) -> Option<Duration> {
        let uploading = self.uploads.advance(&mut self.groups, ports);
        self.machine().pinned = self.uploads.pinned();
        if let Some(snapshot) = self.saving.as_ref().and_then(Job::outcome).cloned() {
            (self.saving, self.saved) = (None, snapshot.index);
            if !self.machine().has_later_snapshot(snapshot.index) {
                self.groups.save_encoded(GROUP, snapshot, Index(0), ports);
            }
        }
        let downloading = self.downloads.advance(self.hosted().raft.me(), ports);
        uploading.or(downloading).or(self.saving.as_ref().map(|_| ports.now + POLL))
    }

    /// Applies what is committed, and does what is due. Returns when there is more to do.
    pub fn end_round<I: Io>(&mut self, ports: &mut Ports<I>) -> Option<Duration> {
        let busy = self.groups.keep_up(ports);
        let raft = &self.hosted().raft;
        let term = raft.is_leader().then(|| raft.term());
        // This comes before applying: under a later term, another leader's entry may sit at a waiter's index.
        if let Some(office) = self.office.take_if(|office| Some(office.term) != term) {
            office.vacate(&mut ports.answers);
        }
        self.apply(ports);
        if self.hosted().serves() {
            self.lead(ports);
        }
        let snapshots_due = self.advance_snapshots(ports);
        if self.groups.next_touched().is_some() {
            self.groups.finish(GROUP, ports);
        }
        let due = self.office.as_ref().filter(|_| self.hosted().serves()).and_then(Office::deadline);
        [busy, self.groups.deadline(), due, snapshots_due].into_iter().flatten().min()
    }

    fn apply<I: Io>(&mut self, ports: &mut Ports<I>) {
        let (office, mut changes) = (&mut self.office, Vec::new());
        self.groups.apply(GROUP, ports, |MetadataReplica { metadata, tail, .. }, entry, ports| {
            tail.note(Index(entry.index), entry.payload.len());
            let revision = Revision(entry.index);
            match entry.kind {
                KIND_COMMAND => {
                    let command = Command::decode(&entry.payload).map_err(|error| error.message)?;
                    let result = metadata.apply(revision, command, &mut changes);
                    if let Some(office) = office {
                        office.applied(revision, result, &changes, metadata.view(), ports);
                    }
                    changes.clear();
                }
                ..Entry::FIRST_HOST_KIND => skip_entry(metadata, entry),
                kind => return Err(format!("entry {revision} is of kind {kind}, which needs a newer release")),
            }
            Ok(())
        });
    }

    fn lead<I: Io>(&mut self, ports: &mut Ports<I>) {
        let hosted = self.groups.get(GROUP).expect("shard 0 always hosts the metadata group");
        let view = hosted.machine.metadata.view();
        let target = target_membership(view);
        let arrived =
            |have: &[Member], want: &[Member]| have.len() == want.len() && want.iter().all(|m| have.contains(m));
        let members = hosted.raft.membership();
        let must_steer = !arrived(&members.voters, &target.voters) || !arrived(&members.learners, &target.learners);
        let is_active = |member: &Member| view.is_active(member.node);
        // Format 1 does not tell whose disk is as full as ours.
        let has_room = |member: &Member| {
            ports.has_format_2() && office::space::has_room(*member, &hosted.raft, ports) == Some(true)
        };
        let successor = match self.groups.stance {
            Stance::Stopping => hosted.raft.successors().min_by_key(|voter| !is_active(voter)),
            _ if is_active(&hosted.raft.me()) && ports.store.has_room_for_commits() => None,
            _ if is_active(&hosted.raft.me()) => hosted.raft.successors().filter(is_active).find(has_room),
            _ => hosted.raft.successors().find(is_active),
        };
        let office = self.office.get_or_insert_with(|| {
            tracing::info!("this node leads the metadata group in term {}", hosted.raft.term());
            Office::take(hosted.raft.term(), view, self.balance, ports.now)
        });
        office.end_round(&mut self.groups, ports);
        if let Some(successor) = successor {
            self.groups.step(GROUP, ports, |raft, cx| raft.transfer(successor.replica, cx));
        } else if must_steer {
            self.groups.step(GROUP, ports, |raft, cx| raft.steer(&target.voters, &target.learners, cx));
        }
    }

    fn machine(&mut self) -> &mut MetadataReplica {
        &mut self.groups.get_mut(GROUP).expect("shard 0 always hosts the metadata group").machine
    }

    fn hosted(&self) -> &Hosted<MetadataReplica> {
        self.groups.get(GROUP).expect("shard 0 always hosts the metadata group")
    }
}

/// Passes an entry of consensus itself. One that carries a floor says that entries before it are lost.
pub(crate) fn skip_entry(metadata: &mut Metadata, entry: &corelog_store::Entry) {
    let Some(next) = Entry::offset_floor(entry.kind, &entry.payload) else {
        return metadata.skip(Revision(entry.index));
    };
    tracing::debug!(target: "branch", "metadata entries lost");
    tracing::warn!(
        "the last write to the metadata before a crash, below revision {next}, is unreadable on every node; if it was \
         acknowledged it is undone, so check the latest changes to topics and users"
    );
    metadata.skip_lost(Revision(entry.index), Revision(next.0));
}

fn target_membership(view: &View) -> Membership {
    let members =
        |replicas: Vec<(NodeId, ReplicaId)>| replicas.into_iter().map(|(node, replica)| Member { replica, node });
    let (voters, learners) = view.metadata_members();
    Membership { voters: members(voters).collect(), learners: members(learners).collect() }
}
