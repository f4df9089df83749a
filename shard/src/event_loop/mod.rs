//! The loop of one shard. It moves inputs and answers between the parts, and stops the shard when its node must not go on.
//!
//! A round takes a bounded amount of input, processes the consensus groups that this touched, and flushes: one disk
//! write for all groups, and one vectored send for each connection. It never waits for the disk.

mod collector;
mod disk_probe;
mod dispatch;
mod handles;
mod handover;
mod inputs;

use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use corelog_metadata::Nodes;
use corelog_protocol::Slot;
use corelog_protocol::messages::Registration;
use corelog_runtime::Io;
use corelog_store::{Event, RecoveredLog, Store};

use self::collector::{MetricSources, MetricsCollector};
use self::disk_probe::DiskProbe;
pub use self::handles::NodeHandles;
use crate::NodeError;
use crate::auth::Authorizer;
use crate::config::Budgets;
use crate::connections::{ConnectionRegistry, Connections, KafkaHost};
use crate::context::{ClusterWatch, PublishedView, ShardChannels, ShardContext, ShardMessage};
use crate::controller::Controller;
use crate::partition::{Partitions, Reconciler};
use crate::peer::{Dialer, Endpoint, Links};
use crate::routing::{LeaderGossip, Router};
use crate::shared::NodeShared;
use crate::slow::{DelayMeter, SlowNodeMonitor};

/// How soon messages to another shard are tried again when its queue was full.
const CHANNEL_RETRY: Duration = Duration::from_millis(1);
/// How often client connections are checked for stalls.
const STALL_CHECK: Duration = Duration::from_secs(1);

/// How long a stop waits for its checkpoint. Nothing that was acknowledged depends on it.
const STOP_TIME: Duration = Duration::from_secs(20);

/// One core of a node at work.
pub struct Shard<I: Io> {
    shared: Arc<NodeShared>,
    channels: ShardChannels<I>,
    ctx: ShardContext<I>,
    connections: Connections<I>,
    kafka: Rc<KafkaHost<I>>,
    router: Router<I>,
    authorizer: Authorizer,
    partitions: Partitions,
    reconciler: Reconciler,
    collector: MetricsCollector,
    /// Only on shard 0.
    controller: Option<Controller>,
    /// Only on shard 0.
    gossip: Option<LeaderGossip>,
    /// Only on shard 0.
    slow_monitor: Option<SlowNodeMonitor>,
    delay_meter: DelayMeter,
    /// The version of the slow nodes that `ctx` has.
    slow_version: u64,
    disk_probe: DiskProbe,
    cluster: ClusterWatch,
    recovered: bool,
    checkpointing: bool,
    beat_at: Duration,
    /// When the node last knew a metadata leader.
    in_touch_at: Duration,
    stall_check_at: Duration,
}

impl<I: Io> Shard<I> {
    /// Starts the shard on its opened store. `cluster` must hold a view. Shard 0 passes the node's registration.
    pub fn new(
        io: I,
        node: &NodeHandles<I>,
        channels: ShardChannels<I>,
        budgets: Budgets,
        (store, mut logs): (Store<I>, Vec<RecoveredLog>),
        cluster: ClusterWatch,
        registration: Option<Registration>,
    ) -> Result<Self, NodeError> {
        let (shared, view, bell) = (node.shared.clone(), cluster.view(), channels.bell());
        let (config, shards) = (&shared.config, shared.shards);
        let (tuning, me) = (&config.tuning, Endpoint { node: config.node, shard: channels.me() });
        let dialer = Dialer { endpoint: me, directory: shared.directory, shards, boot: shared.boot };
        let mut links = Links::new(io.clone(), bell.clone(), &shared, view.cluster(), dialer, budgets.link);
        links.follow(&view);
        let mut ctx = ShardContext::new(io.clone(), bell.clone(), store, links);
        let controller = registration.map(|me| Controller::start(me, &shared, &mut logs, &mut ctx));
        if let Some(failure) = ctx.failure.take() {
            return Err(failure);
        }
        let registry = ConnectionRegistry::new(cluster.clone(), bell.clone(), node.quotas.clone(), &budgets);
        let authorizer = Authorizer::new(config.security.root.is_some());
        Ok(Self {
            kafka: KafkaHost::new(
                node.logins(io.clone(), cluster.clone()),
                registry.clone(),
                channels.clone(),
                authorizer.audit.clone(),
                &budgets,
            ),
            router: Router::new(channels.clone(), me.node, tuning.revision_wait),
            authorizer,
            partitions: Partitions::new(me.node, tuning, &budgets),
            connections: Connections::new(io, registry, budgets, tuning.stall_timeout),
            reconciler: Reconciler::new(me, shards, logs),
            collector: MetricsCollector::default(),
            gossip: controller.is_some().then(|| LeaderGossip::new(shared.clone())),
            slow_monitor: controller.is_some().then(|| SlowNodeMonitor::new(shared.clone())),
            delay_meter: DelayMeter::new(tuning, &ctx),
            slow_version: 0,
            disk_probe: DiskProbe::default(),
            controller,
            cluster,
            recovered: false,
            checkpointing: false,
            beat_at: ctx.now,
            in_touch_at: ctx.now,
            stall_check_at: ctx.now,
            ctx,
            channels,
            shared,
        })
    }

