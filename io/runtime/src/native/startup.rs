//! Choosing a driver, and starting a runtime on the calling thread.

#![allow(unsafe_code)]

use std::mem::MaybeUninit;
use std::panic::resume_unwind;
use std::sync::Once;
use std::{fmt, io, ptr};

use io_uring::IoUring;
use monoio::time::TimeDriver;
use monoio::{IoUringDriver, LegacyDriver, Runtime, RuntimeBuilder};

use super::Monoio;

const RING_ENTRIES: u32 = 1024;

/// Forces the fallbacks that [`Monoio::run`] takes only when it must.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// Use epoll even where io_uring works.
    pub epoll: bool,
    /// Write through the page cache even where O_DIRECT works.
    pub buffered_files: bool,
}

impl Options {
    /// Sets [`Options::epoll`].
    pub fn with_epoll(self) -> Self {
        Self { epoll: true, ..self }
    }

    /// Sets [`Options::buffered_files`].
    pub fn with_buffered_files(self) -> Self {
        Self { buffered_files: true, ..self }
    }
}

/// How a runtime reaches the kernel. It displays as, for example, `io_uring, direct files`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Driver {
    /// True for io_uring, false for epoll.
    pub io_uring: bool,
    /// True if files bypass the page cache. A refusal of O_DIRECT shows only once this thread has opened a file.
    pub direct_files: bool,
}

impl fmt::Display for Driver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let events = if self.io_uring { "io_uring" } else { "epoll" };
        write!(f, "{events}, {} files", if self.direct_files { "direct" } else { "buffered" })
    }
}

impl Monoio {
    /// Builds a runtime on the calling thread and blocks on the future that `main` returns.
    ///
    /// When that future ends, the other tasks are dropped and file operations in flight are waited for. A panic in
    /// any task does the same and then goes on in the caller. SIGPIPE stays blocked on the calling thread.
    pub fn run<F: Future>(main: impl FnOnce(Monoio) -> F) -> io::Result<F::Output> {
        Self::run_with(Options::default(), main)
    }

    /// Like [`Monoio::run`], with a say in the driver.
    pub fn run_with<F: Future>(options: Options, main: impl FnOnce(Monoio) -> F) -> io::Result<F::Output> {
        block_sigpipe();
        let ring = if options.epoll { None } else { build_ring().inspect_err(warn_of_epoll).ok() };
        let io = Monoio::new(Driver { io_uring: ring.is_some(), direct_files: !options.buffered_files });
        let future = io.scheduler().run(async { main(io.clone()).await });
        let outcome = match ring {
            Some(mut runtime) => runtime.block_on(future),
            None => RuntimeBuilder::<LegacyDriver>::new().enable_timer().build()?.block_on(future),
        };
        Ok(outcome.unwrap_or_else(|panic| resume_unwind(panic)))
    }
}

fn build_ring() -> io::Result<Runtime<TimeDriver<IoUringDriver>>> {
    let build = |flags: &io_uring::Builder| {
        let builder = RuntimeBuilder::<IoUringDriver>::new().with_entries(RING_ENTRIES);
        builder.uring_builder(flags.clone()).enable_timer().build()
    };
    // SINGLE_ISSUER needs Linux 6.0 and COOP_TASKRUN 5.19. DEFER_TASKRUN would hide completions from a busy thread.
    let runtime = build(IoUring::builder().setup_coop_taskrun().setup_single_issuer())
        .or_else(|_| build(IoUring::builder().setup_coop_taskrun()))
        .or_else(|_| build(&IoUring::builder()))?;
    if !monoio::utils::detect_uring() {
        return Err(io::Error::new(io::ErrorKind::Unsupported, "the kernel lacks some of its operations"));
    }
    Ok(runtime)
}

fn warn_of_epoll(cause: &io::Error) {
    static WARNED: Once = Once::new();
    WARNED.call_once(|| {
        tracing::warn!(
            "cannot use io_uring: {cause}. Falling back to epoll, which is as safe but slower. For io_uring, run a \
             recent kernel with kernel.io_uring_disabled=0, allow its system calls in any seccomp profile, and \
             raise `ulimit -l`"
        );
    });
}

/// A vectored write cannot ask for MSG_NOSIGNAL, so a peer that went away could otherwise end the process.
fn block_sigpipe() {
    let mut signals = MaybeUninit::<libc::sigset_t>::uninit();
    // SAFETY: `sigemptyset` initialises the set before the other calls read it, and the old mask may be null.
    let status = unsafe {
        libc::sigemptyset(signals.as_mut_ptr());
        libc::sigaddset(signals.as_mut_ptr(), libc::SIGPIPE);
        libc::pthread_sigmask(libc::SIG_BLOCK, signals.as_ptr(), ptr::null_mut())
    };
    assert_eq!(status, 0, "blocking a signal fails only on a bad argument");
}
