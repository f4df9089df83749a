//! Deciding that a member with `until_end` is done.
//!
//! Its grants cannot tell: a new member has none while a handoff is pending, just like a spare one. So once its
//! partitions are at their ends, it asks the group whether any other is on its way.

use std::task::{Context, Poll};
use std::time::Duration;

use corelog_protocol::messages::{ConsumerGroupDescription, DescribeConsumerGroup, Ownership};
use corelog_protocol::{MemberId, QualifiedName};

use super::inbox::Inbox;
use crate::engine::{Task, Timer};
use crate::{Client, Result};

/// A grant ends this pause early. It only covers a handoff that is called off, of which no sync tells.
const PAUSE: Duration = Duration::from_millis(250);

pub(super) struct EndCheck {
    client: Client,
    group: QualifiedName,
    member: MemberId,
    call: Option<Task<Result<ConsumerGroupDescription>>>,
    due: Duration,
    timer: Timer,
}

impl EndCheck {
    pub fn new(client: &Client, group: QualifiedName, member: MemberId) -> Self {
        Self { client: client.clone(), group, member, call: None, due: Duration::ZERO, timer: client.engine.timer() }
    }

    /// The grants have changed, so what was asked or answered before is void.
    pub fn restart(&mut self) {
        (self.call, self.due) = (None, Duration::ZERO);
    }

    pub fn poll(&mut self, inbox: &mut Inbox, cx: &mut Context<'_>, now: Duration) {
        while !inbox.complete && inbox.is_at_end() && self.timer.poll_until(cx, self.due).is_ready() {
            let describe = || self.client.call(DescribeConsumerGroup { name: self.group.clone() });
            let Poll::Ready(answer) = self.call.get_or_insert_with(describe).as_mut().poll(cx) else { return };
            (self.call, self.due) = (None, now + PAUSE);
            // The sync reports whatever keeps the group from answering.
            let Ok(group) = answer else { return cx.waker().wake_by_ref() };
            let arrived =
                |it: &Ownership| inbox.partitions.get(&it.placement.group).is_some_and(|state| state.is_live());
            let mut ours = group.partitions.iter().flatten().filter(|it| it.target == Some(self.member));
            inbox.complete = group.members.iter().any(|it| it.id == self.member) && ours.all(arrived);
            inbox.application.wake();
        }
    }
}