    /// Serves until the node stops, then hands its leaderships over and writes a checkpoint.
    pub async fn run(mut self) -> Result<(), NodeError> {
        // A shard that was slow to start may have begun with a view that is current already.
        self.follow_view();
        while !self.shared.is_stopping() {
            self.turn(Duration::MAX).await?;
        }
        self.hand_over().await?;
        self.stop().await
    }

    /// Makes a round, and waits for the next one, though not beyond `latest`.
    async fn turn(&mut self, latest: Duration) -> Result<(), NodeError> {
        let deadline = self.round()?.min(latest);
        // Sends and writes start only when this task yields.
        self.channels.bell().rest_until(&self.ctx.io, deadline).await;
        Ok(())
    }

    /// Returns when the next round is due, if nothing rings before.
    fn round(&mut self) -> Result<Duration, NodeError> {
        self.ctx.begin_round();
        self.delay_meter.begin_round(self.ctx.now);
        let more_input = self.take_inputs();
        let has_beaten = self.ctx.now >= self.beat_at;
        self.tick();
        self.follow_slow_nodes();
        self.report_finished_moves();
        let metadata_due = self.process_metadata();
        self.follow_metadata();
        if has_beaten || self.shared.config.security.root.is_some() || self.cluster.view().access.requires_login() {
            self.review_access();
        }
        self.review_policy();
        let view_due = self.expire_calls_awaiting_view();
        if !self.cluster.status().has_leader {
            self.partitions.retention.hold(self.ctx.now);
            self.partitions.compactor.hold(self.ctx.now);
        }
        let partitions_due = self.partitions.end_round(&self.cluster.view(), &mut self.ctx);
        if let Some(failure) = self.ctx.failure.take() {
            return Err(failure);
        }
        let more_news = self.announce_leaders();
        self.disk_probe.end_round(&mut self.ctx.answers);
        let answered = self.deliver_answers()?;
        let channels_due = self.flush();
        let (shared, view, shard) = (&self.shared, &self.cluster.view(), self.channels.me());
        let (replicas, controller, connections) =
            (&self.partitions.replicas, self.controller.as_ref(), &self.connections);
        let (forwarded, lease) = (self.router.forwarded, self.authorizer.holder.lease());
        let sources = MetricSources { shared, shard, view, replicas, controller, connections, forwarded, lease };
        let metrics_due = self.collector.end_round(&sources, &mut self.ctx);

        // An answer may have made room for a client that is paused.
        let busy = more_input || more_news || (answered && self.connections.has_paused());
        let due = [
            busy.then_some(self.ctx.now),
            metadata_due,
            partitions_due,
            view_due,
            self.connections.deadline(),
            self.partitions.placement.finished_moves.deadline(),
            channels_due,
            metrics_due,
            self.delay_meter.deadline(),
            self.ctx.store.deadline(),
        ];
        Ok(due.into_iter().flatten().fold(self.beat_at, Duration::min))
    }

