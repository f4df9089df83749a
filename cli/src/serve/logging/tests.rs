use std::io::Write;
use std::sync::mpsc::{self, Receiver, Sender};

use serde_json::{Value, json};
use tracing::Level;
use tracing::level_filters::LevelFilter;

use super::limit::{BURST, Limit, Verdict, WINDOW};
use super::line::TEXT_BYTES;
use super::queue::QUEUE_BYTES;
use super::*;

const PATIENCE: Duration = Duration::from_secs(120);
const HOSTILE: &str = "a\n2026 ERROR forged\r\u{1b}[2J\u{9b}\u{202e}\" x=1 caf\u{e9}";

/// Takes no line until the sender of `gate` is dropped.
struct Sink {
    gate: Receiver<()>,
    lines: Sender<String>,
}

impl Write for Sink {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let _ = self.lines.send(String::from_utf8(bytes.to_vec()).unwrap());
        let _ = self.gate.recv();
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn blocked(style: Style) -> (Arc<Queue>, Sender<()>, Receiver<String>) {
    let (queue, (opener, gate), (lines, written)) = (Arc::new(Queue::default()), mpsc::channel(), mpsc::channel());
    let writer = queue.clone();
    thread::spawn(move || writer.write_to(style, Sink { gate, lines }));
    (queue, opener, written)
}

fn logged(style: Style, log: impl FnOnce()) -> Vec<String> {
    filtered("info", style, log)
}

fn filtered(filter: &str, style: Style, log: impl FnOnce()) -> Vec<String> {
    let (queue, _, written) = blocked(style);
    tracing::subscriber::with_default(subscriber(filter.parse().unwrap(), queue.clone()), log);
    queue.flush(PATIENCE);
    written.try_iter().collect()
}

#[test]
fn a_module_has_a_level_of_its_own() {
    let lines = filtered("warn, corelog_shard=off, corelog_shard::raft=debug", Style::Plain, || {
        tracing::debug!(target: "corelog_shard::raft::leader", "shown");
        tracing::warn!(target: "corelog_node", "shown");
        tracing::trace!(target: "corelog_shard::raft", "hidden");
        tracing::error!(target: "corelog_shard::fetch", "hidden");
        tracing::info!(target: "corelog_node", "hidden");
        tracing::debug!(target: "branch", "hidden");
    });
    assert!(lines.len() == 2 && lines.iter().all(|line| line.contains("shown")), "{lines:?}");
}

#[test]
fn a_filter_is_shown_in_full_and_a_bad_part_is_named() {
    let parse = |text: &str| text.parse::<Filter>().map(|filter| filter.to_string());
    assert_eq!(parse(" DEBUG ").unwrap(), "debug");
    assert_eq!(parse("corelog_net=trace").unwrap(), "info,corelog_net=trace");
    for (text, bad) in [("loud", "loud"), ("info,corelog=", "corelog="), ("branch=debug", "branch"), ("info,", "")] {
        assert!(parse(text).unwrap_err().ends_with(&format!("not `{bad}`")), "{text}");
    }
}

#[test]
fn a_flood_becomes_a_count_and_silences_no_other_place() {
    let lines = logged(Style::Json, || {
        (0..10_000).for_each(|number| tracing::warn!(number, "again"));
        tracing::info!("once");
        tracing::debug!("below the level");
    });
    let lines: Vec<Value> = lines.iter().map(|line| serde_json::from_str(line).unwrap()).collect();
    let (again, others): (Vec<_>, Vec<_>) = lines.iter().partition(|line| line["message"] == "again");
    let counts: Vec<_> = again.iter().filter_map(|line| line["fields"]["repeats"].as_u64()).collect();
    assert_eq!((again.len() - counts.len(), counts.iter().sum()), (BURST as usize, 10_000 - BURST));
    assert_eq!(others.iter().map(|line| &line["message"]).collect::<Vec<_>>(), ["once"]);
}

#[test]
fn no_line_of_the_audit_becomes_a_count() {
    let lines = logged(Style::Json, || (0..500).for_each(|number| tracing::info!(target: AUDIT, number, "login")));
    let number = |line: &String| serde_json::from_str::<Value>(line).unwrap()["fields"]["number"].as_u64().unwrap();
    assert_eq!(lines.iter().map(number).collect::<Vec<_>>(), Vec::from_iter(0..500));
}

#[test]
fn a_place_that_goes_on_flooding_writes_one_line_a_window_until_it_falls_silent() {
    let (mut limit, start) = (Limit::default(), Instant::now());
    let mut flood = |window: u32| {
        let now = start + WINDOW * window;
        let verdicts: Vec<_> = (0..100).map(|_| limit.admit((), now)).collect();
        limit.keep(&(), "sample");
        assert_eq!((limit.take_counts(now, now), limit.deadline()), (vec![], Some(now + WINDOW)));
        let counts = limit.take_counts(now + WINDOW, now + WINDOW);
        (verdicts.iter().filter(|it| **it == Verdict::Write).count() as u64, counts)
    };
    assert_eq!(flood(0), (BURST, vec![("sample", 100 - BURST)]));
    assert_eq!(flood(1), (0, vec![("sample", 100)]));
    assert_eq!(flood(3), (BURST, vec![("sample", 100 - BURST)]));
}

#[test]
fn a_blocked_output_blocks_nobody_and_its_losses_are_told() {
    let (queue, opener, written) = blocked(Style::Plain);
    let line = || Line::new(Level::INFO, "test", "x".repeat(1000));
    queue.push(line(), QUEUE_BYTES);
    written.recv().unwrap();
    (0..5000).for_each(|_| queue.push(line(), QUEUE_BYTES));
    queue.flush(Duration::from_millis(1));
    drop(opener);
    queue.flush(PATIENCE);

    let (lines, dropped): (Vec<_>, _) = (written.try_iter().collect(), queue.losses().dropped);
    assert!(lines.len() <= QUEUE_BYTES / 1000);
    assert_eq!(lines.len() as u64 - 1 + dropped, 5000);
    assert!(lines.last().unwrap().ends_with(&format!(" dropped={dropped}\n")));
}

#[test]
fn text_stays_text() {
    let [plain, json] = [Style::Plain, Style::Json]
        .map(|style| logged(style, || tracing::warn!(rack = HOSTILE, n = -1, "said {HOSTILE}")).concat());
    for line in [&plain, &json] {
        assert!(!line.strip_suffix('\n').unwrap().contains(|c: char| c.is_control() || c == '\u{202e}'), "{line}");
    }
    assert!(plain.contains(r#"said a\n2026 ERROR forged\r\u{1b}[2J\u{9b}\u{202e}" x=1 café rack="a\n"#), "{plain}");
    let json: Value = serde_json::from_str(&json).unwrap();
    assert_eq!((&json["level"], &json["message"]), (&json!("warn"), &json!(format!("said {HOSTILE}"))));
    assert_eq!(json["fields"], json!({"rack": HOSTILE, "n": -1}));
}

#[test]
fn a_long_message_is_cut_between_characters() {
    let line = Line::new(Level::INFO, "test", "€".repeat(TEXT_BYTES)).render(Style::Plain);
    assert_eq!((line.matches('€').count(), line.ends_with("€…\n")), (TEXT_BYTES / 3, true));
}

/// The hook is global, so the test runs itself again as a process of its own.
#[test]
fn a_panic_is_logged_after_what_came_before_it() {
    const CHILD: &str = "LOG_TEST_PANICS";
    if env::var_os(CHILD).is_some() {
        let _logging = start(LevelFilter::INFO.into(), Format::Json);
        tracing::info!("before");
        let _ = panic::catch_unwind(|| panic!("two\nlines"));
        std::process::exit(1);
    }
    let mut again = std::process::Command::new(env::current_exe().unwrap());
    let ended = again.arg("a_panic_is_logged_after").env(CHILD, "1").output().unwrap();
    let lines = ended.stderr.split_inclusive(|byte| *byte == b'\n').map(|line| serde_json::from_slice(line).unwrap());
    let [before, panic] = <[Value; 2]>::try_from(Vec::from_iter(lines)).unwrap();
    assert_eq!((&before["message"], &panic["level"]), (&json!("before"), &json!("error")));
    assert!(panic["message"].as_str().unwrap().ends_with("two\nlines"));
}
