//! What TLS costs, and what failed logins cost those who are logged in.

use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;
use std::time::Duration;

use corelog_client::{Client, Credentials, ErrorKind};
use corelog_protocol::credentials::new_token;
use corelog_runtime::give_way;
use futures_util::future::try_join_all;
use tokio::sync::oneshot;

use super::partitions::PROBE;
use super::speed::{LARGE, ONE_AT_A_TIME};
use crate::figure::Figure;
use crate::stats::median;
use crate::suite::cluster::{Cluster, Setup};
use crate::suite::harness::{Harness, Measured, ROUNDS, millis};
use crate::suite::secrets::Protection;
use crate::{Error, Result, bare};

const SCRAM: &str = "SCRAM";
const PLAIN: &str = "Kafka's PLAIN";
/// Each tries again as soon as it is refused.
const FLOOD_CONNECTIONS: usize = 200;
/// Not the producers' user, whose next logins from this address would be held back too.
const USER: &str = "besieged";
const WRONG_PASSWORD: &str = "not the password";
/// A node makes refusals wait. Half of the connections hang up long before, or the node would set the flood's pace.
const IMPATIENCE: Duration = Duration::from_millis(100);
/// The wait of a connection that was closed without an answer.
const TURNED_AWAY: Duration = Duration::from_millis(1);

pub(super) async fn tls(harness: &Harness) -> Result {
    let plain = measure(harness, "plain", Protection::Logins).await?;
    let encrypted = measure(harness, "TLS", Protection::LoginsAndTls).await?;
    for (doing, (plain, tls)) in ["produce", "consume"].into_iter().zip(plain.iter().zip(&encrypted)) {
        let share = tls.report.mib_per_s / plain.report.mib_per_s * 100.0;
        harness.note(Figure::higher(format!("{doing}: share of the throughput without TLS"), share, "%"));
        let added = tls.cpu_s_per_gb - plain.cpu_s_per_gb;
        harness.note(Figure::lower(format!("{doing}: servers' CPU for TLS"), added, "s/GB"));
    }
    Ok(())
}

async fn measure(harness: &Harness, how: &str, protection: Protection) -> Result<[Measured; 2]> {
    let (setup, label) = (Setup { protection, ..Setup::default() }, |doing| format!("{how}, {doing}"));
    let cluster = harness.cluster_with(1, "", setup).await?;
    let single = harness.produce(&cluster, &label("one at a time"), ONE_AT_A_TIME).await?.report;
    harness.note(Figure::lower(label("one at a time: p50"), millis(single.latency_us.p50), "ms"));
    harness.note(Figure::lower(label("one at a time: p99"), millis(single.latency_us.p99), "ms"));
    let produced = harness.produce(&cluster, &label("produce"), LARGE).await?;
    harness.note_cost(&label("produce"), &produced);
    drop(cluster);

    let consumed =
        harness.consume(&harness.cluster_with(1, "--memory 2GiB", setup).await?, &label("consume"), LARGE).await?;
    harness.note_cost(&label("consume"), &consumed);
    Ok([produced, consumed])
}

/// A producer's run beside a flood.
struct Flooded {
    p99_ms: f64,
    refused_per_s: f64,
    turned_away_per_s: f64,
}

pub(super) async fn login_flood(harness: &Harness) -> Result {
    let setup = Setup { protection: Protection::Logins, kafka_port: true, ..Setup::default() };
    let start = async || harness.cluster_with(1, "", setup).await;
    let (mut alone, mut scram, mut plain) = (Vec::new(), Vec::new(), Vec::new());
    for round in 1..=ROUNDS {
        let label = |name| format!("{name}, round {round}");
        alone.push(millis(harness.produce(&start().await?, &label("alone"), PROBE).await?.report.latency_us.p99));
        scram.push(beside_scram(harness, &start().await?, &label(SCRAM)).await?);
        plain.push(beside_plain(harness, &start().await?, &label(PLAIN)).await?);
    }
    let alone = median(alone);
    harness.note(Figure::lower("p99 alone", alone, "ms"));
    for (name, mut runs) in [(SCRAM, scram), (PLAIN, plain)] {
        runs.sort_by(|a, b| a.p99_ms.total_cmp(&b.p99_ms));
        let Flooded { p99_ms, refused_per_s, turned_away_per_s } = runs[ROUNDS / 2];
        harness.note(Figure::fact(format!("{name}: logins refused"), refused_per_s, "a second"));
        harness.note(Figure::fact(format!("{name}: attempts given up or turned away"), turned_away_per_s, "a second"));
        harness.note(Figure::lower(format!("{name}: p99 beside the flood"), p99_ms, "ms"));
        harness.note(Figure::lower(format!("{name}: against p99 alone"), p99_ms / alone, "×").target(2.0));
    }
    Ok(())
}

