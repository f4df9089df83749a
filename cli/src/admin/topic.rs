//! `corelog topic`.

use clap::{ArgGroup, value_parser};
use corelog_client::{Client, PartitionStatus, Position, TopicInfo, TopicOptions, TopicStatus};
use serde_json::{Value, json};

use super::compaction::{self, Compaction};
use super::loss;
use super::placement::{self, Reassignment};
use super::retention::{self, Limits};
use super::settings::{self, Assignment};
use super::waiting::{Waiting, lost_sight};
use crate::connection::Connection;
use crate::failure::Result;
use crate::terminal::{Confirmation, counted, list, or_dash, table};
use crate::values;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Create a topic, and wait until every partition has its leader
    Create {
        #[command(flatten)]
        topic: Topic,
        /// How many partitions it has
        #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(1..))]
        partitions: u32,
        /// How many nodes hold each partition [default: 3, or every node until there are 3]
        #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
        replicas: Option<u32>,
        #[command(flatten)]
        limits: Limits,
        #[command(flatten)]
        compaction: Compaction,
        /// The nodes of each partition, the preferred leader first, such as 1:2,2:3
        #[arg(long, value_name = "NODES", value_parser = settings::assignment, conflicts_with_all = ["partitions", "replicas"])]
        assignment: Option<Assignment>,
        /// Give it a setting, by its name in Kafka. May be repeated
        #[arg(long, value_name = "NAME=VALUE", value_parser = settings::setting)]
        set: Vec<(String, String)>,
    },
    /// Change a topic's settings or replicas, add partitions, or remove the last ones with their records
    #[command(group = ArgGroup::new("change").required(true).multiple(true).args(["partitions", "replicas", "retention", "retention_size", "compact", "tombstone_retention", "compaction_lag", "set", "unset"]))]
    Alter {
        #[command(flatten)]
        topic: Topic,
        /// How many partitions it should have in all
        #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
        partitions: Option<u32>,
        /// How many nodes should hold each partition
        #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
        replicas: Option<u32>,
        #[command(flatten)]
        waiting: Waiting,
        #[command(flatten)]
        limits: Limits,
        #[command(flatten)]
        compaction: Compaction,
        /// The nodes of each added partition, the preferred leader first, such as 1:2,2:3
        #[arg(long, value_name = "NODES", value_parser = settings::assignment, requires = "partitions")]
        assignment: Option<Assignment>,
        /// Give it a setting, by its name in Kafka. May be repeated
        #[arg(long, value_name = "NAME=VALUE", value_parser = settings::setting)]
        set: Vec<(String, String)>,
        /// Return a setting to its default. May be repeated
        #[arg(long, value_name = "NAME")]
        unset: Vec<String>,
        #[command(flatten)]
        confirmation: Confirmation,
    },
    /// List the topics of every stream
    List,
    /// Show each partition's leader, replicas and offsets
    Describe(Topic),
    /// Show all of a topic's settings
    Settings(Topic),
    /// Show each partition's nodes, its pin and its size
    Placement(Topic),
    /// Move a partition to the nodes of your choice, and pin it there
    Reassign {
        #[command(flatten)]
        topic: Topic,
        #[command(flatten)]
        reassignment: Reassignment,
    },
    /// Have each partition's preferred leader take over now
    Elect(Topic),
    /// Compact all that is old enough now, and wait until that is done
    Compact(Topic),
    /// Delete a topic and its records
    Delete {
        #[command(flatten)]
        topic: Topic,
        #[command(flatten)]
        confirmation: Confirmation,
    },
    /// Delete a topic's records. Offsets go on from where they are
    Purge {
        #[command(flatten)]
        topic: Topic,
        /// Only those of this partition
        #[arg(long, value_name = "N")]
        partition: Option<u32>,
        /// Only those before this offset or time
        #[arg(long, value_name = "OFFSET|TIME", value_parser = values::position, allow_hyphen_values = true)]
        before: Option<Position>,
        #[command(flatten)]
        confirmation: Confirmation,
    },
    /// Give up the records that are damaged on every replica, so that consumers skip them
    AcceptLoss {
        #[command(flatten)]
        topic: Topic,
        /// Only those of this partition
        #[arg(long, value_name = "N")]
        partition: Option<u32>,
        #[command(flatten)]
        confirmation: Confirmation,
    },
}

