//! What the members of a classic group ask once they have joined.

use std::collections::BTreeMap;

use corelog_protocol::messages::{Done, KafkaSession, LeaveClassicGroup, SyncClassicGroup};
use corelog_protocol::{ErrorCode, QualifiedName, Reply, Right, ServerError, TopicId, UserId};

use super::assembly::{Assembly, Phase};
use super::{Step, Turn, layouts};
use crate::{Need, Resource, Result, View};

impl<W> Assembly<W> {
    pub fn sync(&mut self, user: UserId, sync: SyncClassicGroup, turn: &mut Turn<'_, W>) -> Result<Step> {
        self.check_outside_rebalance(user, &sync.session, turn)?;
        if sync.kind.is_some_and(|kind| kind != self.kind) || sync.assignor.is_some_and(|name| name != self.assignor) {
            refuse!(ProtocolMismatch, "group `{}` has chosen the assignor {:?}; join again", self.name, self.assignor);
        }
        if matches!(self.phase, Phase::Syncing(_)) && sync.session.member == self.leader {
            let mut assignments = BTreeMap::from_iter(sync.assignments);
            for (id, member) in self.roster.iter_mut() {
                member.assignment = assignments.remove(id).unwrap_or_default();
                let named = layouts::assignment(&member.assignment).filter(|_| self.kind == layouts::CONSUMER);
                let resolve = |named| resolve(named, &self.name.stream, member.user, turn.view);
                member.partitions = named.into_iter().flatten().filter_map(resolve).collect();
            }
            (self.phase, self.unrecorded) = (Phase::Stable, true);
        }
        Ok(Step::Wait(sync.session.member))
    }

    pub fn heartbeat(&mut self, user: UserId, session: &KafkaSession, turn: &mut Turn<'_, W>) -> Result<Step> {
        self.check_outside_rebalance(user, session, turn)?;
        Ok(Step::Answer(Reply::ClassicHeartbeat(Done {})))
    }

    /// A manager of the group may remove anyone's member.
    pub fn leave(&mut self, user: UserId, leave: &LeaveClassicGroup, turn: &mut Turn<'_, W>) -> Result<Step> {
        let done = Step::Answer(Reply::LeaveClassicGroup(Done {}));
        if self.invited.get(&leave.member).is_some_and(|(invited, _)| *invited == user) {
            self.invited.remove(&leave.member);
            return Ok(done);
        }
        let holder = leave.instance.as_deref().and_then(|instance| self.roster.holder(instance));
        let id = holder.filter(|_| leave.member.is_empty()).unwrap_or(&leave.member).clone();
        let manages = turn.view.allows(user, Need::Right(Right::Manage), Resource::Group(&self.name));
        let user = self.roster.get(&id).filter(|_| manages).map_or(user, |member| member.user);
        self.check_member(user, &id, leave.instance.as_deref())?;
        let error = self.not_a_member();
        self.dismiss(&id, &error, turn);
        self.rebalance(turn);
        Ok(if self.roster.is_empty() { Step::Emptied } else { done })
    }

    /// Members commit while the group is joining, since that is when they give up their partitions.
    pub fn check_commit(&mut self, user: UserId, session: Option<&KafkaSession>, turn: &mut Turn<'_, W>) -> Result<()> {
        match session {
            Some(session) => self.check_generation(user, session, turn),
            None => Err(self.not_a_member()),
        }
    }

    pub fn check_member(&self, user: UserId, id: &str, instance: Option<&str>) -> Result<()> {
        match (self.roster.get(id), instance.and_then(|instance| self.roster.holder(instance))) {
            (Some(member), _)
                if member.user == user && (instance.is_none() || member.instance.as_deref() == instance) =>
            {
                Ok(())
            }
            // An id newer than the holder's was given by a leader that failed before logging it. It may join again.
            (None, Some(holder)) if id < holder.as_str() => Err(self.replaced()),
            _ => Err(self.not_a_member()),
        }
    }

    pub fn replaced(&self) -> ServerError {
        let fault = format!("another process has joined consumer group `{}` under this instance name", self.name);
        ServerError::new(ErrorCode::InstanceReplaced, format!("{fault}; stop this one, or give each its own name"))
    }

    pub fn not_a_member(&self) -> ServerError {
        let fault = format!("consumer group `{}` has no such member: it has left or expired", self.name);
        ServerError::new(ErrorCode::NotAMember, format!("{fault}, or never joined; join again"))
    }

    fn check_generation(&mut self, user: UserId, session: &KafkaSession, turn: &mut Turn<'_, W>) -> Result<()> {
        self.check_member(user, &session.member, session.instance.as_deref())?;
        if session.generation < self.generation {
            let (name, present) = (&self.name, self.generation);
            refuse!(StaleGeneration, "consumer group `{name}` has gone on to generation {present}; join again");
        }
        self.hear(&session.member, turn.now);
        if session.generation > self.generation {
            // A former leader opened that generation and never logged it, so its rebalance is still to be done.
            self.rebalance(turn);
            return Err(self.rebalancing());
        }
        Ok(())
    }

    fn check_outside_rebalance(&mut self, user: UserId, session: &KafkaSession, turn: &mut Turn<'_, W>) -> Result<()> {
        self.check_generation(user, session, turn)?;
        if matches!(self.phase, Phase::Joining(_)) { Err(self.rebalancing()) } else { Ok(()) }
    }
}

/// Those of a topic's assigned partitions that exist, if the member may read them.
fn resolve(
    (name, mut numbers): (&str, Vec<u32>),
    stream: &str,
    user: UserId,
    view: &View,
) -> Option<(TopicId, Vec<u32>)> {
    let name = QualifiedName { stream: stream.to_owned(), name: name.to_owned() };
    let topic = view.topics.known(*view.topics.names().get(&name)?);
    numbers.retain(|number| (*number as usize) < topic.partitions.len());
    view.allows(user, Need::Right(Right::Consume), Resource::Topic(&name)).then_some((topic.id, numbers))
}
