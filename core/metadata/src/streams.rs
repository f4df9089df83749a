//! Streams: the namespaces of topics and consumer groups.

use corelog_protocol::messages::{Done, StreamCreated};
use corelog_protocol::{DEFAULT_STREAM, QualifiedName, StreamId, check_name};

use crate::counters::Counter;
use crate::limits::STREAMS;
use crate::{ConsumerGroups, Map, Result, Topics};

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Streams {
    by_name: Map<String, StreamId>,
    pub ids: Counter,
}

impl Streams {
    pub fn names(&self) -> &Map<String, StreamId> {
        &self.by_name
    }

    pub fn check_exists(&self, name: &str) -> Result<()> {
        check_name(name)?;
        if !self.by_name.contains_key(name) {
            refuse!(StreamNotFound, "stream `{name}` does not exist; check the name, or create the stream");
        }
        Ok(())
    }

    /// Checks the name of a consumer group, and that its stream exists.
    pub fn check_group(&self, group: &QualifiedName) -> Result<()> {
        group.check_group()?;
        self.check_exists(&group.stream)
    }

    /// Checks the name of a topic, and that its stream exists.
    pub fn check_qualified(&self, name: &QualifiedName) -> Result<()> {
        name.check()?;
        self.check_exists(&name.stream)
    }

    pub fn check_new(&self, name: &str) -> Result<()> {
        check_name(name)?;
        if self.by_name.contains_key(name) {
            refuse!(AlreadyExists, "stream `{name}` already exists; use it, or choose another name");
        }
        if self.by_name.size() >= STREAMS {
            refuse!(LimitExceeded, "the cluster has {STREAMS} streams, which is the limit; delete one first");
        }
        Ok(())
    }

    pub fn create(&mut self, name: String) -> Result<StreamCreated> {
        self.check_new(&name)?;
        let id = StreamId(self.ids.take());
        self.insert(name, id);
        Ok(StreamCreated { id })
    }

    pub fn insert(&mut self, name: String, id: StreamId) {
        self.by_name.insert_mut(name, id);
    }

    pub fn check_deletion(&self, name: &str, topics: &Topics, consumer_groups: &ConsumerGroups) -> Result<()> {
        self.check_exists(name)?;
        let (topics, consumer_groups) = (topics.per_stream.get(name), consumer_groups.per_stream.get(name));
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

    pub fn delete(&mut self, name: &str, topics: &Topics, consumer_groups: &ConsumerGroups) -> Result<Done> {
        self.check_deletion(name, topics, consumer_groups)?;
        self.by_name.remove_mut(name);
        Ok(Done {})
    }
}

/// How many topics, or consumer groups, each stream has. No count is 0.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct StreamCounts(Map<String, u32>);

impl StreamCounts {
    pub fn get(&self, stream: &str) -> u32 {
        self.0.get(stream).copied().unwrap_or(0)
    }

    pub fn add(&mut self, stream: &str, change: i32) {
        match self.get(stream).strict_add_signed(change) {
            0 => _ = self.0.remove_mut(stream),
            count => self.0.insert_mut(stream.to_owned(), count),
        }
    }
}
