//! Keeping the allocator, mimalloc, from holding much more than a small node uses.

#![allow(unsafe_code)]

use std::ffi::c_long;

use libmimalloc_sys::{mi_option_set_default, mi_option_t};

/// From this size on, a shard's share has room for the allocator's overhead: up to 50 MiB under overload.
const ROOMY_SHARE: u64 = 256 << 20;
/// `mi_option_purge_delay`, which the bindings do not name: how many milliseconds freed pages stay with the process.
const PURGE_DELAY: mi_option_t = 15;
const SHORT_DELAY: c_long = 10;

/// Gives up some speed for a smaller footprint, if each shard's `share` of the memory is small.
///
/// Call it before the shards start.
pub fn fit_allocator(share: u64) {
    if share >= ROOMY_SHARE {
        return;
    }
    // One buffer of each size keeps a whole huge page resident.
    if let Err(error) = rustix::thread::disable_transparent_huge_pages(true) {
        tracing::warn!("cannot turn huge pages off: {error}; allow 30 MiB a shard beyond --memory");
    }
    // SAFETY: it stores one word. A thread that reads it meanwhile can work with either value.
    unsafe { mi_option_set_default(PURGE_DELAY, SHORT_DELAY) };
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
