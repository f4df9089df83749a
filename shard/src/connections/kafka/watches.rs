//! The watches of a shard's fetch sessions. Each partition is watched at the shard that holds it, which tells of a change
//! once.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use corelog_kafka::{PartitionWatch, Pending};
use corelog_protocol::{ConsensusGroupId, Offset, ShardId};
use corelog_runtime::{Doorbell, Io};

use crate::context::{ClusterWatch, ShardChannels, ShardMessage, WatcherId};

pub(crate) struct Watches<I: Io> {
    io: I,
    channels: ShardChannels<I>,
    cluster: ClusterWatch,
    open: RefCell<BTreeMap<WatcherId, Changes>>,
    last_number: Cell<u64>,
}

/// What a watch has been told, and its task has not taken.
#[derive(Default)]
struct Changes {
    groups: BTreeSet<ConsensusGroupId>,
    /// The shards that have yet to answer a sync.
    unsynced: usize,
    bell: Doorbell,
}

pub(super) struct Watch<I: Io> {
    watches: Rc<Watches<I>>,
    id: WatcherId,
    /// Where each partition may still be watched. Hearing of a change removes none, since it may have been added again.
    shards: BTreeMap<ConsensusGroupId, ShardId>,
    /// Every shard that has been asked to watch.
    asked: BTreeSet<ShardId>,
}

impl<I: Io> Watches<I> {
    pub(super) fn new(io: I, channels: ShardChannels<I>, cluster: ClusterWatch) -> Rc<Self> {
        Rc::new(Self { io, channels, cluster, open: RefCell::default(), last_number: Cell::new(0) })
    }

    pub(super) fn open(self: &Rc<Self>) -> Watch<I> {
        self.last_number.update(|number| number + 1);
        let id = WatcherId { shard: self.channels.me(), number: self.last_number.get() };
        self.open.borrow_mut().insert(id, Changes::default());
        Watch { watches: self.clone(), id, shards: BTreeMap::new(), asked: BTreeSet::new() }
    }

    pub fn deliver(&self, watcher: WatcherId, groups: Vec<ConsensusGroupId>) {
        if let Some(changes) = self.open.borrow_mut().get_mut(&watcher) {
            changes.groups.extend(groups);
            changes.bell.ring();
        }
    }

    pub fn note_synced(&self, watcher: WatcherId) {
        if let Some(changes) = self.open.borrow_mut().get_mut(&watcher) {
            changes.unsynced -= 1;
            changes.bell.ring();
        }
    }

    /// Sends each shard one message with its items.
    fn send<T>(&self, items: impl Iterator<Item = (ShardId, T)>, message: impl Fn(Vec<T>) -> ShardMessage<I>) {
        let mut shares = BTreeMap::<_, Vec<_>>::new();
        items.for_each(|(shard, item)| shares.entry(shard).or_default().push(item));
        for (shard, share) in shares {
            self.channels.send(shard, message(share));
            self.channels.bell().ring();
        }
    }
}

impl<I: Io> PartitionWatch for Watch<I> {
    fn add(&mut self, partitions: Vec<(ConsensusGroupId, Range<Offset>)>) {
        let (watcher, view, shards) = (self.id, self.watches.cluster.view(), self.watches.channels.shards());
        let placed = partitions.into_iter().map(|(group, offsets)| {
            // Any shard reports a partition that has been deleted.
            let place = || view.partition(group).map_or(watcher.shard, |partition| partition.slot.shard(shards));
            let shard = *self.shards.entry(group).or_insert_with(place);
            self.asked.insert(shard);
            (shard, (group, offsets))
        });
        self.watches.send(placed, |partitions| ShardMessage::Watch { watcher, partitions });
    }

    fn remove(&mut self, groups: Vec<ConsensusGroupId>) {
        let watcher = self.id;
        let placed = groups.into_iter().filter_map(|group| Some((self.shards.remove(&group)?, group)));
        self.watches.send(placed, |groups| ShardMessage::Unwatch { watcher, groups });
    }

    fn sync(&self) -> Pending<()> {
        let (watches, id) = (self.watches.clone(), self.id);
        watches.open.borrow_mut().get_mut(&id).expect("a watch is open until it is dropped").unsynced +=
            self.asked.len();
        watches.send(self.asked.iter().map(|shard| (*shard, ())), |_| ShardMessage::SyncWatch(id));
        let awaited = move || watches.open.borrow().get(&id).filter(|it| it.unsynced > 0).map(|it| it.bell.clone());
        Box::pin(async move {
            while let Some(bell) = awaited() {
                bell.wait().await;
            }
        })
    }

    fn take_changed(&mut self) -> BTreeSet<ConsensusGroupId> {
        let mut open = self.watches.open.borrow_mut();
        std::mem::take(&mut open.get_mut(&self.id).expect("a watch is open until it is dropped").groups)
    }

    fn wait(&self, deadline: Duration) -> Pending<()> {
        let (io, bell) = (self.watches.io.clone(), self.watches.open.borrow()[&self.id].bell.clone());
        Box::pin(async move { bell.wait_until(&io, deadline).await })
    }
}

impl<I: Io> Drop for Watch<I> {
    fn drop(&mut self) {
        self.remove(self.shards.keys().copied().collect());
        self.watches.open.borrow_mut().remove(&self.id);
    }
}
