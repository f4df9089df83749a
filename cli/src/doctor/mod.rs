//! `corelog doctor`: whether this machine can run a node well, and what to change.

mod facts;
mod gather;
mod judge;

use std::path::PathBuf;

use corelog_runtime::Allowance;
use serde_json::json;

use self::judge::{Finding, Status};
use crate::failure::{Context, Failure, Result};
use crate::terminal;

#[derive(clap::Args)]
#[command(after_help = "Run it as the node's user, with the node's limits. It changes nothing, and exits with 1 only \
    for what would stop a node or lose acknowledged records.")]
pub struct Doctor {
    /// The node's data directory. It need not exist, and a node may be running in it
    #[arg(long, value_name = "DIR", env = "CORELOG_DATA_DIR", default_value = "./corelog-data")]
    data_dir: PathBuf,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Doctor {
    pub fn run(self) -> Result {
        let allowance = Allowance::detect().context("cannot tell which cores this process may use")?;
        let machine = gather::machine(allowance);
        let mut findings = judge::machine(&machine);
        findings.extend(judge::disk(&self.data_dir, &gather::disk(&self.data_dir), machine.cores));

        let failed = findings.iter().filter(|finding| finding.status == Status::Fail).map(|finding| finding.check);
        let failed: Vec<_> = failed.collect();
        let printed = match self.json {
            true => terminal::print(json!({ "fit": failed.is_empty(), "checks": findings })),
            false => terminal::print(text(&findings)),
        };
        if !failed.is_empty() {
            return Err(Failure::Failed(format!(
                "a node would fail or lose records here; failed: {}",
                failed.join(", ")
            )));
        }
        printed
    }
}

fn text(findings: &[Finding]) -> String {
    let rows = findings.iter().map(|it| [it.check.to_owned(), it.status.to_string(), it.found.clone()]);
    let table = terminal::table(["CHECK", "STATUS", "FOUND"], rows);
    let remedies: Vec<_> = findings.iter().filter_map(|it| Some([it.check.to_owned(), it.remedy.clone()?])).collect();
    if remedies.is_empty() {
        return format!("{table}\n\nNothing to change.");
    }
    format!("{table}\n\n{}", terminal::table(["CHECK", "WHAT TO CHANGE"], remedies))
}
