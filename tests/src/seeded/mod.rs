//! The seeded simulator: one number fixes a cluster, a workload and its faults, and replays them exactly.

mod checks;
mod faults;
mod fleet;
mod model;
mod operations;
mod plan;
mod report;
mod run_state;
mod workload;

use std::hash::{DefaultHasher, Hash, Hasher};
use std::panic::{self, AssertUnwindSafe};
use std::rc::Rc;

use fastrand::Rng;

use self::faults::Nemesis;
use self::model::Model;
use self::plan::RunPlan;
pub use self::report::{Failure, Run, Summary, run_seeds};
use self::run_state::RunState;
use crate::{World, applied, branches};

/// Runs one seed. A broken promise and a panic in a node are both a [`Failure`].
pub fn run_seed(seed: u64) -> Result<Run, Failure> {
    let mut rng = Rng::with_seed(seed);
    let run_state = Rc::new(RunState::new(RunPlan::new(&mut rng)));
    let plan = &run_state.plan;
    let (founders, joiners) = plan.shards.split_at(plan.founders as usize);
    let mut world = World::stopped(rng.u64(..), founders, plan.tuning.clone());
    for &shards in joiners {
        world.add_node(shards, plan.sponsor());
    }
    world.give_racks();
    world.open_kafka_ports();
    if plan.secured {
        world.secure();
        run_state.count("logins are required");
    }
    let outcome = panic::catch_unwind(AssertUnwindSafe(|| play(&world, &run_state, rng)));
    let (time, stats) = (world.now(), world.sim().stats());
    outcome.map_err(|panic| Failure::new(seed, time, &*panic))?;

    let mut counts = run_state.counts.take();
    counts.extend(branches().into_iter().map(|(name, count)| (format!("branch: {name}"), count)));
    counts.extend(report::effects(&stats));
    let mut trace = DefaultHasher::new();
    (&run_state.model.borrow().records, &counts, time, format!("{stats:?}")).hash(&mut trace);
    Ok(Run { trace: trace.finish(), counts })
}

fn play(world: &World, run_state: &Rc<RunState>, mut rng: Rng) {
    let plan = &run_state.plan;
    tracing::info!("{plan:?}");
    world.sim().set_disk_latency(plan.disk_latency.clone());
    world.sim().set_network_latency(plan.network_latency.clone());
    world.sim().set_socket_buffer(plan.socket_buffer);
    (1..=plan.founders).for_each(|node| world.start(node));
    world.wait_until_ready();

    let actors = workload::start(world, run_state, &mut rng);
    let mut nemesis = Nemesis::new(world, run_state.clone(), actors, rng);
    nemesis.storm();
    if !plan.reckless {
        applied::check_one_entry_at_each_index();
        if nemesis.nodes().count() >= 3
            && plan.operations.is_empty()
            && nemesis.rng.u8(..5) == 0
            && let Some(ends) = nemesis.heal_all_but_a_link()
        {
            checks::check_cut_link_is_survived(&mut nemesis, ends);
        } else {
            let healed = nemesis.heal_majority();
            checks::check_majority_serves(&mut nemesis, healed);
        }
    }
    nemesis.heal_all();
    // A node that is lost for good may take the last copy of a torn write with it.
    let has_lost_one = run_state.fleet.borrow().has_lost_one;
    if plan.reckless || (has_lost_one && checks::is_blocked_by_doubts(&mut nemesis)) {
        checks::check_nothing_wrong_is_served(&mut nemesis);
    } else {
        checks::end_workload(&mut nemesis);
        checks::check_nothing_is_lost(&mut nemesis);
        checks::check_placement_settles(&mut nemesis);
        checks::check_records_expire(&mut nemesis);
        checks::check_nothing_is_lost(&mut nemesis);
        checks::check_table_is_compacted(&mut nemesis);
        checks::check_group_finishes(&mut nemesis);
        checks::check_kafka_groups_finish(&mut nemesis);
        nemesis.await_scrub();
        checks::await_erasure(&mut nemesis);
        checks::check_idle(&mut nemesis);
        checks::check_replicas_agree(&nemesis);
        applied::check_one_entry_at_each_index();
    }
    let Model { records, table, .. } = &*run_state.model.borrow();
    if let Some(plan) = plan.table.filter(|_| !records.has_lost_writes()) {
        table.check(&plan, records.skew());
    }
    records.check_order();
    records.check_deletions(run_state.disturbed.get());
    assert!(records.acknowledged() > 0, "the run has committed nothing");
}
