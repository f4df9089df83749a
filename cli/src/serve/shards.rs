//! The threads of a node.

use std::marker::PhantomData;
use std::sync::Arc;
use std::thread;

use corelog_runtime::{BackEnd, Monoio, Native, fit_allocator, pin_thread};
use corelog_shard::{Node, Seat, Security};

use super::plan::Plan;
use super::supervisor;
use crate::failure::{Context, Failure, Result};
use crate::signals::Signals;

/// The back end that shards run on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Runtime {
    #[default]
    Monoio,
    Glommio,
}

/// Runs the node until a signal stops it or a shard fails.
pub fn run(plan: Plan, security: Security, cpus: &[usize], signals: Signals) -> Result {
    match plan.runtime {
        Runtime::Monoio => run_on(PhantomData::<Monoio>, plan, security, cpus, signals),
        #[cfg(feature = "glommio")]
        Runtime::Glommio => run_on(PhantomData::<corelog_runtime::Glommio>, plan, security, cpus, signals),
        #[cfg(not(feature = "glommio"))]
        Runtime::Glommio => Err(Failure::Usage(
            "this build lacks glommio; use --runtime monoio, or build with `--features glommio`".to_owned(),
        )),
    }
}

fn run_on<B: BackEnd>(
    _: PhantomData<Native<B>>,
    plan: Plan,
    security: Security,
    cpus: &[usize],
    signals: Signals,
) -> Result {
    let config = plan.config(security);
    let memory = config.tuning.memory;
    let opened = Native::<B>::run(async |io| Node::open(&io, config).await);
    let opened = opened.context("cannot start the runtime")?;
    let (node, seats) = opened.map_err(|error| Failure::Failed(error.to_string()))?;
    // A used directory brings its own count.
    plan.check_pinning(seats.len(), cpus.len()).map_err(Failure::Usage)?;
    fit_allocator(memory / seats.len() as u64);

    node.report_usage(super::usage::read);
    let node = Arc::new(node);
    supervisor::watch(node.clone());
    let signalled = node.clone();
    signals.on_first(move || {
        tracing::info!("stopping");
        signalled.stop();
    });

    let mut threads = Vec::new();
    for (index, seat) in seats.into_iter().enumerate() {
        let (node, cpu) = (node.clone(), plan.pin.then(|| cpus[index]));
        let shard = move || run_shard(seat, cpu).inspect_err(|_| node.stop());
        threads
            .push(thread::Builder::new().name(format!("shard-{index}")).spawn(shard).context("cannot start a shard")?);
    }
    let outcomes: Vec<_> = threads.into_iter().map(|thread| thread.join().expect("a panic ends the process")).collect();
    outcomes.into_iter().collect()
}

fn run_shard<B: BackEnd>(seat: Seat<Native<B>>, cpu: Option<usize>) -> Result {
    if let Some(cpu) = cpu {
        pin_thread(cpu).context(format_args!("cannot pin a shard to core {cpu} (--no-pin runs without)"))?;
    }
    let ended = Native::<B>::run(async |io| {
        tracing::info!("running on {} with {}", B::NAME, if io.driver().io_uring { "io_uring" } else { "epoll" });
        seat.run(io).await
    })
    .context("cannot start a shard's runtime")?;
    ended.map_err(|error| Failure::Failed(error.to_string()))
}
