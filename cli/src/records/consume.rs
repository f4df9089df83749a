//! `corelog consume`.

use std::time::Duration;

use corelog_client::{
    Client, ClientOptions, Consumer, ConsumerOptions, Event, Message, Position, Reader, ReaderOptions, TopicPartition,
};

use super::json;
use super::output::Output;
use crate::connection::Connection;
use crate::failure::{Context, Failure, Result};
use crate::signals::Interrupt;
use crate::{terminal, values};

/// The most records in one write to standard output.
const HANDOUT: u64 = 4096;
/// How long the reader of a pipe is waited for after a signal.
const LAST_WRITE: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct Consume {
    /// The topic, as `topic` or `stream/topic`
    #[arg(value_parser = values::name)]
    topic: String,
    /// Share the partitions with this consumer group, and commit what is printed
    #[arg(long, value_name = "NAME", value_parser = values::group)]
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
    /// Read from replicas in this rack, where they keep up
    #[arg(long, value_name = "NAME", value_parser = values::stream_name)]
    rack: Option<String>,
    #[command(flatten)]
    connection: Connection,
}

enum Source {
    Member(Box<Consumer>),
    Reader(Box<Reader>),
}

impl Consume {
    pub async fn run(self) -> Result {
        let interrupt = Interrupt::catch()?;
        let mut source = tokio::select! {
            source = self.open() => source?,
            () = interrupt.wait() => return Ok(()),
        };
        let mut output = Output::open(self.group.is_some())?;
        let printing = async {
            let printed = self.print_all(&mut source, &mut output, &interrupt).await;
            output.drain(self.connection.timeout).await;
            printed
        };
        let printed = tokio::select! {
            printed = printing => printed,
            () = async { interrupt.wait().await; tokio::time::sleep(LAST_WRITE).await } => Err(Failure::ClosedPipe),
        };
        // The output still holds the messages that have not reached its reader, so these commit all before them.
        let Source::Member(consumer) = source else { return printed };
        match printed {
            Ok(()) => consumer.close().await.context("cannot commit and leave"),
            Err(Failure::ClosedPipe) => consumer.leave().await.context("cannot commit and leave"),
            Err(failure) => {
                // The first failure is the one to tell. If leaving fails too, the session expires.
                let _ = consumer.leave().await;
                Err(failure)
            }
        }
    }

    async fn open(&self) -> Result<Source> {
        let options = self.rack.iter().fold(self.connection.options()?, ClientOptions::rack);
        let client = Client::connect_with(&self.connection.server, options).await?;
        let from = self.last.map_or(self.from, Position::Last);
        let Some(group) = &self.group else {
            let mut options = ReaderOptions::default().from(from).until_end(self.until_end);
            if !self.partitions.is_empty() {
                options = options.partitions(self.partitions.iter().copied());
            }
            return Ok(Source::Reader(Box::new(client.reader(&self.topic, options).await?)));
        };
        let options = ConsumerOptions::default().start(from).until_end(self.until_end);
        let options = self.session_timeout.into_iter().fold(options, ConsumerOptions::session_timeout);
        let options = self.instance.iter().fold(options, ConsumerOptions::instance);
        Ok(Source::Member(Box::new(client.consumer(group, &[&self.topic], options).await?)))
    }

    /// No handout is larger than what `--count` leaves, so all that is handed out is printed.
    async fn print_all(&self, source: &mut Source, output: &mut Output, interrupt: &Interrupt) -> Result {
        let mut remaining = self.count.unwrap_or(u64::MAX);
        while remaining > 0 {
            let event = tokio::select! {
                biased;
                () = interrupt.wait() => break,
                event = output.during(source.next_event(remaining.min(HANDOUT) as usize)) => event?,
            };
            match event {
                Event::Records(messages) => {
                    remaining -= messages.len() as u64;
                    output.print(messages, |message, text| self.render(message, text)).await?;
                }
                Event::End => break,
                other => warn(&other),
            }
        }
        Ok(())
    }

    fn render(&self, message: &Message, text: &mut Vec<u8>) {
        if self.connection.json {
            json::write(message, text);
        } else {
            text.extend_from_slice(message.value.as_deref().unwrap_or_default());
        }
    }
}

impl Source {
    async fn next_event(&mut self, max: usize) -> Result<Event, corelog_client::Error> {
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
        Event::Reset { partition, from, to } if from < to => terminal::note(format_args!(
            "warning: skipped offsets {from} to {} of {}, which were deleted or lost; going on from {to}",
            to - 1,
            name(partition)
        )),
        Event::Reset { partition, from, to } => {
            terminal::note(format_args!("warning: {} has no offset {from}; going on from {to}", name(partition)));
        }
        _ => {}
    }
}
