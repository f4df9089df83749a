//! The metadata group on shard 0: this node's replica of it, and what its leader, the active controller, does.

mod active;
mod balancer;
mod commit_numbers;
mod enrolment;
mod fair_queue;
mod kafka_groups;
mod quorum;
mod reads;
mod replica;
mod sessions;
mod settlement;
mod snapshot_transfer;
mod snapshots;
mod space;

use std::sync::Arc;
use std::time::Duration;

use corelog_consensus::{Entry, Member, Membership, Message, Snapshot, Timing};
use corelog_metadata::{Command, Metadata, View};
use corelog_protocol::messages::{EnrollNode, Registration};
use corelog_protocol::{ConsensusGroupId, ErrorCode, Index, NodeId, ReplicaId, Request, Revision, Slot};
use corelog_runtime::Io;
use corelog_store::RecoveredLog;

use self::active::ActiveController;
use self::enrolment::Enrolment;
pub use self::replica::skip_entry;
use self::replica::{KIND_COMMAND, MetadataReplica};
use self::settlement::Settlement;
use self::snapshot_transfer::{Downloads, Uploads, is_reference};
use self::snapshots::POLL;
use crate::context::{Call, Job, ShardContext, ViewStatus};
use crate::peer::{Endpoint, Envelope, Transfer};
use crate::raft::{HostedReplica, LeadershipPolicy, MultiRaft, NewReplica, StartMode, WriteKind, log_id};
use crate::shared::{ClusterMembership, NodeShared};

const GROUP: ConsensusGroupId = ConsensusGroupId::METADATA;
/// How often a busy shard looks at a metadata group that has no input.
const IDLE_PASS: Duration = Duration::from_millis(5);

type Group = MultiRaft<MetadataReplica>;
type Hosted = HostedReplica<MetadataReplica>;

/// This node's replica of the metadata group, and the [`ActiveController`] while it leads.
pub(crate) struct Controller {
    pub groups: Group,
    active: Option<ActiveController>,
    pub enrolment: Enrolment,
    settlement: Settlement,
    shared: Arc<NodeShared>,
    /// While this node lacks a link to a live one, which then gets no metadata from it: the peers that lack none.
    pub better_linked: Vec<NodeId>,
    uploads: Uploads,
    downloads: Downloads,
    /// The snapshot that the coming checkpoint waits for.
    saving: Option<Job<Snapshot>>,
    /// The index of the last snapshot that a helper thread encoded for a checkpoint.
    saved: Index,
    /// What the last full pass returned, and until when rounds without input for the group may skip theirs.
    idle: (Option<Duration>, Duration),
}

impl Controller {
    /// Starts this node's replica of the metadata group, and takes its log out of `logs`. A failure is left in `ctx`.
    pub fn start<I: Io>(
        registration: Registration,
        shared: &Arc<NodeShared>,
        logs: &mut Vec<RecoveredLog>,
        ctx: &mut ShardContext<I>,
    ) -> Self {
        let (ClusterMembership { bootstrap, metadata_replica, .. }, tuning) =
            (shared.membership(), &shared.config.tuning);
        let me = Member { replica: *metadata_replica, node: registration.id };
        let recovered = logs.extract_if(.., |log| log.id == log_id(GROUP, me.replica)).next();
        let enrolment = Enrolment::new(registration, shared.config.security.root.clone());
        // Requests wait for the revision that their client has seen, so followers must learn of commits at once.
        let mut groups = MultiRaft::new(Timing { commit_delay: Duration::ZERO, ..tuning.consensus.clone() });
        let metadata = Metadata::found(bootstrap);
        let founders = target_membership(metadata.view());
        let mode = match recovered {
            Some(log) => StartMode::Recovered(log),
            None if founders.contains(me.replica) => StartMode::Founder(founders),
            None => StartMode::Newcomer(founders.members().filter(|founder| founder.node != me.node).collect()),
        };
        let machine = MetadataReplica::new(metadata, tuning.metadata_tail);
        groups.start(NewReplica { group: GROUP, slot: Slot::METADATA, me, machine, mode }, ctx);
        let (settlement, uploads, downloads, saving, saved, idle) = Default::default();
        Self {
            groups,
            active: None,
            enrolment,
            settlement,
            shared: shared.clone(),
            better_linked: Vec::new(),
            uploads,
            downloads,
            saving,
            saved,
            idle,
        }
    }

