//! Bringing one shard from a data directory to its loop.

use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use corelog_metadata::Metadata;
use corelog_protocol::ShardId;
use corelog_protocol::messages::Registration;
use corelog_runtime::{Io, Listener};
use corelog_shard::NodeError;
use corelog_shard::config::{Config, Port};
use corelog_shard::context::{ClusterWatch, PublishedView, ShardChannels, ViewStatus};
use corelog_shard::event_loop::Shard;
use corelog_shard::raft::record_doubts;
use corelog_store::{Event, Store};

use crate::data_dir::{Identity, layout};
use crate::expiry::warn_daily;
use crate::format_switch::keep_recorded;
use crate::formation;
use crate::inner::{Attempt, LocalNode, NodeInner};
use crate::listeners::{Handshaker, spawn_acceptor};
use crate::notices::ClusterNotices;
use crate::progress_writer::ProgressWriter;
use crate::rebuild::exchange;

/// The pause between two attempts to find the cluster.
const FORMATION_PAUSE: Duration = Duration::from_millis(50);
/// The same between two attempts to reach the other survivors, which cost more.
const REBUILD_PAUSE: Duration = Duration::from_millis(500);
/// How often a node says what it is waiting for.
const WAITING_REPORT: Duration = Duration::from_secs(5);

/// One shard that is ready to run. Move it to its thread.
pub struct ShardRunner<I: Io> {
    pub(super) shard: ShardId,
    pub(super) shared: Arc<NodeInner<I>>,
}

impl<I: Io> ShardRunner<I> {
    /// Runs the shard until the node is stopped. Shard 0 binds the ports. When one shard fails, the others stop.
    ///
    /// Tasks that it has spawned on `io` end with the runtime.
    pub async fn run(self, io: I) -> Result<(), NodeError> {
        let outcome = self.serve(io).await;
        self.shared.stop();
        outcome.and(self.shared.take_failure().map_or(Ok(()), Err))
    }

    async fn serve(&self, io: I) -> Result<(), NodeError> {
        let (shared, started_at) = (&self.shared, io.now());
        let channels = ShardChannels::new(self.shard, shared.handles.mailboxes.clone());
        let cluster = ClusterWatch::default();
        let local = (self.shard == ShardId(0)).then(|| self.listen(&io, &channels, &cluster)).transpose()?;
        // A rebuild changes the stores, so it comes before they are opened.
        while shared.identity.pending.is_some() && shared.membership.get().is_none() {
            match &local {
                _ if shared.is_stopping() => return Ok(()),
                Some(local) => local.acquire_membership(REBUILD_PAUSE, async || exchange::attempt(local).await).await?,
                None => channels.bell().wait().await,
            }
        }

        let dir = layout::shard_dir(&shared.config.data_dir, self.shard);
        if shared.identity.membership.is_some() && !Store::exists(&io, &dir).await? {
            return Err(NodeError::missing_store(dir));
        }
        let budgets = shared.config.budgets(shared.identity.shards);
        let (mut store, mut recovered) =
            Store::open(io.clone(), &dir, budgets.store.clone(), channels.bell().clone()).await?;
        record_doubts(&mut store, &mut recovered, shared.format());
        shared.progress.note_opened(self.shard, store.last_block());
        // A recorded membership implies that every shard has a store on the disk, and a full disk may not yet have
        // taken this one.
        while shared.identity.membership.is_none() && !store.is_established() {
            match store.poll() {
                Some(Event::Failed(error)) => return Err(error.into()),
                _ if shared.is_stopping() => return Ok(()),
                _ => channels.bell().wait_until(&io, io.now() + FORMATION_PAUSE).await,
            }
        }
        shared.opened.fetch_add(1, Ordering::AcqRel);
        shared.bells[0].ring();

        let (mut me, mut writer) = (None, None);
        if let Some(local) = local {
            if !local.find_cluster(started_at).await? {
                return Ok(());
            }
            let bootstrap = &shared.membership().bootstrap;
            let started = ProgressWriter::start(&io, shared);
            if let Some(rollback) = shared.progress.rollback() {
                started.finish().await;
                return Err(NodeError::rolled_back(&shared.config.data_dir, rollback));
            }
            writer = Some(started);
            tracing::info!(
                "node {} of cluster {} listens for clients on {}",
                shared.identity.node,
                bootstrap.cluster,
                local.config.listen
            );
            let view = Metadata::found(bootstrap).view().clone();
            channels.publish(&PublishedView { view, status: ViewStatus::default() });
            io.spawn(keep_recorded(io.clone(), shared.clone()));
            me = Some(local.me.clone());
        }
        loop {
            match channels.take_view() {
                Some(first) => break cluster.set(first),
                None if shared.is_stopping() => return Ok(()),
                None => channels.bell().wait().await,
            }
        }
        let outcome = Shard::new(io, &shared.handles, channels, budgets, (store, recovered), cluster, me)?.run().await;
        if let Some(writer) = writer {
            shared.stop();
            writer.finish().await;
        }
        outcome
    }