#[derive(clap::Args)]
pub struct Topic {
    /// The topic, as `topic` or `stream/topic`
    #[arg(value_parser = values::name)]
    name: String,
}

impl Command {
    pub async fn run(self, connection: &Connection) -> Result {
        let client = connection.open().await?;
        match self {
            Self::Create { topic, partitions, replicas, limits, compaction, assignment, set } => {
                let options = replicas.into_iter().fold(TopicOptions::default(), TopicOptions::replicas);
                let options =
                    set.into_iter().fold(options.partitions(partitions), |it, (name, value)| it.setting(name, value));
                let options = assignment.iter().fold(options, |it, nodes| it.assignment(&nodes.0));
                let info = client.create_topic(&topic.name, compaction.of_new(limits.of_new(options))).await?;
                let text = format!(
                    "created topic {}",
                    summary(&info, compaction::is_on(&client, &topic.name).await? == Some(true))
                );
                connection.show(info_json(&info), text)
            }
            Self::Alter {
                topic,
                partitions,
                replicas,
                waiting,
                limits,
                compaction,
                assignment,
                set,
                unset,
                confirmation,
            } => {
                settings::alter(&client, &topic.name, &set, &unset).await?;
                match (partitions, assignment) {
                    (Some(total), Some(nodes)) => client.add_partitions_on(&topic.name, total, &nodes.0).await?,
                    (Some(total), None) => resize(&client, &topic.name, total, &confirmation).await?,
                    (None, _) => {}
                }
                compaction.set(&client, &topic.name).await?;
                limits.set(&client, &topic.name).await?;
                if let Some(replicas) = replicas {
                    replicate(&client, &topic.name, replicas, &waiting).await?;
                }
                let info = client.topic(&topic.name).await?;
                let text =
                    format!("topic {}", summary(&info, compaction::is_on(&client, &topic.name).await? == Some(true)));
                connection.show(info_json(&info), text)
            }
            Self::List => {
                let topics = client.list_topics().await?;
                let rows = topics.iter().map(|it| {
                    [it.name.clone(), it.partitions.to_string(), it.replicas.to_string(), retention::text(it)]
                });
                let json = Value::from_iter(topics.iter().map(info_json));
                connection.show(json, table(["TOPIC", "PARTITIONS", "REPLICAS", "RETENTION"], rows))
            }
            Self::Describe(topic) => {
                let status = client.describe_topic(&topic.name).await?;
                let (mut json, is_compacted) = (status_json(&status), compaction::is_on(&client, &topic.name).await?);
                json["compacted"] = is_compacted.into();
                connection.show(json, status_text(&status, is_compacted == Some(true)))
            }
            Self::Settings(topic) => settings::show(&client, &topic.name, connection).await,
            Self::Placement(topic) => placement::show(&client, &topic.name, connection).await,
            Self::Reassign { topic, reassignment } => reassignment.run(&client, &topic.name, connection).await,
            Self::Elect(topic) => placement::elect(&client, &topic.name, connection).await,
            Self::Compact(topic) => compaction::compact(&client, &topic.name, connection).await,
            Self::Delete { topic: Topic { name }, confirmation } => {
                client.topic(&name).await?;
                confirmation.require(&format!("delete topic {name} and all its records"))?;
                client.delete_topic(&name).await?;
                connection.show(json!({"name": name, "deleted": true}), format!("deleted topic {name}"))
            }
            Self::Purge { topic: Topic { name }, partition, before, confirmation } => {
                client.topic(&name).await?;
                let which = if before.is_some() { "the older" } else { "all" };
                let place = partition.map_or_else(String::new, |number| format!("partition {number} of "));
                confirmation.require(&format!("delete {which} records of {place}topic {name}"))?;
                client.delete_records(&name, partition, before.unwrap_or(Position::Latest)).await?;
                connection.show(json!({"name": name, "purged": true}), format!("purged {place}topic {name}"))
            }
            Self::AcceptLoss { topic, partition, confirmation } => {
                loss::accept(&client, &topic.name, partition, &confirmation, connection).await
            }
        }
    }
}

