//! The results of the suite.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::SuiteOptions;
use super::machine::{DiskLimit, Machine};
use super::workloads::Workload;
use crate::Report;
use crate::figure::Figure;
use crate::text::{number, printable, table};

/// The version of the JSON. Fields may be added without a new one.
pub(crate) const FORMAT: u32 = 1;

/// What the suite measured.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SuiteReport {
    format: u32,
    version: String,
    #[serde(default)]
    date: String,
    /// Whether the binary was built without optimisation.
    debug_build: bool,
    machine: Machine,
    runtime: Option<String>,
    quick: bool,
    run_seconds: f64,
    pub(crate) seconds: f64,
    pub(crate) interrupted: bool,
    pub(crate) workloads: Vec<Outcome>,
}

/// One workload on one size of cluster.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Outcome {
    pub name: String,
    pub about: String,
    pub nodes: u32,
    pub seconds: f64,
    pub disk: Option<DiskLimit>,
    pub figures: Vec<Figure>,
    /// Why it did not get to its end.
    pub error: Option<String>,
    pub runs: Vec<Run>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Run {
    pub label: String,
    /// What the disk allowed, for a run that nothing else should hold back.
    pub limit_mib_per_s: Option<f64>,
    pub report: Report,
}

impl SuiteReport {
    pub(super) fn new(options: &SuiteOptions, machine: Machine) -> Self {
        Self {
            format: FORMAT,
            version: env!("CARGO_PKG_VERSION").to_owned(),
            date: crate::provenance::now(),
            debug_build: cfg!(debug_assertions),
            machine,
            runtime: options.runtime.clone(),
            quick: options.quick,
            run_seconds: options.duration().as_secs_f64(),
            seconds: 0.0,
            interrupted: false,
            workloads: Vec::new(),
        }
    }

    /// Why the results are not whole: each workload that failed, and an interruption. A missed target is no failure.
    pub fn failures(&self) -> Vec<String> {
        let failed = self.workloads.iter().filter(|outcome| outcome.error.is_some());
        let interrupted = self.interrupted.then(|| "interrupted before the suite ended".to_owned());
        failed.map(|outcome| format!("{} failed", outcome.title())).chain(interrupted).collect()
    }

    /// The lines above the results.
    pub(crate) fn heading(&self) -> [String; 2] {
        let cluster = "cluster: new nodes on this machine for each workload, as many as its title says";
        [format!("Corelog {}; {}; {}", self.version, self.date, self.settings()), cluster.to_owned()]
    }

    pub(crate) fn settings(&self) -> String {
        let parts = [
            Some(self.machine.to_string()),
            Some(format!("runs of {} s", number(self.run_seconds))),
            self.runtime.as_ref().map(|runtime| format!("runtime {runtime}")),
            self.quick.then(|| "quick sizes, for which the targets are not meant".to_owned()),
            self.debug_build.then(|| "a debug build, whose figures mean nothing".to_owned()),
        ];
        parts.into_iter().flatten().collect::<Vec<_>>().join("; ")
    }

    /// The targets that were met and missed, and the workloads that failed.
    pub(crate) fn score(&self) -> [usize; 3] {
        let figures = || self.workloads.iter().flat_map(|outcome| &outcome.figures);
        let [met, missed] = [true, false].map(|met| figures().filter(|figure| figure.met == Some(met)).count());
        [met, missed, self.workloads.iter().filter(|outcome| outcome.error.is_some()).count()]
    }
}

impl Outcome {
    pub(super) fn new(workload: &Workload, nodes: u32) -> Self {
        let (name, about) = (workload.name.to_owned(), workload.about.to_owned());
        Self { name, about, nodes, seconds: 0.0, disk: None, figures: Vec::new(), error: None, runs: Vec::new() }
    }

    pub fn title(&self) -> String {
        format!("{}, {} node{}", self.name, self.nodes, if self.nodes == 1 { "" } else { "s" })
    }

    pub fn disk_text(&self) -> String {
        let text = |disk: DiskLimit| format!("disk: {} MiB/s, {} µs for 4 KiB", number(disk.mib_per_s), disk.write_us);
        self.disk.map_or_else(|| "disk: not measured".to_owned(), text)
    }

    pub(super) fn table(&self) -> String {
        // The same least widths in every table line the columns up.
        let row = |it: &Figure| {
            let (name, value, target) = (&it.name, it.value_text(), it.target_text());
            [format!("  {name:<58}"), format!("{value:>19}"), format!("{target:<12}"), it.verdict().to_owned()]
        };
        let figures = (!self.figures.is_empty()).then(|| table(self.figures.iter().map(row), &[1]));
        let error = self.error.as_ref().map(|error| format!("  FAILED: {}", printable(error)));
        figures.into_iter().chain(error).collect::<Vec<_>>().join("\n")
    }
}

impl fmt::Display for SuiteReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.heading().iter().try_for_each(|line| writeln!(f, "{}", printable(line)))?;
        for outcome in &self.workloads {
            writeln!(f, "\n{} ({})\n{}", outcome.title(), outcome.disk_text(), outcome.table())?;
        }
        let [met, missed, failed] = self.score();
        write!(f, "\ntargets met: {met}; missed: {missed}; workloads failed: {failed}; {:.0} s in all", self.seconds)
    }
}