    fn listen(
        &self,
        io: &I,
        channels: &ShardChannels<I>,
        cluster: &ClusterWatch,
    ) -> Result<Rc<LocalNode<I>>, NodeError> {
        // Port 0 asks for any free port, and others must be told the one that it got.
        let bind = |address: &mut SocketAddr, flag| {
            let bound = io.listen(*address).and_then(|listener| Ok((listener.local_addr()?, listener)));
            let listener;
            (*address, listener) = bound.map_err(|source| NodeError::Listen { address: *address, flag, source })?;
            Ok::<_, NodeError>(listener)
        };
        let mut config = self.shared.config.clone();
        let clients = bind(&mut config.listen, "--listen")?;
        let peers = bind(&mut config.peer_listen, "--peer-listen")?;
        let admin = config.admin_listen.as_mut().map(|address| bind(address, "--admin-listen")).transpose()?;
        let kafka = config.kafka.as_mut().map(|kafka| bind(&mut kafka.listen, "--kafka-listen")).transpose()?;
        let me = registration(&config, &self.shared.identity);
        let (shared, cluster, notices) = (self.shared.clone(), cluster.clone(), ClusterNotices::default());
        let local = Rc::new(LocalNode { io: io.clone(), config, me, shared, cluster, notices });
        if local.config.security.tls.is_some() || local.config.security.cluster_secret.is_some() {
            io.spawn(warn_daily(local.clone()));
        }
        let handshaker = Handshaker::new(local.clone(), channels.clone());
        let ports =
            [(Some(clients), Port::Client), (Some(peers), Port::Peer), (admin, Port::Admin), (kafka, Port::Kafka)];
        for (listener, port) in ports {
            listener.into_iter().for_each(|listener| spawn_acceptor(&handshaker, listener, port));
        }
        Ok(local)
    }
}

/// The start of shard 0.
impl<I: Io> LocalNode<I> {
    /// Waits until this directory has a membership. False if the node is stopped first.
    async fn find_cluster(self: &Rc<Self>, listening_since: Duration) -> Result<bool, NodeError> {
        let shared = &self.shared;
        while shared.opened.load(Ordering::Acquire) < shared.identity.shards {
            if shared.is_stopping() {
                return Ok(false);
            }
            shared.bells[0].wait().await;
        }
        if shared.membership.get().is_some() {
            self.io.spawn(formation::stop_if_misplaced(self.clone()));
        } else {
            self.acquire_membership(FORMATION_PAUSE, async || formation::attempt(self, listening_since).await).await?;
        }
        Ok(shared.membership.get().is_some())
    }

    /// Repeats `attempt` until it yields a membership, which is then recorded, or until the node is stopped.
    async fn acquire_membership(&self, pause: Duration, attempt: impl AsyncFn() -> Attempt) -> Result<(), NodeError> {
        let (io, shared, mut report_at) = (&self.io, &self.shared, self.io.now() + WAITING_REPORT / 5);
        while !shared.is_stopping() {
            match attempt().await? {
                Ok(membership) => {
                    shared.record_membership(io, membership.clone()).await?;
                    shared.membership.get_or_init(|| membership);
                    shared.ring_shards();
                    break;
                }
                Err(reason) if io.now() >= report_at => {
                    tracing::warn!("waiting for the cluster: {reason}");
                    report_at = io.now() + WAITING_REPORT;
                }
                Err(_) => {}
            }
            shared.bells[0].wait_until(io, io.now() + pause).await;
        }
        Ok(())
    }
}

fn registration(config: &Config, identity: &Identity) -> Registration {
    let Identity { node: id, directory, shards, .. } = *identity;
    Registration {
        id,
        directory,
        shards,
        address: config.address(),
        peer_address: config.peer_address(),
        kafka_address: config.kafka_address(),
        rack: config.rack.clone(),
        formats: config.tuning.formats,
    }
}
