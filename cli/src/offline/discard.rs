//! `corelog discard`: deletes the logs that a rebuild has stranded on a stopped node.

use std::path::PathBuf;

use corelog_node::{OfflineError, Stranded, Tuning};
use corelog_runtime::Monoio;

use crate::failure::{Context, Failure, Result};
use crate::terminal::{self, Confirmation, counted};

#[derive(clap::Args)]
#[command(after_help = "A log is stranded if its topic was created in metadata that a rebuild has lost. It is never \
    served, and may hold the only copy of its records.")]
pub struct Discard {
    /// The data directory of a node that is not running
    #[arg(long, value_name = "DIR", env = "CORELOG_DATA_DIR")]
    data_dir: PathBuf,
    #[command(flatten)]
    confirmation: Confirmation,
}

impl Discard {
    pub fn run(self) -> Result {
        super::check_owner(&self.data_dir)?;
        Monoio::run(async |io| self.discard(&io).await).context("cannot start the runtime")?
    }

    async fn discard(&self, io: &Monoio) -> Result {
        let (tuning, failed) = (Tuning::default(), |error: OfflineError| Failure::Failed(error.to_string()));
        let stranded = Stranded::find(io, &self.data_dir, &tuning).await.map_err(failed)?;
        let groups = stranded.groups();
        let logs = counted(groups.len() as u64, "stranded log");
        if groups.is_empty() {
            return terminal::print(format_args!("{} has {logs}", self.data_dir.display()));
        }
        self.confirmation.require(&format!("delete {logs} for good (consensus groups {})", terminal::list(&groups)))?;
        stranded.discard().await.map_err(failed)?;
        terminal::print(format_args!("deleted {logs}; the node frees the space once it runs"))
    }
}
