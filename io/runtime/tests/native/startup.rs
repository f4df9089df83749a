//! Choosing a driver and a CPU.

#![allow(unsafe_code)]

use std::io::ErrorKind;
use std::thread;

use corelog_runtime::{Monoio, Options, allowed_cpus, check_io_uring, pin_thread};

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

#[cfg(feature = "glommio")]
#[test]
fn glommio_says_what_to_do_where_io_uring_is_forbidden() {
    let confined = thread::spawn(|| {
        forbid_io_uring();
        corelog_runtime::Glommio::run(async |_| ()).unwrap_err().to_string()
    });
    let error = confined.join().unwrap();
    assert!(error.contains("cannot use io_uring: Operation not permitted") && error.contains("use monoio"), "{error}");
}

#[test]
fn io_uring_is_used_where_the_kernel_offers_it() {
    let [default, forced] = [Options::default(), Options { epoll: true, buffered_files: true }]
        .map(|options| Monoio::run_with(options, |io| async move { io.driver() }).unwrap());
    assert_eq!(default.io_uring, monoio::utils::detect_uring());
    assert_eq!(default.io_uring, check_io_uring().is_ok());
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
