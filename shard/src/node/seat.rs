//! Bringing one shard from a data directory to its loop.

use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use corelog_metadata::Metadata;
use corelog_protocol::{Revision, ShardId};
use corelog_runtime::{Io, Listener};
use corelog_store::{Event, Store};

use super::identity::ClusterSeat;
use super::progress::Saver;
use super::{Commons, format, formation, layout, registration};
use crate::NodeError;
use crate::groups::record_doubts;
use crate::mail::{Post, Published};
use crate::net::{Door, Port};
use crate::offline::rebuild;
use crate::shard::{MetadataSeat, Shard};

/// The pause between two attempts to find the cluster.
const MEETING_PAUSE: Duration = Duration::from_millis(50);
/// The same between two attempts to meet the other survivors, which cost more.
const REBUILD_PAUSE: Duration = Duration::from_millis(500);
/// How often a node says what it is waiting for.
const WAITING_REPORT: Duration = Duration::from_secs(5);

/// One shard that is ready to run. Move it to its thread.
pub struct Seat<I: Io> {
    shard: ShardId,
    commons: Arc<Commons<I>>,
}

impl<I: Io> Seat<I> {
    pub(super) fn new(shard: ShardId, commons: Arc<Commons<I>>) -> Self {
        Self { shard, commons }
    }

    /// Runs the shard until the node is stopped. Shard 0 binds the ports. When one shard fails, the others stop.
    ///
    /// Tasks that it has spawned on `io` end with the runtime.
    pub async fn run(self, io: I) -> Result<(), NodeError> {
        let outcome = self.serve(io).await;
        self.commons.stop();
        let verdict = self.commons.verdict.lock().ok().and_then(|mut verdict| verdict.take());
        outcome.and(verdict.map_or(Ok(()), Err))
    }

    async fn serve(&self, io: I) -> Result<(), NodeError> {
        let (commons, started_at) = (&self.commons, io.now());
        let post = Post::new(self.shard, commons.mailboxes.clone());
        let door = (self.shard == ShardId(0)).then(|| self.listen(&io, &post)).transpose()?;
        // A rebuild changes the stores, so it comes before they are opened.
        while commons.identity.pending.is_some() && commons.seated.get().is_none() {
            match &door {
                _ if commons.is_stopping() => return Ok(()),
                Some(door) => {
                    _ = self.take_seat(&io, &post, REBUILD_PAUSE, async || rebuild::attempt(door).await).await?
                }
                None => post.bell().wait().await,
            }
        }

        let dir = layout::shard_dir(&commons.config.data_dir, self.shard);
        if commons.identity.seat.is_some() && !Store::exists(&io, &dir).await? {
            return Err(NodeError::missing_store(dir));
        }
        let budgets = commons.config.budgets(commons.identity.shards);
        let (mut store, mut recovered) =
            Store::open(io.clone(), &dir, budgets.store.clone(), post.bell().clone()).await?;
        record_doubts(&mut store, &mut recovered, commons.format());
        commons.progress.note_opened(self.shard, store.last_block());
        // A seat says that every shard has a store on the disk, and a full disk may not yet have taken this one.
        while commons.identity.seat.is_none() && !store.is_established() {
            match store.poll() {
                Some(Event::Failed(error)) => return Err(error.into()),
                _ if commons.is_stopping() => return Ok(()),
                _ => post.bell().wait_until(&io, io.now() + MEETING_PAUSE).await,
            }
        }
        commons.opened.fetch_add(1, Ordering::AcqRel);
        commons.mailboxes[0].bell.ring();

        let (mut metadata, mut saver) = (None, None);
        if let Some(door) = door {
            let Some(ClusterSeat { charter, metadata_replica, .. }) =
                self.find_cluster(&door, &post, started_at).await?
            else {
                return Ok(());
            };
            let started = Saver::start(&io, commons);
            if let Some(rollback) = commons.progress.rollback() {
                started.finish().await;
                return Err(NodeError::rolled_back(&commons.config.data_dir, rollback));
            }
            saver = Some(started);
            tracing::info!(
                "node {} of cluster {} listens for clients on {}",
                commons.identity.node,
                charter.cluster,
                door.config.listen
            );
            let view = Metadata::found(&charter).view().clone();
            post.publish(&Published { view, current: false, cut_off: true, settled: Revision(0) });
            io.spawn(format::keep_recorded(io.clone(), commons.clone()));
            metadata = Some(MetadataSeat { me: door.me.clone(), charter, replica: metadata_replica });
        }
        let first = loop {
            match post.take_view() {
                Some(first) => break first,
                None if commons.is_stopping() => return Ok(()),
                None => post.bell().wait().await,
            }
        };
        let outcome = Shard::new(io, commons.clone(), post, budgets, (store, recovered), first, metadata)?.run().await;
        if let Some(saver) = saver {
            commons.stop();
            saver.finish().await;
        }
        outcome
    }

