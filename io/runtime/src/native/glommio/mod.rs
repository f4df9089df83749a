//! The second back end: glommio's executor, timers and DMA files, and its sockets, which wait for readiness.

mod file;
mod socket;

use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::pin::Pin;
use std::task::Poll;
use std::time::Duration;

use glommio::timer::Timer;
use glommio::{GlommioError, LocalExecutorBuilder};
use rustix::process::{Resource, getrlimit};

use super::library::Library;
use super::{BackEnd, Native, Options, check_io_uring};

/// For each of glommio's three rings.
const RING_ENTRIES: usize = 256;

/// The locked memory below which glommio refuses to start.
const LEAST_LOCKED_KIB: u64 = 512;

/// The one task needs no preempting. And an executor that is preempted before it has run anything goes to sleep with
/// that task still runnable.
const PREEMPT_AFTER: Duration = Duration::from_secs(24 * 3600);

/// The [`Io`](crate::Io) of one thread on glommio, which needs io_uring.
pub type Glommio = Native<GlommioBackEnd>;

pub enum GlommioBackEnd {}

impl BackEnd for GlommioBackEnd {
    const NAME: &str = "glommio";
}

impl Library for GlommioBackEnd {
    type Socket = socket::GlommioSocket;
    type File = file::GlommioFile;

    fn block_on<T>(options: Options, main: impl AsyncFnOnce(bool) -> T) -> io::Result<T> {
        let refusal = |message: String| io::Error::new(ErrorKind::Unsupported, message);
        if options.epoll {
            return Err(refusal("glommio cannot run on epoll; use monoio".to_owned()));
        }
        if let Some(limit) = getrlimit(Resource::Memlock).current.filter(|limit| *limit < LEAST_LOCKED_KIB << 10) {
            return Err(refusal(format!(
                "glommio needs {LEAST_LOCKED_KIB} KiB of locked memory and the limit is {} KiB; raise `ulimit -l`, or \
                 use monoio",
                limit >> 10
            )));
        }
        let no_ring = |cause: io::Error| {
            refusal(format!(
                "glommio cannot use io_uring: {cause}; set kernel.io_uring_disabled=0, allow its system calls in any \
                 seccomp profile and raise `ulimit -l`, or use monoio, which falls back to epoll"
            ))
        };
        // glommio would panic.
        check_io_uring().map_err(no_ring)?;
        let builder = LocalExecutorBuilder::default().ring_depth(RING_ENTRIES).preempt_timer(PREEMPT_AFTER);
        Ok(builder.make().map_err(os_error).map_err(no_ring)?.run(main(true)))
    }

    fn sleep(span: Duration) -> impl Future<Output = ()> {
        glommio::timer::sleep(span)
    }

    /// glommio looks at its rings only when it preempts or when no task is runnable, so this waits for the shortest
    /// timer that it will take.
    async fn submit() {
        let mut armed = None;
        poll_fn(|cx| {
            if armed.is_some() {
                return Poll::Ready(());
            }
            armed = (8..).find_map(|doublings| {
                let mut timer = Timer::new(Duration::from_nanos(1 << doublings));
                Pin::new(&mut timer).poll(cx).is_pending().then_some(timer)
            });
            Poll::Pending
        })
        .await;
    }
}

/// glommio's own conversion drops the error's number, by which callers tell a lack of descriptors from a bad disk.
fn os_error(error: GlommioError<()>) -> io::Error {
    error.raw_os_error().map_or_else(|| error.into(), io::Error::from_raw_os_error)
}