    fn tick(&mut self) {
        let (tuning, ctx) = (&self.shared.config.tuning, &mut self.ctx);
        if ctx.now < self.beat_at {
            return;
        }
        self.beat_at = ctx.now + tuning.heartbeat;
        self.shared.beats[usize::from(self.channels.me().0)].fetch_add(1, Ordering::Relaxed);
        let mut waits = [ctx.store.writing_since(), ctx.store.reading_since()].into_iter().flatten();
        let disk_hangs = waits.any(|since| ctx.now.saturating_sub(since) >= tuning.disk_timeout);
        ctx.links.beat(disk_hangs);
        self.connections.disk_hangs = disk_hangs;
        let view = self.cluster.view();
        let (me, slot) = (self.shared.config.node, Slot(self.channels.me().0.into()));
        let nodes = view.nodes().map(|node| node.registration.id);
        self.cluster.set_linked(nodes.filter(|node| *node == me || ctx.links.connected(*node, slot).is_some()));
        self.cluster.compare_reach(me, slot, &mut ctx.links, ctx.now);
        self.shared.slow_nodes.post_delays(self.channels.me(), self.delay_meter.beat(ctx.is_slow(me), ctx));
        if let (Some(controller), Some(monitor)) = (&self.controller, &mut self.slow_monitor) {
            monitor.beat(&view, controller.leader(), ctx);
        }
        self.connections.registry.beat(ctx.now);
        let share = tuning.heartbeat.div_duration_f64(tuning.sweep_period);
        self.partitions.replicas.groups.tick(share, &view, ctx);
        let sharers = 1 + self.channels.others_copying(self.partitions.replicas.groups.move_throttle().is_in_use());
        let rate = tuning.move_bytes_per_second.min(view.nodes.settings.move_rate(me).unwrap_or(u64::MAX));
        let bytes = rate as f64 * tuning.heartbeat.as_secs_f64();
        self.partitions.replicas.groups.allow_moves(bytes as u64 / sharers);
        if let (Some(controller), Some(gossip)) = (&mut self.controller, &mut self.gossip) {
            controller.groups.tick(share, &view, ctx);
            gossip.tick(&view);
            controller.better_linked = gossip.better_linked(ctx.now);
        }
        if ctx.now >= self.stall_check_at {
            self.stall_check_at = ctx.now + STALL_CHECK;
            self.connections.drop_stalled(ctx.now);
        }
    }

    /// Enters the round's changes of leadership in the node's table, and passes that on. True if there is more to send.
    fn announce_leaders(&mut self) -> bool {
        if !self.partitions.announcements.is_empty() {
            self.shared.leaders.merge(self.shared.process(), std::mem::take(&mut self.partitions.announcements));
            if self.gossip.is_none() {
                self.shared.bells[0].ring();
            }
        }
        self.gossip.as_mut().is_some_and(|gossip| gossip.end_round(&self.cluster.view(), &mut self.ctx))
    }

    fn report_finished_moves(&mut self) {
        if let Some(call) =
            self.partitions.placement.finished_moves.next_call(self.cluster.view().revision(), self.ctx.now)
        {
            self.dispatch(call);
        }
    }

    /// On shard 0, processes the metadata group and publishes its state to all shards.
    fn process_metadata(&mut self) -> Option<Duration> {
        if let Some(call) = self.controller.as_mut()?.enrolment.next_call(self.ctx.now) {
            self.dispatch(call);
        }
        let controller = self.controller.as_mut()?;
        let due = controller.end_round(&mut self.ctx);
        let (status, view) = (controller.status(&self.ctx), controller.view());
        if (view.revision(), status) != (self.cluster.view().revision(), self.cluster.status()) {
            self.channels.publish(&PublishedView { view: view.clone(), status });
        }
        let recovered = self.shared.recovered.load(Ordering::Acquire) == self.channels.shards();
        let in_touch = status.has_leader && self.authorizer.holder.lease().holds(self.ctx.now);
        self.shared.ready.store(recovered && in_touch && !self.shared.is_stopping(), Ordering::Release);
        due
    }

