//! The native Rust client of the Corelog message broker.
//!
//! A [`Client`] finds leaders and shards by itself and rides out failovers. It administers the cluster, and it makes a
//! [`Producer`], a [`Consumer`] that shares partitions with the rest of its group, or a [`Reader`] that has no group.
//! It also looks up the latest record of a key, and keeps a topic in memory as a [`Table`].
//!
//! ```no_run
//! use corelog_client::{Client, ConsumerOptions, ProducerOptions, Record, TopicOptions};
//!
//! # #[tokio::main]
//! # async fn main() -> corelog_client::Result<()> {
//! let client = Client::connect("127.0.0.1:7400").await?;
//! client.create_topic("orders", TopicOptions::default().partitions(4)).await?;
//!
//! let producer = client.producer("orders", ProducerOptions::default()).await?;
//! let delivery = producer.send(Record::new("paid").key("order-17")).await?;
//! println!("stored at {:?}", delivery.await?);
//!
//! let mut consumer = client.consumer("billing", &["orders"], ConsumerOptions::default().until_end(true)).await?;
//! while let Some(message) = consumer.recv().await? {
//!     println!("{:?}", message.value);
//! }
//! consumer.close().await
//! # }
//! ```

mod admin;
mod calls;
mod client;
mod consumer;
mod credentials;
mod driver;
#[doc(hidden)]
pub mod engine;
mod error;
mod position;
mod producer;
mod tls;

pub use admin::{
    ClusterStatus, CompactionProgress, GroupInfo, GroupOffset, GroupPartition, GroupProtocol, GroupStatus, LostRecords,
    MemberStatus, NodeProgress, NodeState, NodeStatus, Ownership, PartitionStatus, ReplicaMove, StreamInfo, TokenInfo,
    TopicInfo, TopicOptions, TopicSetting, TopicStatus, UserChanges, UserInfo,
};
pub use admin::{DiskStatus, PartitionPlacement, QuorumReplicaStatus, QuorumStatus};
pub use bytes::Bytes;
pub use client::{Client, ClientOptions};
pub use consumer::{
    Consumer, ConsumerOptions, Event, KeyReader, Message, PartitionHold, Reader, ReaderOptions, ResetPolicy, Table,
    TableOptions,
};
pub use corelog_protocol::batch::{Compression, RecordHeader};
pub use corelog_protocol::{Acl, ErrorCode, Pattern, Privilege, Right, Scope, Secret};
pub use credentials::Credentials;
pub use error::{Error, ErrorKind, Result, Skipped};
pub use position::{Position, TopicPartition};
pub use producer::{Ack, Batch, Delivery, Producer, ProducerOptions, Record};
pub use tls::TlsOptions;
