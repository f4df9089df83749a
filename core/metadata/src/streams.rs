//! Streams: the namespaces of topics and consumer groups.

use corelog_protocol::messages::{Done, StreamCreated};
use corelog_protocol::{DEFAULT_STREAM, QualifiedName, StreamId, check_name};

use crate::limits::STREAMS;
use crate::{Map, Result, View};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Stream {
    pub id: StreamId,
    pub topics: u32,
    pub consumer_groups: u32,
}

pub(crate) type Streams = Map<String, Stream>;

impl View {
    pub(crate) fn stream(&self, name: &str) -> Result<&Stream> {
        check_name(name)?;
        let Some(stream) = self.streams.get(name) else {
            refuse!(StreamNotFound, "stream `{name}` does not exist; check the name, or create the stream");
        };
        Ok(stream)
    }

    /// Checks the name of a topic or a consumer group, and that its stream exists.
    pub(crate) fn check_qualified(&self, name: &QualifiedName) -> Result<()> {
        name.check()?;
        self.stream(&name.stream).map(drop)
    }

    pub(crate) fn stream_of(&mut self, name: &QualifiedName) -> &mut Stream {
        self.streams.get_mut(&name.stream).expect("a stream outlives what it holds")
    }

    pub(crate) fn check_new_stream(&self, name: &str) -> Result<()> {
        check_name(name)?;
        if self.streams.contains_key(name) {
            refuse!(AlreadyExists, "stream `{name}` already exists; use it, or choose another name");
        }
        if self.streams.size() >= STREAMS {
            refuse!(LimitExceeded, "the cluster has {STREAMS} streams, which is the limit; delete one first");
        }
        Ok(())
    }

    pub(crate) fn create_stream(&mut self, name: String) -> Result<StreamCreated> {
        self.check_new_stream(&name)?;
        let id = StreamId(self.counters.stream.take());
        self.insert_stream(name, id);
        Ok(StreamCreated { id })
    }

    pub(crate) fn insert_stream(&mut self, name: String, id: StreamId) {
        self.streams.insert_mut(name, Stream { id, topics: 0, consumer_groups: 0 });
    }

    pub(crate) fn check_stream_deletion(&self, name: &str) -> Result<()> {
        let Stream { topics, consumer_groups, .. } = *self.stream(name)?;
        if name == DEFAULT_STREAM {
            refuse!(InvalidArgument, "stream `{name}` always exists; delete its topics and consumer groups instead");
        }
        if topics > 0 || consumer_groups > 0 {
            refuse!(
                NotEmpty,
                "stream `{name}` is not empty (topics: {topics}, consumer groups: {consumer_groups}); delete them first"
            );
        }
        Ok(())
    }

    pub(crate) fn delete_stream(&mut self, name: &str) -> Result<Done> {
        self.check_stream_deletion(name)?;
        self.streams.remove_mut(name);
        Ok(Done {})
    }
}
