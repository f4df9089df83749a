//! From the lines of standard input to records, on a thread of its own.

use std::io::{self, BufRead, Read};
use std::time::SystemTime;
use std::{mem, thread};

use bytes::Bytes;
use corelog_client::{Record, RecordHeader};
use corelog_protocol::limits;
use tokio::sync::mpsc;

use super::json;
use super::lines::Lines;
use crate::text_file;

/// Lines cross to the sending thread in runs of at most this many.
const RUN_LINES: usize = 1024;
const QUEUED_RUNS: usize = 4;
/// JSON spells a control character with six bytes.
const JSON_LINE_BYTES: usize = 6 * limits::BATCH_BYTES;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// How a line is read.
pub enum Format {
    Value,
    KeyAndValue { separator: String },
    Json,
}

/// A record as a line gives it, before the flags add to it.
#[derive(Debug, Default)]
pub struct InputRecord {
    pub key: Option<Bytes>,
    pub value: Option<Bytes>,
    pub headers: Vec<RecordHeader>,
    pub timestamp: Option<SystemTime>,
    pub partition: Option<u32>,
}

/// Why the input ends early.
#[derive(Debug, thiserror::Error)]
#[error("line {line}: {cause}")]
pub struct BadLine {
    pub line: u64,
    pub cause: String,
}

/// Records with their line numbers, or the line that ends the input.
pub type Run = Result<Vec<(u64, InputRecord)>, BadLine>;

/// Reads standard input until it ends or the receiver is dropped. Text is decoded by its byte-order mark.
pub fn read_stdin(format: Format, is_text: bool) -> mpsc::Receiver<Run> {
    let (sender, receiver) = mpsc::channel(QUEUED_RUNS);
    thread::spawn(move || {
        let (mut input, deliver) = (io::stdin().lock(), |run| sender.blocking_send(run).is_ok());
        // The decoder waits for four bytes, which would hold back a short first line. No mark starts with ASCII.
        if is_text && input.fill_buf().is_ok_and(|bytes| bytes.first().is_some_and(|first| !first.is_ascii())) {
            read(text_file::decode(input), &format, deliver);
        } else {
            read(input, &format, deliver);
        }
    });
    receiver
}

fn read(source: impl Read, format: &Format, mut deliver: impl FnMut(Run) -> bool) {
    let limit = if matches!(format, Format::Json) { JSON_LINE_BYTES } else { limits::BATCH_BYTES };
    let mut lines = Lines::new(source, limit);
    let (mut run, mut number) = (Vec::new(), 1);
    let cause = loop {
        let line = match lines.take() {
            Ok(line) => line,
            Err(error) => break error.to_string(),
        };
        // Nothing is held back while the next read blocks.
        if (line.is_none() || run.len() == RUN_LINES) && !run.is_empty() && !deliver(Ok(mem::take(&mut run))) {
            return;
        }
        let Some(line) = line else {
            match lines.fill() {
                Ok(true) => continue,
                Ok(false) => return,
                Err(error) => break error.to_string(),
            }
        };
        match format.parse(line) {
            Ok(record) => run.extend(record.map(|record| (number, record))),
            Err(cause) => break cause,
        }
        number += 1;
    };
    if deliver(Ok(run)) {
        deliver(Err(BadLine { line: number, cause }));
    }
}

impl Format {
    /// The record of a line. A blank line between JSON objects has none.
    fn parse(&self, line: Bytes) -> Result<Option<InputRecord>, String> {
        let (key, value) = match self {
            Self::Value => (None, line),
            Self::KeyAndValue { .. } if line.is_empty() => (None, line),
            Self::KeyAndValue { separator } => {
                let at = memchr::memmem::find(&line, separator.as_bytes())
                    .ok_or_else(|| format!("it has no {separator:?} to end its key; check --key-separator"))?;
                (Some(line.slice(..at)), line.slice(at + separator.len()..))
            }
            Self::Json => {
                let text = line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&line);
                return (!text.trim_ascii().is_empty()).then(|| json::read(text)).transpose();
            }
        };
        Ok(Some(InputRecord { key, value: Some(value), ..InputRecord::default() }))
    }
}

impl InputRecord {
    pub fn into_record(self) -> Record {
        let record = self.value.map_or_else(Record::null, Record::new);
        let record = self.key.into_iter().fold(record, Record::key);
        let record = self.timestamp.into_iter().fold(record, Record::timestamp);
        let record = self.partition.into_iter().fold(record, Record::partition);
        self.headers.into_iter().fold(record, |record, header| match header.value {
            Some(value) => record.header(header.key, value),
            None => record.null_header(header.key),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read_all(input: &str, format: &Format) -> (Vec<(u64, InputRecord)>, Option<BadLine>) {
        let (mut records, mut bad) = (Vec::new(), None);
        read(input.as_bytes(), format, |run| {
            match run {
                Ok(run) => records.extend(run),
                Err(line) => bad = Some(line),
            }
            true
        });
        (records, bad)
    }

    #[test]
    fn the_key_ends_at_the_first_separator_and_a_line_without_one_ends_the_input() {
        let (records, bad) = read_all("a::b::c\nplain\nd::e\n", &Format::KeyAndValue { separator: "::".to_owned() });

        let [(1, record)] = &records[..] else { panic!("{records:?}") };
        assert_eq!((record.key.as_deref(), record.value.as_deref()), (Some(&b"a"[..]), Some(&b"b::c"[..])));
        assert!(bad.unwrap().to_string().starts_with("line 2: it has no \"::\""));
    }

    #[test]
    fn json_saved_on_windows_keeps_its_line_numbers() {
        let (records, bad) = read_all("\u{feff}{\"value\":\"a\"}\r\n\r\n{\"value\":\"b\"}", &Format::Json);

        assert_eq!(records.iter().map(|(line, _)| *line).collect::<Vec<_>>(), [1, 3]);
        assert!(bad.is_none());
    }

    #[test]
    fn a_long_input_loses_no_line_between_runs() {
        let (records, _) = read_all(&"x\n".repeat(3 * RUN_LINES + 1), &Format::Value);
        assert!(records.iter().map(|(line, _)| *line).eq(1..=3 * RUN_LINES as u64 + 1));
    }
}
