//! Who may join a classic group, and whether that takes a rebalance.

use std::time::Duration;

use corelog_protocol::limits::{MEMBERS_PER_GROUP, MIN_SESSION_TIMEOUT, NAME_LENGTH};
use corelog_protocol::messages::JoinClassicGroup;
use corelog_protocol::{Reply, UserId, check_name};

use super::assembly::{Assembly, Phase, joined};
use super::roster::{Attendee, OVERHEAD};
use super::{Step, Turn, layouts};
use crate::limits::{ASSIGNORS_PER_MEMBER, CLASSIC_GROUP_BYTES, CLASSIC_SESSION_TIMEOUT};
use crate::{Result, View};

/// How much of a client's name goes into its member id.
const ID_PREFIX: usize = 64;

impl<W> Assembly<W> {
    pub fn join(&mut self, user: UserId, join: JoinClassicGroup, turn: &mut Turn<'_, W>) -> Result<Step> {
        check_join(&join, turn.view)?;
        let former = self.former_self(user, &join)?;
        self.check_agreement(&join, former.as_deref())?;
        let id = if join.member.is_empty() { new_id(&join, turn) } else { join.member.clone() };
        if self.weight() == 0 {
            self.payer = user;
        }
        if join.member.is_empty() && join.instance.is_none() && join.id_first {
            self.check_room(None, OVERHEAD, turn)?;
            let lapses = turn.now + Duration::from_millis(join.session_timeout_ms.into());
            self.invited.insert(id.clone(), (user, lapses));
            self.wake_by(lapses);
            return Ok(Step::Answer(joined(&id, None)));
        }

        let (kind, can_skip_assignment) = (join.kind.clone(), join.can_skip_assignment);
        let mut member = Attendee::new(user, join, turn.now);
        self.invited.remove(&id);
        self.check_room(former.as_deref(), member.weight(), turn)?;
        let same_kind = std::mem::replace(&mut self.kind, kind) == self.kind;
        let restarted = former.as_ref().is_some_and(|former| *former != id);
        let error = if restarted { self.replaced() } else { self.rebalancing() };
        let unchanged = former.as_ref().and_then(|former| self.dismiss(former, &error, turn)).is_some_and(|before| {
            let unchanged =
                if restarted { self.wants_the_same(&before, &member) } else { before.assignors == member.assignors };
            (member.assignment, member.partitions) = (before.assignment, before.partitions);
            unchanged && same_kind
        });
        self.roster.insert(id.clone(), member);
        self.hear(&id, turn.now);

        let leads = former.as_ref() == Some(&self.leader);
        match self.phase {
            Phase::Stable if unchanged && restarted => Ok(Step::Answer(self.take_over(id, leads, can_skip_assignment))),
            // A leader joins again when it has seen the topics change, and so wants to assign anew.
            Phase::Stable if unchanged && !leads => Ok(Step::Answer(joined(&id, Some(self.round(&id))))),
            // The leader's assignments will name a restarted member by its former id.
            Phase::Syncing(_) if unchanged && !restarted => Ok(Step::Answer(joined(&id, Some(self.round(&id))))),
            _ => {
                self.rebalance(turn);
                Ok(Step::Wait(id))
            }
        }
    }

    /// The member that this join renews or replaces.
    fn former_self(&self, user: UserId, join: &JoinClassicGroup) -> Result<Option<String>> {
        if !join.member.is_empty() {
            let is_invited = self.invited.get(&join.member).is_some_and(|(invited, _)| *invited == user);
            if is_invited && join.instance.is_none() {
                return Ok(None);
            }
            return self.check_member(user, &join.member, join.instance.as_deref()).map(|()| Some(join.member.clone()));
        }
        let holder = join.instance.as_deref().and_then(|instance| self.roster.holder(instance));
        if holder.and_then(|id| self.roster.get(id)).is_some_and(|holder| holder.user != user) {
            return Err(crate::groups::queries::instance_of_another_user(&self.name));
        }
        Ok(holder.cloned())
    }

