//! `corelog group`.

use corelog_client::{
    GroupInfo, GroupOffset, GroupPartition, GroupProtocol, GroupStatus, MemberStatus, Ownership, Position,
};
use serde_json::{Value, json};

use crate::connection::Connection;
use crate::failure::Result;
use crate::terminal::{Confirmation, counted, list, or_dash, printable, table};
use crate::values;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Create a consumer group. Joining one creates it too
    Create {
        #[command(flatten)]
        group: Group,
        /// A topic that it reads; repeat it for several
        #[arg(long = "topic", value_name = "TOPIC", required = true, value_delimiter = ',', value_parser = values::name)]
        topics: Vec<String>,
    },
    /// List the consumer groups of every stream
    List,
    /// Show the members, and each partition's owner, committed offset and lag
    Describe(Group),
    /// Delete a consumer group and its committed offsets
    Delete {
        #[command(flatten)]
        group: Group,
        #[command(flatten)]
        confirmation: Confirmation,
    },
    /// Set the committed offsets of a group that has no members
    Seek {
        #[command(flatten)]
        group: Group,
        /// The topic whose offsets to set
        #[arg(long, value_parser = values::name)]
        topic: String,
        /// Only this partition
        #[arg(long, value_name = "N")]
        partition: Option<u32>,
        /// earliest, latest, an offset, last:N, a time (2026-01-31T08:00:00Z) or an age (15m)
        #[arg(long, value_name = "POSITION", allow_hyphen_values = true, value_parser = values::position)]
        to: Position,
    },
    /// List the committed offsets, with their metadata
    Offsets(Group),
    /// Delete the committed offsets of a topic that no member reads
    DeleteOffsets {
        #[command(flatten)]
        group: Group,
        /// The topic whose offsets to delete
        #[arg(long, value_parser = values::name)]
        topic: String,
        /// Only this partition
        #[arg(long, value_name = "N")]
        partition: Option<u32>,
        #[command(flatten)]
        confirmation: Confirmation,
    },
}

#[derive(clap::Args)]
pub struct Group {
    /// The consumer group, as `group` or `stream/group`. A name that holds a slash is written `default/team/app`
    #[arg(value_parser = values::group)]
    name: String,
}

impl Command {
    pub async fn run(self, connection: &Connection) -> Result {
        let client = connection.open().await?;
        match self {
            Self::Create { group: Group { name }, topics } => {
                let id = client.create_group(&name, &Vec::from_iter(topics.iter().map(String::as_str))).await?;
                connection.show(
                    json!({"name": name, "id": id, "topics": topics}),
                    printable(&format!("created group {name}")),
                )
            }
            Self::List => show_list(connection, &client.list_groups().await?),
            Self::Describe(group) => {
                let status = client.describe_group(&group.name).await?;
                connection.show(status_json(&status), status_text(&status))
            }
            Self::Delete { group: Group { name }, confirmation } => {
                confirmation.require(&format!("delete group {name} and its committed offsets"))?;
                client.delete_group(&name).await?;
                connection.show(json!({"name": name, "deleted": true}), printable(&format!("deleted group {name}")))
            }
            Self::Seek { group: Group { name }, topic, partition, to } => {
                let offsets = client.seek_group(&name, &topic, partition, to).await?;
                let json = offsets.iter().map(|(at, next)| json!({"topic": topic, "partition": at, "committed": next}));
                let rows = offsets.iter().map(|(at, next)| [topic.clone(), at.to_string(), next.to_string()]);
                let json = json!({"name": name, "partitions": Value::from_iter(json)});
                connection.show(json, table(["TOPIC", "PARTITION", "COMMITTED"], rows))
            }
            Self::Offsets(Group { name }) => show_offsets(connection, &name, &client.committed_offsets(&name).await?),
            Self::DeleteOffsets { group: Group { name }, topic, partition, confirmation } => {
                let place = partition.map_or_else(String::new, |only| format!("partition {only} of "));
                let what = format!("the offsets of group {name} in {place}topic {topic}");
                confirmation.require(&format!("delete {what}"))?;
                client.delete_offsets(&name, &topic, partition).await?;
                let json = json!({"name": name, "topic": topic, "partition": partition, "deleted": true});
                connection.show(json, format!("deleted {what}"))
            }
        }
    }
}

