//! The consume workload.

use std::time::Instant;

use bytesize::ByteSize;
use corelog_client::{Client, Message, Position, Reader, ReaderOptions, TopicInfo};
use tokio::task::JoinSet;
use tokio::time::timeout_at;

use crate::pace::Pace;
use crate::produce::Producers;
use crate::tally::Tally;
use crate::target::next_result;
use crate::{Error, LoadOptions, Report, Target};

/// Measures one pass over a topic, from its start. An empty topic is first given `fill` bytes.
///
/// The latency is the wait for each batch's worth of records.
pub async fn consume(
    target: &Target,
    load: &LoadOptions,
    fill: ByteSize,
    interrupt: impl Future<Output = ()>,
) -> Result<Report, Error> {
    let work = async |client: &Client, topic: &TopicInfo| {
        let start = client.find_offsets(&topic.name, Position::Earliest).await?;
        if start == client.find_offsets(&topic.name, Position::Latest).await? {
            fill_topic(target, load, topic, fill).await?;
        }
        let options = || ReaderOptions::default().from(Position::Earliest).until_end(true);
        Ok(read_all(load, readers(target, load, topic, options).await?).await)
    };
    target.with_topic(load.plan()?, interrupt, work).await
}

/// One reader for each consumer, with its share of the partitions.
pub(crate) async fn readers(
    target: &Target,
    load: &LoadOptions,
    topic: &TopicInfo,
    options: impl Fn() -> ReaderOptions,
) -> Result<Vec<Reader>, Error> {
    let count = load.consumers.min(topic.partitions);
    let mut readers = Vec::new();
    for index in 0..count {
        let share = (index..topic.partitions).step_by(count as usize);
        readers.push(target.connect().await?.reader(&topic.name, options().partitions(share)).await?);
    }
    Ok(readers)
}

pub(crate) fn payload(messages: &[Message]) -> u64 {
    messages.iter().filter_map(|message| message.value.as_ref()).map(|value| value.len() as u64).sum()
}

async fn fill_topic(target: &Target, load: &LoadOptions, topic: &TopicInfo, fill: ByteSize) -> Result<(), Error> {
    eprintln!("filling {} with up to {fill}", topic.name);
    let load = LoadOptions { rate: None, batch: Some(load.batch_records()), ..load.clone() };
    let round = load.batch_records() * load.record_size.0.max(1) * u64::from(load.producers);
    let mut producers = Producers::connect(target, &load, topic).await?;
    producers.quota = fill.0.div_ceil(round);
    match producers.run(Instant::now()).await.report(Instant::now()).first_error {
        Some(error) => Err(Error::Stalled(format!("cannot fill {}: {error}", topic.name))),
        None => Ok(()),
    }
}

async fn read_all(load: &LoadOptions, readers: Vec<Reader>) -> Report {
    let start = Instant::now();
    // One pass may be over in less than the usual warm-up, so there is none unless it is asked for.
    let window = start + load.warm_up.unwrap_or_default()..start + load.duration;
    let paces = Pace::share(readers.len() as u32, load.interval(), start, window.end);
    let mut tasks = JoinSet::new();
    for (mut reader, mut pace) in readers.into_iter().zip(paces) {
        let (batch, end, mut tally) = (load.batch_records() as usize, window.end, Tally::new(window.clone()));
        tasks.spawn(async move {
            if let Ok(Err(error)) = timeout_at(end.into(), read(&mut reader, &mut pace, batch, &mut tally)).await {
                tally.fail(1, error);
            }
            tally
        });
    }
    let mut total = Tally::new(window);
    while let Some(tally) = next_result(&mut tasks).await {
        total.add(tally);
    }
    total.report(Instant::now())
}

async fn read(reader: &mut Reader, pace: &mut Pace, batch: usize, tally: &mut Tally) -> Result<(), Error> {
    while let Some(due) = pace.next().await {
        let mut missing = batch;
        while missing > 0 {
            let messages = reader.recv_many(missing).await?;
            if messages.is_empty() {
                return Ok(());
            }
            missing -= messages.len();
            tally.count(Instant::now(), messages.len() as u64, payload(&messages));
        }
        tally.time(due, Instant::now());
    }
    Ok(())
}