async fn resize(client: &Client, name: &str, total: u32, confirmation: &Confirmation) -> Result {
    let present = client.topic(name).await?.partitions;
    if total > present {
        client.add_partitions(name, total).await?;
    } else if total < present {
        let removed = counted(present - total, "partition");
        confirmation.require(&format!("delete the last {removed} of topic {name}, and all records there"))?;
        client.remove_partitions(name, total).await?;
    }
    Ok(())
}

async fn replicate(client: &Client, name: &str, replicas: u32, waiting: &Waiting) -> Result {
    client.set_replicas(name, replicas).await?;
    let look = async || {
        let left = client.unsettled_partitions(name).await.map_err(lost_sight)?;
        Ok((left > 0).then(|| format!("{} yet to reach {}", counted(left, "partition"), counted(replicas, "replica"))))
    };
    waiting.until_done(look).await
}

fn summary(info: &TopicInfo, is_compacted: bool) -> String {
    let (partitions, replicas) = (counted(info.partitions, "partition"), counted(info.replicas, "replica"));
    let limited = info.retention.is_some() || info.retention_size.is_some();
    let kept = if limited { format!(", retention {}", retention::text(info)) } else { String::new() };
    format!("{}: {partitions}, {replicas}{}{kept}", info.name, if is_compacted { ", compacted" } else { "" })
}

/// The id is text, because most readers of JSON would round 128 bits.
fn id(info: &TopicInfo) -> String {
    format!("{:032x}", info.id)
}

fn info_json(info: &TopicInfo) -> Value {
    json!({
        "name": info.name,
        "id": id(info),
        "partitions": info.partitions,
        "replicas": info.replicas,
        "retention_ms": info.retention.map(|age| age.as_millis() as u64),
        "retention_bytes": info.retention_size,
    })
}

fn status_json(TopicStatus { info, partitions, .. }: &TopicStatus) -> Value {
    let partition = |it: &PartitionStatus| {
        json!({
            "partition": it.partition,
            "consensus_group": it.consensus_group,
            "leader": it.leader,
            "shard": it.shard,
            "replicas": it.replicas,
            "in_sync": it.in_sync,
            "start_offset": it.start_offset,
            "end_offset": it.end_offset,
            "moving": it.moving.map(|moving| json!({"from": moving.from, "to": moving.to})),
            "copied_percent": it.copied,
        })
    };
    let mut json = info_json(info);
    json["partitions"] = partitions.iter().map(partition).collect();
    json
}

pub fn status_text(status: &TopicStatus, is_compacted: bool) -> String {
    let row = |it: &PartitionStatus| {
        [
            it.partition.to_string(),
            it.consensus_group.to_string(),
            or_dash(it.leader),
            or_dash(it.shard),
            list(&it.replicas),
            list(&it.in_sync),
            or_dash(it.start_offset),
            or_dash(it.end_offset),
        ]
    };
    let header = ["PARTITION", "CONSENSUS GROUP", "LEADER", "SHARD", "REPLICAS", "IN SYNC", "START", "END"];
    let text = format!(
        "topic {}\n\n{}",
        summary(&status.info, is_compacted),
        table(header, status.partitions.iter().map(row))
    );
    let moves: Vec<_> = status.partitions.iter().filter_map(move_row).collect();
    if moves.is_empty() { text } else { format!("{text}\n\n{}", table(["MOVING", "FROM", "TO", "COPIED"], moves)) }
}

/// A replica that refills a replaced disk is copied without a move.
fn move_row(it: &PartitionStatus) -> Option<[String; 4]> {
    let (from, to) = it.moving.map_or((None, None), |moving| (moving.from, moving.to));
    let copied = it.copied.map(|percent| format!("{percent}%"));
    (it.moving.is_some() || copied.is_some())
        .then(|| [it.partition.to_string(), or_dash(from), or_dash(to), or_dash(copied)])
}
