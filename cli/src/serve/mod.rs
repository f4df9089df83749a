//! `corelog serve`: one node, with a thread for each shard.

mod certificates;
mod descriptors;
mod file;
mod logging;
mod plan;
mod protection;
mod settings;
mod shards;
mod supervisor;
mod usage;

use std::path::PathBuf;
use std::{env, panic, process};

use corelog_runtime::Allowance;
use rustix::process::{Pid, Signal};

pub use self::plan::DEFAULT_PORT;
use self::plan::{Plan, Room};
use self::settings::Settings;
use crate::failure::{Context, Failure, Result};
use crate::signals::Signals;
use crate::terminal;

#[derive(clap::Args)]
#[command(after_help = "Each setting is also a variable (--data-dir is CORELOG_DATA_DIR) and a key of the TOML file \
    (data_dir).\nFlags beat variables, which beat the file.\n\
    With CORELOG_ROOT_PASSWORD and CORELOG_CLUSTER_SECRET, or their files, the node requires logins.")]
pub struct Serve {
    /// A TOML file of settings
    #[arg(long, value_name = "FILE", env = "CORELOG_CONFIG")]
    config: Option<PathBuf>,
    #[command(flatten)]
    settings: Settings,
    /// Give `root` the configured password, whatever it has now. Start without this flag the next time
    #[arg(long)]
    reset_root_password: bool,
    /// Print the settings that would be used, and exit
    #[arg(long)]
    check: bool,
    /// Die with the parent process, which has this id
    #[arg(long, hide = true, value_name = "PID")]
    parent: Option<i32>,
}

impl Serve {
    pub fn run(self) -> Result {
        let signals = Signals::catch()?;
        if let Some(parent) = self.parent {
            die_with(parent)?;
        }
        let from_file = self.config.as_deref().map(file::read).transpose().map_err(Failure::Usage)?;
        let from_variables = Settings::from_variables(|name| env::var_os(name)).map_err(Failure::Usage)?;
        let settings = self.settings.over(from_variables).over(from_file.unwrap_or_default());
        let allowance = Allowance::detect().context("cannot tell which cores this process may use")?;
        let room = Room { cpus: allowance.cpus.len(), cores: allowance.cores, memory: allowance.memory };
        let plan = Plan::new(settings, room).map_err(Failure::Usage)?;
        let _logging = logging::start(plan.log, plan.log_format);
        plan.protection.check_exposure(&plan.ports()).map_err(Failure::Usage)?;
        let (security, certificates) = plan.protection.load(self.reset_root_password).map_err(Failure::Usage)?;
        if self.check {
            return terminal::print(plan);
        }
        certificates::watch(certificates).context("cannot watch the certificates")?;
        descriptors::make_room();
        exit_on_panic();
        let outcome = shards::run(plan, security, &allowance.cpus, signals);
        supervisor::stopping();
        outcome
    }
}

fn die_with(parent: i32) -> Result {
    rustix::process::set_parent_process_death_signal(Some(Signal::KILL)).context("cannot follow the parent process")?;
    // The parent may have died before that call.
    if rustix::process::getppid() != Pid::from_raw(parent.max(0)) {
        return Err(Failure::Failed(format!("process {parent} is not the parent of this node, or has ended")));
    }
    Ok(())
}

/// A node that lacks a shard would look alive to its peers and serve only some of its partitions.
fn exit_on_panic() {
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        report(panic);
        process::exit(1);
    }));
}
