//! Two saved results, side by side.

use std::fmt;
use std::io::Read;
use std::path::Path;

use serde::Serialize;
use serde_json::Value;

use crate::figure::{Better, Figure};
use crate::suite::FORMAT;
use crate::text::{printable, table};
use crate::{Error, Report, Result, SuiteReport};

const LARGEST_FILE: u64 = 64 << 20;
/// A smaller change, in percent, gets no verdict: two runs of one build differ that much.
const NOISE: f64 = 5.0;

/// The figures of two runs, or of two suites.
#[derive(Clone, Debug, Serialize)]
pub struct Comparison {
    a: String,
    b: String,
    rows: Vec<Row>,
    warnings: Vec<String>,
}

#[derive(Clone, Debug, Serialize)]
struct Row {
    workload: String,
    name: String,
    a: Option<Figure>,
    b: Option<Figure>,
    change_percent: Option<f64>,
    /// How B stands to A.
    verdict: Option<&'static str>,
}

struct Saved {
    kind: &'static str,
    /// What must be equal for a fair comparison.
    settings: String,
    figures: Vec<(String, Figure)>,
    warnings: Vec<String>,
}

/// Compares two files that `--json` has written.
pub fn compare(a: &Path, b: &Path) -> Result<Comparison> {
    let (first, second) = (read(a)?, read(b)?);
    let (a, b) = (a.display().to_string(), b.display().to_string());
    if first.kind != second.kind {
        return Err(Error::Options(format!("{a} holds {} and {b} {}; name two of a kind", first.kind, second.kind)));
    }
    let mut warnings = Vec::new();
    if first.settings != second.settings {
        warnings.push("the settings differ".to_owned());
        warnings.extend([format!("A: {}", first.settings), format!("B: {}", second.settings)]);
    }
    for (side, saved) in [("A", &first), ("B", &second)] {
        warnings.extend(saved.warnings.iter().map(|warning| format!("{side}: {warning}")));
    }
    let (mut rows, mut others) = (Vec::new(), second.figures);
    for (workload, figure) in first.figures {
        let twin = others
            .iter()
            .position(|(it, other)| (it, &other.name, &other.unit) == (&workload, &figure.name, &figure.unit));
        rows.push(Row::new(workload, figure.name.clone(), Some(figure), twin.map(|at| others.remove(at).1)));
    }
    rows.extend(others.into_iter().map(|(workload, it)| Row::new(workload, it.name.clone(), None, Some(it))));
    Ok(Comparison { a, b, rows, warnings })
}

impl Row {
    fn new(workload: String, name: String, a: Option<Figure>, b: Option<Figure>) -> Self {
        let [before, after] = [&a, &b].map(|figure| figure.as_ref().and_then(|figure| figure.value));
        let change = before.zip(after).map(|(a, b)| if a == b { 0.0 } else { (b - a) / a.abs() * 100.0 });
        let better = a.as_ref().map(|figure| figure.better).filter(|better| *better != Better::Neither);
        let judge = |(change, better)| if (change > 0.0) == (better == Better::Higher) { "better" } else { "worse" };
        let verdict = change.filter(|change| change.abs() >= NOISE).zip(better).map(judge);
        Self { workload, name, a, b, change_percent: change.filter(|change| change.is_finite()), verdict }
    }
}

fn read(path: &Path) -> Result<Saved> {
    let mut bytes = Vec::new();
    let reading = crate::text::open(path).and_then(|file| file.take(LARGEST_FILE + 1).read_to_end(&mut bytes));
    reading.map_err(Error::doing(format_args!("read {}", path.display())))?;
    parse(&bytes).map_err(|fault| Error::NotAResult { path: path.to_owned(), fault: printable(&fault) })
}

