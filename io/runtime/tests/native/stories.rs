//! Threads, signals, fairness and the end of a runtime, on every driver.

#![allow(unsafe_code)]

use std::future::pending;
use std::io::{ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::FileExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{fs, thread};

use bytes::BytesMut;
use corelog_runtime::{AlignedBuf, BackEnd, Doorbell, File, Io, Listener, Native, Options, SECTOR, Stream};

const PATIENCE: Duration = Duration::from_secs(30);

on_every_driver! {
    two_runtimes_ring_each_other_without_losing_a_ring,
    a_plain_thread_wakes_a_task_of_a_runtime_that_never_idles,
    tasks_end_with_their_runtime_and_ringing_them_later_is_harmless,
    a_panic_in_a_task_reaches_the_caller,
    a_runtime_ends_only_after_its_writes_in_flight,
    a_runtime_that_ends_while_accepting_and_reading_frees_its_sockets,
    a_connection_moves_to_another_thread_and_outlives_the_first_runtime,
    a_connect_that_gets_no_answer_times_out,
    the_kernel_is_told_to_end_a_connection_whose_other_side_has_vanished,
    a_port_that_is_let_go_in_a_moment_is_waited_for,
    a_broken_pipe_does_not_end_a_process_that_leaves_sigpipe_fatal,
    a_file_that_ends_within_a_sector_is_read_to_its_end,
    a_socket_that_is_always_ready_does_not_keep_the_thread,
    a_busy_thread_reads_what_has_arrived_within_a_few_yields,
    a_rest_that_is_cut_short_still_submits,
    a_failed_write_keeps_its_error_number,
}

fn run<B: BackEnd>(options: Options, story: impl AsyncFnOnce(Native<B>)) {
    Native::run_with(options, |io| story(io)).unwrap();
}

fn two_runtimes_ring_each_other_without_losing_a_ring<B: BackEnd>(options: Options) {
    let (ping, pong) = (Doorbell::new(), Doorbell::new());
    let play = |mine: &Doorbell, theirs: &Doorbell| {
        Native::<B>::run_with(options, |io| async move {
            let deadline = io.now() + PATIENCE;
            for _ in 0..5000 {
                mine.wait_until(&io, deadline).await;
                theirs.ring();
            }
            assert!(io.now() < deadline, "a ring was lost");
        })
    };
    ping.ring();
    thread::scope(|scope| {
        scope.spawn(|| play(&ping, &pong).unwrap());
        play(&pong, &ping).unwrap();
    });
}

fn a_plain_thread_wakes_a_task_of_a_runtime_that_never_idles<B: BackEnd>(options: Options) {
    let heard = Native::<B>::run_with(options, |io| async move {
        let (bell, heard) = (Doorbell::new(), Arc::new(AtomicBool::new(false)));
        let (waited, flag) = (bell.clone(), heard.clone());
        io.spawn(async move {
            waited.wait().await;
            flag.store(true, Ordering::Relaxed);
        });
        io.yield_now().await;
        thread::spawn(move || bell.ring()).join().unwrap();
        io.yield_now().await;
        heard.load(Ordering::Relaxed)
    });
    assert!(heard.unwrap());
}

fn tasks_end_with_their_runtime_and_ringing_them_later_is_harmless<B: BackEnd>(options: Options) {
    let (bell, held) = (Doorbell::new(), Rc::new(()));
    let task = (bell.clone(), held.clone());
    run::<B>(options, async |io| {
        io.spawn(async move {
            let (bell, _held) = task;
            bell.wait().await;
        });
        io.yield_now().await;
    });
    assert_eq!(Rc::strong_count(&held), 1);
    thread::spawn(move || bell.ring()).join().unwrap();
}

fn a_panic_in_a_task_reaches_the_caller<B: BackEnd>(options: Options) {
    let outcome = catch_unwind(AssertUnwindSafe(|| {
        Native::<B>::run_with(options, |io| async move {
            io.spawn(async { panic!("broken") });
            pending::<()>().await;
        })
    }));
    assert_eq!(outcome.unwrap_err().downcast_ref(), Some(&"broken"));
}

fn a_runtime_ends_only_after_its_writes_in_flight<B: BackEnd>(options: Options) {
    const LEN: usize = 16 << 20;
    let directory = tempfile::tempdir().unwrap();
    let path = &directory.path().join("log");
    run::<B>(options, async |io| {
        let file = io.create(path).await.unwrap();
        io.spawn(async move { file.write_at(0, AlignedBuf::zeroed(LEN)).await.0.unwrap() });
        // The kernel would cancel a write that it has not begun.
        while fs::metadata(path).map(|file| std::os::unix::fs::MetadataExt::blocks(&file)).unwrap() == 0 {
            io.yield_now().await;
        }
    });
    assert_eq!(fs::metadata(path).unwrap().len(), LEN as u64);
}

fn a_runtime_that_ends_while_accepting_and_reading_frees_its_sockets<B: BackEnd>(options: Options) {
    let ended = Native::<B>::run_with(options, |io| async move {
        let listener = io.listen(([127, 0, 0, 1], 0).into()).unwrap();
        let address = listener.local_addr().unwrap();
        let client = TcpStream::connect(address).unwrap();
        let server = listener.accept().await.unwrap();
        io.spawn(async move { drop(listener.accept().await) });
        io.spawn(async move { drop(server.read(BytesMut::with_capacity(1), 1).await) });
        io.yield_now().await;
        (address, client)
    });
    let (address, mut client) = ended.unwrap();
    assert_eq!(client.read(&mut [0]).unwrap(), 0);
    TcpListener::bind(address).unwrap();
}

fn a_connection_moves_to_another_thread_and_outlives_the_first_runtime<B: BackEnd>(options: Options) {
    let accepted = Native::<B>::run_with(options, |io| async move {
        let (client, server) = pair(&io).await;
        (client, io.detach(server).unwrap())
    });
    let (mut client, detached) = accepted.unwrap();
    assert!(detached.nodelay().unwrap());
    let adopter = thread::spawn(move || {
        Native::<B>::run_with(options, |io| async move {
            io.attach(detached).unwrap().read(BytesMut::with_capacity(1), 1).await.1
        })
    });
    client.write_all(b"!").unwrap();
    assert_eq!(adopter.join().unwrap().unwrap(), "!");
}

fn a_connect_that_gets_no_answer_times_out<B: BackEnd>(options: Options) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    rustix::net::listen(&listener, 0).unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let _fills_the_backlog = TcpStream::connect(&address).unwrap();
    let error =
        Native::<B>::run_with(options, |io| async move { io.connect(&address, Duration::from_millis(20)).await.err() });
    assert_eq!(error.unwrap().unwrap().kind(), ErrorKind::TimedOut);
}

