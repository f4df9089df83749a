//! Streams: the namespaces of topics and consumer groups.

use corelog_protocol::messages::{CreateStream, DeleteStream, ListStreams, StreamSummary};

use super::users::checked;
use crate::{Client, Result};

/// A stream.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct StreamInfo {
    /// Its id, which is never reused.
    pub id: u64,
    /// Its name.
    pub name: String,
    /// How many topics it holds.
    pub topics: u32,
    /// How many consumer groups it holds.
    pub consumer_groups: u32,
}

impl Client {
    /// Creates a stream, and returns its id.
    pub async fn create_stream(&self, name: &str) -> Result<u64> {
        let name = checked(name)?;
        Ok(self.write(|write| CreateStream { write, name }).await?.id.0)
    }

    /// Deletes a stream that holds no topics and no consumer groups.
    pub async fn delete_stream(&self, name: &str) -> Result<()> {
        let name = checked(name)?;
        self.write(|write| DeleteStream { write, name }).await.map(drop)
    }

    /// All streams, by name.
    pub async fn list_streams(&self) -> Result<Vec<StreamInfo>> {
        let page = |last: Option<&StreamSummary>| ListStreams { after: last.map(|stream| stream.name.clone()) };
        let info = |StreamSummary { id, name, topics, consumer_groups }| StreamInfo {
            id: id.0,
            name,
            topics,
            consumer_groups,
        };
        Ok(self.list(page).await?.into_iter().map(info).collect())
    }
}
