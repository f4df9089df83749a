//! The loop of one shard. It decides nothing: it passes messages between parts that each own their state.
//!
//! A round takes a bounded amount of input, settles the consensus groups that this touched, and flushes: one disk
//! write for all groups, and one vectored send for each connection. It never waits for the disk.

mod dispatch;
mod enrolment;
mod handover;
mod inputs;
mod observe;

use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use corelog_consensus::Member;
use corelog_metadata::{Charter, View};
use corelog_protocol::messages::Registration;
use corelog_protocol::{ConsensusGroupId, ReplicaId, Slot};
use corelog_runtime::Io;
use corelog_store::{Event, RecoveredLog, Store};

use self::enrolment::Enrolment;
use self::observe::Observer;
use crate::NodeError;
use crate::budgets::Budgets;
use crate::clients::Clients;
use crate::coordinator::{Coordinator, Settlement};
use crate::gate::Gate;
use crate::groups::log_id;
use crate::kafka::KafkaHost;
use crate::links::{Caller, Endpoint, Links};
use crate::mail::{Post, Published};
use crate::node::Commons;
use crate::node::identity::Identity;
use crate::partitions::Partitions;
use crate::ports::Ports;
use crate::reconciler::Reconciler;
use crate::router::Router;

/// How soon mail is tried again when a queue was full.
const MAIL_RETRY: Duration = Duration::from_millis(1);
/// How often client connections are checked for stalls.
const STALL_CHECK: Duration = Duration::from_secs(1);

/// How long a stop waits for its checkpoint. Nothing that was acknowledged depends on it.
const STOP_TIME: Duration = Duration::from_secs(20);

/// What shard 0 needs beyond the others.
pub(crate) struct MetadataSeat {
    pub me: Registration,
    pub charter: Charter,
    pub replica: ReplicaId,
}

/// The parts that only shard 0 has.
struct Head {
    coordinator: Coordinator,
    enrolment: Enrolment,
    settlement: Settlement,
}

pub(crate) struct Shard<I: Io> {
    commons: Arc<Commons<I>>,
    post: Post<I>,
    ports: Ports<I>,
    clients: Clients<I>,
    kafka: Rc<KafkaHost<I>>,
    router: Router<I>,
    gate: Gate,
    partitions: Partitions,
    reconciler: Reconciler,
    observer: Observer,
    head: Option<Head>,
    metadata: Published,
    recovered: bool,
    checkpointing: bool,
    beat_at: Duration,
    /// When the node last knew a metadata leader.
    in_touch_at: Duration,
    stall_check_at: Duration,
}

impl<I: Io> Shard<I> {
    pub fn new(
        io: I,
        commons: Arc<Commons<I>>,
        post: Post<I>,
        budgets: Budgets,
        (store, mut logs): (Store<I>, Vec<RecoveredLog>),
        metadata: Published,
        seat: Option<MetadataSeat>,
    ) -> Result<Self, NodeError> {
        let (config, node, shards) = (&commons.config, commons.identity.node, commons.identity.shards);
        let (tuning, me) = (&config.tuning, Endpoint { node, shard: post.me() });
        let caller = Caller { endpoint: me, directory: commons.identity.directory, shards, boot: commons.boot };
        let mut links =
            Links::new(io.clone(), post.bell().clone(), &commons, metadata.view.cluster(), caller, budgets.link);
        links.follow(&metadata.view);
        let mut ports = Ports::new(io, store, links);

        let head = seat.map(|MetadataSeat { me, charter, replica }| {
            let log = logs.extract_if(.., |log| log.id == log_id(ConsensusGroupId::METADATA, replica)).next();
            let coordinator = Coordinator::start(&charter, Member { replica, node }, log, tuning, &mut ports);
            Head {
                coordinator,
                enrolment: Enrolment::new(me, config.security.root.clone()),
                settlement: Settlement::default(),
            }
        });
        if let Some(failure) = ports.failure.take() {
            return Err(failure);
        }
        let (cold_fetches, strangers) = (budgets.cold_fetches, budgets.connections);
        let clients = Clients::new(ports.io.clone(), post.bell().clone(), tuning, budgets, commons.accounts.clone());
        Ok(Self {
            kafka: KafkaHost::new(ports.io.clone(), &commons, clients.desk().clone(), strangers),
            router: Router::new(post.clone(), node, tuning.revision_wait),
            gate: Gate::new(config.security.root.is_some()),
            partitions: Partitions::new(node, tuning, cold_fetches),
            clients,
            reconciler: Reconciler::new(me, shards, logs),
            observer: Observer::default(),
            head,
            metadata,
            recovered: false,
            checkpointing: false,
            beat_at: ports.now,
            in_touch_at: ports.now,
            stall_check_at: ports.now,
            ports,
            post,
            commons,
        })
    }