    fn listen(&self, io: &I, post: &Post<I>) -> Result<Rc<Door<I>>, NodeError> {
        // Port 0 asks for any free port, and others must be told the one that it got.
        let bind = |address: &mut SocketAddr, flag| {
            let bound = io.listen(*address).and_then(|listener| Ok((listener.local_addr()?, listener)));
            let listener;
            (*address, listener) = bound.map_err(|source| NodeError::Listen { address: *address, flag, source })?;
            Ok::<_, NodeError>(listener)
        };
        let mut config = self.commons.config.clone();
        let clients = bind(&mut config.listen, "--listen")?;
        let peers = bind(&mut config.peer_listen, "--peer-listen")?;
        let admin = config.admin_listen.as_mut().map(|address| bind(address, "--admin-listen")).transpose()?;
        let kafka = config.kafka.as_mut().map(|kafka| bind(&mut kafka.listen, "--kafka-listen")).transpose()?;
        let me = registration(&config, &self.commons.identity);
        let door = Door::new(io.clone(), config, me, self.commons.clone(), post.clone());
        let ports =
            [(Some(clients), Port::Client), (Some(peers), Port::Peer), (admin, Port::Admin), (kafka, Port::Kafka)];
        for (listener, port) in ports {
            listener.into_iter().for_each(|listener| door.accept(listener, port));
        }
        Ok(door)
    }

    /// This directory's place in its cluster, or `None` if the node is stopped before it has one.
    async fn find_cluster(
        &self,
        door: &Rc<Door<I>>,
        post: &Post<I>,
        listening_since: Duration,
    ) -> Result<Option<ClusterSeat>, NodeError> {
        let (commons, io) = (&self.commons, &door.io);
        while commons.opened.load(Ordering::Acquire) < commons.identity.shards {
            if commons.is_stopping() {
                return Ok(None);
            }
            post.bell().wait().await;
        }
        if let Some(seat) = commons.seated.get() {
            io.spawn(formation::stop_if_misplaced(door.clone()));
            return Ok(Some(seat.clone()));
        }
        self.take_seat(io, post, MEETING_PAUSE, async || formation::attempt(door, listening_since).await).await
    }

    /// Repeats `attempt` until it yields a seat, and records that. `None` if the node is stopped first.
    async fn take_seat(
        &self,
        io: &I,
        post: &Post<I>,
        pause: Duration,
        attempt: impl AsyncFn() -> Result<Result<ClusterSeat, String>, NodeError>,
    ) -> Result<Option<ClusterSeat>, NodeError> {
        let (commons, mut report_at) = (&self.commons, io.now() + WAITING_REPORT / 5);
        while !commons.is_stopping() {
            match attempt().await? {
                Ok(seat) => {
                    commons.record_seat(io, seat.clone()).await?;
                    commons.seated.get_or_init(|| seat.clone());
                    commons.ring_shards();
                    return Ok(Some(seat));
                }
                Err(reason) if io.now() >= report_at => {
                    tracing::warn!("waiting for the cluster: {reason}");
                    report_at = io.now() + WAITING_REPORT;
                }
                Err(_) => {}
            }
            post.bell().wait_until(io, io.now() + pause).await;
        }
        Ok(None)
    }
}
