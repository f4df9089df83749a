//! What only the real back end has: threads, signals, an end, and a kernel that may refuse it.

#![allow(unsafe_code)]

use std::future::pending;
use std::io::{ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{fs, thread};

use bytes::BytesMut;
use corelog_runtime::{AlignedBuf, Doorbell, File, Io, Listener, Monoio, Options, Stream, allowed_cpus, pin_thread};

const PATIENCE: Duration = Duration::from_secs(30);

fn drivers() -> [Options; 2] {
    [Options::default(), Options::default().with_epoll().with_buffered_files()]
}

#[test]
fn two_runtimes_ring_each_other_without_losing_a_ring() {
    for options in drivers() {
        let (ping, pong) = (Doorbell::new(), Doorbell::new());
        let play = |mine: &Doorbell, theirs: &Doorbell| {
            Monoio::run_with(options, |io| async move {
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
}

#[test]
fn a_plain_thread_wakes_a_task_of_a_runtime_that_never_idles() {
    for options in drivers() {
        let heard = Monoio::run_with(options, |io| async move {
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
}

#[test]
fn tasks_end_with_their_runtime_and_ringing_them_later_is_harmless() {
    for options in drivers() {
        let (bell, held) = (Doorbell::new(), Rc::new(()));
        let task = (bell.clone(), held.clone());
        Monoio::run_with(options, |io| async move {
            io.spawn(async move {
                let (bell, _held) = task;
                bell.wait().await;
            });
            io.yield_now().await;
        })
        .unwrap();
        assert_eq!(Rc::strong_count(&held), 1);
        thread::spawn(move || bell.ring()).join().unwrap();
    }
}

#[test]
fn a_panic_in_a_task_reaches_the_caller() {
    for options in drivers() {
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            Monoio::run_with(options, |io| async move {
                io.spawn(async { panic!("broken") });
                pending::<()>().await;
            })
        }));
        assert_eq!(outcome.unwrap_err().downcast_ref(), Some(&"broken"));
    }
}

#[test]
fn a_runtime_ends_only_after_its_writes_in_flight() {
    const LEN: usize = 16 << 20;
    let directory = tempfile::tempdir().unwrap();
    let path = &directory.path().join("log");
    for options in drivers() {
        Monoio::run_with(options, |io| async move {
            let file = io.create(path).await.unwrap();
            io.spawn(async move { file.write_at(0, AlignedBuf::zeroed(LEN)).await.0.unwrap() });
            // The kernel would cancel a write that it has not begun.
            while fs::metadata(path).map(|file| std::os::unix::fs::MetadataExt::blocks(&file)).unwrap() == 0 {
                io.yield_now().await;
            }
        })
        .unwrap();
        assert_eq!(fs::metadata(path).unwrap().len(), LEN as u64);
    }
}

#[test]
fn a_runtime_that_ends_while_accepting_and_reading_frees_its_sockets() {
    for options in drivers() {
        let ended = Monoio::run_with(options, |io| async move {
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
}

#[test]
fn a_connection_moves_to_another_thread_and_outlives_the_first_runtime() {
    for options in drivers() {
        let accepted = Monoio::run_with(options, |io| async move {
            let listener = io.listen(([127, 0, 0, 1], 0).into()).unwrap();
            let client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
            (client, io.detach(listener.accept().await.unwrap()).unwrap())
        });
        let (mut client, detached) = accepted.unwrap();
        assert!(detached.nodelay().unwrap());
        let adopter = thread::spawn(move || {
            Monoio::run_with(options, |io| async move {
                io.attach(detached).unwrap().read(BytesMut::with_capacity(1), 1).await.1
            })
        });
        client.write_all(b"!").unwrap();
        assert_eq!(adopter.join().unwrap().unwrap(), "!");
    }
}

#[test]
fn a_connect_that_gets_no_answer_times_out() {
    for options in drivers() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        rustix::net::listen(&listener, 0).unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let _fills_the_backlog = TcpStream::connect(&address).unwrap();
        let error =
            Monoio::run_with(options, |io| async move { io.connect(&address, Duration::from_millis(20)).await.err() });
        assert_eq!(error.unwrap().unwrap().kind(), ErrorKind::TimedOut);
    }
}

#[test]
fn a_broken_pipe_does_not_end_a_process_that_leaves_sigpipe_fatal() {
    // SAFETY: restoring the default action installs no handler.
    unsafe { libc::signal(libc::SIGPIPE, libc::SIG_DFL) };
    for options in drivers() {
        let written = Monoio::run_with(options, |io| async move {
            let listener = io.listen(([127, 0, 0, 1], 0).into()).unwrap();
            let client = io.connect(&listener.local_addr().unwrap().to_string(), PATIENCE).await.unwrap();
            client.shutdown();
            client.write_all(vec!["late".into()]).await.0
        });
        assert_eq!(written.unwrap().unwrap_err().kind(), ErrorKind::BrokenPipe);
    }
}

#[test]
fn a_file_that_ends_within_a_sector_is_read_to_its_end() {
    let directory = tempfile::tempdir().unwrap();
    let path = &directory.path().join("log");
    fs::write(path, [7; 5000]).unwrap();
    for options in [Options::default(), Options::default().with_epoll(), Options::default().with_buffered_files()] {
        let read = Monoio::run_with(options, |io| async move { io.open(path).await?.read_at(0, 16384).await });
        assert_eq!(*read.unwrap().unwrap(), [7; 5000]);
    }
}

/// Makes `io_uring_setup` fail on this thread alone, as a container's default profile does.
fn forbid_io_uring() {
    let step = |code: u32, jf, k| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut steps = [
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        step(libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K, 1, libc::SYS_io_uring_setup as u32),
        step(libc::BPF_RET | libc::BPF_K, 0, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32),
        step(libc::BPF_RET | libc::BPF_K, 0, libc::SECCOMP_RET_ALLOW),
    ];
    let program = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    rustix::thread::set_no_new_privs(true).unwrap();
    // SAFETY: `program` describes `steps`, and both outlive the call, which copies them.
    let status = unsafe { libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER as libc::c_ulong, &program) };
    assert_eq!(status, 0);
}

#[test]
fn epoll_takes_over_where_io_uring_is_forbidden() {
    let confined = thread::spawn(|| {
        forbid_io_uring();
        Monoio::run(|io| async move { io.driver().to_string() })
    });
    assert_eq!(confined.join().unwrap().unwrap(), "epoll, direct files");
}

#[test]
fn io_uring_is_used_where_the_kernel_offers_it() {
    let [default, forced] =
        drivers().map(|options| Monoio::run_with(options, |io| async move { io.driver() }).unwrap());
    assert_eq!(default.io_uring, monoio::utils::detect_uring());
    assert_eq!(forced.to_string(), "epoll, buffered files");
}

#[test]
fn a_pinned_thread_runs_on_its_cpu_and_still_sees_all_that_are_allowed() {
    let pinned = thread::spawn(|| {
        let allowed = allowed_cpus().unwrap();
        let last = *allowed.last().unwrap();
        pin_thread(last).unwrap();
        assert_eq!(rustix::thread::sched_getcpu(), last);
        assert_eq!(allowed_cpus().unwrap(), allowed);
        assert_eq!(pin_thread(usize::MAX).unwrap_err().kind(), ErrorKind::InvalidInput);
    });
    pinned.join().unwrap();
}
