//! Processes, clocks and whole runs.

use std::cell::{Cell, RefCell};
use std::future::pending;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use bytes::BytesMut;
use corelog_runtime::sim::{SimIo, Stats};
use corelog_runtime::{AlignedBuf, File, Io, Listener, SECTOR, Stream};

use crate::{SECOND, two_hosts};

type Trace = Rc<RefCell<Vec<(Duration, usize)>>>;

async fn serve(io: SimIo, trace: Trace) {
    let listener = io.listen(([0, 0, 0, 0], 7000).into()).unwrap();
    let file = Rc::new(io.create(Path::new("/log")).await.unwrap());
    loop {
        let (stream, clock, file, trace) = (listener.accept().await.unwrap(), io.clone(), file.clone(), trace.clone());
        io.spawn(async move {
            while let (Ok(len @ 1..), _) = stream.read(BytesMut::with_capacity(999), 999).await {
                trace.borrow_mut().push((clock.wall_clock(), len));
                file.write_at(0, AlignedBuf::zeroed(SECTOR)).await.0.unwrap();
            }
        });
    }
}

async fn chatter(io: SimIo) {
    loop {
        let Ok(stream) = io.connect("10.0.0.2:7000", SECOND).await else { continue };
        while stream.write_all(vec![vec![0; io.random() as usize % 500].into()]).await.0.is_ok() {
            io.yield_now().await;
        }
    }
}

/// Three clients write to a server that suffers one fault after another.
fn eventful_run(seed: u64) -> (Trace, Stats) {
    let (sim, client, server) = two_hosts(seed);
    let trace = Trace::default();
    sim.set_socket_buffer(2000);
    sim.set_network_latency(Duration::ZERO..=SECOND / 1000);
    sim.set_disk_latency(Duration::ZERO..=SECOND / 500);
    (0..3).for_each(|_| client.io().spawn(chatter(client.io())));
    for round in 0..6 {
        server.io().spawn(serve(server.io(), trace.clone()));
        sim.run_for(SECOND / 20);
        sim.reset_connections(&client, &server);
        sim.run_for(SECOND / 20);
        if round % 2 == 0 { server.kill() } else { server.cut_power() }
    }
    (trace, sim.stats())
}

#[test]
fn a_seed_decides_the_whole_run() {
    for seed in 0..10 {
        let (trace, stats) = eventful_run(seed);
        assert!(trace.borrow().len() > 100 && stats.reads_split > 0);
        assert_ne!(eventful_run(seed + 1).0, trace);
        assert_eq!(eventful_run(seed), (trace, stats));
    }
}

#[test]
fn dropping_the_simulation_frees_its_tasks() {
    let (sim, host, _) = two_hosts(1);
    let trace = Trace::default();
    host.io().spawn(serve(host.io(), trace.clone()));
    sim.run_for(SECOND);
    assert_eq!(Rc::strong_count(&trace), 2);
    drop(sim);
    assert_eq!(Rc::strong_count(&trace), 1);
}

#[test]
#[should_panic(expected = "deadlock at 0ns with seed 42")]
fn a_deadlock_names_its_seed() {
    two_hosts(42).0.block_on(pending::<()>());
}

#[test]
fn a_killed_process_loses_its_tasks_and_locks_and_can_do_nothing_more() {
    let (sim, host, _) = two_hosts(1);
    let (old, trace) = (host.io(), Trace::default());
    let _lock = old.lock(Path::new("/")).unwrap();
    old.spawn(serve(old.clone(), trace.clone()));
    sim.run_for(SECOND);
    host.kill();
    old.spawn(serve(old.clone(), trace.clone()));
    assert_eq!(Rc::strong_count(&trace), 1);
    assert!(sim.block_on(old.remove(Path::new("/log"))).is_err());
    host.io().lock(Path::new("/")).unwrap();
}

#[test]
fn a_task_may_kill_and_restart_its_own_host() {
    let (sim, host, _) = two_hosts(1);
    let restarted = Rc::new(Cell::new(false));
    let (io, own, flag) = (host.io(), host.clone(), restarted.clone());
    host.io().spawn(async move {
        own.kill();
        own.io().spawn(async move { flag.set(true) });
        io.yield_now().await;
        unreachable!("a killed task went on");
    });
    sim.run_for(SECOND);
    assert!(restarted.get());
}

#[test]
fn a_clock_jump_moves_one_wall_clock_and_no_monotonic_time() {
    let (sim, a, b) = two_hosts(1);
    let before = (a.io().wall_clock(), b.io().wall_clock());
    a.jump_clock(-5000);
    sim.run_for(SECOND);
    assert_eq!((a.io().wall_clock(), b.io().wall_clock()), (before.0 - SECOND * 4, before.1 + SECOND));
    assert_eq!(a.io().now(), SECOND);
}
