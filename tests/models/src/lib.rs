//! Exhaustive checks of Corelog's protocols, within small bounds.
//!
//! The models drive the real state machines through every order of events that their bounds allow. `handoff` moves
//! a partition between the members of a consumer group, and `elections` wakes a sleeping consensus group. Each also
//! runs with a rule switched off, to show that it would notice.
//!
//! `cargo test -p corelog-models -- --nocapture` prints the bounds and the number of states.

#![cfg(test)]

mod elections;
mod handoff;

use std::fmt::Debug;
use std::hash::Hash;

use stateright::{Checker, HasDiscoveries, Model};

/// Visits every state. No `always` property may fail, and every `sometimes` property must be met.
fn verify<M>(model: M)
where
    M: Model<State: Debug + Hash + Clone + PartialEq + Send + Sync, Action: Debug + Clone + PartialEq>,
    M: Debug + Send + Sync + 'static,
{
    let checker = model.checker().finish_when(HasDiscoveries::AnyFailures).spawn_bfs().join();
    println!("{:?}: {} states, depth {}", checker.model(), checker.unique_state_count(), checker.max_depth());
    for property in checker.model().properties() {
        if property.expectation == stateright::Expectation::Always {
            let steps = checker.discovery(property.name).map(|path| path.into_actions());
            assert!(steps.is_none(), "`{}` fails after {steps:?}", property.name);
        }
    }
    checker.assert_properties();
}

/// Steps that break `property`.
fn refute<M>(model: M, property: &'static str) -> Vec<M::Action>
where
    M: Model<State: Hash + Clone + PartialEq + Send + Sync, Action: Clone + PartialEq> + Send + Sync + 'static,
{
    let checker = model.checker().finish_when(HasDiscoveries::AllOf([property].into())).spawn_bfs().join();
    checker.discovery(property).unwrap_or_else(|| panic!("`{property}` still holds")).into_actions()
}
