//! The default back end: completion-based sockets and files over io_uring, or else epoll.

mod buffers;
mod file;
mod socket;

use std::io;
use std::sync::Once;
use std::time::Duration;

use io_uring::IoUring;
use monoio::time::TimeDriver;
use monoio::{IoUringDriver, LegacyDriver, Runtime, RuntimeBuilder};

use super::library::Library;
use super::scheduler::requeue;
use super::{BackEnd, Native, Options};

const RING_ENTRIES: u32 = 1024;

/// monoio polls a lone task that wakes itself this many times, and then submits and reaps without blocking.
const POLLS_PER_SUBMISSION: usize = 3;

/// The [`Io`](crate::Io) of one thread on monoio, over io_uring or else epoll.
pub type Monoio = Native<MonoioBackEnd>;

pub enum MonoioBackEnd {}

impl BackEnd for MonoioBackEnd {
    const NAME: &str = "monoio";
}

impl Library for MonoioBackEnd {
    type Socket = socket::MonoioSocket;
    type File = file::MonoioFile;

    fn block_on<T>(options: Options, main: impl AsyncFnOnce(bool) -> T) -> io::Result<T> {
        let ring = if options.epoll { None } else { build_ring().inspect_err(warn_of_epoll).ok() };
        let main = main(ring.is_some());
        Ok(match ring {
            Some(mut runtime) => runtime.block_on(main),
            None => RuntimeBuilder::<LegacyDriver>::new().enable_timer().build()?.block_on(main),
        })
    }

    fn sleep(span: Duration) -> impl Future<Output = ()> {
        monoio::time::sleep(span)
    }

    async fn submit() {
        for _ in 0..POLLS_PER_SUBMISSION {
            requeue().await;
        }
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