    pub fn view(&self) -> &View {
        view(&self.groups)
    }

    /// The node to pass a request to. Without a leader an enrolment goes to any node: a replaced directory, which is
    /// never told who leads, must hear its refusal, and a candidate must hear that the disk it waits for is replaced.
    pub fn destination(&self, request: &Request, random: u64) -> Option<NodeId> {
        let mut nodes = self.view().nodes();
        let anyone = || nodes.nth((random >> 32) as usize % nodes.len()).map(|node| node.registration.id);
        self.leader().or_else(|| matches!(request, Request::EnrollNode(_)).then(anyone)?)
    }

    pub fn leader(&self) -> Option<NodeId> {
        self.hosted().raft.leader().map(|leader| leader.node)
    }

    /// How far the view can be relied on. Call it once a round, after [`Controller::end_round`].
    pub fn status<I: Io>(&mut self, ctx: &ShardContext<I>) -> ViewStatus {
        let (revision, placement) = (self.view().revision(), self.view().placement_revision());
        ViewStatus {
            current: self.enrolment.is_complete(revision),
            has_leader: self.leader().is_some(),
            settled: self.settlement.advance(placement, &ctx.store, ctx.now),
        }
    }

    /// Whether this node leads, as far as a client that has seen this revision can tell.
    pub fn serves(&self, seen: Revision) -> bool {
        let hosted = self.hosted();
        let is_active = self.active.as_ref().is_some_and(|active| active.term == hosted.raft.term());
        // A client that has seen more than we have has talked to a later leader.
        hosted.serves() && is_active && seen <= self.view().revision()
    }

    /// Serves a request of the metadata plane, if this node leads.
    pub fn handle<I: Io>(&mut self, call: Call, ctx: &mut ShardContext<I>) {
        self.idle.1 = Duration::ZERO;
        let serves = self.serves(call.seen);
        match &mut self.active {
            Some(active) if serves => active.handle(call, &mut self.groups, ctx),
            _ => {
                self.note_replacement(&call.request, ctx.now);
                let text = "the metadata group has no leader at the moment; check that a majority of the nodes is up";
                ctx.answers.refuse(call.origin, ErrorCode::Unavailable, text);
            }
        }
    }

    /// A new data directory needs a leader to replace the node's old directory, but the election may be waiting for the
    /// old one.
    fn note_replacement(&mut self, request: &Request, now: Duration) {
        if let Request::EnrollNode(EnrollNode { node, fresh: true, .. }) = request
            && self.view().node(node.id).is_some_and(|known| known.registration.directory != node.directory)
        {
            self.groups.blocked.note_replacement(node.id, now);
        }
    }

    pub fn handle_message<I: Io>(
        &mut self,
        peer: Endpoint,
        mut envelope: Envelope<Message>,
        ctx: &mut ShardContext<I>,
    ) {
        let is_install = envelope.message.entries().is_empty();
        if let Some(data) = envelope.message.payloads_mut().next().filter(|data| is_install && is_reference(data)) {
            let Some((bytes, restored)) = self.downloads.take(peer.node, data) else {
                return ctx.links.reset(peer, "it refers to a snapshot that has not arrived");
            };
            (*data, self.machine().restored) = (bytes, Some(restored));
        }
        // Free the replaced state on a helper thread. Otherwise the shard that drops its last view would stall.
        let former = self.machine().restored.is_some().then(|| self.view().clone());
        self.groups.handle_message(peer, envelope, ctx);
        if let Some(former) = former {
            snapshots::discard((former, self.machine().restored.take()), &ctx.io);
        }
    }