    pub async fn run(mut self) -> Result<(), NodeError> {
        while !self.commons.is_stopping() {
            self.turn(Duration::MAX).await?;
        }
        self.hand_over().await?;
        self.stop().await
    }

    /// Makes a round, and waits for the next one, though not beyond `latest`.
    async fn turn(&mut self, latest: Duration) -> Result<(), NodeError> {
        let deadline = self.round()?.min(latest);
        // Sends and writes start only when we rest.
        self.post.bell().rest_until(&self.ports.io, deadline).await;
        Ok(())
    }

    /// Returns when the next round is due, if nothing rings before.
    fn round(&mut self) -> Result<Duration, NodeError> {
        self.ports.begin_round();
        let more_input = self.take_inputs();
        self.tick();
        self.report_arrivals();
        let metadata_due = self.settle_metadata();
        self.follow_metadata();
        self.review_access();
        self.review_stance();
        let early_due = self.expire_early_calls();
        if self.metadata.cut_off {
            self.partitions.hold_retention(self.ports.now);
        }
        let partitions_due = self.partitions.end_round(&self.metadata.view, &mut self.ports);
        if let Some(failure) = self.ports.failure.take() {
            return Err(failure);
        }
        let answered = self.deliver_answers()?;
        let mail_due = self.flush();
        let observer_due = self.observe();

        // An answer may have made room for a client that is paused.
        let busy = more_input || (answered && self.clients.has_paused());
        let due = [
            busy.then_some(self.ports.now),
            metadata_due,
            partitions_due,
            early_due,
            self.clients.deadline(),
            self.partitions.arrivals.deadline(),
            mail_due,
            observer_due,
            self.ports.store.deadline(),
        ];
        Ok(due.into_iter().flatten().fold(self.beat_at, Duration::min))
    }

    fn tick(&mut self) {
        let (tuning, ports) = (&self.commons.config.tuning, &mut self.ports);
        if ports.now < self.beat_at {
            return;
        }
        self.beat_at = ports.now + tuning.heartbeat;
        self.commons.beats[usize::from(self.post.me().0)].fetch_add(1, Ordering::Relaxed);
        let mut waits = [ports.store.writing_since(), ports.store.reading_since()].into_iter().flatten();
        let disk_hangs = waits.any(|since| ports.now.saturating_sub(since) >= tuning.disk_timeout);
        ports.links.beat(disk_hangs);
        self.clients.disk_hangs = disk_hangs;
        let (me, slot) = (self.commons.identity.node, Slot(self.post.me().0.into()));
        let nodes = self.metadata.view.nodes().map(|node| node.registration.id);
        self.clients.desk().beat(nodes.filter(|node| *node == me || ports.links.connected(*node, slot).is_some()));
        self.clients.desk().review_debts(ports.now);
        let share = tuning.heartbeat.div_duration_f64(tuning.sweep_period);
        self.partitions.groups.tick(share, &self.metadata.view, ports);
        let sharers = 1 + self.post.others_copying(self.partitions.groups.pacing.is_in_use());
        let bytes = tuning.move_bytes_per_second as f64 * tuning.heartbeat.as_secs_f64();
        self.partitions.groups.allow_moves(bytes as u64 / sharers);
        if let Some(head) = &mut self.head {
            head.coordinator.groups.tick(share, &self.metadata.view, ports);
        }
        if ports.now >= self.stall_check_at {
            self.stall_check_at = ports.now + STALL_CHECK;
            self.clients.drop_stalled(ports.now);
        }
    }

    fn report_arrivals(&mut self) {
        if let Some(call) = self.partitions.arrivals.next_call(self.metadata.view.revision(), self.ports.now) {
            self.dispatch(call);
        }
    }

    /// On shard 0, settles the metadata group and hands its state to all shards.
    fn settle_metadata(&mut self) -> Option<Duration> {
        let Head { coordinator, enrolment, .. } = self.head.as_mut()?;
        if let Some(call) = enrolment.next_call(self.ports.now) {
            // A directory that has been replaced is never told who leads. It must still get to hear its refusal.
            let mut nodes = coordinator.view().nodes();
            let anyone = nodes.nth((self.ports.random >> 32) as usize % nodes.len()).map(|node| node.registration.id);
            drop(nodes);
            if let Some(call) = self.router.route_metadata(call, coordinator.leader().or(anyone), &mut self.ports) {
                self.serve_metadata(call);
            }
        }
        let Head { coordinator, enrolment, settlement } = self.head.as_mut()?;
        let due = coordinator.end_round(&mut self.ports);
        let (view, known) = (coordinator.view(), &self.metadata);
        let current = enrolment.is_complete(view.revision());
        let cut_off = coordinator.leader().is_none();
        let settled = settlement.advance(view.placement_revision(), &self.ports.store, self.ports.now);
        if (view.revision(), current, cut_off, settled)
            != (known.view.revision(), known.current, known.cut_off, known.settled)
        {
            self.post.publish(&Published { view: view.clone(), current, cut_off, settled });
        }
        let recovered = self.commons.recovered.load(Ordering::Acquire) == self.post.shards();
        let in_touch = coordinator.leader().is_some() && self.gate.holder.lease().holds(self.ports.now);
        let ready = recovered && in_touch && !self.commons.is_stopping();
        self.commons.ready.store(ready, Ordering::Release);
        due.into_iter().chain(enrolment.deadline()).min()
    }

