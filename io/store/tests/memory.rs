//! What a store holds in memory. It is a program of its own, because it counts every allocation.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::time::Duration;

use bytes::Bytes;
use corelog_store::{Config, Entry, LogId};

use crate::rig::{Rig, entry, snapshot};

#[allow(dead_code)]
#[path = "store/rig.rs"]
mod rig;

thread_local! {
    static ALLOCATED: Cell<isize> = const { Cell::new(0) };
}

struct Counting;

// SAFETY: it passes every call on to the system's allocator.
#[allow(unsafe_code)]
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATED.set(ALLOCATED.get() + layout.size() as isize);
        // SAFETY: the caller's promises are those that it needs.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        ALLOCATED.set(ALLOCATED.get() - layout.size() as isize);
        // SAFETY: as above.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// What ending the store frees. The simulated disk stays.
fn held(rig: Rig) -> isize {
    let (before, Rig { sim, store, .. }) = (ALLOCATED.get(), rig);
    drop(store);
    sim.run_for(Duration::from_secs(1));
    before - ALLOCATED.get()
}

fn create(rig: &mut Rig, count: u64, replica: u64) -> Vec<LogId> {
    let logs: Vec<_> = (0..count).map(|group| LogId { group, replica }).collect();
    for log in &logs {
        rig.store.set_state(*log, vec![1; 64].into());
        rig.store.append(*log, entry(*log, 1));
        rig.store.set_snapshot(*log, snapshot(1), Default::default());
    }
    rig.settle();
    logs
}

#[test]
fn an_idle_log_takes_well_under_a_kibibyte() {
    let mut rig = Rig::new(1, Config { cache_bytes: 0, ..Config::default() });
    create(&mut rig, 50_000, 1);
    let each = held(rig) / 50_000;
    assert!((200..600).contains(&each), "{each}");
}

#[test]
fn logs_that_come_and_go_give_their_memory_back() {
    let mut rig = Rig::new(1, Config::default());
    for replica in 0..3 {
        create(&mut rig, 20_000, replica).into_iter().for_each(|log| rig.store.remove(log));
        rig.serve(Duration::from_secs(60));
    }
    let held = held(rig);
    assert!(held < 256 << 10, "{held}");
}

#[test]
fn ten_times_the_data_takes_less_than_twice_the_memory_and_the_start() {
    let measure = |batches: u64| {
        let (file_size, cache_bytes) = (1 << 20, 256 << 10);
        let config = Config { file_size, checkpoint_bytes: file_size, cache_bytes, ..Config::default() };
        let (mut rig, payload) = (Rig::new(1, config), Bytes::from(vec![0; 4000]));
        let logs = create(&mut rig, 25, 1);
        for index in 2..=batches {
            logs.iter()
                .for_each(|log| rig.store.append(*log, Entry { payload: payload.clone(), ..entry(*log, index) }));
            rig.serve(Duration::from_millis(10));
        }
        let before = rig.sim.stats();
        rig.restart().unwrap();
        let after = rig.sim.stats();
        (after.disk_reads + after.files_opened - before.disk_reads - before.files_opened, held(rig))
    };
    let (small, large) = (measure(64), measure(640));
    assert!(large.0 < 2 * small.0 && large.1 < 2 * small.1, "{small:?}, {large:?}");
}
