//! The seeded simulator: one number fixes a cluster, a workload and its faults, and replays them exactly.

mod checks;
mod faults;
mod fleet;
mod model;
mod operations;
mod plan;
mod report;
mod stage;
mod workload;

use std::hash::{DefaultHasher, Hash, Hasher};
use std::panic::{self, AssertUnwindSafe};
use std::rc::Rc;

use fastrand::Rng;

use self::faults::Director;
use self::plan::Plan;
pub use self::report::{Failure, Run, Summary, run_seeds};
use self::stage::Stage;
use crate::{World, applied, branches};

/// Runs one seed. A broken promise and a panic in a node are both a [`Failure`].
pub fn run_seed(seed: u64) -> Result<Run, Failure> {
    let mut rng = Rng::with_seed(seed);
    let stage = Rc::new(Stage::new(Plan::new(&mut rng)));
    let plan = &stage.plan;
    let (founders, joiners) = plan.shards.split_at(plan.founders as usize);
    let mut world = World::stopped(rng.u64(..), founders, plan.tuning.clone());
    for &shards in joiners {
        world.add_node(shards, plan.sponsor());
    }
    if plan.secured {
        world.secure();
        stage.count("logins are required");
    }
    let outcome = panic::catch_unwind(AssertUnwindSafe(|| play(&world, &stage, rng)));
    let (time, stats) = (world.sim().now(), world.sim().stats());
    outcome.map_err(|panic| Failure::new(seed, time, &*panic))?;

    let mut counts = stage.counts.take();
    counts.extend(branches().into_iter().map(|(name, count)| (format!("branch: {name}"), count)));
    counts.extend(report::effects(&stats));
    let mut trace = DefaultHasher::new();
    (&stage.model.borrow().records, &counts, time, format!("{stats:?}")).hash(&mut trace);
    Ok(Run { trace: trace.finish(), counts })
}

fn play(world: &World, stage: &Rc<Stage>, mut rng: Rng) {
    let plan = &stage.plan;
    tracing::info!("{plan:?}");
    world.sim().set_disk_latency(plan.disk_latency.clone());
    world.sim().set_network_latency(plan.network_latency.clone());
    world.sim().set_socket_buffer(plan.socket_buffer);
    (1..=plan.founders).for_each(|node| world.start(node));
    world.wait_until_ready();

    let actors = workload::start(world, stage, &mut rng);
    let mut director = Director::new(world, stage.clone(), actors, rng);
    director.storm();
    if !plan.reckless {
        applied::check_one_entry_at_each_index();
        if director.nodes().count() >= 3
            && plan.operations.is_empty()
            && director.rng.u8(..5) == 0
            && let Some(ends) = director.heal_all_but_a_link()
        {
            checks::check_cut_link_is_survived(&mut director, ends);
        } else {
            let healed = director.heal_majority();
            checks::check_majority_serves(&mut director, healed);
        }
    }
    director.heal_all();
    // A node that is lost for good may take the last copy of a torn write with it.
    let has_lost_one = stage.fleet.borrow().has_lost_one;
    if plan.reckless || (has_lost_one && checks::is_blocked_by_doubts(&mut director)) {
        checks::check_nothing_wrong_is_served(&mut director);
    } else {
        checks::end_workload(&mut director);
        checks::check_nothing_is_lost(&mut director);
        checks::check_placement_settles(&mut director);
        checks::check_records_expire(&mut director);
        checks::check_nothing_is_lost(&mut director);
        checks::check_group_finishes(&mut director);
        director.await_scrub();
        checks::await_erasure(&mut director);
        checks::check_idle(&mut director);
        checks::check_replicas_agree(&director);
        applied::check_one_entry_at_each_index();
    }
    let records = &stage.model.borrow().records;
    records.check_order();
    records.check_deletions(stage.disturbed.get());
    assert!(records.acknowledged() > 0, "the run has committed nothing");
}
