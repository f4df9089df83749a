//! Calls of the metadata plane, which any node forwards.

use std::sync::Arc;
use std::time::Duration;

use corelog_protocol::messages::{DescribeCluster, Listing, WriteId};
use corelog_protocol::{Call, ErrorCode};

use super::Retry;
use crate::engine::Task;
use crate::{Client, ErrorKind, Result};

/// After this long a try is given up for one through another node.
const TRY_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a first connection may be refused, which is enough for a node that is just starting.
const REFUSAL_GRACE: Duration = Duration::from_millis(1500);

struct Answer<C: Call> {
    from: Arc<str>,
    reply: C::Reply,
}

impl Client {
    /// A short timeout may end before a silent server counts as down, so halfway through it the next is tried as well.
    pub(crate) async fn first_contact(self) -> Result<Self> {
        let (started, deadline) = (self.engine.now(), self.engine.deadline());
        let first = self.engine.routes(|routes| routes.contact());
        let beside = async {
            self.engine.sleep_until(started + (deadline - started) / 2).await;
            self.engine.routes(|routes| routes.pass_over(&first));
            let outcome = self.reach_any(started, deadline).await;
            outcome.as_ref().err().is_none_or(|error| error.kind() == ErrorKind::Unauthenticated).then_some(outcome)
        };
        let answered = tokio::select! {
            biased;
            outcome = self.reach_any(started, deadline) => outcome?,
            Some(outcome) = beside => outcome?,
        };
        self.engine.routes(|routes| routes.prefer(&answered));
        Ok(self)
    }

    /// Gives the address that answered.
    async fn reach_any(&self, started: Duration, deadline: Duration) -> Result<Arc<str>> {
        let mut retry = Retry::new(DescribeCluster::OPERATION, deadline);
        loop {
            let again = match self.try_once(DescribeCluster {}, TRY_TIMEOUT, deadline).await {
                Ok(answer) => return Ok(answer.from),
                Err(error) => retry.after(error, self.engine.now()),
            };
            if again.as_ref().ok().is_none_or(|again| *again >= started + REFUSAL_GRACE)
                && let Some(refusal) = self.engine.seeds_refusing()
            {
                return Err(refusal);
            }
            self.engine.sleep_until(again?).await;
        }
    }

    /// A call that is harmless to repeat. It does not borrow the client, so a task can keep it among its state.
    pub(crate) fn call<C: Call<Reply: Send> + Clone + Send + 'static>(&self, call: C) -> Task<Result<C::Reply>> {
        self.call_within(call, TRY_TIMEOUT, self.engine.deadline())
    }

    pub(crate) fn call_within<C>(&self, call: C, each_try: Duration, deadline: Duration) -> Task<Result<C::Reply>>
    where
        C: Call<Reply: Send> + Clone + Send + 'static,
    {
        let client = self.clone();
        Box::pin(async move {
            let mut retry = Retry::new(C::OPERATION, deadline);
            loop {
                let again = match client.try_once(call.clone(), each_try, deadline).await {
                    Ok(answer) => return Ok(answer.reply),
                    Err(error) => retry.after(error, client.engine.now())?,
                };
                client.engine.sleep_until(again).await;
            }
        })
    }

    /// A write, which takes effect once however often it has to be sent.
    pub(crate) async fn write<C>(&self, make: impl FnOnce(WriteId) -> C) -> Result<C::Reply>
    where
        C: Call<Reply: Send> + Clone + Send + 'static,
    {
        let deadline = self.engine.deadline();
        let write = self.engine.writes.open().await;
        self.call_within(make(write.id), TRY_TIMEOUT, deadline).await
    }

    /// All pages of a list. `page_after` gets the last item so far.
    pub(crate) async fn list<C, T: Send>(&self, page_after: impl Fn(Option<&T>) -> C) -> Result<Vec<T>>
    where
        C: Call<Reply = Listing<T>> + Clone + Send + 'static,
    {
        let deadline = self.engine.deadline();
        let mut items = Vec::new();
        loop {
            let page = self.call_within(page_after(items.last()), TRY_TIMEOUT, deadline).await?;
            let more = page.more && !page.items.is_empty();
            items.extend(page.items);
            if !more {
                return Ok(items);
            }
        }
    }

    /// One node with a wrong certificate does not end a call that another node can take.
    async fn try_once<C: Call + Clone>(&self, call: C, timeout: Duration, deadline: Duration) -> Result<Answer<C>> {
        let untrusted = match self.try_contact(call.clone(), timeout, deadline).await {
            Err(error) if error.kind() == ErrorKind::Tls => error,
            outcome => return outcome,
        };
        for _ in 1..self.engine.routes(|routes| routes.contacts()) {
            match self.try_contact(call.clone(), timeout, deadline).await {
                Err(error)
                    if matches!(error.kind(), ErrorKind::Tls | ErrorKind::Unreachable) && !error.outcome_unknown() => {}
                outcome => return outcome,
            }
        }
        Err(untrusted)
    }

    async fn try_contact<C: Call>(&self, call: C, timeout: Duration, deadline: Duration) -> Result<Answer<C>> {
        let contact = self.engine.routes(|routes| routes.contact());
        let deadline = deadline.min(self.engine.now() + timeout);
        let reply = self.engine.send_to_contact(contact.clone(), call, deadline).await.inspect_err(|error| {
            // A node that answers may still be cut off from the metadata leader.
            if error.is_retriable() && error.code() != Some(ErrorCode::Overloaded) || error.kind() == ErrorKind::Tls {
                self.engine.routes(|routes| routes.pass_over(&contact));
            }
        })?;
        Ok(Answer { from: contact, reply })
    }
}
