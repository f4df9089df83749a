//! Live progress on standard error: one moving line on a terminal, and a line now and then anywhere else.

use std::fmt::Display;
use std::io::{self, Write};
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::report::MIB;
use crate::stats::Gauge;
use crate::text::number;

const TERMINAL_STEP: Duration = Duration::from_millis(500);
const LOG_STEP: Duration = Duration::from_secs(2);

/// Writes a line to standard error. A benchmark goes on if nobody reads it.
pub(crate) fn note(line: impl Display) {
    let _ = writeln!(io::stderr(), "{line}");
}

/// Shows `gauge` while `work` runs. Without `log`, only a terminal is told.
pub(crate) async fn showing<T>(doing: &str, gauge: &Gauge, log: bool, work: impl Future<Output = T>) -> T {
    let style = ProgressStyle::with_template("{spinner} {wide_msg}").expect("the template is valid");
    let bar = ProgressBar::new_spinner().with_style(style).with_finish(ProgressFinish::AndClear);
    let show = async {
        let began = Instant::now();
        let mut before = (began, 0.0, 0.0);
        loop {
            tokio::time::sleep(if bar.is_hidden() { LOG_STEP } else { TERMINAL_STEP }).await;
            let [records, bytes, errors] =
                [&gauge.records, &gauge.bytes, &gauge.errors].map(|count| count.load(Ordering::Relaxed) as f64);
            let (then, records_then, bytes_then) = std::mem::replace(&mut before, (Instant::now(), records, bytes));
            let rate = |amount: f64| number(amount / then.elapsed().as_secs_f64());
            let (rate, mib) = (rate(records - records_then), rate((bytes - bytes_then) / MIB));
            let (seconds, records, errors) = (began.elapsed().as_secs(), number(records), number(errors));
            let line =
                format!("{doing}, {seconds} s: {rate} records/s, {mib} MiB/s; {records} records, {errors} errors");
            if !bar.is_hidden() {
                bar.set_message(line);
                bar.tick();
            } else if log {
                note(line);
            }
        }
    };
    tokio::select! {
        biased;
        outcome = work => outcome,
        never = show => never,
    }
}
