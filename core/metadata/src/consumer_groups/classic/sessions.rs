//! What the members of a classic group ask once they have joined.

use std::collections::BTreeMap;

use corelog_protocol::messages::{Done, KafkaSession, LeaveClassicGroup, SyncClassicGroup};
use corelog_protocol::{ErrorCode, QualifiedName, Reply, Right, ServerError, TopicId, UserId};

use super::group::{ClassicGroup, Phase};
use super::members::LiveMember;
use super::{Disposition, StepContext, layouts, withholding};
use crate::consumer_groups::queries::replaced;
use crate::{Need, Resource, Result, View};

/// A member is believed that this many generations were opened and never logged, so that none can use the numbers up.
const UNLOGGED: i32 = 1_000;

impl<W> ClassicGroup<W> {
    pub fn sync(&mut self, user: UserId, sync: SyncClassicGroup, ctx: &mut StepContext<W>) -> Result<Disposition> {
        self.check_not_joining(user, &sync.session, ctx)?;
        if sync.kind.is_some_and(|kind| kind != self.kind) || sync.assignor.is_some_and(|name| name != self.assignor) {
            refuse!(ProtocolMismatch, "group `{}` has chosen the assignor {:?}; join again", self.name, self.assignor);
        }
        if matches!(self.phase, Phase::Syncing(_)) && sync.session.member == self.leader {
            let mut assignments = BTreeMap::from_iter(sync.assignments);
            for (id, member) in self.members.iter_mut() {
                member.assignment = assignments.remove(id).unwrap_or_default();
                let named = layouts::assignment(&member.assignment).filter(|_| self.kind == layouts::CONSUMER);
                let resolve = |(topic, numbers)| resolve(&self.name.stream, topic, numbers, member.user, ctx.view);
                member.partitions = named.into_iter().flatten().filter_map(resolve).collect();
                member.withheld.clear();
                withholding::withhold(member, &self.assignor, ctx.view, ctx.is_offline);
            }
            (self.phase, self.unrecorded) = (Phase::Stable, true);
        } else if let (Phase::Stable, Some(member)) = (self.phase, self.members.get_mut(&sync.session.member)) {
            // A restarted static member takes over an assignment that was made before the outage.
            self.unrecorded |= withholding::withhold(member, &self.assignor, ctx.view, ctx.is_offline);
        }
        Ok(Disposition::Wait(sync.session.member))
    }

    pub fn heartbeat(&mut self, user: UserId, session: &KafkaSession, ctx: &mut StepContext<W>) -> Result<Disposition> {
        self.check_not_joining(user, session, ctx)?;
        let member = self.members.get(&session.member).filter(|_| self.phase == Phase::Stable);
        if member.is_some_and(|member| withholding::has_returned(member, ctx.view, ctx.is_offline)) {
            self.rebalance(ctx);
            return Err(self.rebalancing());
        }
        Ok(Disposition::Answer(Reply::ClassicHeartbeat(Done {})))
    }

    /// A manager of the group may remove anyone's member.
    pub fn leave(&mut self, user: UserId, leave: &LeaveClassicGroup, ctx: &mut StepContext<W>) -> Result<Disposition> {
        let done = Disposition::Answer(Reply::LeaveClassicGroup(Done {}));
        if self.pending_ids.get(&leave.member).is_some_and(|(owner, _)| *owner == user) {
            self.pending_ids.remove(&leave.member);
            return Ok(done);
        }
        let holder = self.members.holder(leave.instance.as_deref());
        let id = holder.filter(|_| leave.member.is_empty()).unwrap_or(&leave.member).clone();
        let manages = ctx.view.access.allows(user, Need::Right(Right::Manage), Resource::Group(&self.name));
        let user = self.members.get(&id).filter(|_| manages).map_or(user, |member| member.user);
        self.check_member(user, &id, leave.instance.as_deref())?;
        let error = self.not_a_member();
        self.remove_member(&id, &error, ctx);
        self.rebalance(ctx);
        Ok(if self.members.is_empty() { Disposition::Emptied } else { done })
    }

    pub fn check_member(&self, user: UserId, id: &str, instance: Option<&str>) -> Result<()> {
        let is_caller = |it: &LiveMember| it.user == user && (instance.is_none() || it.instance.as_deref() == instance);
        match (self.members.get(id), self.members.holder(instance)) {
            (Some(member), _) if is_caller(member) => Ok(()),
            // An id newer than the holder's was given by a leader that failed before logging it. It may join again.
            (None, Some(holder)) if id < holder.as_str() => Err(replaced(&self.name)),
            _ => Err(self.not_a_member()),
        }
    }

    pub fn not_a_member(&self) -> ServerError {
        let fault = format!("consumer group `{}` has no such member: it has left or expired", self.name);
        ServerError::new(ErrorCode::NotAMember, format!("{fault}, or never joined; join again"))
    }

    pub fn check_generation(&mut self, user: UserId, session: &KafkaSession, ctx: &mut StepContext<W>) -> Result<()> {
        self.check_member(user, &session.member, session.instance.as_deref())?;
        if !(self.generation..=self.inherited.map_or(self.generation, |_| i32::MAX)).contains(&session.generation) {
            let (name, present) = (&self.name, self.generation);
            refuse!(StaleGeneration, "consumer group `{name}` is in generation {present}; join again");
        }
        self.renew(&session.member, ctx.now);
        if session.generation > self.generation {
            // A former leader opened that generation and never logged it, so its rebalance is still to be done.
            self.inherited = self.inherited.max(Some(session.generation.min(self.generation.saturating_add(UNLOGGED))));
            self.rebalance(ctx);
            return Err(self.rebalancing());
        }
        Ok(())
    }

    fn check_not_joining(&mut self, user: UserId, session: &KafkaSession, ctx: &mut StepContext<W>) -> Result<()> {
        self.check_generation(user, session, ctx)?;
        if matches!(self.phase, Phase::Joining(_)) { Err(self.rebalancing()) } else { Ok(()) }
    }
}

/// Those of a topic's assigned partitions that exist, if the member may read them.
fn resolve(stream: &str, name: &str, mut numbers: Vec<u32>, user: UserId, view: &View) -> Option<(TopicId, Vec<u32>)> {
    let name = QualifiedName { stream: stream.to_owned(), name: name.to_owned() };
    let topic = view.topics.known(*view.topics.names().get(&name)?);
    numbers.retain(|number| (*number as usize) < topic.partitions.len());
    view.access.allows(user, Need::Right(Right::Consume), Resource::Topic(&name)).then_some((topic.id, numbers))
}
