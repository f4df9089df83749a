//! The buffers of batches and frames, kept for reuse.
//!
//! The system's allocator gives large blocks back to the kernel, so a new buffer would cost a page fault for each 4 KiB.
//! The pool keeps an empty handle to each buffer that it lends, and lends it again once no other handle is left. So
//! nobody has to return one, and a buffer is never written while a message shares it.

use std::collections::VecDeque;
use std::mem;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::BytesMut;
use corelog_protocol::limits;

use super::lock;

/// The capacity of all buffers, lent or not. One that no longer fits is forgotten, and freed as usual.
const POOL_BYTES: usize = 128 << 20;
/// Capacities are the powers of two from the first to the second.
const SMALLEST: usize = 256;
const LARGEST: usize = limits::FRAME_BYTES;
const CLASSES: usize = (LARGEST / SMALLEST).ilog2() as usize + 1;
/// Buffers come back in about the order of lending, so if this many of the oldest are in use, the rest will be too.
const PROBES: usize = 8;
const TRIM_INTERVAL: Duration = Duration::from_secs(5);

/// Clones share the buffers.
#[derive(Clone, Default)]
pub(crate) struct BufferPool(Arc<Mutex<Pool>>);

#[derive(Default)]
struct Pool {
    classes: [SizeClass; CLASSES],
    bytes: usize,
    loans: u64,
    trim_at: Duration,
}

#[derive(Default)]
struct SizeClass {
    /// In the order of lending.
    handles: VecDeque<BytesMut>,
    /// Since the last trim.
    lent: usize,
    last_loan: u64,
}

impl BufferPool {
    /// An empty buffer of at least this capacity.
    pub fn take(&self, capacity: usize) -> BytesMut {
        if capacity > LARGEST {
            return BytesMut::with_capacity(capacity);
        }
        let size = capacity.max(SMALLEST).next_power_of_two();
        let (pool, index) = (&mut *lock(&self.0), (size / SMALLEST).ilog2() as usize);
        pool.loans += 1;
        let SizeClass { handles, lent, last_loan } = &mut pool.classes[index];
        (*lent, *last_loan) = (*lent + 1, pool.loans);
        for _ in 0..handles.len().min(PROBES) {
            handles.rotate_left(1);
            let oldest = handles.back_mut().expect("there is one");
            if oldest.try_reclaim(size) {
                return oldest.split_off(0);
            }
        }
        pool.make_room(size);
        let mut handle = BytesMut::with_capacity(size);
        let buffer = handle.split_off(0);
        pool.classes[index].handles.push_back(handle);
        pool.bytes += size;
        buffer
    }

    /// Now and then, keeps no more buffers of each size than were lent since the last time. Tells whether any is left.
    pub fn trim(&self, now: Duration) -> bool {
        let pool = &mut *lock(&self.0);
        if now >= pool.trim_at {
            pool.trim_at = now + TRIM_INTERVAL;
            for (SizeClass { handles, lent, .. }, doublings) in pool.classes.iter_mut().zip(0..) {
                let spare = handles.len().saturating_sub(mem::take(lent));
                handles.drain(..spare);
                handles.shrink_to(2 * handles.len());
                pool.bytes -= spare * (SMALLEST << doublings);
            }
        }
        pool.bytes > 0
    }
}

impl Pool {
    /// Forgets buffers of the size that has been unused for longest, beginning with those most likely to be in use.
    fn make_room(&mut self, size: usize) {
        while self.bytes + size > POOL_BYTES {
            let filled = self.classes.iter_mut().zip(0..).filter(|(class, _)| !class.handles.is_empty());
            let (class, doublings) = filled.min_by_key(|(class, _)| class.last_loan).expect("the bytes are in a class");
            class.handles.pop_back();
            self.bytes -= SMALLEST << doublings;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_buffer_is_lent_again_only_when_nothing_shares_it() {
        let pool = BufferPool::default();
        let mut first = pool.take(1000);
        first.extend_from_slice(b"order paid");
        let (address, kept) = (first.as_ptr(), first.freeze().slice(6..));

        let mut second = pool.take(1000);
        second.extend_from_slice(b"order lost");
        assert_eq!(kept, "paid");

        drop(kept);
        let third = pool.take(1000);
        assert_eq!((third.as_ptr(), third.len(), third.capacity()), (address, 0, 1024));
    }

    #[test]
    fn buffers_that_are_kept_neither_grow_the_pool_past_its_limit_nor_end_reuse() {
        let pool = BufferPool::default();
        let _kept: Vec<_> = (0..200).map(|_| pool.take(1 << 20)).collect();
        assert_eq!(lock(&pool.0).bytes, POOL_BYTES);

        let addresses: Vec<_> = (0..1000).map(|_| pool.take(1 << 20).as_ptr()).collect();
        let mut handles = mem::take(&mut lock(&pool.0).classes[12].handles);
        let free = handles.iter_mut().filter_map(|handle| handle.try_reclaim(1 << 20).then_some(handle.as_ptr()));
        let free: Vec<_> = free.collect();
        assert!(addresses[900..].iter().all(|address| free.contains(address)));
    }

    #[test]
    fn an_idle_pool_gives_everything_back() {
        let pool = BufferPool::default();
        drop([pool.take(100), pool.take(1 << 20)]);

        assert_eq!([0, 4, 5].map(|seconds| pool.trim(Duration::from_secs(seconds))), [true, true, false]);
    }
}
