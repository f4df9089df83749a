//! `corelog inspect`: verifies a stopped node's data directory.

mod output;

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use corelog_node::{IdentityReport, inspect_identity};
use corelog_runtime::{Io, Monoio};
use corelog_store::Report;

use crate::failure::{Context, Failure, Result};
use crate::terminal;

#[derive(clap::Args)]
#[command(after_help = "It exits 1 if it finds damage. A write that a crash cut short is not damage.")]
pub struct Inspect {
    /// The data directory of a node that is not running
    dir: PathBuf,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

/// All that was found in a data directory.
struct Inspection {
    identity: Option<IdentityReport>,
    stores: Vec<(u16, Report)>,
    findings: Vec<Finding>,
}

struct Finding {
    /// Relative to the data directory.
    path: String,
    position: Option<u64>,
    problem: String,
    damage: bool,
}

impl Inspect {
    pub fn run(self) -> Result {
        let found = Monoio::run(async |io| inspect(io, &self.dir).await).context("cannot start the runtime")??;
        let printed = if self.json { terminal::print(found.json()) } else { terminal::print(found.text()) };
        match found.findings.iter().filter(|finding| finding.damage).count() {
            0 => printed,
            count => Err(Failure::Failed(format!(
                "{} is damaged in {}; start the node, and it repairs what it has another copy of, or says what to do",
                self.dir.display(),
                terminal::counted(count as u64, "place")
            ))),
        }
    }
}

async fn inspect(io: Monoio, dir: &Path) -> Result<Inspection> {
    let name = dir.display();
    // Held to the end, so that no node starts and changes the files meanwhile.
    let _lock = io.lock(dir).map_err(|error| match error.kind() {
        ErrorKind::WouldBlock => Failure::Failed(format!("another process is using {name}; stop that node first")),
        _ => Failure::Failed(format!("cannot open {name}: {error}; name a node's data directory")),
    })?;
    let names = io.list(dir).await.context(format_args!("cannot list {name}"))?;
    let mut shards: BTreeSet<u16> = names.iter().filter_map(|it| it.strip_prefix("shard-")?.parse().ok()).collect();

    let (identity, fault) = match inspect_identity(&io, dir).await {
        Ok(None) if shards.is_empty() => {
            return Err(Failure::Failed(format!(
                "{name} has no identity file and no shards; name a node's --data-dir"
            )));
        }
        Ok(None) => (None, Some("the file is missing".to_owned())),
        Ok(Some(it)) => (Some(it), it.bad_copy.then(|| "a copy is damaged; the next start mends it".to_owned())),
        Err(error) => (None, Some(error.to_string())),
    };
    let findings = Vec::from_iter(fault.map(|problem| Finding::of_whole("identity".to_owned(), problem)));
    // A node makes all its stores before it has a cluster. Until then, a missing one is no loss.
    shards.extend(0..identity.filter(|it| it.cluster.is_some()).map_or(0, |it| it.shards));

    let mut found = Inspection { identity, stores: Vec::new(), findings };
    for shard in shards {
        let folder = format!("shard-{shard}");
        let report = corelog_store::inspect(io.clone(), &dir.join(&folder)).await;
        found.findings.extend(findings_of(&folder, &report));
        found.stores.push((shard, report));
    }
    Ok(found)
}

fn findings_of(folder: &str, report: &Report) -> Vec<Finding> {
    let failure = report.failure.as_ref().map(ToString::to_string);
    let whole = failure.or_else(|| report.files.is_empty().then(|| "the store has no files".to_owned()));
    let places = report.findings.iter().map(|finding| Finding {
        path: format!("{folder}/{}", finding.file),
        position: Some(finding.position),
        problem: finding.problem.to_string(),
        damage: finding.problem.is_damage(),
    });
    whole.map(|problem| Finding::of_whole(folder.to_owned(), problem)).into_iter().chain(places).collect()
}

impl Finding {
    fn of_whole(path: String, problem: String) -> Self {
        Self { path, position: None, problem, damage: true }
    }
}
