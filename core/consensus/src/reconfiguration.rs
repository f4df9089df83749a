//! Moving the membership towards a target, one change at a time.

use corelog_protocol::Revision;

use crate::leader::Leader;
use crate::local::Local;
use crate::quorum::is_majority;
use crate::{Context, Entry, Member, Membership};

enum Step {
    Change(Membership),
    HandOver,
}

impl Leader {
    pub fn reconfigure(
        &mut self,
        local: &mut Local,
        voters: &[Member],
        learners: &[Member],
        revision: Revision,
        cx: &mut Context,
    ) {
        let latest = local.state.memberships.latest();
        let current = &latest.membership;
        let is_news = revision > latest.revision;
        if revision < latest.revision || (!is_news && current.voters == voters && current.learners == learners) {
            return;
        }
        // Two changes in flight, from this term or an earlier one, could leave majorities that do not overlap.
        if self.check_serving(local).is_err() || latest.index > local.log.commit() || voters.is_empty() {
            return;
        }
        let planner =
            Planner { current, voters, learners, me: local.me, keeps_up: |member| self.keeps_up(local, member) };
        match planner.next_step().or_else(|| is_news.then(|| Step::Change(current.clone()))) {
            Some(Step::Change(membership)) => {
                self.append(local, Entry::MEMBERSHIP, membership.encode(revision), cx);
                self.track_members(local, cx);
            }
            Some(Step::HandOver) => {
                if let Some(to) = voters.iter().find(|voter| self.would_succeed(local, **voter)) {
                    self.transfer(local, to.replica, cx);
                }
            }
            None => {}
        }
    }

    pub fn restate_membership(&mut self, local: &mut Local, cx: &mut Context) {
        let latest = local.state.memberships.latest();
        if self.check_serving(local).is_ok() && latest.index <= local.log.commit() {
            let payload = latest.membership.encode(latest.revision);
            self.append(local, Entry::MEMBERSHIP, payload, cx);
        }
    }
}

struct Planner<'a, F> {
    current: &'a Membership,
    voters: &'a [Member],
    learners: &'a [Member],
    me: Member,
    keeps_up: F,
}

impl<F: Fn(Member) -> bool> Planner<'_, F> {
    fn next_step(&self) -> Option<Step> {
        let dropped = self.drop_learner().or_else(|| self.drop_replaced_voter());
        let change = dropped.or_else(|| self.add_learner()).or_else(|| self.promote());
        change.map(Step::Change).or_else(|| self.drop_voter())
    }

    fn wanted(&self) -> impl Iterator<Item = Member> {
        self.voters.iter().chain(self.learners).copied()
    }

    fn drop_learner(&self) -> Option<Membership> {
        let unwanted = self.current.learners.iter().find(|&&learner| self.wanted().all(|member| member != learner));
        unwanted.map(|&learner| self.without(learner))
    }

    /// A voter whose node is to hold another member is gone for good, so it goes before its successor is promoted.
    /// Otherwise both would count, and one more failure of that node would take two votes, possibly for ever.
    fn drop_replaced_voter(&self) -> Option<Membership> {
        let is_replaced = |voter: &&Member| self.wanted().any(|member| member.node == voter.node && member != **voter);
        let &replaced = self.current.voters.iter().filter(|voter| **voter != self.me).find(is_replaced)?;
        self.if_workable(self.without(replaced))
    }

    fn add_learner(&self) -> Option<Membership> {
        let newcomer = self.wanted().find(|member| !self.current.contains(member.replica))?;
        let mut next = self.current.clone();
        next.learners.push(newcomer);
        next.is_valid().then_some(next)
    }

    fn promote(&self) -> Option<Membership> {
        let is_ready = |member: &&Member| self.current.learners.contains(member) && (self.keeps_up)(**member);
        let &learner = self.voters.iter().find(is_ready)?;
        let mut next = self.without(learner);
        next.voters.push(learner);
        self.if_workable(next)
    }

    /// A voter that should be a learner is removed too, and then added again.
    fn drop_voter(&self) -> Option<Step> {
        if !self.voters.iter().all(|voter| self.current.voters.contains(voter)) {
            return None;
        }
        let surplus = self.current.voters.iter().copied().filter(|voter| !self.voters.contains(voter));
        // Those that do not keep up go first, and the leader last.
        let leaver = surplus.min_by_key(|&voter| (voter == self.me, (self.keeps_up)(voter)))?;
        if leaver == self.me {
            return Some(Step::HandOver);
        }
        self.if_workable(self.without(leaver)).map(Step::Change)
    }

    fn without(&self, leaver: Member) -> Membership {
        let mut next = self.current.clone();
        next.voters.retain(|&member| member != leaver);
        next.learners.retain(|&member| member != leaver);
        next
    }

    /// A membership is in force once appended, so one without a working majority would stop the group.
    fn if_workable(&self, next: Membership) -> Option<Membership> {
        is_majority(&next.voters, &self.keeps_up).then_some(next)
    }
}
