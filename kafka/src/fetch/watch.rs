//! Waiting for records at several shards at once.
//!
//! Each shard gets a fetch that asks for no batches, and so only tells when there is news. A fetch cannot be taken
//! back, so those that still wait are kept for the client's next request. Otherwise each reply for a busy partition
//! would leave one more of them at the shard of a quiet one.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use corelog_protocol::messages::Fetch;
use corelog_protocol::{ConsensusGroupId, Offset, ShardId, limits};
use futures_util::FutureExt;

use super::{Cursor, milliseconds, part};
use crate::{Context, Pending};

/// Partitions of one shard, sorted, each with the offset that is awaited.
type Watched = Vec<(ConsensusGroupId, Offset)>;

/// The watches of one connection that have not ended.
#[derive(Default)]
pub(crate) struct Watches(Cell<Vec<(Watched, Pending<()>)>>);

impl Watches {
    /// True once a partition may have news. False if the deadline comes first.
    pub(super) async fn wait(&self, cx: &Context, cursors: &[Cursor], deadline: Duration) -> bool {
        let mut by_shard = BTreeMap::<ShardId, Watched>::new();
        for cursor in cursors {
            by_shard.entry(cursor.shard).or_default().push((cursor.group, cursor.offset));
        }
        by_shard.values_mut().for_each(|watched| watched.sort_unstable());
        let (mut kept, mut watches) = (self.0.take(), Vec::new());
        let wait = deadline.saturating_sub(cx.now());
        for watched in by_shard.values().flat_map(|watched| watched.chunks(limits::PARTITIONS_PER_REQUEST)) {
            let former = kept.iter().position(|(former, _)| former == watched);
            watches
                .push(former.map_or_else(|| (watched.to_vec(), start(cx, watched, wait)), |at| kept.swap_remove(at)));
        }
        drop(kept);

        let mut over = pin!(cx.sleep(wait));
        let has_news = poll_fn(|task| {
            let before = watches.len();
            watches.retain_mut(|(_, watch)| watch.poll_unpin(task).is_pending());
            if watches.len() < before { Poll::Ready(true) } else { over.as_mut().poll(task).map(|()| false) }
        })
        .await;
        self.0.set(watches);
        has_news
    }
}

fn start(cx: &Context, watched: &[(ConsensusGroupId, Offset)], wait: Duration) -> Pending<()> {
    let partitions = watched.iter().map(|(group, offset)| part(*group, *offset)).collect();
    let max_wait_ms = milliseconds(wait);
    let fetch = Fetch { consumer_group: None, max_wait_ms, max_bytes: 0, max_partition_bytes: 0, partitions };
    Box::pin(cx.call(fetch).map(drop))
}
