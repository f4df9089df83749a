//! `corelog produce`.

use std::io::{self, BufWriter, Stdout, Write};

use bytes::Bytes;
use corelog_client::{Ack, Compression, Delivery, Producer, ProducerOptions, RecordHeader};
use futures_util::FutureExt;
use serde_json::json;
use tokio::sync::{Notify, mpsc};

use super::input::{self, BadLine, Format, InputRecord};
use super::outcomes::{Outcome, Outcomes};
use crate::connection::Connection;
use crate::failure::{Failure, Result};
use crate::signals::Interrupt;
use crate::{terminal, values};

/// The runs of lines that may await their acknowledgements.
const UNANSWERED_RUNS: usize = 256;

#[derive(clap::Args)]
pub struct Produce {
    /// The topic, as `topic` or `stream/topic`
    #[arg(value_parser = values::name)]
    topic: String,
    /// Send every record to this partition [default: by key, or spread over all]
    #[arg(long, value_name = "N")]
    partition: Option<u32>,
    /// Take what comes before the first SEP of each line as its key
    #[arg(long, value_name = "SEP", allow_hyphen_values = true, value_parser = values::separator)]
    key_separator: Option<String>,
    /// Add a header to every record; repeat it for several
    #[arg(long = "header", value_name = "K=V", value_parser = values::header)]
    headers: Vec<(String, String)>,
    /// How batches are compressed
    #[arg(long, default_value = "none", value_parser = corelog_bench::codecs())]
    compression: Compression,
    /// Whether a line is a value, or an object as `consume --json` prints it
    #[arg(long, value_enum, default_value = "lines")]
    input: Input,
    /// Ignore the `partition` field of JSON input
    #[arg(long, conflicts_with = "partition")]
    repartition: bool,
    /// Store the whole input as one batch, and only if its first record gets this offset
    #[arg(long, value_name = "N", requires = "partition")]
    if_offset: Option<u64>,
    /// Print `LINE PARTITION OFFSET` as each record is acknowledged
    #[arg(long)]
    print_acks: bool,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Input {
    /// Lines of text or of any bytes. A byte-order mark at the start is dropped, and UTF-16 with one becomes UTF-8
    Lines,
    /// Lines whose bytes are kept even if they start like a byte-order mark
    Bytes,
    /// One object a line
    Json,
}

type Sent = Vec<(u64, Delivery)>;

impl Produce {
    pub async fn run(self) -> Result {
        let format = self.format()?;
        let producer = self.producer().await?;
        if let Some(at) = self.partition.zip(self.if_offset) {
            return self.send_at(at, &producer, format).await;
        }
        let (interrupt, failed) = (Interrupt::catch()?, Notify::new());
        let (sent, unanswered) = mpsc::channel(UNANSWERED_RUNS);
        let sending = async {
            let mut run = Sent::new();
            let ended = tokio::select! {
                biased;
                () = failed.notified() => None,
                () = interrupt.wait() => Some("interrupted before the end of the input".to_owned()),
                ended = self.send_all(&producer, format, &mut run, &sent) => ended.err().map(|bad| bad.to_string()),
            };
            // These were sent before the end came, so their outcomes count.
            let _ = sent.send(run).await;
            drop(sent);
            ended
        };
        let mut answers = Answers::new(&self, &failed);
        let (ended, ()) = tokio::join!(sending, answers.collect(unanswered));
        self.report(answers, ended)
    }

    /// Sends the input as one conditional batch.
    async fn send_at(&self, (partition, offset): (u32, u64), producer: &Producer, format: Format) -> Result {
        let (mut batch, mut lines, headers) = (producer.batch(0), Vec::new(), self.headers());
        let mut input = input::read_stdin(format, !matches!(self.input, Input::Bytes));
        let unsent = |bad: BadLine| Failure::Failed(format!("{bad}\n  no line is stored"));
        while let Some(records) = input.recv().await {
            for (line, mut record) in records.map_err(unsent)? {
                record.headers.extend_from_slice(&headers);
                batch
                    .push_record(&record.into_record())
                    .map_err(|it| unsent(BadLine { line, cause: it.to_string() }))?;
                lines.push(line);
            }
        }
        let ack = batch.send_at(partition, offset).await?;
        let failed = Notify::new();
        let mut answers = Answers::new(self, &failed);
        for (line, offset) in lines.into_iter().zip(ack.offset..) {
            answers.note_stored(line, partition, offset);
        }
        answers.print(Write::flush);
        self.report(answers, None)
    }

    fn headers(&self) -> Vec<RecordHeader> {
        let header = |(key, value): (String, String)| RecordHeader { key, value: Some(Bytes::from(value)) };
        self.headers.iter().cloned().map(header).collect()
    }

