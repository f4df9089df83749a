//! What TLS costs, and what failed logins cost those who are logged in.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;
use std::{io, thread};

use bytes::BufMut;
use corelog_client::{Client, Credentials, ErrorKind, TopicOptions};
use corelog_protocol::credentials::new_token;
use futures_util::future::try_join_all;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::oneshot;

use super::partitions::PROBE;
use super::speed::{LARGE, ONE_AT_A_TIME};
use crate::Error;
use crate::figure::Figure;
use crate::suite::cluster::{Cluster, Setup};
use crate::suite::guard::Protection;
use crate::suite::stage::{Measured, Stage, millis};

/// Each tries again as soon as it is refused.
const FLOOD_CONNECTIONS: usize = 200;
/// Not the producers' user, whose next logins from this address would be held back too.
const USER: &str = "besieged";
const WRONG_PASSWORD: &str = "not the password";
/// A node makes refusals wait. Half of the connections hang up long before, or the node would set the flood's pace.
const IMPATIENCE: Duration = Duration::from_millis(100);
/// The wait of a connection that was closed without an answer.
const TURNED_AWAY: Duration = Duration::from_millis(1);

pub(super) async fn tls(stage: &Stage) -> Result<(), Error> {
    let plain = measure(stage, "plain", Protection::Logins).await?;
    let encrypted = measure(stage, "TLS", Protection::LoginsAndTls).await?;
    for (doing, (plain, tls)) in ["produce", "consume"].into_iter().zip(plain.iter().zip(&encrypted)) {
        let share = tls.report.mib_per_s / plain.report.mib_per_s * 100.0;
        stage.note(Figure::higher(format!("{doing}: share of the throughput without TLS"), share, "%"));
        let added = tls.cpu_s_per_gb - plain.cpu_s_per_gb;
        stage.note(Figure::lower(format!("{doing}: servers' CPU for TLS"), added, "s/GB"));
    }
    Ok(())
}

async fn measure(stage: &Stage, how: &str, protection: Protection) -> Result<[Measured; 2], Error> {
    let (setup, label) = (Setup { protection, ..Setup::default() }, |doing| format!("{how}, {doing}"));
    let cluster = stage.cluster_with(1, "", setup).await?;
    let single = stage.produce(&cluster, &label("one at a time"), ONE_AT_A_TIME).await?.report;
    stage.note(Figure::lower(label("one at a time: p50"), millis(single.latency_us.p50), "ms"));
    stage.note(Figure::lower(label("one at a time: p99"), millis(single.latency_us.p99), "ms"));
    let produced = stage.produce(&cluster, &label("produce"), LARGE).await?;
    stage.note_cost(&label("produce"), &produced);
    drop(cluster);

    let consumed =
        stage.consume(&stage.cluster_with(1, "--memory 2GiB", setup).await?, &label("consume"), LARGE).await?;
    stage.note_cost(&label("consume"), &consumed);
    Ok([produced, consumed])
}

pub(super) async fn login_flood(stage: &Stage) -> Result<(), Error> {
    let setup = Setup { protection: Protection::Logins, kafka_port: true, ..Setup::default() };
    let alone = stage.produce(&stage.cluster_with(1, "", setup).await?, "alone", PROBE).await?.report;
    let alone = millis(alone.latency_us.p99);
    stage.note(Figure::lower("p99 alone", alone, "ms"));

    let cluster = stage.cluster_with(1, "", setup).await?;
    let (servers, wrong) = (cluster.servers.clone(), Credentials::password(USER, WRONG_PASSWORD));
    let options = corelog_client::ClientOptions::default().credentials(wrong);
    let scram = async move || match Client::connect_with(&servers, options.clone()).await {
        Ok(_) => Err(Error::Stalled("a wrong password was accepted".to_owned())),
        Err(error) => Ok(error.kind() == ErrorKind::Unauthenticated),
    };
    beside_flood(stage, &cluster, "SCRAM", alone, scram).await?;
    drop(cluster);

    // Only here does the node hash the password.
    let cluster = stage.cluster_with(1, "", setup).await?;
    let address = cluster.kafka_addresses[0];
    let plain = async move || match kafka_plain(address).await {
        Ok(0) => Err(Error::Stalled("a wrong password was accepted".to_owned())),
        answer => Ok(answer.is_ok()),
    };
    beside_flood(stage, &cluster, "Kafka's PLAIN", alone, plain).await
}

