//! The cluster under test, and the topic that a workload uses there.

use std::time::Duration;

use corelog_client::{Client, ClientOptions, ErrorCode, TopicInfo, TopicOptions};
use tokio::task::JoinSet;

use crate::Error;

/// The cluster under test.
#[derive(Clone, Debug)]
pub struct Target {
    servers: String,
    pub(crate) timeout: Duration,
    /// Whether progress is also written when standard error is no terminal.
    pub(crate) log_progress: bool,
}

/// The topic that a workload wants. Without a name it is temporary.
pub(crate) struct TopicPlan<'a> {
    pub name: Option<&'a str>,
    pub partitions: u32,
    pub replicas: Option<u32>,
}

impl Target {
    /// The cluster at `host:port[,host:port]`, where every call has `timeout`.
    pub fn new(servers: &str, timeout: Duration) -> Self {
        Self { servers: servers.to_owned(), timeout, log_progress: true }
    }

    /// A client with connections of its own, as a separate application would have.
    pub(crate) async fn connect(&self) -> Result<Client, Error> {
        Ok(Client::connect_with(&self.servers, ClientOptions::default().timeout(self.timeout)).await?)
    }

    /// Runs `work` on the planned topic, and removes a temporary one however the work ends.
    pub(crate) async fn with_topic<T>(
        &self,
        plan: TopicPlan<'_>,
        interrupt: impl Future<Output = ()>,
        work: impl AsyncFnOnce(&Client, &TopicInfo) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let client = self.connect().await?;
        let topic = ensure(&client, &plan).await?;
        let outcome = tokio::select! {
            outcome = work(&client, &topic) => outcome,
            () = interrupt => Err(Error::Interrupted),
        };
        if plan.name.is_none()
            && let Err(error) = client.delete_topic(&topic.name).await
        {
            eprintln!("warning: {error}; remove the temporary topic with `corelog topic delete {}`", topic.name);
        }
        outcome
    }
}

async fn ensure(client: &Client, plan: &TopicPlan<'_>) -> Result<TopicInfo, Error> {
    let name = plan.name.map_or_else(|| format!("bench-{:08x}", fastrand::u32(..)), str::to_owned);
    let mut options = TopicOptions::default().partitions(plan.partitions);
    if let Some(replicas) = plan.replicas {
        options = options.replicas(replicas);
    }
    match client.create_topic(&name, options).await {
        Err(error) if plan.name.is_some() && error.code() == Some(ErrorCode::AlreadyExists) => {
            Ok(client.topic(&name).await?)
        }
        created => Ok(created?),
    }
}

/// The next result of `tasks`. A task's panic goes on in the caller.
pub(crate) async fn next_result<T: 'static>(tasks: &mut JoinSet<T>) -> Option<T> {
    let joined = tasks.join_next().await?;
    Some(joined.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic())))
}