    pub fn handle_transfer<I: Io>(&mut self, peer: Endpoint, envelope: Envelope<Transfer>, ctx: &mut ShardContext<I>) {
        self.idle.1 = Duration::ZERO;
        let (me, from) = (self.hosted().raft.me(), Member { replica: envelope.from, node: peer.node });
        match envelope.message {
            _ if envelope.to != me.replica => {}
            Transfer::Receipt { index, bytes } => self.uploads.handle_receipt(peer.node, index, bytes),
            piece => self.downloads.handle_piece(me, from, piece, ctx),
        }
    }

    pub fn handle_link_reset(&mut self, peer: Endpoint) {
        self.idle.1 = Duration::ZERO;
        self.groups.handle_link_reset(peer);
        if peer.shard.0 == 0 {
            self.uploads.handle_link_reset(peer.node);
            self.downloads.handle_link_reset(peer.node);
        }
    }

    /// Starts the snapshot for a checkpoint. A node that stops has nobody to keep waiting, and takes it in place.
    pub fn begin_saving<I: Io>(&mut self, ctx: &ShardContext<I>) {
        self.idle.1 = Duration::ZERO;
        if self.groups.policy == LeadershipPolicy::Resign {
            self.saving = None;
            self.groups.begin_saving();
        } else if self.hosted().applied != self.saved {
            self.saving = Some(snapshots::encode(self.hosted(), ctx));
        }
    }

    pub fn is_saved(&self) -> bool {
        self.saving.is_none() && self.groups.is_saved()
    }

    /// Collects what the helper threads have finished, and advances the transfers. Returns when to look again.
    fn advance_snapshots<I: Io>(&mut self, ctx: &mut ShardContext<I>) -> Option<Duration> {
        let uploading = self.uploads.advance(&mut self.groups, ctx);
        self.machine().pinned = self.uploads.pinned();
        if let Some(snapshot) = self.saving.as_ref().and_then(Job::outcome).cloned() {
            (self.saving, self.saved) = (None, snapshot.index);
            if !self.machine().has_later_snapshot(snapshot.index) {
                self.groups.save_encoded(GROUP, snapshot, Index(0), ctx);
            }
        }
        let downloading = self.downloads.advance(self.hosted().raft.me(), ctx);
        uploading.or(downloading).or(self.saving.as_ref().map(|_| ctx.now + POLL))
    }

    /// Applies what is committed, and does what is due. Returns when there is more to do.
    pub fn end_round<I: Io>(&mut self, ctx: &mut ShardContext<I>) -> Option<Duration> {
        if ctx.now < self.idle.1 && self.groups.touched() == 0 && !self.groups.has_durable_writes(ctx) {
            return self.idle.0.into_iter().chain(self.enrolment.deadline()).min();
        }
        let busy = self.groups.begin_processing(ctx);
        let raft = &self.hosted().raft;
        let term = raft.is_leader().then(|| raft.term());
        // This comes before applying: under a later term, another leader's entry may sit at a waiter's index.
        if let Some(active) = self.active.take_if(|active| Some(active.term) != term) {
            active.resign(&mut ctx.answers);
        }
        self.apply(ctx);
        if self.hosted().serves() {
            self.lead(ctx);
        }
        let snapshots_due = self.advance_snapshots(ctx);
        if self.groups.next_touched().is_some() {
            self.groups.finish(GROUP, ctx);
        }
        let due = self.active.as_ref().filter(|_| self.hosted().serves()).and_then(ActiveController::deadline);
        let due = [busy, self.groups.deadline(), due, snapshots_due].into_iter().flatten().min();
        self.idle = (due, due.unwrap_or(Duration::MAX).min(ctx.now + IDLE_PASS));
        due.into_iter().chain(self.enrolment.deadline()).min()
    }

