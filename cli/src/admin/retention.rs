//! The flags that set a topic's retention.

use std::time::Duration;

use bytesize::ByteSize;
use corelog_client::{Client, TopicInfo, TopicOptions};

use crate::failure::Result;
use crate::values::{self, Limit};

#[derive(clap::Args)]
pub struct Limits {
    /// How long records are kept, such as 7d, or `forever`
    #[arg(long, value_name = "TIME", value_parser = age)]
    retention: Option<Limit<Duration>>,
    /// The most that each partition keeps, such as 10GiB, or `unlimited`
    #[arg(long, value_name = "SIZE", value_parser = size)]
    retention_size: Option<Limit<u64>>,
}

impl Limits {
    pub fn of_new(&self, options: TopicOptions) -> TopicOptions {
        let options = self.retention.and_then(|it| it.0).into_iter().fold(options, TopicOptions::retention);
        self.retention_size.and_then(|it| it.0).into_iter().fold(options, TopicOptions::retention_size)
    }

    pub async fn set(&self, client: &Client, topic: &str) -> Result {
        if let Some(Limit(age)) = self.retention {
            client.set_retention(topic, age).await?;
        }
        if let Some(Limit(bytes)) = self.retention_size {
            client.set_retention_size(topic, bytes).await?;
        }
        Ok(())
    }
}

pub fn text(topic: &TopicInfo) -> String {
    let age = topic.retention.map(|age| humantime::format_duration(age).to_string());
    let size = topic.retention_size.map(|bytes| format!("{} a partition", ByteSize(bytes)));
    age.into_iter().chain(size).reduce(|age, size| format!("{age} or {size}")).unwrap_or_else(|| "forever".to_owned())
}

fn is_no_limit(text: &str) -> bool {
    matches!(text.trim(), "forever" | "unlimited" | "none")
}

pub fn age(text: &str) -> Result<Limit<Duration>, String> {
    match humantime::parse_duration(text) {
        _ if is_no_limit(text) => Ok(Limit(None)),
        Ok(age) if !age.is_zero() => Ok(Limit(Some(age))),
        _ => Err("expected a time above zero with its unit, such as 12h or 7d, or `forever`".to_owned()),
    }
}

pub fn size(text: &str) -> Result<Limit<u64>, String> {
    match values::size(text) {
        _ if is_no_limit(text) => Ok(Limit(None)),
        Ok(ByteSize(bytes @ 1..)) => Ok(Limit(Some(bytes))),
        _ => Err("expected a size above zero, such as 64MiB or 1.5 GB, or `unlimited`".to_owned()),
    }
}
