//! Creates a stream with a topic and a consumer group, looks at them and at the cluster, and deletes them again.
//!
//! `cargo run -p corelog-client --example admin -- [HOST:PORT]`

use corelog_client::{Client, Position, ProducerOptions, ReaderOptions, Record, Result, TopicOptions};
use futures_util::TryStreamExt;

const TOPIC: &str = "example/visits";
const GROUP: &str = "example/counters";

#[tokio::main]
async fn main() -> Result<()> {
    let servers = std::env::args().nth(1).unwrap_or_else(|| "127.0.0.1:7400".to_owned());
    let client = Client::connect(&servers).await?;
    for node in client.cluster_status().await?.nodes {
        println!("node {} at {}: alive {}, leads {}", node.id, node.address, node.alive, node.leaders);
    }

    client.create_stream("example").await?;
    client.create_topic(TOPIC, TopicOptions::default().partitions(2)).await?;
    client.add_partitions(TOPIC, 3).await?;
    let producer = client.producer(TOPIC, ProducerOptions::default()).await?;
    producer.send_batch(Some(0), ["home", "shop", "basket"].map(Record::new)).await?.await?;
    for it in client.describe_topic(TOPIC).await?.partitions {
        println!("partition {}: leader {:?}, ends at {:?}", it.partition, it.leader, it.end_offset);
    }

    let reader = client.reader(TOPIC, ReaderOptions::default().from(Position::Last(1)).until_end(true)).await?;
    let latest: Vec<_> = reader.map_ok(|message| message.value).try_collect().await?;
    println!("the latest visits: {latest:?}");

    client.create_group(GROUP, &[TOPIC]).await?;
    client.seek_group(GROUP, TOPIC, Some(0), Position::Offset(1)).await?;
    for it in client.describe_group(GROUP).await?.partitions {
        println!("partition {}: committed {:?}, lag {} ({:?})", it.partition, it.committed, it.lag, it.lag_time);
    }

    client.purge_topic(TOPIC).await?;
    client.delete_group(GROUP).await?;
    client.delete_topic(TOPIC).await?;
    client.delete_stream("example").await
}
