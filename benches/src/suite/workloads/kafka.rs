//! The Kafka port against the native one.

use super::speed::LARGE;
use crate::Error;
use crate::figure::Figure;
use crate::suite::cluster::Setup;
use crate::suite::stage::{Measured, Stage};

/// Batches of as many bytes. librdkafka spends more on each record than a node does, and here that matters little.
const FEW_RECORDS: &str = "--producers 8 --batch 10 --record-size 25000";

pub(super) async fn large_batches(stage: &Stage) -> Result<(), Error> {
    against_native(stage, LARGE).await
}

pub(super) async fn large_records(stage: &Stage) -> Result<(), Error> {
    against_native(stage, FEW_RECORDS).await
}

async fn against_native(stage: &Stage, flags: &str) -> Result<(), Error> {
    let (native, kafka) = (measure(stage, "native", flags, false).await?, measure(stage, "Kafka", flags, true).await?);
    for (doing, (native, kafka)) in ["produce", "consume"].into_iter().zip(native.iter().zip(&kafka)) {
        let share = kafka.report.mib_per_s / native.report.mib_per_s * 100.0;
        stage.note(Figure::higher(format!("{doing}: share of the native port's throughput"), share, "%").target(80.0));
    }
    Ok(())
}

/// Produces and consumes, each on a new cluster.
async fn measure(stage: &Stage, port: &str, flags: &str, kafka: bool) -> Result<[Measured; 2], Error> {
    let (setup, flags) =
        (Setup { kafka_port: kafka, kafka_load: kafka, ..Setup::default() }, format!("{flags} --consumers 4"));
    let label = |doing| format!("{port}, {doing}");
    let produced = stage.produce(&stage.cluster_with(2, "", setup).await?, &label("produce"), &flags).await?;
    stage.note_cost(&label("produce"), &produced);
    let consumed =
        stage.consume(&stage.cluster_with(2, "--memory 2GiB", setup).await?, &label("consume"), &flags).await?;
    stage.note_cost(&label("consume"), &consumed);
    Ok([produced, consumed])
}