    fn follow_metadata(&mut self) {
        if let Some(published) = self.post.take_view() {
            if published.view.placement_revision() != self.metadata.view.placement_revision() {
                self.ports.links.follow(&published.view);
            }
            if published.current {
                self.clients.follow(&published.view);
            }
            self.partitions.settled = published.settled;
            self.metadata = published;
        }
        if let Some(rollback) = self.commons.progress.rollback() {
            return self.ports.fail(NodeError::rolled_back(&self.commons.config.data_dir, rollback));
        }
        if self.ports.links.is_replaced() {
            return self.ports.fail(NodeError::Replaced(self.commons.config.data_dir.clone()));
        }
        // A peer may forward calls in the name of any user.
        if self.metadata.view.requires_login() && self.commons.config.security.cluster_secret.is_none() {
            return self.ports.fail(NodeError::NoClusterSecret);
        }
        if !self.metadata.current {
            return;
        }
        let (view, Identity { node, directory, .. }) = (&self.metadata.view, &self.commons.identity);
        if view.has_removed(*directory) {
            return self.ports.fail(NodeError::Refused(View::removal_notice(*node)));
        }
        // The replicas placed on this node are then its successor's. Two disks under one replica id could vote twice.
        if view.node(*node).is_some_and(|node| node.registration.directory != *directory) {
            return self.ports.fail(NodeError::Replaced(self.commons.config.data_dir.clone()));
        }
        self.reconciler.follow(view, &self.partitions);
        if self.reconciler.work(view, &mut self.partitions, &mut self.ports) {
            self.post.bell().ring();
        }
        if self.reconciler.is_done() && !std::mem::replace(&mut self.recovered, true) {
            self.commons.recovered.fetch_add(1, Ordering::AcqRel);
            self.commons.mailboxes[0].bell.ring();
        }
        while let Some(call) = self.router.next_due(&self.metadata.view) {
            self.dispatch(call);
        }
    }

    /// The metadata, once it is current.
    fn view(metadata: &Published) -> Option<&View> {
        metadata.current.then_some(&metadata.view)
    }

    /// Returns when to try again, if some mail could not be sent.
    fn flush(&mut self) -> Option<Duration> {
        if self.checkpointing && self.is_saved() {
            self.checkpointing = false;
            self.ports.store.checkpoint();
        }
        if self.ports.has_format_2() {
            self.ports.store.keep_manifest();
        }
        let Ports { store, links, now, .. } = &mut self.ports;
        store.flush(*now);
        links.note_progress(store.settled_block());
        links.settle(store.staged(), store.durable(), !store.has_room());
        (!self.post.flush()).then_some(*now + MAIL_RETRY)
    }

    fn begin_checkpoint(&mut self) {
        self.checkpointing = true;
        self.partitions.groups.begin_saving();
        if let Some(head) = &mut self.head {
            head.coordinator.begin_saving(&self.ports);
        }
    }

    fn is_saved(&self) -> bool {
        self.partitions.groups.is_saved() && self.head.as_ref().is_none_or(|head| head.coordinator.is_saved())
    }

    /// Closes every connection, so that clients and peers move on at once, and leaves a checkpoint behind.
    async fn stop(mut self) -> Result<(), NodeError> {
        self.begin_checkpoint();
        while !self.is_saved() {
            self.partitions.groups.save_some(&mut self.ports);
            if let Some(head) = &mut self.head {
                head.coordinator.groups.save_some(&mut self.ports);
            }
        }
        if self.head.is_some() {
            self.commons.ready.store(false, Ordering::Release);
        }
        let Ports { io, mut store, links, .. } = self.ports;
        drop((links, self.clients));
        store.checkpoint();
        let give_up_at = io.now() + STOP_TIME;
        loop {
            while let Some(event) = store.poll() {
                if let Event::Failed(error) = event {
                    return Err(error.into());
                }
            }
            store.flush(io.now());
            if store.is_idle() {
                return Ok(());
            }
            if io.now() >= give_up_at {
                tracing::warn!(
                    "stopping without a checkpoint, as the disk is full or slow; the next start takes longer"
                );
                return Ok(());
            }
            io.yield_now().await;
            let deadline = store.deadline().unwrap_or(io.now() + STALL_CHECK);
            self.post.bell().wait_until(&io, deadline).await;
        }
    }
}