    fn apply<I: Io>(&mut self, ctx: &mut ShardContext<I>) {
        let (active, mut changes) = (&mut self.active, Vec::new());
        self.groups.apply(GROUP, ctx, |MetadataReplica { metadata, tail, .. }, entry, ctx| {
            tail.note(Index(entry.index), entry.payload.len());
            let revision = Revision(entry.index);
            match entry.kind {
                KIND_COMMAND => {
                    let command = Command::decode(&entry.payload).map_err(|error| error.message)?;
                    let result = metadata.apply(revision, command, &mut changes);
                    if let Some(active) = active {
                        active.applied(revision, result, &changes, metadata.view(), ctx);
                    }
                    changes.clear();
                }
                ..Entry::FIRST_HOST_KIND => skip_entry(metadata, entry),
                kind => return Err(format!("entry {revision} is of kind {kind}, which needs a newer release")),
            }
            Ok(())
        });
    }

    /// Runs the active controller's round, and then hands over or changes the group's members if need be.
    fn lead<I: Io>(&mut self, ctx: &mut ShardContext<I>) {
        let (hosted, view) = (hosted(&self.groups), view(&self.groups));
        let target = target_membership(view);
        let same = |have: &[Member], want: &[Member]| have.len() == want.len() && want.iter().all(|m| have.contains(m));
        let members = hosted.raft.membership();
        let must_reconfigure = !same(&members.voters, &target.voters) || !same(&members.learners, &target.learners);
        let is_active = |member: &Member| view.nodes.is_active(member.node);
        // Format 1 does not tell whose disk is as full as ours.
        let has_room =
            |member: &Member| ctx.has_format_2() && hosted.has_room_for(WriteKind::Commits, *member, ctx) == Some(true);
        let successor = match self.groups.policy {
            LeadershipPolicy::Resign => {
                hosted.raft.successors().min_by_key(|voter| (!is_active(voter), ctx.is_slow(voter.node)))
            }
            _ if is_active(&hosted.raft.me()) && ctx.store.has_room_for_commits() => {
                let is_better = |voter: &Member| {
                    (self.shared.config.tuning.balance && self.better_linked.contains(&voter.node))
                        || hosted.is_relieved_by(*voter, ctx)
                };
                hosted.raft.successors().filter(is_better).filter(is_active).find(has_room)
            }
            _ if is_active(&hosted.raft.me()) => hosted.raft.successors().filter(is_active).find(has_room),
            _ => hosted.raft.successors().find(is_active),
        };
        let active = self.active.get_or_insert_with(|| {
            tracing::info!("this node leads the metadata group in term {}", hosted.raft.term());
            ActiveController::new(hosted.raft.term(), view, &self.shared, ctx.now)
        });
        active.end_round(&mut self.groups, ctx);
        if let Some(successor) = successor {
            self.groups.transfer(GROUP, successor, ctx);
        } else if must_reconfigure {
            self.groups.step(GROUP, ctx, |raft, cx| raft.reconfigure(&target.voters, &target.learners, cx));
        }
    }

    fn machine(&mut self) -> &mut MetadataReplica {
        &mut self.groups.get_mut(GROUP).expect("shard 0 always hosts the metadata group").machine
    }

    fn hosted(&self) -> &Hosted {
        hosted(&self.groups)
    }
}

fn hosted(group: &Group) -> &Hosted {
    group.get(GROUP).expect("shard 0 always hosts the metadata group")
}

fn view(group: &Group) -> &View {
    hosted(group).machine.metadata.view()
}

fn target_membership(view: &View) -> Membership {
    let members =
        |replicas: Vec<(NodeId, ReplicaId)>| replicas.into_iter().map(|(node, replica)| Member { replica, node });
    let (voters, learners) = view.nodes.metadata_members();
    Membership { voters: members(voters).collect(), learners: members(learners).collect() }
}