fn a_broken_pipe_does_not_end_a_process_that_leaves_sigpipe_fatal<B: BackEnd>(options: Options) {
    // SAFETY: restoring the default action installs no handler.
    unsafe { libc::signal(libc::SIGPIPE, libc::SIG_DFL) };
    let written = Native::<B>::run_with(options, |io| async move {
        let listener = io.listen(([127, 0, 0, 1], 0).into()).unwrap();
        let client = io.connect(&listener.local_addr().unwrap().to_string(), PATIENCE).await.unwrap();
        client.shutdown();
        client.write_all(vec!["late".into()]).await.0
    });
    assert_eq!(written.unwrap().unwrap_err().kind(), ErrorKind::BrokenPipe);
}

fn a_file_that_ends_within_a_sector_is_read_to_its_end<B: BackEnd>(options: Options) {
    let directory = tempfile::tempdir().unwrap();
    let path = &directory.path().join("log");
    fs::write(path, [7; 5000]).unwrap();
    let read = Native::<B>::run_with(options, |io| async move { io.open(path).await?.read_at(0, 16384).await });
    assert_eq!(*read.unwrap().unwrap(), [7; 5000]);
}

fn a_socket_that_is_always_ready_does_not_keep_the_thread<B: BackEnd>(options: Options) {
    const LEN: usize = 100;
    run::<B>(options, async |io| {
        let (mut client, server) = pair(&io).await;
        client.write_all(&[0; 1 + LEN]).unwrap();
        server.read(BytesMut::with_capacity(1), 1).await.0.unwrap();
        for reading in [true, false] {
            let other = Rc::new(());
            let held = other.clone();
            io.spawn(async { drop(held) });
            for _ in 0..LEN {
                match reading {
                    true => assert_eq!(server.read(BytesMut::with_capacity(1), 1).await.0.unwrap(), 1),
                    false => server.write_all(vec!["!".into()]).await.0.unwrap(),
                }
            }
            assert_eq!(Rc::strong_count(&other), 1, "the other task has not run");
        }
    });
}

