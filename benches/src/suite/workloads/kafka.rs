//! The Kafka port against the native one.

use super::speed::LARGE;
use crate::Result;
use crate::figure::Figure;
use crate::suite::cluster::{Driver, Setup};
use crate::suite::harness::{Harness, Measured, ROUNDS};

/// Batches of as many bytes. librdkafka spends more on each record than a node does, and here that matters little.
const FEW_RECORDS: &str = "--producers 8 --batch 10 --record-size 25000";

pub(super) async fn port(harness: &Harness) -> Result {
    against_native(harness, LARGE, Driver::Bare).await
}

pub(super) async fn large_batches(harness: &Harness) -> Result {
    against_native(harness, LARGE, Driver::Librdkafka).await
}

pub(super) async fn large_records(harness: &Harness) -> Result {
    against_native(harness, FEW_RECORDS, Driver::Librdkafka).await
}

async fn against_native(harness: &Harness, flags: &str, kafka: Driver) -> Result {
    let flags = format!("{flags} --consumers 4");
    let produce =
        async |label: &str, setup| harness.produce(&harness.cluster_with(2, "", setup).await?, label, &flags).await;
    compare(harness, "produce", kafka, produce).await?;
    let consume = async |label: &str, setup| {
        harness.consume(&harness.cluster_with(2, "--memory 2GiB", setup).await?, label, &flags).await
    };
    compare(harness, "consume", kafka, consume).await
}

/// Takes the ports in turn, and compares their median runs.
async fn compare(
    harness: &Harness,
    doing: &str,
    kafka: Driver,
    measure: impl AsyncFn(&str, Setup) -> Result<Measured>,
) -> Result {
    let mut sides = [("native", Driver::Native), ("Kafka", kafka)].map(|(port, driver)| (port, driver, Vec::new()));
    for round in 1..=ROUNDS {
        for (port, driver, runs) in &mut sides {
            let setup = Setup { kafka_port: *driver != Driver::Native, driver: *driver, ..Setup::default() };
            runs.push(measure(&format!("{port}, {doing}, round {round}"), setup).await?);
        }
    }
    let [native, kafka] = sides.map(|(port, _, mut runs)| {
        runs.sort_by(|a, b| a.report.mib_per_s.total_cmp(&b.report.mib_per_s));
        harness.note_cost(&format!("{port}, {doing}"), &runs[ROUNDS / 2]);
        runs[ROUNDS / 2].report.mib_per_s
    });
    let share = kafka / native * 100.0;
    harness.note(Figure::higher(format!("{doing}: share of the native port's throughput"), share, "%").target(80.0));
    Ok(())
}
