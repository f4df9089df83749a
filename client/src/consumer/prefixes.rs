//! Reading topics by the start of their names.

use std::sync::Mutex;
use std::time::Duration;

use corelog_protocol::messages::{JoinConsumerGroup, Subscribe};
use corelog_protocol::{ErrorCode, Pattern, QualifiedName, Scope};

use super::inbox::Inbox;
use crate::engine::lock;
use crate::{Client, Result};

/// How often a member asks for the topics that have been created.
const RENEWAL_INTERVAL: Duration = Duration::from_secs(5);

/// The topics and the prefixes. A prefix ends in `*`, as in a permission.
pub(super) fn parse(texts: &[&str]) -> Result<(Vec<QualifiedName>, Vec<QualifiedName>)> {
    let (mut topics, mut prefixes) = (Vec::new(), Vec::new());
    for text in texts {
        match format!("topic:{text}").parse() {
            Ok(Scope::Topic { stream, name: Pattern::Prefix(name) }) => prefixes.push(QualifiedName { stream, name }),
            _ => topics.push(text.parse()?),
        }
    }
    Ok((topics, prefixes))
}

/// Adds new topics to the session of `join`, for as long as it is polled.
pub(super) async fn renew(client: &Client, join: JoinConsumerGroup, prefixes: &[QualifiedName], inbox: &Mutex<Inbox>) {
    let context = format!("cannot add new topics to group `{}`", join.name);
    let join = JoinConsumerGroup { topics: Vec::new(), ..join };
    if prefixes.is_empty() {
        return std::future::pending().await;
    }
    loop {
        client.engine.sleep_until(client.engine.now() + RENEWAL_INTERVAL).await;
        let renewal = Subscribe { join: join.clone(), renewal: true, prefixes: prefixes.to_vec() };
        let Err(error) = client.call(renewal).await else { continue };
        // The session's own syncs meet these too.
        if !error.is_retriable()
            && !matches!(error.code(), Some(ErrorCode::NotAMember | ErrorCode::ConsumerGroupNotFound))
        {
            lock(inbox).report(error.context(format_args!("{context}")));
        }
    }
}
