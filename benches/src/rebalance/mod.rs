//! The rebalance workload: what one join or one leave costs a consumer group under load.

mod group;
mod ledger;
mod report;
mod traffic;

use std::time::{Duration, Instant};

use clap::value_parser;
use corelog_client::{Client, ProducerOptions};
use tokio::time::sleep;

use self::group::Group;
pub use self::report::{Handoff, RebalanceReport};
use self::traffic::Traffic;
use crate::target::{Connection, Topic, TopicSpec};
use crate::{Error, Result, Target};

/// A window lasts at least this long, and goes on for [`AFTERMATH`] once the last partition has moved.
const SHORTEST_WINDOW: Duration = Duration::from_secs(1);
const AFTERMATH: Duration = Duration::from_millis(250);

/// The size of the group and of its load.
#[derive(Clone, Debug, clap::Args)]
#[non_exhaustive]
pub struct RebalanceOptions {
    /// The partitions of the temporary topic
    #[arg(long, value_name = "N", default_value_t = 1000)]
    pub partitions: u32,
    /// Its replicas [default: 3, or every node if there are fewer]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    pub replicas: Option<u32>,
    /// The members of the group, each with its own connections
    #[arg(long, alias = "consumers", value_name = "N", default_value_t = 50, value_parser = value_parser!(u32).range(1..))]
    pub members: u32,
    /// The time between two records of each partition, which is also the resolution of the figures
    #[arg(long, value_name = "TIME", default_value = "25ms", value_parser = humantime::parse_duration)]
    pub interval: Duration,
    /// How many joins and how many leaves to take the median of
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = value_parser!(u32).range(1..))]
    pub runs: u32,
}

impl RebalanceOptions {
    /// Refuses options that would measure nothing.
    pub fn check(&self) -> Result {
        if self.partitions <= self.members {
            return Err(Error::Options("a join would move nothing; give more --partitions than --members".to_owned()));
        }
        if !(Duration::from_millis(1)..=SHORTEST_WINDOW).contains(&self.interval) {
            return Err(Error::Options("give an --interval between 1ms and 1s".to_owned()));
        }
        Ok(())
    }
}

/// Measures joins and leaves, and checks meanwhile that every record arrives once and in order.
pub async fn rebalance(
    target: &Target,
    options: &RebalanceOptions,
    interrupt: impl Future<Output = ()>,
) -> Result<RebalanceReport> {
    options.check()?;
    let plan = TopicSpec { name: None, partitions: options.partitions, replicas: options.replicas };
    let work = async |_: &Connection, topic: &Topic| {
        let client = &target.connect().await?;
        let mut group = Group::new(target, topic);
        let outcome = tokio::select! {
            outcome = measure(client, &mut group, topic, options) => outcome,
            () = interrupt => Err(Error::Interrupted),
        };
        group.disband(client).await;
        outcome
    };
    target.with_topic(plan, std::future::pending(), work).await
}

async fn measure(
    client: &Client,
    group: &mut Group<'_>,
    topic: &Topic,
    options: &RebalanceOptions,
) -> Result<RebalanceReport> {
    eprintln!("joining {} members to {} partitions", options.members, options.partitions);
    for _ in 0..options.members {
        group.join().await?;
    }
    let producer = client.producer(&topic.name, ProducerOptions::default()).await?;
    let traffic = Traffic::start(producer, options.interval);
    group.settle().await?;
    sleep(SHORTEST_WINDOW).await;

    let (mut joins, mut leaves) = (Vec::new(), Vec::new());
    let (began, delivered_before) = (Instant::now(), group.ledger().records);
    for run in 1..=options.runs {
        let called = group.join().await?;
        let join = observe(group, called).await?;
        let called = group.leave();
        let leave = observe(group, called).await?;
        eprintln!("run {run}: join {:.1} ms, leave {:.1} ms", join.resume_ms, leave.resume_ms);
        joins.push(join);
        leaves.push(leave);
    }
    let records_per_s = (group.ledger().records - delivered_before) as f64 / began.elapsed().as_secs_f64();

    group.drain(traffic.stop().await?).await?;
    let ledger = group.ledger();
    Ok(RebalanceReport {
        partitions: options.partitions,
        members: options.members,
        interval_ms: report::millis(options.interval),
        records: ledger.records,
        records_per_s,
        errors: ledger.errors,
        first_error: ledger.first_error.clone(),
        join: Handoff::median(&joins),
        leave: Handoff::median(&leaves),
        joins,
        leaves,
    })
}

/// Watches the change that was asked for at `called`, and then an equally long window without one.
async fn observe(group: &mut Group<'_>, called: Instant) -> Result<Handoff> {
    group.settle().await?;
    sleep(SHORTEST_WINDOW.saturating_sub(called.elapsed()).max(AFTERMATH)).await;
    let change = group.ledger().close_window(Instant::now());
    let length = called.elapsed();

    group.ledger().open_window(Instant::now());
    sleep(length).await;
    let quiet = group.ledger().close_window(Instant::now());
    Ok(Handoff::new(&change, &quiet))
}
