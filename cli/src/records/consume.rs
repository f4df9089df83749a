//! `corelog consume`.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use corelog_client::{Consumer, ConsumerOptions, Event, Message, Position, Reader, ReaderOptions, TopicPartition};

use super::json;
use crate::connection::Connection;
use crate::failure::{Context, Failure, Result};
use crate::signals::Interrupt;
use crate::{terminal, values};

/// The most records in one write to standard output.
const HANDOUT: u64 = 4096;
/// How long a write may go on after a signal. The reader of a pipe may never take it.
const LAST_WRITE: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct Consume {
    /// The topic, as `topic` or `stream/topic`
    #[arg(value_parser = values::name)]
    topic: String,
    /// Share the partitions with this consumer group, and commit what is printed
    #[arg(long, value_name = "NAME", value_parser = values::name)]
    group: Option<String>,
    /// Read only this partition; repeat it for several
    #[arg(long = "partition", value_name = "N", value_delimiter = ',', conflicts_with = "group")]
    partitions: Vec<u32>,
    /// earliest, latest, an offset, last:N, a time (2026-01-31T08:00:00Z) or an age (15m). A group's committed offset
    /// comes first
    #[arg(long, value_name = "POSITION", default_value = "earliest")]
    #[arg(allow_hyphen_values = true, value_parser = values::position)]
    from: Position,
    /// Start N records before the end of each partition, as `--from last:N` does
    #[arg(long, value_name = "N", conflicts_with = "from")]
    last: Option<u64>,
    /// Stop after N records
    #[arg(long, value_name = "N")]
    count: Option<u64>,
    /// Stop at the end offsets found at the start
    #[arg(long)]
    until_end: bool,
    /// How long the group waits for this member when it falls silent [default: 10s]
    #[arg(long, value_name = "TIME", requires = "group", value_parser = values::timeout)]
    session_timeout: Option<Duration>,
    /// A stable name, under which a restart within the session timeout keeps this member's partitions
    #[arg(long, value_name = "NAME", requires = "group")]
    instance: Option<String>,
    #[command(flatten)]
    connection: Connection,
}

enum Source {
    Member(Box<Consumer>),
    Reader(Box<Reader>),
}

/// Whether everything that the source handed out has been printed.
enum Printed {
    All,
    Part,
}

impl Consume {
    pub async fn run(self) -> Result {
        let interrupt = Interrupt::catch()?;
        let mut source = tokio::select! {
            source = self.open() => source?,
            () = interrupt.wait() => return Ok(()),
        };
        let printed = self.print_all(&mut source, &interrupt).await;
        let Source::Member(consumer) = source else { return printed.map(drop) };
        match printed {
            Ok(Printed::All) => consumer.close().await.context("cannot commit and leave"),
            Ok(Printed::Part) | Err(Failure::ClosedPipe) => consumer.abandon().await.context("cannot leave"),
            Err(failure) => {
                // The first failure is the one to tell. If leaving fails too, the session expires.
                let _ = consumer.abandon().await;
                Err(failure)
            }
        }
    }

    async fn open(&self) -> Result<Source> {
        let client = self.connection.open().await?;
        let from = self.last.map_or(self.from, Position::Last);
        let Some(group) = &self.group else {
            let mut options = ReaderOptions::default().from(from).until_end(self.until_end);
            if !self.partitions.is_empty() {
                options = options.partitions(self.partitions.iter().copied());
            }
            return Ok(Source::Reader(Box::new(client.reader(&self.topic, options).await?)));
        };
        let mut options = ConsumerOptions::default().start(from).until_end(self.until_end);
        if let Some(timeout) = self.session_timeout {
            options = options.session_timeout(timeout);
        }
        if let Some(instance) = &self.instance {
            options = options.instance(instance);
        }
        Ok(Source::Member(Box::new(client.consumer(group, &[&self.topic], options).await?)))
    }

    /// A consumer commits what it handed out once it is asked for more. So each handout is written whole before the
    /// next is asked for, and none is larger than what `--count` leaves.
    async fn print_all(&self, source: &mut Source, interrupt: &Interrupt) -> Result<Printed> {
        // A file has no buffer, so what is written is flushed.
        let output = Arc::new(File::from(io::stdout().as_fd().try_clone_to_owned().map_err(Failure::of_output)?));
        let mut remaining = self.count.unwrap_or(u64::MAX);
        while remaining > 0 {
            let event = tokio::select! {
                biased;
                () = interrupt.wait() => break,
                event = source.next_event(remaining.min(HANDOUT) as usize) => event?,
            };
            let messages = match event {
                Event::Records(messages) => messages,
                Event::End => break,
                other => {
                    warn(&other);
                    continue;
                }
            };
            remaining -= messages.len() as u64;
            let (output, text) = (output.clone(), self.render(&messages));
            let write = tokio::task::spawn_blocking(move || (&*output).write_all(&text));
            tokio::select! {
                written = write => written.context("cannot print")?.map_err(Failure::of_output)?,
                () = async { interrupt.wait().await; tokio::time::sleep(LAST_WRITE).await } => return Ok(Printed::Part),
            }
        }
        Ok(Printed::All)
    }

    fn render(&self, messages: &[Message]) -> Vec<u8> {
        let mut text =
            Vec::with_capacity(messages.iter().map(|it| it.value.as_ref().map_or(0, |it| it.len()) + 1).sum());
        for message in messages {
            if self.connection.json {
                json::write(message, &mut text);
            } else {
                text.extend_from_slice(message.value.as_deref().unwrap_or_default());
            }
            text.push(b'\n');
        }
        text
    }
}

impl Source {
    async fn next_event(&mut self, max: usize) -> std::result::Result<Event, corelog_client::Error> {
        match self {
            Self::Member(consumer) => consumer.next_event(max).await,
            Self::Reader(reader) => reader.next_event(max).await,
        }
    }
}

/// Tells of the events after which records repeat or are missing.
fn warn(event: &Event) {
    let name = |at: &TopicPartition| format!("{}:{}", at.topic, at.partition);
    match event {
        Event::Lost(partitions) => terminal::note(format_args!(
            "warning: lost {} without a handoff, so records printed since the last commit will be delivered again",
            terminal::list(partitions.iter().map(name))
        )),
        Event::Reset { partition, from, to, .. } => {
            terminal::note(format_args!("warning: {} has no offset {from}; going on from {to}", name(partition)));
        }
        _ => {}
    }
}
