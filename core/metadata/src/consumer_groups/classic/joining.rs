//! Who may join a classic group, and whether that takes a rebalance.

use std::time::Duration;

use corelog_protocol::limits::{MEMBERS_PER_GROUP, MIN_SESSION_TIMEOUT, NAME_LENGTH};
use corelog_protocol::messages::JoinClassicGroup;
use corelog_protocol::{Reply, UserId};

use super::group::{ClassicGroup, Phase, joined};
use super::members::{LiveMember, OVERHEAD};
use super::{Disposition, StepContext, layouts};
use crate::consumer_groups::names;
use crate::consumer_groups::queries::{instance_of_another_user, replaced};
use crate::limits::{ASSIGNORS_PER_MEMBER, CLASSIC_GROUP_BYTES, KAFKA_SESSION_TIMEOUT};
use crate::{Result, View};

/// How much of a client's name goes into its member id.
const ID_PREFIX: usize = 64;

impl<W> ClassicGroup<W> {
    pub fn join(&mut self, user: UserId, join: JoinClassicGroup, ctx: &mut StepContext<W>) -> Result<Disposition> {
        check_join(&join, ctx.view)?;
        let former = self.former_member(user, &join)?;
        self.check_agreement(&join, former.as_deref())?;
        let id = if join.member.is_empty() { new_id(&join, ctx) } else { join.member.clone() };
        if self.weight() == 0 {
            self.charged_to = user;
        }
        if join.member.is_empty() && join.instance.is_none() && join.id_first {
            self.check_room(None, OVERHEAD, ctx)?;
            let lapses = ctx.now + Duration::from_millis(join.session_timeout_ms.into());
            self.pending_ids.insert(id.clone(), (user, lapses));
            self.wake_by(lapses);
            return Ok(Disposition::Answer(joined(&id, None)));
        }

        let (kind, can_skip_assignment) = (join.kind.clone(), join.can_skip_assignment);
        let mut member = LiveMember::new(user, join, ctx.now);
        self.pending_ids.remove(&id);
        self.check_room(former.as_deref(), member.weight(), ctx)?;
        let same_kind = std::mem::replace(&mut self.kind, kind) == self.kind;
        let restarted = former.as_ref().is_some_and(|former| *former != id);
        let error = if restarted { replaced(&self.name) } else { self.rebalancing() };
        let unchanged =
            former.as_ref().and_then(|former| self.remove_member(former, &error, ctx)).is_some_and(|before| {
                let unchanged = if restarted {
                    self.wants_the_same(&before, &member)
                } else {
                    before.assignors == member.assignors
                };
                (member.assignment, member.partitions) = (before.assignment, before.partitions);
                member.withheld = before.withheld;
                unchanged && same_kind
            });
        self.members.insert(id.clone(), member);
        self.renew(&id, ctx.now);
        if former.is_none() {
            self.welcome(&id, ctx);
        }

        let leads = former.as_ref() == Some(&self.leader);
        match self.phase {
            Phase::Stable if unchanged && restarted => {
                Ok(Disposition::Answer(self.take_over(id, leads, can_skip_assignment)))
            }
            // A leader joins again when it has seen the topics change, and so wants to assign anew.
            Phase::Stable if unchanged && !leads => Ok(Disposition::Answer(joined(&id, Some(self.round(&id))))),
            // The leader's assignments will name a restarted member by its former id.
            Phase::Syncing(_) if unchanged && !restarted => Ok(Disposition::Answer(joined(&id, Some(self.round(&id))))),
            _ => {
                self.rebalance(ctx);
                Ok(Disposition::Wait(id))
            }
        }
    }

    /// The member that this join renews or replaces.
    fn former_member(&self, user: UserId, join: &JoinClassicGroup) -> Result<Option<String>> {
        if !join.member.is_empty() {
            let is_pending = self.pending_ids.get(&join.member).is_some_and(|(owner, _)| *owner == user);
            if is_pending && join.instance.is_none() {
                return Ok(None);
            }
            return self.check_member(user, &join.member, join.instance.as_deref()).map(|()| Some(join.member.clone()));
        }
        let holder = self.members.holder(join.instance.as_deref());
        if holder.and_then(|id| self.members.get(id)).is_some_and(|holder| holder.user != user) {
            return Err(instance_of_another_user(&self.name));
        }
        Ok(holder.cloned())
    }

