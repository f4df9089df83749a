//! A queue in which users take turns.

use std::collections::{BTreeMap, VecDeque};

use corelog_protocol::UserId;

use crate::context::Call;

/// Each user's calls keep their order, and one user's backlog delays another by one call.
#[derive(Default)]
pub(super) struct FairQueue {
    pub calls: BTreeMap<UserId, VecDeque<Call>>,
    /// The users that have calls waiting, the next one first.
    turns: VecDeque<UserId>,
}

impl FairQueue {
    pub fn push(&mut self, call: Call) {
        let calls = self.calls.entry(call.principal.user).or_default();
        if calls.is_empty() {
            self.turns.push_back(call.principal.user);
        }
        calls.push_back(call);
    }

    pub fn pop(&mut self) -> Option<Call> {
        let user = self.turns.pop_front()?;
        let calls = self.calls.get_mut(&user).expect("a user that has a turn has calls");
        let call = calls.pop_front();
        if calls.is_empty() {
            self.calls.remove(&user);
        } else {
            self.turns.push_back(user);
        }
        call
    }
}
