//! Sends a thousand keyed records to the topic `orders`, which it creates if it is missing.
//!
//! `cargo run -p corelog-client --example produce -- [HOST:PORT]`

use corelog_client::{Client, Compression, ErrorKind, ProducerOptions, Record, Result, TopicOptions};

#[tokio::main]
async fn main() -> Result<()> {
    let servers = std::env::args().nth(1).unwrap_or_else(|| "127.0.0.1:7400".to_owned());
    let client = Client::connect(&servers).await?;
    if let Err(error) = client.create_topic("orders", TopicOptions::default().partitions(4)).await
        && error.kind() != ErrorKind::AlreadyExists
    {
        return Err(error);
    }

    let producer = client.producer("orders", ProducerOptions::default().compression(Compression::Lz4)).await?;
    for order in 0..999 {
        let record = Record::new(format!("order {order} is paid")).key(format!("customer-{}", order % 10));
        // Not waiting for each delivery is what lets records share a batch.
        producer.send(record.header("source", "example")).await?;
    }
    producer.flush().await?;

    let ack = producer.send(Record::new("the last order")).await?.await?;
    println!("stored 1000 records; the last is at offset {} of partition {}", ack.offset, ack.partition);
    Ok(())
}
