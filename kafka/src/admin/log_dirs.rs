//! DescribeLogDirs: the data directory of the node that is asked, and the sizes of its replicas.

use std::collections::{BTreeMap, BTreeSet};

use corelog_metadata::Need;
use corelog_protocol::messages::{DescribeDisk, DescribeReplicas, Part};
use corelog_protocol::{ErrorCode, ServerError};
use kafka_protocol::messages::describe_log_dirs_response::{
    DescribeLogDirsPartition, DescribeLogDirsResult, DescribeLogDirsTopic,
};
use kafka_protocol::messages::{DescribeLogDirsRequest, DescribeLogDirsResponse, TopicName};

use super::cluster::check_cluster;
use super::{Refusal, catch_up};
use crate::Context;
use crate::names::{text, topic_name};

pub(crate) async fn describe(cx: &Context, request: DescribeLogDirsRequest, _: i16) -> DescribeLogDirsResponse {
    let response = DescribeLogDirsResponse::default();
    match directory(cx, request).await {
        Ok(directory) => response.with_results(vec![directory]),
        Err(refusal) => response.with_error_code(refusal.code),
    }
}

async fn directory(cx: &Context, request: DescribeLogDirsRequest) -> Result<DescribeLogDirsResult, Refusal> {
    check_cluster(cx, Need::Any)?;
    catch_up(cx).await;
    let disk = cx.call_with_retry(DescribeDisk {}).await?;
    let wanted = request.topics.map(|topics| {
        let mut wanted = BTreeMap::<TopicName, BTreeSet<i32>>::new();
        topics.into_iter().for_each(|topic| wanted.entry(topic.topic).or_default().extend(topic.partitions));
        wanted
    });
    Ok(DescribeLogDirsResult::default()
        .with_log_dir(text(disk.directory))
        .with_total_bytes(signed(disk.total_bytes))
        .with_usable_bytes(signed(disk.usable_bytes))
        .with_topics(replicas(cx, wanted).await?))
}

async fn replicas(
    cx: &Context,
    wanted: Option<BTreeMap<TopicName, BTreeSet<i32>>>,
) -> Result<Vec<DescribeLogDirsTopic>, ServerError> {
    let topics = match &wanted {
        Some(wanted) => wanted.keys().filter_map(|name| cx.topic(name).ok()).collect(),
        None => cx.topics(),
    };
    let (mut places, mut parts) = (Vec::new(), Vec::new());
    for topic in topics {
        let name = topic_name(&topic);
        let numbers = wanted.as_ref().map(|wanted| &wanted[&name]);
        for (number, partition) in (0..).zip(&topic.partitions) {
            if numbers.is_none_or(|it| it.contains(&number)) && partition.nodes().any(|node| node == cx.node()) {
                places.push((name.clone(), number));
                parts.push(Part { group: partition.group, ask: () });
            }
        }
    }
    let reports = cx.call_in_shares(&DescribeReplicas { partitions: Vec::new() }, parts).await;
    let mut sizes = BTreeMap::<_, Vec<_>>::new();
    for ((name, number), report) in places.into_iter().zip(reports) {
        let bytes = match report {
            Ok(report) => signed(report.bytes),
            // The replica has yet to start, or has just gone.
            Err(error) if matches!(error.code, ErrorCode::NotLeader | ErrorCode::PartitionNotFound) => continue,
            Err(error) => return Err(error),
        };
        let partition = DescribeLogDirsPartition::default().with_partition_index(number).with_partition_size(bytes);
        sizes.entry(name).or_default().push(partition);
    }
    let topic = |(name, partitions)| DescribeLogDirsTopic::default().with_name(name).with_partitions(partitions);
    Ok(sizes.into_iter().map(topic).collect())
}

fn signed(bytes: u64) -> i64 {
    bytes.try_into().unwrap_or(i64::MAX)
}