    fn check_agreement(&self, join: &JoinClassicGroup, former: Option<&str>) -> Result<()> {
        let (name, former) = (&self.name, former.and_then(|id| self.members.get(id)));
        if self.members.len() > usize::from(former.is_some()) && join.kind != self.kind {
            refuse!(ProtocolMismatch, "the members of group `{name}` are of kind {:?}; use another group", self.kind);
        }
        if !join.assignors.iter().any(|assignor| self.members.all_can_use(&assignor.name, former)) {
            refuse!(
                ProtocolMismatch,
                "the members of group `{name}` share no assignor with this one; add theirs to it"
            );
        }
        Ok(())
    }

    fn check_room(&self, former: Option<&str>, weight: usize, ctx: &StepContext<W>) -> Result<()> {
        let (name, former) = (&self.name, former.and_then(|id| self.members.get(id)));
        if former.is_none() && self.members.len() + self.pending_ids.len() >= MEMBERS_PER_GROUP {
            refuse!(LimitExceeded, "consumer group `{name}` has 10,000 members, the limit; stop one first");
        }
        let added = weight.saturating_sub(former.map_or(0, LiveMember::weight));
        if added > 0 && self.weight() + added > CLASSIC_GROUP_BYTES {
            let limit = CLASSIC_GROUP_BYTES >> 20;
            refuse!(LimitExceeded, "the members of group `{name}` would pass {limit} MiB of metadata; use more groups");
        }
        if added > ctx.room {
            refuse!(LimitExceeded, "the members of all classic groups have as much metadata as they may; stop some");
        }
        // A user is refused when `added + own / 3 > room`: alone it gets three quarters, and several get equal parts.
        let own = ctx.shares.get(&self.charged_to).unwrap_or(&0) + self.weight() + added;
        if self.charged_to != UserId::NODE && added > 0 && added + own / 3 > ctx.room {
            refuse!(LimitExceeded, "this user's classic groups have its share of the memory for members; stop some");
        }
        Ok(())
    }

    /// A new process owns no partitions yet, so its metadata differs even if its subscription does not.
    fn wants_the_same(&self, before: &LiveMember, after: &LiveMember) -> bool {
        let (Some(before), Some(after)) = (before.metadata(&self.assignor), after.metadata(&self.assignor)) else {
            return false;
        };
        self.kind != layouts::CONSUMER || layouts::subscription(before) == layouts::subscription(after)
    }

    /// Lets a restarted member go on in the present generation. It is logged again, which fences the former process.
    fn take_over(&mut self, id: String, leads: bool, can_skip_assignment: bool) -> Reply {
        self.unrecorded = true;
        // A client that cannot skip the assignment is told that its former member id leads, so that it computes none.
        let as_follower = self.round(&id);
        if leads {
            self.leader.clone_from(&id);
        }
        joined(&id, Some(if can_skip_assignment { self.round(&id) } else { as_follower }))
    }
}

fn check_join(join: &JoinClassicGroup, view: &View) -> Result<()> {
    match view.consumer_groups.named(&join.name) {
        Some(group) => group.check_can_be_classic()?,
        None => view.consumer_groups.check_name_is_free(view.group_context(UserId::NODE), &join.name)?,
    }
    names::check_instance(view.format(), join.instance.as_deref())?;
    let timeout = Duration::from_millis(join.session_timeout_ms.into());
    if !(MIN_SESSION_TIMEOUT..=KAFKA_SESSION_TIMEOUT).contains(&timeout) {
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
    if join.client.len().max(join.host.len()) > NAME_LENGTH {
        refuse!(LimitExceeded, "the client's name or address is longer than {NAME_LENGTH} bytes; shorten it");
    }
    Ok(())
}

/// A unique member id. The ids of one instance name sort by age, also across leaders.
fn new_id<W>(join: &JoinClassicGroup, ctx: &mut StepContext<W>) -> String {
    let client = || join.client.chars().filter(char::is_ascii_graphic).take(ID_PREFIX).collect();
    *ctx.ids_given += 1;
    format!("{}-{:016x}-{:016x}", join.instance.clone().unwrap_or_else(client), ctx.term_start.0, ctx.ids_given)
}