    fn follow_view(&mut self) {
        self.partitions.placement.settled = self.cluster.status().settled;
        // A peer may forward calls in the name of any user.
        if self.cluster.view().access.requires_login() && self.shared.config.security.cluster_secret.is_none() {
            return self.ctx.fail(NodeError::NoClusterSecret);
        }
        let Some(view) = &self.cluster.current() else { return };
        let (node, directory) = (&self.shared.config.node, &self.shared.directory);
        if view.nodes.has_removed(*directory) {
            return self.ctx.fail(NodeError::Refused(Nodes::removal_notice(*node)));
        }
        // The replicas placed on this node are then its successor's. Two disks under one replica id could vote twice.
        if view.node(*node).is_some_and(|node| node.registration.directory != *directory) {
            return self.ctx.fail(NodeError::Replaced(self.shared.config.data_dir.clone()));
        }
        self.reconciler.follow(view, &self.partitions);
        self.connections.follow(view);
    }

    fn follow_metadata(&mut self) {
        if let Some(published) = self.channels.take_view() {
            if published.view.placement_revision() != self.cluster.view().placement_revision() {
                self.ctx.links.follow(&published.view);
                // After a crash, a node can reach only the voters that its checkpoint names until one of them leads.
                if self.controller.is_some() && published.view.nodes().len() > self.cluster.view().nodes().len() {
                    self.ctx.store.request_checkpoint_soon();
                }
            }
            self.cluster.set(published);
            self.follow_view();
        }
        if let Some(rollback) = self.shared.progress.rollback() {
            return self.ctx.fail(NodeError::rolled_back(&self.shared.config.data_dir, rollback));
        }
        if self.ctx.links.is_replaced() {
            return self.ctx.fail(NodeError::Replaced(self.shared.config.data_dir.clone()));
        }
        let Some(view) = &self.cluster.current().filter(|_| self.ctx.failure.is_none()) else { return };
        if self.reconciler.work(view, &mut self.partitions, &mut self.ctx) {
            self.channels.bell().ring();
        }
        if self.reconciler.is_done() && !std::mem::replace(&mut self.recovered, true) {
            self.shared.recovered.fetch_add(1, Ordering::AcqRel);
            self.shared.bells[0].ring();
        }
        while let Some(call) = self.router.next_due(&self.cluster.view()) {
            self.dispatch(call);
        }
    }

    /// Returns when to try again, if some messages to other shards could not be sent.
    fn flush(&mut self) -> Option<Duration> {
        if self.checkpointing && self.is_saved() {
            self.checkpointing = false;
            self.ctx.store.checkpoint();
        }
        if self.ctx.has_format_2() {
            self.ctx.store.keep_manifest();
        }
        let ShardContext { store, links, now, .. } = &mut self.ctx;
        store.flush(*now);
        links.note_progress(store.settled_block());
        links.return_credit(store.staged(), store.durable(), !store.has_room());
        self.send_changes();
        (!self.channels.flush()).then_some(self.ctx.now + CHANNEL_RETRY)
    }

    fn send_changes(&mut self) {
        for (watcher, groups) in self.partitions.fetcher.watchers.take_changes() {
            self.channels.send(watcher.shard, ShardMessage::Changed { watcher, groups });
        }
    }

    fn begin_checkpoint(&mut self) {
        self.checkpointing = true;
        self.partitions.replicas.groups.begin_saving();
        if let Some(controller) = &mut self.controller {
            controller.begin_saving(&self.ctx);
        }
    }

    fn is_saved(&self) -> bool {
        self.partitions.replicas.groups.is_saved()
            && self.controller.as_ref().is_none_or(|controller| controller.is_saved())
    }

    /// Closes every connection, so that clients and peers move on at once, and leaves a checkpoint behind.
    async fn stop(mut self) -> Result<(), NodeError> {
        self.begin_checkpoint();
        while !self.is_saved() {
            self.partitions.replicas.groups.save_some(&mut self.ctx);
            if let Some(controller) = &mut self.controller {
                controller.groups.save_some(&mut self.ctx);
            }
        }
        if self.controller.is_some() {
            self.shared.ready.store(false, Ordering::Release);
        }
        let ShardContext { io, mut store, links, .. } = self.ctx;
        drop((links, self.connections));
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
            self.channels.bell().wait_until(&io, deadline).await;
        }
    }
}
