//! Setting the allocator, mimalloc, up as the pool of the hot path's memory, or else for a small footprint.

#![allow(unsafe_code)]

use std::ffi::c_long;
use std::hint::black_box;
use std::iter::repeat_n;
use std::sync::{Arc, Mutex};

use libmimalloc_sys::{mi_option_set_default, mi_option_t};

/// From this size on, a shard's share has room for the allocator's overhead: up to 50 MiB under overload.
const ROOMY_SHARE: u64 = 256 << 20;
/// `mi_option_purge_delay`, which the bindings do not name: how many milliseconds freed pages stay with the process.
const PURGE_DELAY: mi_option_t = 15;
const SHORT_DELAY: c_long = 10;
const NEVER: c_long = -1;
/// One for each of mimalloc's kinds of pages, which take their memory from separate chunks.
const BLOCK_SIZES: [usize; 4] = [4 << 10, 32 << 10, 256 << 10, 2 << 20];

/// Memory that threads touch at their start, so that their work later meets no page fault.
///
/// It goes to the allocator when the last clone is dropped. Any earlier, one thread would touch another's again.
#[derive(Clone, Default)]
pub struct Prefault {
    bytes: usize,
    touched: Arc<Touched>,
}

#[derive(Default)]
struct Touched(Mutex<Vec<Vec<u8>>>);

/// What is touched keeps its huge pages. A later one would stall its thread and that core for milliseconds.
impl Drop for Touched {
    fn drop(&mut self) {
        turn_huge_pages_off();
    }
}

impl Prefault {
    /// Has the allocator keep whatever is freed. Each clone will touch `bytes`.
    pub fn new(bytes: usize) -> Self {
        set_purge_delay(NEVER);
        Self { bytes, ..Self::default() }
    }

    /// Call it on the thread that will use the memory, once that is pinned, so that the pages are of its NUMA node.
    pub fn touch(self) {
        let sizes = BLOCK_SIZES.iter().flat_map(|size| repeat_n(*size, self.bytes / BLOCK_SIZES.len() / size));
        // Zeros would be left to the kernel's zero page.
        let blocks: Vec<_> = sizes.map(|size| black_box(vec![1; size])).collect();
        self.touched.0.lock().expect("nothing panics under this lock").extend(blocks);
    }
}

/// Prepares for shards that each have a `share` of the memory, and use `hot_bytes` of it under steady load. With a
/// small share, it gives up some speed for a smaller footprint, and nothing is touched ahead.
pub fn fit_allocator(share: u64, hot_bytes: usize) -> Prefault {
    if share >= ROOMY_SHARE {
        return Prefault::new(hot_bytes);
    }
    // One buffer of each size keeps a whole huge page resident.
    turn_huge_pages_off();
    set_purge_delay(SHORT_DELAY);
    Prefault::default()
}

fn turn_huge_pages_off() {
    if let Err(error) = rustix::thread::disable_transparent_huge_pages(true) {
        tracing::warn!("cannot turn huge pages off: {error}; allow 30 MiB a shard beyond --memory");
    }
}

fn set_purge_delay(millis: c_long) {
    // SAFETY: it stores one word. A thread that reads it meanwhile can work with either value.
    unsafe { mi_option_set_default(PURGE_DELAY, millis) };
}

#[cfg(test)]
mod tests {
    use super::*;

    /// No other option has this default, so a release that renumbers them fails here.
    #[test]
    fn the_number_is_that_of_the_purge_delay() {
        // SAFETY: it reads one word.
        assert_eq!(unsafe { libmimalloc_sys::mi_option_get(PURGE_DELAY) }, 1000);
    }
}