    fn check_agreement(&self, join: &JoinClassicGroup, former: Option<&str>) -> Result<()> {
        let (name, former) = (&self.name, former.and_then(|id| self.roster.get(id)));
        if self.roster.len() > usize::from(former.is_some()) && join.kind != self.kind {
            refuse!(ProtocolMismatch, "the members of group `{name}` are of kind {:?}; use another group", self.kind);
        }
        if !join.assignors.iter().any(|assignor| self.roster.all_can_use(&assignor.name, former)) {
            refuse!(
                ProtocolMismatch,
                "the members of group `{name}` share no assignor with this one; add theirs to it"
            );
        }
        Ok(())
    }

    fn check_room(&self, former: Option<&str>, weight: usize, turn: &Turn<'_, W>) -> Result<()> {
        let (name, former) = (&self.name, former.and_then(|id| self.roster.get(id)));
        if former.is_none() && self.roster.len() + self.invited.len() >= MEMBERS_PER_GROUP {
            refuse!(LimitExceeded, "consumer group `{name}` has 10,000 members, the limit; stop one first");
        }
        let added = weight.saturating_sub(former.map_or(0, Attendee::weight));
        if added > 0 && self.weight() + added > CLASSIC_GROUP_BYTES {
            let limit = CLASSIC_GROUP_BYTES >> 20;
            refuse!(LimitExceeded, "the members of group `{name}` would pass {limit} MiB of metadata; use more groups");
        }
        if added > turn.room {
            refuse!(LimitExceeded, "the members of all classic groups have as much metadata as they may; stop some");
        }
        // A user alone gets three quarters, and several get equal parts.
        let own = turn.shares.get(&self.payer).unwrap_or(&0) + self.weight() + added;
        if self.payer != UserId::NODE && added > 0 && added + own / 3 > turn.room {
            refuse!(LimitExceeded, "this user's classic groups have its share of the memory for members; stop some");
        }
        Ok(())
    }

    /// A new process owns no partitions yet, so its metadata differs even if its subscription does not.
    fn wants_the_same(&self, before: &Attendee, after: &Attendee) -> bool {
        let (Some(before), Some(after)) = (before.metadata(&self.assignor), after.metadata(&self.assignor)) else {
            return false;
        };
        self.kind != layouts::CONSUMER || layouts::subscription(before) == layouts::subscription(after)
    }

    /// Lets a restarted member go on in the present generation. It is logged again, which fences the former process.
    fn take_over(&mut self, id: String, leads: bool, can_skip_assignment: bool) -> Reply {
        self.unrecorded = true;
        // A client that cannot skip the assignment is told that its former self leads, so that it computes none.
        let as_follower = self.round(&id);
        if leads {
            self.leader.clone_from(&id);
        }
        joined(&id, Some(if can_skip_assignment { self.round(&id) } else { as_follower }))
    }
}

fn check_join(join: &JoinClassicGroup, view: &View) -> Result<()> {
    match view.groups.named(&join.name) {
        Some(group) => group.check_can_be_classic()?,
        None => view.check_group_name_is_free(&join.name)?,
    }
    join.instance.as_deref().map(check_name).transpose()?;
    let timeout = Duration::from_millis(join.session_timeout_ms.into());
    if !(MIN_SESSION_TIMEOUT..=CLASSIC_SESSION_TIMEOUT).contains(&timeout) {
        refuse!(InvalidArgument, "the session timeout is {timeout:?}; choose one from 1 s to 30 min");
    }
    let fits = |text: &String| (1..=NAME_LENGTH).contains(&text.len());
    if !fits(&join.kind)
        || !(1..=ASSIGNORS_PER_MEMBER).contains(&join.assignors.len())
        || !join.assignors.iter().all(|assignor| fits(&assignor.name))
    {
        refuse!(
            ProtocolMismatch,
            "a member needs a kind and 1 to {ASSIGNORS_PER_MEMBER} assignors, named in {NAME_LENGTH} bytes at most"
        );
    }
    if join.client.len() > NAME_LENGTH {
        refuse!(LimitExceeded, "the client's name is longer than {NAME_LENGTH} bytes; shorten it");
    }
    Ok(())
}

/// No two are equal, and those of one instance name sort by their age, also across leaders.
fn new_id<W>(join: &JoinClassicGroup, turn: &mut Turn<'_, W>) -> String {
    let client = || join.client.chars().filter(char::is_ascii_graphic).take(ID_PREFIX).collect();
    *turn.ids_given += 1;
    format!("{}-{:016x}-{:016x}", join.instance.clone().unwrap_or_else(client), turn.took_office.0, turn.ids_given)
}
