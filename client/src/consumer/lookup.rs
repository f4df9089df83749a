//! Asking a topic for the latest record of a key.

use std::fmt;

use bytes::Bytes;
use corelog_protocol::batch::{BatchError, Records};
use corelog_protocol::messages::{Get, Latest};
use corelog_protocol::{ErrorCode, Right, ServerError, limits, partition_for_key};

use super::Message;
use crate::calls::Layout;
use crate::{Client, Error, Result};

/// The keys that are asked for together, so that they fit a request with their framing.
const KEY_BYTES: usize = limits::REQUEST_CONTROL_BYTES - 32 * limits::KEYS_PER_REQUEST;

/// Looks keys up in one topic. It knows the topic's partitions as they were when it was made, so a lookup takes one
/// request.
pub struct KeyReader {
    client: Client,
    layout: Layout,
    partition: Option<u32>,
}

impl Client {
    /// The latest record of a key, or `None` if it has none or that is a tombstone. It sees every write that was
    /// acknowledged before the call. For many lookups, a [`KeyReader`] spares asking for the topic each time.
    pub async fn get(&self, topic: &str, key: impl Into<Bytes>) -> Result<Option<Message>> {
        self.key_reader(topic).await?.get(key).await
    }

    /// Like [`Client::get`] for each key, in order.
    pub async fn get_many(
        &self,
        topic: &str,
        keys: impl IntoIterator<Item: Into<Bytes>>,
    ) -> Result<Vec<Option<Message>>> {
        self.key_reader(topic).await?.get_many(keys).await
    }

    /// A reader of single keys. Make a new one after the topic's number of partitions has changed.
    pub async fn key_reader(&self, topic: &str) -> Result<KeyReader> {
        let layout = self.layout(topic).await.map_err(|error| error.needing(Right::Consume, topic))?;
        Ok(KeyReader { client: self.clone(), layout, partition: None })
    }
}

impl fmt::Debug for KeyReader {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("KeyReader").field("partition", &self.partition).finish_non_exhaustive()
    }
}

impl KeyReader {
    /// Looks in this partition, and not in the one that a producer chooses for the key.
    #[must_use]
    pub fn partition(self, partition: u32) -> Self {
        Self { partition: Some(partition), ..self }
    }

    /// See [`Client::get`].
    pub async fn get(&self, key: impl Into<Bytes>) -> Result<Option<Message>> {
        Ok(self.get_many([key]).await?.pop().flatten())
    }

    /// See [`Client::get_many`].
    pub async fn get_many(&self, keys: impl IntoIterator<Item: Into<Bytes>>) -> Result<Vec<Option<Message>>> {
        let keys = Vec::from_iter(keys.into_iter().map(Into::<Bytes>::into));
        let (mut rest, mut found) = (&keys[..], Vec::with_capacity(keys.len()));
        while let Some(first) = rest.first() {
            let mut room = Some(KEY_BYTES);
            let fits = |key: &&Bytes| {
                room = room.and_then(|room| room.checked_sub(key.len()));
                room.is_some()
            };
            let count @ 1.. = rest.iter().take_while(fits).count() else {
                let fault = format!("the key is {} bytes, but a lookup takes {KEY_BYTES}", first.len());
                return Err(Error::coded(ErrorCode::LimitExceeded, format!("{fault}; read the topic instead")));
            };
            found.extend(self.ask(rest.split_off(..count).expect("there are so many")).await?);
        }
        Ok(found)
    }

    async fn ask(&self, keys: &[Bytes]) -> Result<Vec<Option<Message>>> {
        let number =
            |key: &Bytes| self.partition.unwrap_or_else(|| partition_for_key(key, self.layout.partitions.len() as u32));
        let numbers = Vec::from_iter(keys.iter().map(number));
        let placements = numbers.iter().map(|number| self.layout.placement(*number)).collect::<Result<Vec<_>>>()?;
        let (get, deadline) = (Get { partitions: Vec::new() }, self.client.engine.deadline());
        let answers = self.client.ask_all(get, &placements, |index| keys[index].clone(), deadline).await?;
        let decode = |(Latest { record }, number)| {
            let Some((offset, batch)) = record else { return Ok(None) };
            let mut records = Records::new(batch.into_bytes())?;
            let record = records.find(|record| record.as_ref().ok().is_none_or(|record| record.offset == offset));
            let record = record.unwrap_or(Err(BatchError::Malformed("it lacks the record that was asked for")))?;
            Ok(Some(Message::new(&self.layout.partition(number), record)))
        };
        let messages = answers.into_iter().zip(numbers).map(decode).collect::<Result<_, BatchError>>();
        Ok(messages.map_err(ServerError::from)?)
    }
}
