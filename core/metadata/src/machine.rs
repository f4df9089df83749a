//! Planning requests at the leader, and applying commands at every replica.

use corelog_protocol::messages::{Done, FORMAT_2, Joined};
use corelog_protocol::{DEFAULT_STREAM, Flag, LogChecksum, NodeId, Reply, Request, Revision, UserId};

use crate::consumer_groups::unread;
use crate::reply_cache::{ReplyCache, Write};
use crate::{BootstrapConfig, Command, Result, View, dispatch};

/// The state machine of the metadata group.
#[derive(Clone, Debug, PartialEq)]
pub struct Metadata {
    pub(crate) view: View,
    pub(crate) answers: ReplyCache,
    /// The checksum of the applied entries. The controller keeps it up to date, from format 2 on.
    pub log_checksum: Option<LogChecksum>,
}

/// What the leader does with a request.
#[derive(Clone, Debug, PartialEq)]
pub enum Plan {
    /// Answers at once. The request is a read, a retry, or a write that would change nothing.
    Answer(Reply),
    /// Logs this, and answers with what applying it yields.
    Log(Request),
}

/// What applying a command has done that someone may be waiting for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    /// The member has joined, its grants have changed, or it is gone, perhaps with its group.
    Member(Joined),
}

impl Metadata {
    /// The state at revision 0: the founders and the default stream.
    ///
    /// # Panics
    ///
    /// If [`BootstrapConfig::check`] refuses `bootstrap`.
    pub fn found(bootstrap: &BootstrapConfig) -> Self {
        bootstrap.check().expect("the configuration is checked before a cluster is founded on it");
        let mut view = View::empty(bootstrap.cluster);
        for founder in &bootstrap.founders {
            view.nodes.add(&mut view.topics, founder.clone());
        }
        view.nodes.raise_format();
        view.streams.create(DEFAULT_STREAM.to_owned()).expect("the first stream has a good name and no rival");
        Self { view, answers: ReplyCache::default(), log_checksum: None }
    }

    /// The state after the last applied entry.
    pub fn view(&self) -> &View {
        &self.view
    }

    /// Decides, at the `leader` and against the applied state, what becomes of a request that `user` may send.
    pub fn plan(&self, user: UserId, request: Request, leader: NodeId) -> Result<Plan> {
        if let Some(answer) = Write::of(user, &request, &self.view).and_then(|write| self.answers.lookup(write)) {
            return answer.map(Plan::Answer);
        }
        dispatch::plan(&self.view, user, request, leader)
    }

    /// Applies the committed entry at `revision`, and appends to `changes`. An error is the command's answer.
    ///
    /// Everything is checked again, since other commands may have been applied after the plan was made. A revision
    /// that is not later than the view's is refused.
    pub fn apply(&mut self, revision: Revision, command: Command, changes: &mut Vec<Change>) -> Result<Reply> {
        if revision <= self.view.revision {
            refuse!(Unavailable, "the metadata is already past revision {revision}; retry");
        }
        self.view.revision = revision;
        let write = Write::of(command.principal.user, &command.request, &self.view);
        if let Some(answer) = write.and_then(|write| self.answers.lookup(write)) {
            return answer;
        }
        let (operation, moves) = (command.request.operation(), self.view.topics.move_count());
        let answer = match command.request {
            Request::AdvanceClock(_) => Ok(Reply::AdvanceClock(self.advance_clock())),
            _ => dispatch::execute(&mut self.view, command),
        };
        unread::settle(self.view.consumer_groups_mut(UserId::NODE));
        changes.append(&mut self.view.consumer_groups.changes.0);
        let rearranges = !operation.has(Flag::KeepsReplicas) || moves != self.view.topics.move_count();
        self.view.topics.finish_command(revision, rearranges);
        if let Some(write) = write.filter(|_| !answer.as_ref().is_err_and(|error| error.code.is_retriable())) {
            self.answers.insert(revision, write, &answer);
        }
        answer
    }

    /// Whether the leader must log an `AdvanceClock` each hour, to age unused consumer groups or cached replies.
    pub fn needs_clock(&self) -> bool {
        let has_shared_answers = self.view.access.requires_login() && self.answers.has_shared();
        self.view.format() >= FORMAT_2 && (has_shared_answers || self.view.consumer_groups.has_ageing())
    }

    fn advance_clock(&mut self) -> Done {
        self.view.consumer_groups.clock = self.view.consumer_groups.clock.saturating_add(1);
        if self.view.access.requires_login() {
            self.answers.forget_shared();
        }
        Done {}
    }

    /// Passes a committed entry that holds no command.
    pub fn skip(&mut self, revision: Revision) {
        self.view.revision = self.view.revision.max(revision);
    }
}
