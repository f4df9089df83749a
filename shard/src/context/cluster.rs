//! One shard's copy of the cluster's state, for its loop and for the tasks on its thread.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use corelog_metadata::View;
use corelog_protocol::{NodeId, Revision, Slot};
use corelog_runtime::{Doorbell, Io};

use super::lease::AuthLease;
use crate::peer::Links;

/// Nodes notice a failure or an election at slightly different times, so a shorter difference in reach means nothing.
const REACH_PATIENCE: Duration = Duration::from_secs(1);

/// The committed metadata, as shard 0 hands it out.
#[derive(Clone)]
pub struct PublishedView {
    /// The metadata.
    pub view: View,
    /// How far it can be relied on.
    pub status: ViewStatus,
}

/// How far a view can be relied on.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct ViewStatus {
    /// Whether it has caught up since the node started. Until then it may be older than what is on our disk.
    pub current: bool,
    /// Whether the node knows a metadata leader. Without one the view does not move.
    pub(crate) has_leader: bool,
    /// The last placement revision that no crash can undo.
    pub settled: Revision,
}

/// The latest metadata, lease and links of one shard. Its loop writes them, and clones share them.
#[derive(Clone, Default)]
pub struct ClusterWatch(Rc<Inner>);

#[derive(Default)]
struct Inner {
    view: RefCell<Option<Rc<View>>>,
    status: Cell<ViewStatus>,
    lease: Cell<Option<AuthLease>>,
    /// This node, and those that the shard had a link to at its last heartbeat.
    linked: RefCell<Vec<NodeId>>,
    /// Those of them that reach fewer nodes than another does, and since when.
    short_of_reach: RefCell<BTreeMap<NodeId, Duration>>,
    waiters: RefCell<Vec<Doorbell>>,
}

impl ClusterWatch {
    /// Takes a view that shard 0 has published.
    pub fn set(&self, PublishedView { view, status }: PublishedView) {
        self.0.view.replace(Some(Rc::new(view)));
        self.0.status.set(status);
        self.wake_waiters();
    }

    /// The latest view, current or not. `None` until the node is a member of a cluster.
    pub fn latest(&self) -> Option<Rc<View>> {
        self.0.view.borrow().clone()
    }

    /// The latest view, once it is current. It is not filtered for any user.
    pub fn current(&self) -> Option<Rc<View>> {
        self.latest().filter(|_| self.status().current)
    }

    pub(crate) fn view(&self) -> Rc<View> {
        self.latest().expect("a shard's loop starts with a view")
    }

    pub(crate) fn status(&self) -> ViewStatus {
        self.0.status.get()
    }

    /// Waits for a current view of at least this revision. `None` if the deadline comes first.
    pub(crate) async fn wait_for(&self, revision: Revision, io: &impl Io, deadline: Duration) -> Option<Rc<View>> {
        loop {
            let view = self.current().filter(|view| view.revision() >= revision);
            if view.is_some() || io.now() >= deadline {
                return view;
            }
            let bell = Doorbell::new();
            self.0.waiters.borrow_mut().push(bell.clone());
            bell.wait_until(io, deadline).await;
        }
    }

    pub(crate) fn lease(&self) -> AuthLease {
        self.0.lease.get().unwrap_or(AuthLease::UNLIMITED)
    }

    pub(crate) fn set_lease(&self, lease: AuthLease) {
        self.0.lease.set(Some(lease));
    }

    fn is_linked(&self, node: NodeId) -> bool {
        self.0.linked.borrow().contains(&node)
    }

    /// Called at each heartbeat. It also clears out the waiters that have given up.
    pub(crate) fn set_linked(&self, nodes: impl Iterator<Item = NodeId>) {
        self.0.linked.borrow_mut().splice(.., nodes);
        self.wake_waiters();
    }

    /// Whether a node is linked, and has lately reached as many nodes as any other, the metadata leader among them.
    pub(crate) fn is_well_connected(&self, node: NodeId, now: Duration) -> bool {
        self.is_linked(node)
            && self.0.short_of_reach.borrow().get(&node).is_none_or(|since| now < *since + REACH_PATIENCE)
    }

    /// Called at each heartbeat, after [`ClusterWatch::set_linked`].
    pub(crate) fn compare_reach<I: Io>(&self, me: NodeId, slot: Slot, links: &mut Links<I>, now: Duration) {
        let linked = self.0.linked.borrow();
        let own = if self.status().has_leader { linked.len() as u16 } else { 0 };
        links.announce_reach(own);
        let reach = |node: NodeId| if node == me { Some(own) } else { links.reach(node, slot) };
        let best = linked.iter().filter_map(|node| reach(*node)).max().unwrap_or(0);
        let short = linked.iter().filter(|node| reach(**node).is_some_and(|reach| reach < best));
        self.0
            .short_of_reach
            .replace_with(|before| short.map(|node| (*node, *before.get(node).unwrap_or(&now))).collect());
    }

    fn wake_waiters(&self) {
        self.0.waiters.take().iter().for_each(Doorbell::ring);
    }
}
