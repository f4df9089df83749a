//! Reports as one HTML file each, which needs no network and runs no script.

mod charts;

use crate::suite::Outcome;
use crate::text::number;
use crate::{Attributed, Report, SuiteReport};

impl Attributed<'_, Report> {
    /// A page with throughput over time and the percentiles of latency.
    pub fn html(&self) -> String {
        let report = self.result;
        let title = report.command.split(" --").next().unwrap_or_default();
        let rates = [(number(report.records_per_s), "records/s"), (number(report.mib_per_s), "MiB/s")];
        let mut tiles: Vec<_> = rates.into_iter().map(|(value, name)| tile(&value, name, false)).collect();
        tiles.extend(report.latency_us.millis().map(|(name, ms)| tile(&format!("{} ms", number(ms)), name, false)));
        tiles.push(tile(&number(report.errors as f64), "errors", report.errors > 0));
        let heading: String = self.provenance.to_string().lines().map(paragraph).collect();
        page(
            title,
            &format!("{heading}{}<div class=\"tiles\">{}</div>{}", facts(report), tiles.concat(), details(report)),
        )
    }
}

impl SuiteReport {
    /// A page with every figure, its target, and the charts of every run.
    pub fn html(&self) -> String {
        let [met, missed, failed] = self.score();
        let tiles = [
            tile(&met.to_string(), "targets met", false),
            tile(&missed.to_string(), "targets missed", missed > 0),
            tile(&failed.to_string(), "workloads failed", failed > 0),
            tile(&format!("{:.0} s", self.seconds), "in all", false),
        ];
        let mut body = self.heading().map(|line| paragraph(&line)).concat();
        body += &format!("<div class=\"tiles\">{}</div>", tiles.concat());
        body.extend(self.failures().iter().map(|failure| alert(failure)));
        if !self.bars().is_empty() {
            body += &format!("<section>{}</section>", self.plot());
        }
        body.extend(self.workloads.iter().map(workload));
        page("corelog bench suite", &body)
    }

    /// An SVG image of each throughput beside what the disk allowed.
    pub fn plot(&self) -> String {
        charts::against_disk(&self.bars())
    }

    fn bars(&self) -> Vec<charts::Bar> {
        let runs = self.workloads.iter().flat_map(|outcome| outcome.runs.iter().map(move |run| (outcome, run)));
        let bars = runs.filter_map(|(outcome, run)| {
            let label = format!("{}: {}", outcome.title(), run.label);
            Some(charts::Bar { label, value: run.report.mib_per_s, limit: run.limit_mib_per_s? })
        });
        bars.collect()
    }
}

fn page(title: &str, body: &str) -> String {
    let (title, style) = (escape(title), include_str!("style.css"));
    format!(
        "<!doctype html>\n<html lang=\"en\"><head><meta charset=\"utf-8\">\n\
         <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
         <meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">\n\
         <title>{title}</title><style>\n{style}</style></head>\n<body><main><h1>{title}</h1>\n{body}</main></body></html>\n"
    )
}

fn workload(outcome: &Outcome) -> String {
    let mut body = String::from("<table class=\"figures\">");
    for figure in &outcome.figures {
        let [name, value, target] = [&figure.name, &figure.value_text(), &figure.target_text()].map(|it| escape(it));
        let verdict = figure.verdict();
        body +=
            &format!("<tr><td>{name}</td><td>{value}</td><td>{target}</td><td class=\"{verdict}\">{verdict}</td></tr>");
    }
    body += "</table>";
    body.extend(outcome.error.as_deref().map(alert));
    for run in &outcome.runs {
        let (label, facts, details) = (escape(&run.label), facts(&run.report), details(&run.report));
        body += &format!("<details><summary>Charts: {label}</summary>{facts}{details}</details>");
    }
    section(&outcome.title(), &format!("{}; {}", outcome.about, outcome.disk_text()), &body)
}

fn facts(report: &Report) -> String {
    let [records, verified, seconds] = [report.records as f64, report.verified as f64, report.seconds].map(number);
    let flags: Vec<_> = report.command.split(" --").map(escape).collect();
    format!(
        "<p><code><span>{}</span></code></p><p>{records} records, of which {verified} were read and verified. \
         Rates and latencies cover {seconds} s.</p>",
        flags.join("</span> <span>--")
    )
}

/// A run's errors and charts.
fn details(report: &Report) -> String {
    let mut body: String = report.shortfall().as_deref().map(alert).unwrap_or_default();
    if let Some(first) = &report.first_error {
        body += &alert(&format!("Errors: {}. The first: {first}", report.kinds()));
    }
    let warm_up = if report.warm_up_seconds > 0.0 { " The shaded warm-up is left out of the figures." } else { "" };
    let about = format!("Payload only; the dashed line is the mean.{warm_up}");
    body += &section("Throughput over time", &about, &charts::throughput(report));
    let percentiles = section("Latency by percentile", "Of a batch, after the warm-up.", &charts::percentiles(report));
    let slowest = section("Latency over time", "The slowest batch of each moment.", &charts::slowest(report));
    body + &format!("<div class=\"pair\">{percentiles}{slowest}</div>")
}

fn section(title: &str, about: &str, body: &str) -> String {
    format!("<section><h2>{}</h2><p>{}</p>{body}</section>\n", escape(title), escape(about))
}

fn tile(value: &str, name: &str, bad: bool) -> String {
    format!("<div class=\"tile{}\"><b>{}</b>{}</div>", if bad { " bad" } else { "" }, escape(value), escape(name))
}

fn paragraph(text: &str) -> String {
    format!("<p>{}</p>", escape(text))
}

fn alert(text: &str) -> String {
    format!("<div class=\"alert\">{}</div>", escape(text))
}

fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;").replace('\'', "&#39;")
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, Instant};

    use crate::stats::Stats;

    #[test]
    fn a_run_in_which_nothing_arrived_has_a_page_and_its_text_stays_text() {
        let mut stats = Stats::new(Instant::now(), Duration::ZERO, Duration::from_secs(1));
        stats.fail("<i>", 1, "<script>alert('&')</script>");
        let report = crate::Report { command: "<u> --topic <u>".to_owned(), ..stats.report(Instant::now()) };

        let page = crate::Provenance::local().attribute(&report).html();

        assert_eq!(page.matches("<svg").count(), 3);
        assert!(page.contains("&lt;script&gt;alert(&#39;&amp;&#39;)"));
        assert!(["<script", "<i>", "<u>"].iter().all(|tag| !page.contains(tag)));
    }
}
