//! What a handoff promises, and the situations that the model must reach for that to mean something.

use corelog_protocol::Offset;
use stateright::Property;

use super::history::Past;
use super::{Handoff, Request, State};

pub const ONE_COMMITTER: &str = "only the last claimant commits";
pub const NO_GRACEFUL_REPEAT: &str = "a graceful handoff repeats nothing";

pub fn all() -> Vec<Property<Handoff>> {
    vec![
        Property::<Handoff>::always(ONE_COMMITTER, |_, state| !state.log.seen.accepted_foreign_commit),
        Property::<Handoff>::always("fences only rise", |_, state| !state.log.seen.accepted_old_claim),
        Property::<Handoff>::always("the committed offset never goes back", |_, state| !state.log.seen.went_back),
        Property::<Handoff>::always("nothing is skipped", |_, state| {
            !state.skipped && state.log.seen.committed <= state.handed
        }),
        Property::<Handoff>::always(NO_GRACEFUL_REPEAT, |model, state| !state.repeated || !is_graceful(model, state)),
        Property::<Handoff>::sometimes("a successor finishes what its predecessor began", |model, state| {
            let finished = state.holds[1].is_some_and(|hold| hold.commits > 0 && !hold.unanswered);
            let began = state.sent.iter().any(|request| is_superseded_commit(state, request));
            is_graceful(model, state) && began && finished && state.log.seen.committed == Offset(model.records)
        }),
        Property::<Handoff>::sometimes("a forced transfer repeats a record", |model, state| {
            state.repeated && past(model, state).taken_by_force && !past(model, state).owner_expired
        }),
        Property::<Handoff>::sometimes("an expiry repeats a record", |model, state| {
            state.repeated && past(model, state).owner_expired && !past(model, state).taken_by_force
        }),
        Property::<Handoff>::sometimes("a late release follows a cancelled revocation", |model, state| {
            let first = model.history.stages[0].grant.map(|grant| grant.epoch);
            let regranted = state.holds[0].is_some_and(|hold| Some(hold.epoch) > first && hold.position.is_some());
            past(model, state).revocation_cancelled && regranted
        }),
        Property::<Handoff>::sometimes("two members read at once", |_, state| {
            state.holds.iter().flatten().filter(|hold| hold.uncommitted).count() == 2
        }),
        Property::<Handoff>::sometimes("a lagging view accepts the claim of an ended grant", |model, state| {
            let live = model.history.stages[state.stage].grant.map(|grant| grant.epoch);
            state.holds.iter().flatten().any(|hold| {
                let is_pending = hold.position.is_none() && hold.epoch > state.log.seen.claimed;
                is_pending && Some(hold.epoch) < live && model.view_that_grants(state.stage, hold.epoch, true).is_some()
            })
        }),
        Property::<Handoff>::sometimes("the fence alone stands in a commit's way", |_, state| {
            state.sent.iter().any(|request| {
                matches!(request, Request::Commit { offset, .. } if *offset < state.log.seen.committed)
                    && is_superseded_commit(state, request)
            })
        }),
    ]
}

fn past(model: &Handoff, state: &State) -> Past {
    model.history.stages[state.stage].past
}

fn is_graceful(model: &Handoff, state: &State) -> bool {
    let past = past(model, state);
    !past.taken_by_force && !past.owner_expired
}

fn is_superseded_commit(state: &State, request: &Request) -> bool {
    matches!(request, Request::Commit { epoch, .. } if *epoch < state.log.seen.claimed)
}