fn parse(bytes: &[u8]) -> Result<Saved, String> {
    if bytes.len() as u64 > LARGEST_FILE {
        return Err("it is larger than 64 MiB, which no result is".to_owned());
    }
    let text = str::from_utf8(bytes).map_err(|_| "it is not UTF-8 text")?;
    if text.trim().is_empty() {
        return Err("it is empty".to_owned());
    }
    let json: Value = serde_json::from_str(text).map_err(|error| format!("it is not one JSON value ({error})"))?;
    let misfit = |error| format!("it is not a result ({error})");
    if !json.is_object() {
        Err("it is not a JSON object".to_owned())
    } else if json.get("workloads").is_none() {
        serde_json::from_str(text).map(of_run).map_err(misfit)
    } else if json["format"] == FORMAT {
        serde_json::from_str(text).map(of_suite).map_err(misfit)
    } else {
        Err(format!("its format is {}, and this release reads format {FORMAT}", json["format"]))
    }
}

fn of_run(report: Report) -> Saved {
    let mut figures = vec![
        Figure::higher("rate", report.records_per_s, "records/s"),
        Figure::higher("throughput", report.mib_per_s, "MiB/s"),
    ];
    figures.extend(report.latency_us.millis().map(|(name, millis)| Figure::lower(name, millis, "ms")));
    figures.extend([
        Figure::fact("records", report.records as f64, ""),
        Figure::lower("errors", report.errors as f64, ""),
    ]);
    Saved {
        kind: "a single run",
        figures: figures.into_iter().map(|figure| (String::new(), figure)).collect(),
        warnings: report.shortfall().into_iter().collect(),
        settings: report.command,
    }
}

fn of_suite(suite: SuiteReport) -> Saved {
    let (settings, warnings, mut figures) = (suite.settings(), suite.failures(), Vec::new());
    for outcome in suite.workloads {
        let title = outcome.title();
        figures.extend(outcome.figures.into_iter().map(|figure| (title.clone(), figure)));
    }
    Saved { kind: "a suite", settings, figures, warnings }
}

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "A: {}\nB: {}", printable(&self.a), printable(&self.b))?;
        for rows in self.rows.chunk_by(|a, b| a.workload == b.workload) {
            let line = |row: &Row| {
                let [a, b] = [&row.a, &row.b].map(|it| it.as_ref().map_or_else(|| "-".to_owned(), Figure::value_text));
                let change = row.change_percent.map(|change| format!("{change:+.1}%")).unwrap_or_default();
                [format!("  {}", row.name), a, b, change, row.verdict.unwrap_or_default().to_owned()]
            };
            let header = [&rows[0].workload, "A", "B", "CHANGE", ""].map(str::to_owned);
            write!(f, "\n{}\n", table([header].into_iter().chain(rows.iter().map(line)), &[1, 2, 3]))?;
        }
        write!(f, "\nA change of less than {NOISE}% gets no verdict.")?;
        self.warnings.iter().try_for_each(|warning| write!(f, "\nnote: {}", printable(warning)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_is_judged_by_its_direction_unless_it_is_small() {
        let verdict = |better, a, b| {
            let [a, b] = [a, b].map(|value| Some(Figure::new("", value, "", better)));
            Row::new(String::new(), String::new(), a, b).verdict
        };
        assert_eq!(verdict(Better::Higher, 100.0, 110.0), Some("better"));
        assert_eq!(verdict(Better::Lower, 100.0, 110.0), Some("worse"));
        assert_eq!(verdict(Better::Lower, 0.0, 1.0), Some("worse"));
        assert_eq!(verdict(Better::Lower, 100.0, 104.0), None);
        assert_eq!(verdict(Better::Neither, 1.0, 9.0), None);
    }

    #[test]
    fn a_file_that_is_no_result_is_refused_with_the_cause() {
        for (bytes, cause) in [
            (&b" \n"[..], "empty"),
            (b"\xff{", "not UTF-8"),
            (b"{}\n{}", "not one JSON value"),
            (b"[1]", "not a JSON object"),
            (br#"{"records": 1}"#, "missing field `errors`"),
            (br#"{"format": 2, "workloads": []}"#, "its format is 2"),
        ] {
            let fault = parse(bytes).err().unwrap();
            assert!(fault.contains(cause), "{fault}");
        }
    }
}
