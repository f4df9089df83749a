//! Answers that a deposed leader must not give, such as that a consumer group does not exist. They wait for a
//! ReadIndex.

use std::collections::VecDeque;

use corelog_consensus::{ReadIndex, ReadStatus, Replica};
use corelog_runtime::Io;

use super::{GROUP, Group};
use crate::context::{Answers, CallResult, Origin, ShardContext};

/// The answers that wait, in order.
///
/// Each was made when its request arrived. The leader had by then applied all that it or any earlier one had
/// acknowledged, so the answer holds once it is known that there was no later leader.
#[derive(Default)]
pub(super) struct PendingReads(VecDeque<(ReadIndex, Origin, CallResult)>);

impl PendingReads {
    pub fn push<I: Io>(&mut self, origin: Origin, answer: CallResult, group: &mut Group, ctx: &mut ShardContext<I>) {
        let read = group.step(GROUP, ctx, |raft, cx| raft.read_index(cx));
        self.0.push_back((read.and_then(Result::ok).expect("a serving leader takes reads"), origin, answer));
    }

    pub fn release(&mut self, raft: &Replica, answers: &mut Answers) {
        let is_confirmed = |(read, ..): &mut (ReadIndex, _, _)| raft.read_status(*read) == ReadStatus::Confirmed;
        while let Some((_, origin, answer)) = self.0.pop_front_if(is_confirmed) {
            answers.push(origin, answer);
        }
    }

    pub fn into_waiting(self) -> impl Iterator<Item = Origin> {
        self.0.into_iter().map(|(_, origin, _)| origin)
    }
}
