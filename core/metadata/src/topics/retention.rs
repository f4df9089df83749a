//! Setting which records a topic keeps.

use std::sync::Arc;

use corelog_protocol::TopicId;
use corelog_protocol::messages::{Done, Retention, SetRetention};

use crate::{Result, View};

pub(crate) fn check_limits(retention: Retention) -> Result<()> {
    if retention.age == Some(0) || retention.bytes == Some(0) {
        refuse!(InvalidArgument, "a retention of 0 would delete each record at once; give more, or purge the topic");
    }
    Ok(())
}

impl View {
    pub(crate) fn check_retention(&self, request: &SetRetention) -> Result<(TopicId, Retention)> {
        let topic = self.topic_named(&request.name)?;
        let Retention { age, bytes } = topic.retention;
        let retention = Retention { age: request.age.unwrap_or(age), bytes: request.bytes.unwrap_or(bytes) };
        check_limits(retention).map(|()| (topic.id, retention))
    }

    pub(crate) fn set_retention(&mut self, request: &SetRetention) -> Result<Done> {
        let (id, retention) = self.check_retention(request)?;
        let mut topic = self.topics.remove(id);
        Arc::make_mut(&mut topic).retention = retention;
        self.topics.insert(topic);
        self.placement_revision = self.revision;
        Ok(Done {})
    }
}
