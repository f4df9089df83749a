//! Choosing a driver, and starting a runtime on the calling thread.

#![allow(unsafe_code)]

use std::mem::MaybeUninit;
use std::panic::resume_unwind;
use std::{fmt, io, ptr};

use io_uring::{IoUring, Probe, opcode};

use super::{BackEnd, Native};

/// Forces the fallbacks that [`Native::run`] takes only when it must.
#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    /// Use epoll even where io_uring works. Only monoio can.
    pub epoll: bool,
    /// Write through the page cache even where O_DIRECT works.
    pub buffered_files: bool,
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

impl<B: BackEnd> Native<B> {
    /// Builds a runtime on the calling thread and blocks on the future that `main` returns.
    ///
    /// When that future ends, the other tasks are dropped and file operations in flight are waited for. A panic in
    /// any task does the same and then goes on in the caller. SIGPIPE stays blocked on the calling thread.
    pub fn run<F: Future>(main: impl FnOnce(Self) -> F) -> io::Result<F::Output> {
        Self::run_with(Options::default(), main)
    }

    /// Like [`Native::run`], with a say in the driver.
    pub fn run_with<F: Future>(options: Options, main: impl FnOnce(Self) -> F) -> io::Result<F::Output> {
        block_sigpipe();
        let outcome = B::block_on(options, async |io_uring| {
            let io = Self::new(Driver { io_uring, direct_files: !options.buffered_files });
            // Unboxed, a large future is copied into each frame on its way to the library, and overflows the stack.
            io.scheduler().run::<B, _>(async { Box::pin(main(io.clone())).await }).await
        })?;
        Ok(outcome.unwrap_or_else(|panic| resume_unwind(panic)))
    }
}

/// Tells why the calling thread cannot use io_uring, if it cannot.
pub fn check_io_uring() -> io::Result<()> {
    let mut probe = Probe::new();
    IoUring::new(2)?.submitter().register_probe(&mut probe)?;
    // The newest io_uring operation that either library needs, from Linux 5.6.
    if !probe.is_supported(opcode::Recv::CODE) {
        return Err(io::Error::new(io::ErrorKind::Unsupported, "the kernel lacks some of its operations"));
    }
    Ok(())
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
