//! An allocator that counts for each thread.

#![allow(unsafe_code, reason = "an allocator cannot be written without it")]

use std::alloc::{GlobalAlloc, Layout};
use std::cell::Cell;

use mimalloc::MiMalloc;

thread_local! {
    static HELD: Cell<usize> = const { Cell::new(0) };
    static PEAK: Cell<isize> = const { Cell::new(0) };
    static ALLOCATED: Cell<u64> = const { Cell::new(0) };
    static ALLOCATIONS: Cell<u64> = const { Cell::new(0) };
}

pub struct Counting;

// SAFETY: every call is passed on unchanged, and the counters neither allocate nor have destructors.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        HELD.set(HELD.get().wrapping_add(layout.size()));
        PEAK.set(PEAK.get().max(HELD.get().cast_signed()));
        ALLOCATED.set(ALLOCATED.get() + layout.size() as u64);
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller keeps the contract.
        unsafe { MiMalloc.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        HELD.set(HELD.get().wrapping_sub(layout.size()));
        // SAFETY: the caller keeps the contract.
        unsafe { MiMalloc.dealloc(pointer, layout) }
    }
}

/// Counts from the moment it was made.
pub struct Gauge {
    held: usize,
    allocated: u64,
    allocations: u64,
}

impl Gauge {
    pub fn start() -> Self {
        PEAK.set(HELD.get().cast_signed());
        Self { held: HELD.get(), allocated: ALLOCATED.get(), allocations: ALLOCATIONS.get() }
    }

    /// The bytes that are held now beyond those held then.
    pub fn growth(&self) -> isize {
        HELD.get().wrapping_sub(self.held).cast_signed()
    }

    /// The most that [`Gauge::growth`] has been, unless a later gauge has been started.
    pub fn peak(&self) -> usize {
        PEAK.get().cast_unsigned().wrapping_sub(self.held)
    }

    /// The bytes of all allocations, whether or not they were freed again.
    pub fn allocated(&self) -> u64 {
        ALLOCATED.get() - self.allocated
    }

    pub fn allocations(&self) -> u64 {
        ALLOCATIONS.get() - self.allocations
    }
}
