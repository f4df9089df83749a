//! A raw member that keeps giving up its partition and taking it again, while its old claims and commits arrive late.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use corelog_protocol::messages::{
    Claim, Commit, CommitAt, Grant, Joined, Release, ReleasePartitions, SyncConsumerGroup,
};
use corelog_protocol::{Offset, Reply, Request, Revision, ServerError, TopicId};

use super::{Actor, LASTING, PATIENT};
use crate::job::until;
use crate::{Caller, branches, join_request, millis, one, within};

/// How many of the latest superseded requests are replayed.
const REMEMBERED: usize = 6;

/// Requests that a later claim or commit is known to have superseded.
type Superseded = Rc<RefCell<Vec<Request>>>;

pub(super) async fn run(mut actor: Actor) {
    let superseded = Superseded::default();
    let replaying = replay(Actor::new(&actor.run_state.clone(), actor.app.clone(), &mut actor.rng), superseded.clone());
    let run_state = actor.run_state.clone();
    if let Some(Err(error)) = until(replaying, own(actor, superseded)).await {
        // The first ends every session. The second may have been the only copy of a claim.
        let is_lost =
            branches().contains_key("metadata entries lost") || run_state.model.borrow().records.has_lost_writes();
        assert!(is_lost, "the owner is refused: {error}");
    }
}

async fn own(mut actor: Actor, superseded: Superseded) -> Result<(), ServerError> {
    let caller = actor.app.caller();
    let patient = PATIENT.as_millis() as u32;
    let mut join = join_request("haunted", LASTING, 1);
    (join.session_timeout_ms, join.revocation_timeout_ms) = (patient, patient);
    let session = caller.call(join).await.expect("the topic exists");
    let consumer_group = session.group;
    let (mut committed, mut open) = (None, Vec::new());
    while actor.goes_on() {
        let (topic, Grant { epoch, placement, .. }) = first_grant(&caller, session).await?;
        let group = placement.group;
        let claim = Claim { consumer_group, member: Some(session.member), partitions: one(group, epoch) };
        let progress = actor.until_room(|| caller.ask(claim.clone()), |error| Some(error.code)).await?;
        assert_eq!(progress.committed, committed, "the claim under epoch {epoch} finds another offset");
        superseded.borrow_mut().append(&mut open);

        for number in 1..=actor.rng.u64(..3) {
            actor.rest(millis(300)).await;
            let offset = Offset(actor.rng.u64(committed.unwrap_or_default().0..=progress.end.0));
            let ask = CommitAt { epoch, number, offset };
            let commit = Commit { consumer_group, partitions: one(group, ask) };
            actor.until_room(|| caller.ask(commit.clone()), |error| Some(error.code)).await?;
            // A commit of the same offset may not be logged, and the next leader then takes the earlier one for a retry.
            if committed.replace(offset) != Some(offset) {
                superseded.borrow_mut().append(&mut open);
            }
            open.push(commit.into());
        }
        // This commit was never sent, so only the fence can refuse it.
        let ask = CommitAt { epoch, number: 1000, offset: Offset(0) };
        open.extend([claim.into(), Commit { consumer_group, partitions: one(group, ask) }.into()]);
        actor.rest(millis(600)).await;
        let release = ReleasePartitions { session, partitions: vec![Release { topic, partition: 0, epoch }] };
        caller.call(release).await?;
    }
    Ok(())
}

async fn first_grant(caller: &Caller, session: Joined) -> Result<(TopicId, Grant), ServerError> {
    let synced = caller.call(SyncConsumerGroup { session, known: Revision(0), max_wait_ms: 0 }).await;
    let mut topic = synced?.topics.expect("it knew no grants").swap_remove(0);
    Ok((topic.id, topic.grants.swap_remove(0)))
}

/// Sends superseded requests with no revision, so that a leader whose metadata is behind has only its fence.
async fn replay(mut actor: Actor, superseded: Superseded) {
    let (io, mut wires, mut node) = (actor.app.io(), BTreeMap::new(), 1);
    loop {
        actor.rest(millis(200)).await;
        let request = {
            let requests = superseded.borrow();
            let Some(request) = actor.rng.choice(&requests[requests.len().saturating_sub(REMEMBERED)..]) else {
                continue;
            };
            request.clone()
        };
        let wire = wires.remove(&node);
        let attempt = async {
            let mut wire = match wire {
                Some(wire) => wire,
                None => actor.wire(node).await?,
            };
            wire.seen = Revision(0);
            let id = wire.send(request.clone()).await.ok()?;
            let refusal = match wire.answer_to(id).await.ok()?.result {
                Ok(Reply::Claim(mut claimed)) => claimed.partitions.remove(0).err(),
                Ok(Reply::Commit(mut committed)) => committed.partitions.remove(0).err(),
                other => other.err(),
            };
            Some((wire, refusal.unwrap_or_else(|| panic!("node {node} has taken the superseded {request:?}"))))
        };
        let answer = within(&io, millis(200), attempt).await.flatten();
        let served = answer.as_ref().is_some_and(|(_, refusal)| !refusal.code.is_retriable());
        wires.extend(answer.map(|(wire, _)| (node, wire)));
        if served {
            actor.run_state.count("client: a superseded claim or commit is refused");
        } else {
            node = actor.rng.u32(1..=actor.run_state.plan.shards.len() as u32);
        }
    }
}
