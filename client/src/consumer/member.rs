//! A consumer's task: joins the group, runs one session after another, and leaves.

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;

use corelog_protocol::messages::{DescribeConsumerGroup, JoinConsumerGroup, Joined, LeaveConsumerGroup, Subscribe};
use corelog_protocol::{ConsensusGroupId, ConsumerGroupId, ErrorCode, QualifiedName};

use super::inbox::{Closing, TaskGuard};
use super::session::{Exit, Session};
use super::{ConsumerOptions, prefixes};
use crate::engine::lock;
use crate::position::to_millis;
use crate::{Client, Error, ErrorKind, Position, Result};

pub(super) struct Member {
    pub client: Client,
    pub guard: TaskGuard,
    pub name: QualifiedName,
    /// As of the last sync, so that a rejoin does not name a topic that has been deleted.
    pub topics: Vec<QualifiedName>,
    pub prefixes: Vec<QualifiedName>,
    pub options: ConsumerOptions,
}

impl Member {
    pub async fn run(mut self) {
        let outcome = self.take_part().await.unwrap_or_else(|fatal| {
            let mut inbox = lock(&self.guard.0);
            inbox.remove(&fatal, |_| true);
            inbox.fatal = Some(fatal);
            Ok(())
        });
        lock(&self.guard.0).outcome = Some(outcome);
    }

    /// The outer error ends the consumer against its will. The inner one is the outcome of closing it.
    async fn take_part(&mut self) -> Result<Result<()>> {
        let (mut rejoining, mut newest) = (None, None);
        while let Some((join, joined)) = self.join(rejoining).await? {
            if rejoining.replace(joined.group).is_none() && self.options.start != Position::Earliest {
                newest = self.newest_partition().await?;
            }
            match self.run_session(join, joined, newest).await {
                Exit::Expelled(cause) => self.forget_session(&cause),
                Exit::Idle => {
                    self.forget_session(&idle());
                    self.keep_leaving(joined).await;
                    self.await_application().await;
                }
                Exit::Closed(closing, committed) => {
                    let stays = closing == Closing::Close && self.options.instance.is_some();
                    let left = if stays { Ok(()) } else { self.leave(joined).await };
                    lock(&self.guard.0).partitions.clear();
                    return Ok(committed.and(left));
                }
                Exit::Failed(error) => {
                    if error.code() == Some(ErrorCode::TopicNotFound) {
                        // If this fails, the session expires instead.
                        let _ = self.leave(joined).await;
                    }
                    return Err(error);
                }
            }
        }
        Ok(Ok(()))
    }

    /// `None` if the consumer is closed first.
    async fn join(&self, rejoining: Option<ConsumerGroupId>) -> Result<Option<(JoinConsumerGroup, Joined)>> {
        let join = JoinConsumerGroup {
            name: self.name.clone(),
            topics: self.topics.clone(),
            token: self.client.engine.random(),
            instance: self.options.instance.clone(),
            rejoining,
            session_timeout_ms: to_millis(self.options.session_timeout),
            revocation_timeout_ms: to_millis(self.options.revocation_timeout),
        };
        while lock(&self.guard.0).closing.is_none() {
            let answer = if self.prefixes.is_empty() {
                self.client.call(join.clone())
            } else {
                self.client.call(Subscribe { join: join.clone(), renewal: false, prefixes: self.prefixes.clone() })
            };
            match answer.await {
                Err(error) if error.is_retriable() && rejoining.is_some() => {
                    lock(&self.guard.0).report(error.context(format_args!("cannot rejoin group `{}`", self.name)));
                }
                joined => return joined.map(|joined| Some((join, joined))),
            }
        }
        Ok(None)
    }

    async fn newest_partition(&self) -> Result<Option<ConsensusGroupId>> {
        let group = self.client.call(DescribeConsumerGroup { name: self.name.clone() }).await?;
        Ok(group.partitions.iter().flatten().map(|partition| partition.placement.group).max())
    }

    async fn run_session(&mut self, join: JoinConsumerGroup, joined: Joined, newest: Option<ConsensusGroupId>) -> Exit {
        let mut session = Session::new(&self.client, self.name.clone(), joined, self.options.clone(), newest);
        lock(&self.guard.0).member = Some(joined.member);
        session.awaits_topics = !self.prefixes.is_empty();
        let mut renewals = pin!(prefixes::renew(&self.client, join, &self.prefixes, &self.guard.0));
        let exit = poll_fn(|cx| {
            let _ = renewals.as_mut().poll(cx);
            session.poll(&mut lock(&self.guard.0), cx)
        });
        let exit = exit.await;
        match session.topics {
            Some(topics) if !self.prefixes.is_empty() => self.topics.retain(|named| topics.contains(named)),
            Some(topics) if !topics.is_empty() => self.topics = topics,
            _ => {}
        }
        exit
    }

    fn forget_session(&self, cause: &Error) {
        let mut inbox = lock(&self.guard.0);
        inbox.remove(cause, |_| true);
        (inbox.member, inbox.complete, inbox.polled) = (None, false, false);
    }

    async fn leave(&self, session: Joined) -> Result<()> {
        match self.client.write(|write| LeaveConsumerGroup { write, session }).await {
            Err(error) if !matches!(error.kind(), ErrorKind::Lost | ErrorKind::NotFound) => {
                Err(error.context(format_args!("cannot leave group `{}`", self.name)))
            }
            _ => Ok(()),
        }
    }

    /// While the session lasts, the group would take a rejoin under its instance name for a second process.
    async fn keep_leaving(&self, session: Joined) {
        while let Err(error) = self.leave(session).await {
            let mut inbox = lock(&self.guard.0);
            inbox.report(error.clone());
            if inbox.closing.is_some() || !error.is_retriable() {
                return;
            }
        }
    }

    async fn await_application(&self) {
        poll_fn(|cx| {
            let mut inbox = lock(&self.guard.0);
            inbox.task.register(cx);
            // It may have come back, and be waiting, since before the session was forgotten.
            inbox.application.wake();
            if inbox.polled || inbox.closing.is_some() { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
    }
}

fn idle() -> Error {
    let fault = "the consumer left its group because the application stopped asking for records";
    Error::coded(ErrorCode::NotAMember, format!("{fault}; take fewer at a time, or raise `max_poll_interval`"))
}
