//! The threads of a node.

use std::marker::PhantomData;
use std::sync::Arc;
use std::thread;

use corelog_node::{Config, Node, NodeError, ShardRunner};
use corelog_runtime::{BackEnd, Monoio, Native, Prefault, fit_allocator, pin_thread};

use super::resolved::Resolved;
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

impl Runtime {
    /// Refuses one that this build lacks.
    pub fn check(self) -> Result<Self, String> {
        if self == Self::Glommio && !cfg!(feature = "glommio") {
            return Err("this build lacks glommio; use --runtime monoio, or build with `--features glommio`".to_owned());
        }
        Ok(self)
    }
}

/// Runs the node until a signal stops it or a shard fails.
pub fn run(resolved: Resolved, config: Config, cpus: &[usize], signals: Signals) -> Result {
    match resolved.runtime {
        Runtime::Monoio => run_on(PhantomData::<Monoio>, resolved, config, cpus, signals),
        #[cfg(feature = "glommio")]
        Runtime::Glommio => run_on(PhantomData::<corelog_runtime::Glommio>, resolved, config, cpus, signals),
        #[cfg(not(feature = "glommio"))]
        Runtime::Glommio => unreachable!("the runtime has been checked"),
    }
}

fn run_on<B: BackEnd>(
    _: PhantomData<Native<B>>,
    resolved: Resolved,
    config: Config,
    cpus: &[usize],
    signals: Signals,
) -> Result {
    let memory = config.tuning.memory;
    let opened = Native::<B>::run(async |io| Node::open(&io, config).await);
    let opened = opened.context("cannot start the runtime")?;
    let (node, runners) = opened.map_err(failure)?;
    // A used directory brings its own count.
    resolved.check_pinning(runners.len(), cpus.len()).map_err(Failure::Usage)?;
    let shards = runners.len() as u16;
    let prefault = fit_allocator(memory / u64::from(shards), resolved.config.budgets(shards).hot_bytes());

    node.report_usage(super::usage::read);
    let node = Arc::new(node);
    supervisor::watch(node.clone());
    let signalled = node.clone();
    signals.on_first(move || {
        tracing::info!("stopping");
        signalled.stop();
    });

    let mut threads = Vec::new();
    for (index, (runner, prefault)) in runners.into_iter().zip(vec![prefault; shards.into()]).enumerate() {
        let (node, cpu) = (node.clone(), resolved.pin.then(|| cpus[index]));
        let shard = move || run_shard(runner, cpu, prefault).inspect_err(|_| node.stop());
        let thread = thread::Builder::new().name(format!("shard-{index}")).spawn(shard);
        threads.push(thread.context("cannot start a shard")?);
    }
    let outcomes: Vec<_> = threads.into_iter().map(|thread| thread.join().expect("a panic ends the process")).collect();
    outcomes.into_iter().collect()
}

fn run_shard<B: BackEnd>(runner: ShardRunner<Native<B>>, cpu: Option<usize>, prefault: Prefault) -> Result {
    if let Some(cpu) = cpu {
        pin_thread(cpu).context(format_args!("cannot pin a shard to core {cpu} (--no-pin runs without)"))?;
    }
    prefault.touch();
    let ended = Native::<B>::run(async |io| {
        tracing::info!("running on {} with {}", B::NAME, if io.driver().io_uring { "io_uring" } else { "epoll" });
        runner.run(io).await
    })
    .context("cannot start a shard's runtime")?;
    ended.map_err(failure)
}

fn failure(error: NodeError) -> Failure {
    if error.is_permanent() { Failure::Permanent(error.to_string()) } else { Failure::Failed(error.to_string()) }
}
