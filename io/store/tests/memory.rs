//! What a store holds in memory. It is a program of its own, because it counts every allocation.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::time::Duration;

use bytes::Bytes;
use corelog_store::{Config, Entry, LogId};

use crate::fixture::{TestHost, entry, snapshot};

#[allow(dead_code)]
#[path = "store/fixture.rs"]
mod fixture;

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
fn held(test: TestHost) -> isize {
    let (before, TestHost { sim, store, .. }) = (ALLOCATED.get(), test);
    drop(store);
    sim.run_for(Duration::from_secs(1));
    before - ALLOCATED.get()
}

fn create(test: &mut TestHost, count: u64, replica: u64) -> Vec<LogId> {
    let logs: Vec<_> = (0..count).map(|group| LogId { group, replica }).collect();
    for log in &logs {
        test.store.set_state(*log, vec![1; 64].into());
        test.store.append(*log, entry(*log, 1));
        test.store.set_snapshot(*log, snapshot(1), Default::default());
    }
    test.settle();
    logs
}

#[test]
fn an_idle_log_takes_well_under_a_kibibyte() {
    let mut test = TestHost::new(1, Config { cache_bytes: 0, ..Config::default() });
    create(&mut test, 50_000, 1);
    let each = held(test) / 50_000;
    assert!((200..600).contains(&each), "{each}");
}

#[test]
fn logs_that_come_and_go_give_their_memory_back() {
    let mut test = TestHost::new(1, Config::default());
    for replica in 0..3 {
        create(&mut test, 20_000, replica).into_iter().for_each(|log| test.store.remove(log));
        test.serve(Duration::from_secs(60));
    }
    let held = held(test);
    assert!(held < 256 << 10, "{held}");
}

#[test]
fn ten_times_the_data_takes_less_than_twice_the_memory_and_the_start() {
    let measure = |batches: u64| {
        let (file_size, cache_bytes) = (1 << 20, 256 << 10);
        let config = Config { file_size, checkpoint_bytes: file_size, cache_bytes, ..Config::default() };
        let (mut test, payload) = (TestHost::new(1, config), Bytes::from(vec![0; 4000]));
        let logs = create(&mut test, 25, 1);
        for index in 2..=batches {
            logs.iter()
                .for_each(|log| test.store.append(*log, Entry { payload: payload.clone(), ..entry(*log, index) }));
            test.serve(Duration::from_millis(10));
        }
        let before = test.sim.stats();
        test.restart().unwrap();
        let after = test.sim.stats();
        (after.disk_reads + after.files_opened - before.disk_reads - before.files_opened, held(test))
    };
    let (small, large) = (measure(64), measure(640));
    assert!(large.0 < 2 * small.0 && large.1 < 2 * small.1, "{small:?}, {large:?}");
}
