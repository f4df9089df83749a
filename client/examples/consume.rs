//! Reads the topic `orders` as a member of the group `billing`, until Ctrl-C. Start several to see handoffs.
//!
//! `cargo run -p corelog-client --example consume -- [HOST:PORT]`

use corelog_client::{Client, ConsumerOptions, ErrorKind, Event, Result};

#[tokio::main]
async fn main() -> Result<()> {
    let servers = std::env::args().nth(1).unwrap_or_else(|| "127.0.0.1:7400".to_owned());
    let client = Client::connect(&servers).await?;
    let mut consumer = client.consumer("billing", &["orders"], ConsumerOptions::default()).await?;

    let mut interrupted = std::pin::pin!(tokio::signal::ctrl_c());
    loop {
        // Asking again lets the consumer commit the messages that have been dropped.
        let event = tokio::select! {
            event = consumer.next_event(100) => event,
            _ = &mut interrupted => return consumer.close().await,
        };
        match event {
            Ok(Event::Records(messages)) => {
                for message in messages {
                    let value = message.value.unwrap_or_default();
                    println!("{}:{} {}", message.partition, message.offset, String::from_utf8_lossy(&value));
                }
            }
            Ok(news) => eprintln!("{news:?}"),
            Err(error) if error.kind() == ErrorKind::TimedOut => eprintln!("still trying: {error}"),
            Err(error) => return Err(error),
        }
    }
}
