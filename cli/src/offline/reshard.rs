//! `corelog reshard`: changes the shard count of a stopped node.

use std::path::PathBuf;

use bytesize::ByteSize;
use corelog_node::{ReshardProgress, Tuning, reshard};
use corelog_runtime::Monoio;
use indicatif::{ProgressBar, ProgressStyle};

use crate::failure::{Context, Failure, Result};
use crate::terminal::{self, counted};

#[derive(clap::Args)]
#[command(after_help = "It copies all data, so the disk needs room for a second copy. If it is interrupted, the node \
    has either count and loses nothing; run it again to finish.")]
pub struct Reshard {
    /// The data directory of a node that is not running
    #[arg(long, value_name = "DIR", env = "CORELOG_DATA_DIR")]
    data_dir: PathBuf,
    /// How many shards it is to have
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    shards: u16,
}

impl Reshard {
    pub fn run(self) -> Result {
        let Self { data_dir, shards } = self;
        super::check_owner(&data_dir)?;
        let style = ProgressStyle::with_template("{wide_bar} {percent:>3}%  {msg} copied, {eta} left");
        // The bar draws on standard error, and only if that is a terminal.
        let bar = ProgressBar::new(1).with_style(style.expect("the template is well formed"));
        let show = |progress: ReshardProgress| {
            bar.set_length(progress.total);
            bar.set_position(progress.done);
            bar.set_message(ByteSize(progress.bytes).to_string());
        };
        let outcome = Monoio::run(async |io| reshard(&io, &data_dir, shards, &Tuning::default(), show).await);
        bar.finish_and_clear();
        let done = outcome.context("cannot start the runtime")?.map_err(|error| Failure::Failed(error.to_string()))?;

        let cores = corelog_runtime::allowed_cpus().map_or(usize::MAX, |cpus| cpus.len());
        if usize::from(shards) > cores {
            let cores = counted(cores as u64, "core");
            terminal::note(format_args!("this machine has {cores}, so here the node starts only with --no-pin"));
        }
        let (name, has) = (data_dir.display(), counted(shards, "shard"));
        if done.from == shards {
            return terminal::print(format_args!("{name} has {has}"));
        }
        let copied = counted(done.logs as u64, "log");
        terminal::print(format_args!("{name} has {has} now, and had {}; copied {copied}", done.from))
    }
}
