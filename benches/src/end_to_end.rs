//! The end-to-end workload: from a batch's intended send time to its arrival at a consumer.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use corelog_client::{Message, Position, Reader, ReaderOptions, TopicInfo};
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::consume::{payload, readers};
use crate::produce::{DUE_HEADER, Producers};
use crate::tally::Tally;
use crate::target::next_result;
use crate::{Error, LoadOptions, Report, Target};

/// Produces and consumes at once, and reports what the consumers received.
pub async fn end_to_end(
    target: &Target,
    load: &LoadOptions,
    interrupt: impl Future<Output = ()>,
) -> Result<Report, Error> {
    target.with_topic(load.plan()?, interrupt, async |_, topic| measure(target, load, topic).await).await
}

async fn measure(target: &Target, load: &LoadOptions, topic: &TopicInfo) -> Result<Report, Error> {
    let readers = readers(target, load, topic, || ReaderOptions::default().from(Position::Latest)).await?;
    let mut producers = Producers::connect(target, load, topic).await?;
    producers.stamped = true;

    let start = Instant::now();
    let window = start + load.warm_up()..start + load.duration;
    let (received, stop) = (Arc::new(AtomicU64::new(0)), watch::Sender::new(()));
    let mut tasks = JoinSet::new();
    for reader in readers {
        tasks.spawn(follow(reader, start, Tally::new(window.clone()), received.clone(), stop.subscribe()));
    }
    let sent = producers.run(start).await;
    let deadline = Instant::now() + target.timeout;
    while received.load(Ordering::Relaxed) < sent.records && Instant::now() < deadline {
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
    drop(stop);

    let mut total = Tally::new(window.clone());
    while let Some(tally) = next_result(&mut tasks).await {
        total.add(tally);
    }
    if total.records < sent.records {
        total.fail(sent.records - total.records, "acknowledged records did not arrive within --timeout");
    }
    total.add_errors(sent);
    Ok(total.report(window.end))
}

async fn follow(
    mut reader: Reader,
    start: Instant,
    mut tally: Tally,
    received: Arc<AtomicU64>,
    mut stop: watch::Receiver<()>,
) -> Tally {
    loop {
        let messages = tokio::select! {
            messages = reader.recv_many(1024) => messages,
            _ = stop.changed() => return tally,
        };
        let messages = match messages {
            Ok(messages) => messages,
            Err(error) => {
                tally.fail(1, error);
                return tally;
            }
        };
        let now = Instant::now();
        tally.count(now, messages.len() as u64, payload(&messages));
        messages.iter().filter_map(due).for_each(|due| tally.time(start + due, now));
        received.fetch_add(messages.len() as u64, Ordering::Relaxed);
    }
}

fn due(message: &Message) -> Option<Duration> {
    let stamp = message.headers.iter().find(|header| header.key == DUE_HEADER)?.value.as_deref()?;
    Some(Duration::from_nanos(u64::from_le_bytes(stamp.try_into().ok()?)))
}
