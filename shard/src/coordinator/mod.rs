//! The metadata group on shard 0: its replica, and what its leader does.

mod commit_numbers;
mod kafka;
mod office;
mod replica;
mod sessions;
mod steward;

use std::time::Duration;

use corelog_consensus::{Entry, Member, Membership, Timing};
use corelog_metadata::{Charter, Command, Metadata, View};
use corelog_protocol::messages::EnrollNode;
use corelog_protocol::{ConsensusGroupId, ErrorCode, Index, NodeId, ReplicaId, Request, Revision, Slot};
use corelog_runtime::Io;
use corelog_store::RecoveredLog;

use self::office::Office;
use self::replica::{KIND_COMMAND, MetadataReplica, Tail};
use crate::call::Call;
use crate::config::Tuning;
use crate::groups::{Beginning, Groups, Hosted, Stance};
use crate::ports::Ports;

const GROUP: ConsensusGroupId = ConsensusGroupId::METADATA;
/// The metadata group lives on shard 0 of every node.
pub(crate) const SLOT: Slot = Slot(0);

pub(crate) struct Coordinator {
    pub groups: Groups<MetadataReplica>,
    office: Option<Office>,
    balance: bool,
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
        groups.start(
            GROUP,
            SLOT,
            me,
            MetadataReplica { metadata, tail: Tail::of(tuning.metadata_tail) },
            beginning,
            ports,
        );
        Self { groups, office: None, balance: tuning.balance }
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
        if self.groups.next_touched().is_some() {
            self.groups.finish(GROUP, ports);
        }
        let due = self.office.as_ref().filter(|_| self.hosted().serves()).and_then(Office::deadline);
        [busy, self.groups.deadline(), due].into_iter().flatten().min()
    }

    fn apply<I: Io>(&mut self, ports: &mut Ports<I>) {
        let (office, mut changes) = (&mut self.office, Vec::new());
        self.groups.apply(GROUP, ports, |MetadataReplica { metadata, tail }, entry, ports| {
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
                ..Entry::FIRST_HOST_KIND => match Entry::offset_floor(entry.kind, &entry.payload) {
                    Some(next) => {
                        tracing::warn!(
                            "the last write to the metadata before a crash, up to revision {next}, is unreadable on \
                             every node; if it was acknowledged it is undone, so check the latest changes to topics \
                             and users"
                        );
                        metadata.skip_lost(revision, Revision(next.0));
                    }
                    None => metadata.skip(revision),
                },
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
        let successor = match self.groups.stance {
            Stance::Stopping => hosted.raft.successors().min_by_key(|voter| !is_active(voter)),
            _ if is_active(&hosted.raft.me()) => None,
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

    fn hosted(&self) -> &Hosted<MetadataReplica> {
        self.groups.get(GROUP).expect("shard 0 always hosts the metadata group")
    }
}

fn target_membership(view: &View) -> Membership {
    let members =
        |replicas: Vec<(NodeId, ReplicaId)>| replicas.into_iter().map(|(node, replica)| Member { replica, node });
    let (voters, learners) = view.metadata_members();
    Membership { voters: members(voters).collect(), learners: members(learners).collect() }
}