/// `attempt` tells whether its login was refused, and not turned away before that.
async fn beside_flood(
    stage: &Stage,
    cluster: &Cluster,
    name: &str,
    p99_alone: f64,
    attempt: impl AsyncFn() -> Result<bool, Error> + Send + 'static,
) -> Result<(), Error> {
    let (probe, duration) = (stage.load(PROBE), stage.options.duration());
    let topic = cluster.topic(TopicOptions::default().partitions(probe.partitions)).await?;
    cluster.client().await?.create_user(USER, Some(new_token().expose())).await?;
    let flooding = async {
        let (answer, answered) = oneshot::channel();
        // On the producer's thread, the flood's own work would count as the node's latency.
        thread::spawn(move || answer.send(flood(attempt, duration)));
        answered.await.expect("the flood does not panic")
    };
    let (beside, [turned_away, refused]) = stage.produce_during(cluster, name, (&probe, &topic), flooding).await?;
    if refused == 0 {
        return Err(Error::Stalled(format!(
            "{name}: no login was refused within {duration:?}; give a longer --duration"
        )));
    }
    let (p99, seconds) = (millis(beside.latency_us.p99), duration.as_secs_f64());
    stage.note(Figure::fact(format!("{name}: logins refused"), refused as f64 / seconds, "a second"));
    stage.note(Figure::fact(
        format!("{name}: attempts given up or turned away"),
        turned_away as f64 / seconds,
        "a second",
    ));
    stage.note(Figure::lower(format!("{name}: p99 beside the flood"), p99, "ms"));
    stage.note(Figure::lower(format!("{name}: against p99 alone"), p99 / p99_alone, "×").target(2.0));
    Ok(())
}

/// Counts the attempts that came to nothing, and those that were refused.
fn flood(attempt: impl AsyncFn() -> Result<bool, Error>, duration: Duration) -> Result<[u64; 2], Error> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let counts = [const { AtomicU64::new(0) }; 2];
    let again_and_again = async |connection: usize| -> Result<(), Error> {
        let patience = if connection.is_multiple_of(2) { Duration::MAX } else { IMPATIENCE };
        // The first refusal shows that the attempts get that far. One that hangs up must not take it.
        while patience == IMPATIENCE && counts[1].load(Ordering::Relaxed) == 0 {
            tokio::time::sleep(IMPATIENCE).await;
        }
        loop {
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

/// Sends SaslHandshake and SaslAuthenticate with a wrong password, and returns the error code of the second.
async fn kafka_plain(address: std::net::SocketAddr) -> io::Result<i16> {
    const HANDSHAKE_V1: [i16; 2] = [17, 1];
    const AUTHENTICATE_V0: [i16; 2] = [36, 0];
    let mut stream = TcpStream::connect(address).await?;
    let mut call = async |api: [i16; 2], body: &[u8]| {
        let mut request = Vec::new();
        request.put_u32(10 + body.len() as u32);
        api.into_iter().for_each(|field| request.put_i16(field));
        // The correlation id, and an empty client id.
        request.put_bytes(0, 6);
        request.put_slice(body);
        stream.write_all(&request).await?;
        let mut reply = vec![0; stream.read_u32().await?.clamp(6, 4096) as usize];
        stream.read_exact(&mut reply).await?;
        io::Result::Ok(i16::from_be_bytes([reply[4], reply[5]]))
    };
    if call(HANDSHAKE_V1, b"\0\x05PLAIN").await? != 0 {
        return Err(io::Error::other("PLAIN is not offered"));
    }
    let login = format!("\0{USER}\0{WRONG_PASSWORD}");
    call(AUTHENTICATE_V0, &[&(login.len() as u32).to_be_bytes(), login.as_bytes()].concat()).await
}