fn show_list(connection: &Connection, groups: &[GroupInfo]) -> Result {
    let json = groups.iter().map(|it| {
        json!({
            "name": it.name,
            "id": it.id,
            "generation": it.generation,
            "protocol": protocol(it),
            "rebalancing": it.rebalancing,
            "members": it.members,
            "topics": it.topics,
        })
    });
    let row = |it: &GroupInfo| {
        [it.name.clone(), it.generation.to_string(), it.members.to_string(), or_dash(protocol(it)), list(&it.topics)]
    };
    connection.show(
        Value::from_iter(json),
        table(["GROUP", "GENERATION", "MEMBERS", "PROTOCOL", "TOPICS"], groups.iter().map(row)),
    )
}

fn show_offsets(connection: &Connection, name: &str, offsets: &[GroupOffset]) -> Result {
    let json = offsets.iter().map(|GroupOffset { partition: at, offset, metadata, .. }| {
        json!({"topic": at.topic, "partition": at.partition, "committed": offset, "metadata": metadata})
    });
    let rows = offsets.iter().map(|GroupOffset { partition: at, offset, metadata, .. }| {
        // Any client may have written it, so it must not reach the terminal as control codes.
        let metadata = or_dash((!metadata.is_empty()).then(|| metadata.escape_debug()));
        [at.topic.to_string(), at.partition.to_string(), offset.to_string(), metadata]
    });
    let json = json!({"name": name, "partitions": Value::from_iter(json)});
    connection.show(json, table(["TOPIC", "PARTITION", "COMMITTED", "METADATA"], rows))
}

fn protocol(group: &GroupInfo) -> Option<&'static str> {
    group.protocol.map(|protocol| match protocol {
        GroupProtocol::KafkaConsumer => "kafka-consumer",
        GroupProtocol::KafkaClassic => "kafka-classic",
        _ => "native",
    })
}

fn state(ownership: &Ownership) -> &'static str {
    match ownership {
        Ownership::Owned => "owned",
        Ownership::Revoking => "revoking",
        _ => "unowned",
    }
}

fn status_json(status: &GroupStatus) -> Value {
    let member = |it: &MemberStatus| {
        let partitions = it.partitions.iter().map(|at| json!({"topic": at.topic, "partition": at.partition}));
        json!({
            "id": it.id,
            "instance": it.instance,
            "kafka_id": it.kafka_id,
            "client_id": it.client_id,
            "host": it.host,
            "partitions": Value::from_iter(partitions),
        })
    };
    let partition = |it: &GroupPartition| {
        json!({
            "topic": it.topic,
            "partition": it.partition,
            "owner": it.owner,
            "state": state(&it.state),
            "committed": it.committed,
            "end_offset": it.end_offset,
            "lag": it.lag,
            "lag_seconds": it.lag_time.as_millis() as f64 / 1000.0,
        })
    };
    json!({
        "name": status.info.name,
        "generation": status.info.generation,
        "protocol": protocol(&status.info),
        "rebalancing": status.info.rebalancing,
        "members": Value::from_iter(status.members.iter().map(member)),
        "partitions": Value::from_iter(status.partitions.iter().map(partition)),
    })
}

pub fn status_text(GroupStatus { info, members, partitions, .. }: &GroupStatus) -> String {
    let member =
        |it: &MemberStatus| [it.id.to_string(), or_dash(it.instance.as_ref()), it.partitions.len().to_string()];
    let partition = |it: &GroupPartition| {
        [
            it.topic.to_string(),
            it.partition.to_string(),
            or_dash(it.owner),
            state(&it.state).to_owned(),
            or_dash(it.committed),
            it.end_offset.to_string(),
            it.lag.to_string(),
            format!("{:.1}", it.lag_time.as_secs_f64()),
        ]
    };
    let lag = counted(partitions.iter().map(|it| it.lag).sum::<u64>(), "record");
    let size = counted(members.len() as u64, "member");
    let mut headline = format!("group {}: generation {}, {size}, {lag} behind", printable(&info.name), info.generation);
    if info.rebalancing {
        headline.push_str(", rebalancing");
    }
    let mut sections = vec![headline];
    if members.iter().any(|it| it.kafka_id.is_some()) {
        let row = |it: &MemberStatus| {
            let [id, instance, partitions] = member(it);
            [id, instance, partitions, or_dash(it.kafka_id.as_ref()), or_dash(it.host.as_ref())]
        };
        sections.push(table(["MEMBER", "INSTANCE", "PARTITIONS", "KAFKA ID", "HOST"], members.iter().map(row)));
    } else if !members.is_empty() {
        sections.push(table(["MEMBER", "INSTANCE", "PARTITIONS"], members.iter().map(member)));
    }
    let header = ["TOPIC", "PARTITION", "OWNER", "STATE", "COMMITTED", "END", "LAG", "LAG SECONDS"];
    sections.push(table(header, partitions.iter().map(partition)));
    sections.join("\n\n")
}
