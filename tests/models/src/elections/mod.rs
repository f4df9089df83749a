//! A sleeping consensus group of three real replicas, under crashes, link resets and step-downs.
//!
//! An idle replica has no timer, so a lost wake-up would leave the group asleep without a leader. The model never
//! sweeps: the group must not need its backstop.

mod cluster;
mod host;

use corelog_protocol::Term;
use stateright::{Model, Property};

use self::cluster::{Cluster, Fault, Work};
use self::host::HOSTS;
use crate::{refute, verify};

const NEVER_SLEEPS_LEADERLESS: &str = "a linked majority never sleeps without a leader";

#[derive(Debug)]
struct Elections {
    /// How many faults a run may have.
    faults: u8,
    /// How many of them may strike while messages, resets or writes are outstanding.
    faults_amid_work: u8,
    /// How many timers may fire after all work is done. A replica that is cut off from its leader retries for ever.
    timeouts: u8,
    /// Whether a write's completion is a step of its own, which a crash can forestall.
    slow_disks: bool,
    /// The rule under test: a host reports each link reset to its replicas.
    wakes: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct State {
    cluster: Cluster,
    faults: u8,
    faults_amid_work: u8,
    timeouts: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Step {
    Work(Work),
    Timeout(usize),
    Fault(Fault),
}

impl Model for Elections {
    type State = State;
    type Action = Step;

    fn init_states(&self) -> Vec<State> {
        vec![State { cluster: Cluster::asleep(self.slow_disks), faults: 0, faults_amid_work: 0, timeouts: 0 }]
    }

    fn actions(&self, state: &State, steps: &mut Vec<Step>) {
        steps.extend(state.cluster.work().into_iter().map(Step::Work));
        let is_busy = !steps.is_empty();
        if !is_busy && state.timeouts < self.timeouts {
            steps.extend((0..HOSTS).filter(|&id| state.cluster.has_timer(id)).map(Step::Timeout));
        }
        if state.faults < self.faults && (!is_busy || state.faults_amid_work < self.faults_amid_work) {
            steps.extend(state.cluster.faults(is_busy).into_iter().map(Step::Fault));
        }
    }

    fn next_state(&self, state: &State, step: Step) -> Option<State> {
        let mut next = state.clone();
        match step {
            Step::Work(work) => next.cluster.perform(work),
            Step::Timeout(id) => {
                next.timeouts += 1;
                next.cluster.time_out(id);
            }
            Step::Fault(fault) => {
                next.faults += 1;
                next.faults_amid_work += u8::from(!next.cluster.work().is_empty());
                next.cluster.suffer(fault);
            }
        }
        if next.faults == self.faults {
            // It no longer matters, and would only tell equal states apart.
            next.faults_amid_work = 0;
        }
        if !self.wakes {
            next.cluster.forget_resets();
        }
        Some(next)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        vec![
            Property::always("a term has one leader", |_, State { cluster, .. }| {
                cluster.leaders.windows(2).all(|pair| pair[0].0 != pair[1].0)
            }),
            Property::always(NEVER_SLEEPS_LEADERLESS, |_, State { cluster, .. }| {
                !cluster.is_quiescent()
                    || !(0..HOSTS).any(|id| cluster.reaches_majority(id))
                    || (0..HOSTS).any(|id| cluster.is_served_by(id) && cluster.reaches_majority(id))
            }),
            Property::always("a deposed leader never sleeps in office", |_, State { cluster, .. }| {
                !cluster.is_quiescent() || (0..HOSTS).filter(|&id| cluster.is_served_by(id)).count() <= 1
            }),
            Property::sometimes("the group sleeps again after its leader crashed", |_, State { cluster, .. }| {
                cluster.replica(0).is_none() && cluster.is_served_by(2) && cluster.is_quiescent()
            }),
            Property::sometimes("a leader is elected again", |_, State { cluster, .. }| {
                cluster.leaders.contains(&(Term(2), 0)) && cluster.is_quiescent()
            }),
            Property::sometimes("two replicas lead at once", |_, State { cluster, .. }| {
                (0..HOSTS).filter_map(|id| cluster.replica(id)).filter(|replica| replica.is_leader()).count() == 2
            }),
            Property::sometimes("a replica without a majority sleeps", |_, State { cluster, .. }| {
                cluster.is_quiescent() && !(0..HOSTS).any(|id| cluster.reaches_majority(id))
            }),
        ]
    }
}

#[test]
fn a_sleeping_group_finds_one_leader_after_a_fault_in_the_middle_of_an_election() {
    verify(Elections { faults: 2, faults_amid_work: 1, timeouts: 3, slow_disks: false, wakes: true });
}

#[test]
fn a_sleeping_group_on_slow_disks_finds_one_leader_after_each_fault() {
    verify(Elections { faults: 3, faults_amid_work: 0, timeouts: 3, slow_disks: true, wakes: true });
}

#[test]
fn without_the_wake_up_the_followers_of_a_crashed_leader_sleep_on() {
    let model = Elections { faults: 1, faults_amid_work: 0, timeouts: 2, slow_disks: false, wakes: false };
    assert_eq!(refute(model, NEVER_SLEEPS_LEADERLESS), [Step::Fault(Fault::Crash(0))]);
}