fn a_busy_thread_reads_what_has_arrived_within_a_few_yields<B: BackEnd>(options: Options) {
    run::<B>(options, async |io| {
        let (mut client, server) = pair(&io).await;
        let (server, mut fewest) = (Rc::new(server), usize::MAX);
        for _ in 0..20 {
            let reader = server.clone();
            io.spawn(async move { assert_eq!(reader.read(BytesMut::with_capacity(8), 8).await.1, "!") });
            io.yield_now().await;
            client.write_all(b"!").unwrap();
            let mut yields = 0;
            while Rc::strong_count(&server) > 1 {
                io.yield_now().await;
                yields += 1;
            }
            fewest = fewest.min(yields);
        }
        // Loopback delivers within the call, except now and then on a very busy machine.
        assert!(fewest <= 3, "it took {fewest} yields");
    });
}

fn a_rest_that_is_cut_short_still_submits<B: BackEnd>(options: Options) {
    run::<B>(options, async |io| {
        let (mut client, server) = pair(&io).await;
        let bell = Doorbell::new();
        let rung = bell.clone();
        io.spawn(async move {
            rung.ring();
            server.write_all(vec!["!".into()]).await.0.unwrap();
        });
        bell.rest_until(&io, Duration::MAX).await;
        // This blocks the runtime, so the byte must have left by now.
        client.set_read_timeout(Some(PATIENCE)).unwrap();
        assert_eq!(client.read(&mut [0]).unwrap(), 1);
    });
}

fn a_failed_write_keeps_its_error_number<B: BackEnd>(options: Options) {
    let directory = tempfile::tempdir().unwrap();
    let path = &directory.path().join("log");
    fs::write(path, []).unwrap();
    run::<B>(options, async |io| {
        // Beyond the largest file of some file systems, and within that of others.
        let position = 1 << 62;
        let expected = fs::File::options().write(true).open(path).unwrap().write_all_at(&[0; SECTOR], position);
        let written = io.open(path).await.unwrap().write_at(position, AlignedBuf::zeroed(SECTOR)).await.0;
        assert_eq!(written.map_err(|error| error.raw_os_error()), expected.map_err(|error| error.raw_os_error()));
    });
}

async fn pair<I: Io>(io: &I) -> (TcpStream, I::Stream) {
    let listener = io.listen(([127, 0, 0, 1], 0).into()).unwrap();
    let client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    client.set_nodelay(true).unwrap();
    (client, listener.accept().await.unwrap())
}

fn a_port_that_is_let_go_in_a_moment_is_waited_for<B: BackEnd>(options: Options) {
    run::<B>(options, async |io| {
        let holder = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = holder.local_addr().unwrap();
        let letting_go = thread::spawn(move || {
            thread::sleep(Duration::from_millis(20));
            drop(holder);
        });
        assert_eq!(io.listen(address).unwrap().local_addr().unwrap(), address);
        letting_go.join().unwrap();
    });
}

fn the_kernel_is_told_to_end_a_connection_whose_other_side_has_vanished<B: BackEnd>(options: Options) {
    use rustix::net::sockopt;
    let both_ends = Native::<B>::run_with(options, |io| async move {
        let listener = io.listen(([127, 0, 0, 1], 0).into()).unwrap();
        let dialled = io.connect(&listener.local_addr().unwrap().to_string(), PATIENCE).await.unwrap();
        [dialled, listener.accept().await.unwrap()].map(|stream| io.detach(stream).unwrap())
    });
    for socket in both_ends.unwrap() {
        assert!(sockopt::socket_keepalive(&socket).unwrap());
        assert!(sockopt::tcp_keepidle(&socket).unwrap() <= Duration::from_secs(60));
        assert_eq!(sockopt::tcp_user_timeout(&socket).unwrap(), 120_000);
    }
}
