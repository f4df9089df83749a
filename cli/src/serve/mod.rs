//! `corelog serve`: one node, with a thread for each shard.

mod certificates;
mod descriptors;
mod file;
mod logging;
mod protection;
mod resolved;
mod settings;
mod shards;
mod supervisor;
mod usage;

use std::path::PathBuf;
use std::time::SystemTime;
use std::{env, panic, process};

use corelog_node::Config;
use corelog_runtime::Allowance;
use rustix::process::{Pid, Signal};
use tracing::level_filters::LevelFilter;

pub use self::resolved::DEFAULT_PORT;
use self::resolved::{Resolved, Resources};
pub use self::settings::Settings;
use crate::failure::{Context, Failure, Result};
use crate::signals::Signals;
use crate::{terminal, values};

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
    /// Print the settings that would be used and any warnings about them, and exit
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
        let from_file = self.config.as_deref().map(file::read).transpose().map_err(wrong_setting)?;
        let mut from_variables = Settings::from_variables(|name| env::var_os(name)).map_err(wrong_setting)?;
        let shared_with_clients = certificates::take_variables(&mut from_variables);
        let settings = self.settings.over(from_variables).over(from_file.unwrap_or_default());
        let settings = certificates::complete(settings, shared_with_clients);
        let allowance = Allowance::detect().context("cannot tell which cores this process may use")?;
        let open_files = descriptors::raise_limit();
        let resources =
            Resources { cpus: allowance.cpus.len(), cores: allowance.cores, memory: allowance.memory, open_files };
        let resolved = Resolved::new(settings, resources).map_err(wrong_setting)?;
        resolved.runtime.check().map_err(Failure::Usage)?;
        // The warnings are what a check is run for.
        let filter = if self.check { LevelFilter::WARN.into() } else { resolved.log.clone() };
        let _logging = logging::start(filter, resolved.log_format);
        resolved.protection.check_exposure(&resolved.ports()).map_err(Failure::Usage)?;
        let (security, certificates) = resolved.protection.load(self.reset_root_password).map_err(Failure::Usage)?;
        let config = Config { security, ..resolved.config.clone() };
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        config.certificate_findings(now).iter().for_each(|finding| tracing::warn!("{finding}"));
        if self.check {
            return terminal::print(resolved);
        }
        certificates::watch(certificates).context("cannot watch the certificates")?;
        descriptors::make_room();
        exit_on_panic();
        let outcome = shards::run(resolved, config, &allowance.cpus, signals);
        supervisor::stopping();
        outcome
    }
}

/// A name that cannot be looked up now may be known in a moment, so that must not keep a service down.
fn wrong_setting(error: String) -> Failure {
    if error.contains(values::LOOKUP_FAILED) { Failure::Failed(error) } else { Failure::Usage(error) }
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