    fn report(&self, answers: Answers, ended: Option<String>) -> Result {
        match answers.failure.or(ended) {
            Some(cause) => Err(Failure::Failed(format!("{cause}\n{}", answers.outcomes))),
            None if self.connection.json && !self.print_acks => {
                terminal::print(json!({"topic": self.topic, "records": answers.outcomes.stored}))
            }
            None => Ok(()),
        }
    }

    fn format(&self) -> Result<Format> {
        match (self.input, self.key_separator.clone()) {
            (Input::Lines | Input::Bytes, None) => Ok(Format::Value),
            (Input::Lines | Input::Bytes, Some(separator)) => Ok(Format::KeyAndValue { separator }),
            (Input::Json, None) => Ok(Format::Json),
            (Input::Json, Some(_)) => {
                Err(Failure::Usage("JSON input gives keys in its `key` field; leave out --key-separator".to_owned()))
            }
        }
    }

    async fn producer(&self) -> Result<Producer> {
        let options = ProducerOptions::default().compression(self.compression);
        let producer = self.connection.open().await?.producer(&self.topic, options).await?;
        match self.partition {
            Some(partition) if partition >= producer.partitions() => {
                Err(Failure::Failed(self.no_such_partition(partition, &producer)))
            }
            _ => Ok(producer),
        }
    }

    fn no_such_partition(&self, partition: u32, producer: &Producer) -> String {
        format!("topic {} has no partition {partition}: its last is {}", self.topic, producer.partitions() - 1)
    }

    /// Sends the input. If this is cancelled, `run` holds what was sent and not yet passed to `sent`.
    async fn send_all(
        &self,
        producer: &Producer,
        format: Format,
        run: &mut Sent,
        sent: &mpsc::Sender<Sent>,
    ) -> Result<(), BadLine> {
        let headers = self.headers();
        let mut input = input::read_stdin(format, !matches!(self.input, Input::Bytes));
        while let Some(records) = input.recv().await {
            for (line, mut record) in records? {
                record.headers.extend_from_slice(&headers);
                record.partition = self.place(&record, producer).map_err(|cause| BadLine { line, cause })?;
                let delivery = producer.send(record.into_record()).await;
                run.push((line, delivery.map_err(|error| BadLine { line, cause: error.to_string() })?));
            }
            let room = sent.reserve().await.expect("answers are collected until the sender is dropped");
            room.send(std::mem::take(run));
        }
        Ok(())
    }

    fn place(&self, record: &InputRecord, producer: &Producer) -> Result<Option<u32>, String> {
        match self.partition.or(record.partition.filter(|_| !self.repartition)) {
            Some(partition) if self.partition.is_none() && partition >= producer.partitions() => Err(format!(
                "{}; add --repartition to ignore the `partition` field",
                self.no_such_partition(partition, producer)
            )),
            placed => Ok(placed),
        }
    }
}

/// Awaits the acknowledgements in the order of their lines.
struct Answers<'a> {
    outcomes: Outcomes,
    failure: Option<String>,
    failed: &'a Notify,
    acks: Option<BufWriter<Stdout>>,
    json: bool,
}

impl<'a> Answers<'a> {
    fn new(produce: &Produce, failed: &'a Notify) -> Self {
        let acks = produce.print_acks.then(|| BufWriter::new(io::stdout()));
        Self { outcomes: Outcomes::default(), failure: None, failed, acks, json: produce.connection.json }
    }

    async fn collect(&mut self, mut unanswered: mpsc::Receiver<Sent>) {
        while let Some(run) = unanswered.recv().await {
            for (line, mut delivery) in run {
                let answer = match (&mut delivery).now_or_never() {
                    Some(answer) => answer,
                    None => {
                        self.print(Write::flush);
                        delivery.await
                    }
                };
                self.note(line, answer);
            }
            self.print(Write::flush);
        }
    }

    fn note(&mut self, line: u64, answer: Result<Ack, corelog_client::Error>) {
        match answer {
            Ok(Ack { partition, offset, .. }) => self.note_stored(line, partition, offset),
            Err(error) => {
                self.outcomes.push(line, if error.outcome_unknown() { Outcome::Unknown } else { Outcome::NotStored });
                self.fail(format_args!("line {line}: {error}"));
            }
        }
    }

    fn note_stored(&mut self, line: u64, partition: u32, offset: u64) {
        self.outcomes.push(line, Outcome::Stored);
        let json = self.json;
        self.print(|out| match json {
            true => writeln!(out, r#"{{"line":{line},"partition":{partition},"offset":{offset}}}"#),
            false => writeln!(out, "{line} {partition} {offset}"),
        });
    }

    fn print(&mut self, write: impl FnOnce(&mut BufWriter<Stdout>) -> io::Result<()>) {
        if let Some(Err(error)) = self.acks.as_mut().map(write) {
            self.acks = None;
            self.fail(format_args!("cannot print acknowledgements: {error}"));
        }
    }

    fn fail(&mut self, cause: std::fmt::Arguments<'_>) {
        self.failure.get_or_insert_with(|| cause.to_string());
        self.failed.notify_one();
    }
}
