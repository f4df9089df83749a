//! Time, yielding and the doorbell.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::path::Path;
use std::rc::Rc;
use std::task::Poll;
use std::time::Duration;

use corelog_runtime::{Doorbell, Io};

use crate::{MOMENT, pause, start};

on_every_back_end! {
    sleepers_wake_in_order_and_never_early,
    a_loop_that_only_yields_does_not_starve_a_sleeper,
    a_task_that_wakes_itself_starves_neither_timers_nor_the_disk,
    many_rings_count_as_one,
    a_ring_ends_a_wait_with_the_farthest_deadline,
    a_wait_that_timed_out_loses_no_later_ring,
    resting_ends_at_a_ring_or_at_the_deadline,
    the_wall_clock_is_a_date_and_random_numbers_differ,
    a_calculation_hands_back_its_result,
}

async fn a_calculation_hands_back_its_result(io: impl Io, _: &Path) {
    let numbers = Vec::from_iter(1..=100);
    assert_eq!(io.compute(move || numbers.iter().sum::<u32>()).await.unwrap(), 5050);
}

async fn sleepers_wake_in_order_and_never_early(io: impl Io, _: &Path) {
    let (woken, begin) = (Rc::new(RefCell::new(Vec::new())), io.now());
    for rank in [3, 1, 2] {
        let (clock, woken) = (io.clone(), woken.clone());
        io.spawn(async move {
            let deadline = begin + MOMENT * 10 * rank;
            clock.sleep_until(deadline).await;
            assert!(clock.now() >= deadline);
            woken.borrow_mut().push(rank);
        });
    }
    io.sleep_until(begin + MOMENT * 31).await;
    assert_eq!(*woken.borrow(), [1, 2, 3]);
}

async fn a_loop_that_only_yields_does_not_starve_a_sleeper(io: impl Io, _: &Path) {
    let woken = Rc::new(Cell::new(None));
    let (clock, place, deadline) = (io.clone(), woken.clone(), io.now() + MOMENT);
    io.spawn(async move {
        clock.sleep_until(deadline).await;
        place.set(Some(clock.now()));
    });
    while io.now() < deadline {
        io.yield_now().await;
    }
    io.yield_now().await;
    assert!(woken.get() >= Some(deadline));
}

async fn a_task_that_wakes_itself_starves_neither_timers_nor_the_disk(io: impl Io, directory: &Path) {
    io.spawn(poll_fn(|cx| {
        cx.waker().wake_by_ref();
        Poll::Pending
    }));
    pause(&io).await;
    assert!(io.list(directory).await.unwrap().is_empty());
}

async fn many_rings_count_as_one(io: impl Io, _: &Path) {
    let bell = Doorbell::new();
    bell.ring();
    bell.ring();
    bell.wait().await;
    let deadline = io.now() + MOMENT;
    bell.wait_until(&io, deadline).await;
    assert!(io.now() >= deadline);
}

async fn a_ring_ends_a_wait_with_the_farthest_deadline(io: impl Io, _: &Path) {
    let bell = Doorbell::new();
    let (clock, waited) = (io.clone(), bell.clone());
    let waiter = start(&io, async move {
        waited.wait_until(&clock, Duration::MAX).await;
        clock.now()
    });
    pause(&io).await;
    let rung = io.now();
    bell.ring();
    assert!(waiter.await >= rung);
}

async fn a_wait_that_timed_out_loses_no_later_ring(io: impl Io, _: &Path) {
    let bell = Doorbell::new();
    bell.wait_until(&io, io.now() + MOMENT).await;
    bell.ring();
    let deadline = io.now() + Duration::from_secs(60);
    bell.wait_until(&io, deadline).await;
    assert!(io.now() < deadline);
}

async fn resting_ends_at_a_ring_or_at_the_deadline(io: impl Io, _: &Path) {
    let bell = Doorbell::new();
    let rung = bell.clone();
    io.spawn(async move { rung.ring() });
    bell.rest_until(&io, Duration::MAX).await;
    bell.ring();
    bell.rest_until(&io, Duration::MAX).await;
    let deadline = io.now() + MOMENT;
    bell.rest_until(&io, deadline).await;
    assert!(io.now() >= deadline);
}

async fn the_wall_clock_is_a_date_and_random_numbers_differ(io: impl Io, _: &Path) {
    assert!(io.wall_clock() > Duration::from_secs(1_600_000_000));
    assert_ne!(io.random(), io.random());
}