async fn beside_scram(harness: &Harness, cluster: &Cluster, label: &str) -> Result<Flooded> {
    let (servers, wrong) = (cluster.servers.clone(), Credentials::password(USER, WRONG_PASSWORD));
    let options = corelog_client::ClientOptions::default().credentials(wrong);
    let attempt = async move || match Client::connect_with(&servers, options.clone()).await {
        Ok(_) => Err(Error::Stalled("a wrong password was accepted".to_owned())),
        Err(error) => Ok(error.kind() == ErrorKind::Unauthenticated),
    };
    beside_flood(harness, cluster, label, attempt).await
}

/// Only here does the node hash the password.
async fn beside_plain(harness: &Harness, cluster: &Cluster, label: &str) -> Result<Flooded> {
    let address = cluster.kafka_addresses[0];
    let attempt = async move || match bare::log_in_plainly(address, USER, WRONG_PASSWORD).await {
        Ok(true) => Err(Error::Stalled("a wrong password was accepted".to_owned())),
        answer => Ok(answer.is_ok()),
    };
    beside_flood(harness, cluster, label, attempt).await
}

/// `attempt` tells whether its login was refused, and not turned away before that.
async fn beside_flood(
    harness: &Harness,
    cluster: &Cluster,
    name: &str,
    attempt: impl AsyncFn() -> Result<bool> + Send + 'static,
) -> Result<Flooded> {
    let (probe, duration) = (harness.load(PROBE), harness.options.duration());
    let topic = cluster.topic(probe.partitions).await?;
    cluster.client().await?.create_user(USER, Some(new_token().expose())).await?;
    // The native client hashes its password once. That is not the node's work, and would keep a core from the producer.
    attempt().await?;
    let flooding = async {
        let (answer, answered) = oneshot::channel();
        // On the producer's thread, the flood's own work would count as the node's latency.
        thread::spawn(move || answer.send(flood(attempt, duration)));
        answered.await.expect("the flood does not panic")
    };
    let (beside, [turned_away, refused]) = harness.produce_during(cluster, name, (&probe, &topic), flooding).await?;
    if refused == 0 {
        return Err(Error::Stalled(format!(
            "{name}: no login was refused within {duration:?}; give a longer --duration"
        )));
    }
    let [turned_away_per_s, refused_per_s] = [turned_away, refused].map(|count| count as f64 / duration.as_secs_f64());
    Ok(Flooded { p99_ms: millis(beside.latency_us.p99), refused_per_s, turned_away_per_s })
}

/// Counts the attempts that came to nothing, and those that were refused.
fn flood(attempt: impl AsyncFn() -> Result<bool>, duration: Duration) -> Result<[u64; 2]> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let counts = [const { AtomicU64::new(0) }; 2];
    let again_and_again = async |connection: usize| -> Result {
        let patience = if connection.is_multiple_of(2) { Duration::MAX } else { IMPATIENCE };
        // The first refusal shows that the attempts get that far. One that hangs up must not take it.
        while patience == IMPATIENCE && counts[1].load(Ordering::Relaxed) == 0 {
            tokio::time::sleep(IMPATIENCE).await;
        }
        loop {
            // Or this thread keeps a core from the node for milliseconds, as a flood from another machine does not.
            give_way();
            let refused = tokio::time::timeout(patience, attempt()).await.unwrap_or(Ok(false))?;
            counts[usize::from(refused)].fetch_add(1, Ordering::Relaxed);
            if !refused {
                tokio::time::sleep(TURNED_AWAY).await;
            }
        }
    };
    let all =
        async { tokio::time::timeout(duration, try_join_all((0..FLOOD_CONNECTIONS).map(&again_and_again))).await };
    runtime.map_err(Error::doing("start the flood"))?.block_on(all).unwrap_or(Ok(Vec::new()))?;
    Ok(counts.map(AtomicU64::into_inner))
}
