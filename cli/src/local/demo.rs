//! `corelog demo`.

use std::fmt::Display;
use std::ops::Range;
use std::time::{Duration, Instant};

use clap::value_parser;
use corelog_client::{Client, Consumer, ConsumerOptions, Delivery, Message, Producer, ProducerOptions, TopicOptions};
use corelog_launcher::Addresses;
use futures_util::future::try_join_all;
use tokio::time::{sleep, timeout};

use super::cluster::{Cluster, NodeOptions};
use super::verifier::{self, Verifier};
use crate::failure::{Context, Failure, Result};
use crate::signals::Interrupt;
use crate::{admin, terminal};

const TOPIC: &str = "orders";
const GROUP: &str = "billing";
const PARTITIONS: u32 = 6;
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub struct Demo {
    /// How many records to produce
    #[arg(long, value_name = "N", default_value_t = 100_000, value_parser = value_parser!(u32).range(100..=10_000_000))]
    records: u32,
}

/// For each record in turn, its partition and offset.
type Acks = Vec<(u32, u64)>;

impl Demo {
    pub async fn run(self) -> Result {
        let interrupt = Interrupt::catch()?;
        let root = tempfile::Builder::new().prefix("corelog-demo-").tempdir();
        let root = root.context("cannot create a temporary folder")?;
        step(1, format_args!("Start three nodes of two shards each, in {}", root.path().display()))?;
        let options = NodeOptions { shards: Some(2), log: "error", secrets: false };
        let addresses = Addresses::reserve([[0; 4]; 3]).context("cannot find free ports")?;
        let mut cluster = Cluster::start(root.path(), addresses, options)?;
        tokio::select! {
            shown = self.show(&mut cluster) => shown?,
            () = interrupt.wait() => return Err(Failure::Failed("interrupted; the cluster is removed".to_owned())),
        }
        step(7, "Stop the nodes and remove their data")?;
        cluster.stop().await?;
        root.close().context("cannot remove the temporary folder")?;
        terminal::print(format_args!("\nAll {} records came back exactly once and in order.", self.records))
    }

    async fn show(&self, cluster: &mut Cluster) -> Result {
        cluster.ready().await?;
        let client = Client::connect(&cluster.nodes.servers()).await?;
        detail(admin::cluster::status_text(&client.cluster_status().await?))?;

        step(2, "Create a topic")?;
        client.create_topic(TOPIC, TopicOptions::default().partitions(PARTITIONS)).await?;
        detail(admin::topic::status_text(&client.describe_topic(TOPIC).await?, false))?;

        let (total, half) = (self.records as usize, self.records as usize / 2);
        step(3, format_args!("Produce {half} records"))?;
        let producer = client.producer(TOPIC, ProducerOptions::default()).await?;
        let began = Instant::now();
        let mut acks = answers(send(&producer, 0..half).await?).await?;
        detail(format_args!("each is on the disks of a majority, after {:.0?}", began.elapsed()))?;

        step(4, format_args!("Produce {} more, and kill -9 a leader in the middle", total - half))?;
        let victim = produce_through_a_crash(&client, &producer, cluster, half..total, &mut acks).await?;

        step(5, "Consume in a group of two on the surviving nodes, and check every record")?;
        let verifier = Verifier::new(PARTITIONS, acks).context("a check failed")?;
        timeout(PATIENCE, consume(&client, verifier)).await.context("acknowledged records were not delivered")??;

        step(6, format_args!("Restart node {victim}, and let it catch up"))?;
        cluster.start_node(victim)?;
        cluster.ready().await?;
        timeout(PATIENCE, catch_up(&client)).await.context("the node did not catch up")?
    }
}

/// Returns the node that was killed.
async fn produce_through_a_crash(
    client: &Client,
    producer: &Producer,
    cluster: &mut Cluster,
    numbers: Range<usize>,
    acks: &mut Acks,
) -> Result<u32> {
    let leader = client.describe_topic(TOPIC).await?.partitions.iter().find_map(|partition| partition.leader);
    let victim = leader.ok_or_else(|| Failure::Failed("no partition has a leader".to_owned()))?;
    let middle = numbers.start.midpoint(numbers.end);
    let mut deliveries = send(producer, numbers.start..middle).await?;
    let killed = Instant::now();
    cluster.kill(victim);
    deliveries.extend(send(producer, middle..numbers.end).await?);
    acks.extend(answers(deliveries).await?);
    detail(format_args!("killed node {victim}; every record was acknowledged {:.0?} later\n", killed.elapsed()))?;
    detail(admin::topic::status_text(&client.describe_topic(TOPIC).await?, false))?;
    Ok(victim)
}

async fn send(producer: &Producer, numbers: Range<usize>) -> Result<Vec<Delivery>> {
    let mut deliveries = Vec::with_capacity(numbers.len());
    for number in numbers {
        deliveries.push(producer.send(verifier::record(number)).await?);
    }
    Ok(deliveries)
}

async fn answers(deliveries: Vec<Delivery>) -> Result<Acks> {
    let mut acks = Acks::with_capacity(deliveries.len());
    for delivery in deliveries {
        acks.push(delivery.await.map(|ack| (ack.partition, ack.offset))?);
    }
    Ok(acks)
}

async fn consume(client: &Client, mut verifier: Verifier) -> Result {
    let join = || client.consumer(GROUP, &[TOPIC], ConsumerOptions::default());
    let (mut first, mut second) = (join().await?, join().await?);
    let mut counts = [0, 0];
    while verifier.missing() > 0 {
        let (member, messages) = tokio::select! {
            messages = first.recv_many(1000) => (0, messages?),
            messages = second.recv_many(1000) => (1, messages?),
        };
        counts[member] += messages.len();
        for Message { partition, offset, value, .. } in messages {
            verifier.check(partition, offset, &value.unwrap_or_default()).context("a check failed")?;
        }
    }
    first.commit().await?;
    second.commit().await?;
    let status = client.describe_group(GROUP).await?;
    detail(format_args!("the members got {} and {} records\n", counts[0], counts[1]))?;
    detail(admin::group::status_text(&status))?;
    if status.partitions.iter().any(|partition| partition.lag > 0) {
        return Err(Failure::Failed("a check failed: the topic holds more than was sent and committed".to_owned()));
    }
    try_join_all([first, second].map(Consumer::close)).await?;
    Ok(())
}

async fn catch_up(client: &Client) -> Result {
    loop {
        let status = client.describe_topic(TOPIC).await?;
        if status.partitions.iter().all(|partition| partition.in_sync.len() == partition.replicas.len()) {
            return detail(admin::topic::status_text(&status, false));
        }
        sleep(Duration::from_millis(50)).await;
    }
}

fn step(number: u32, title: impl Display) -> Result {
    terminal::print(format_args!("{}{number}. {title}", if number == 1 { "" } else { "\n" }))
}

fn detail(text: impl Display) -> Result {
    text.to_string().split('\n').try_for_each(|line| terminal::print(format!("   {line}").trim_end()))
}
