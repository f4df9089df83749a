//! Random faults, then healing. `CONSENSUS_SEEDS=5000..5001` replays a seed, and a wider range searches further.

use corelog_protocol::Index;

use super::host::Store;
use super::world::{Conditions, World, ms};
use crate::message::Body;
use crate::{Membership, Replica};

const NODES: u32 = 6;

struct Run {
    world: World,
    /// While a wiped voter still counts, another change of target could leave no majority.
    repairing: bool,
}

impl Run {
    fn new(seed: u64, lossy: bool) -> Self {
        let size = [1, 3, 3, 5][seed as usize % 4];
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut world = World::unborn(size, rng.bool().then(|| rng.usize(..size)), rng.u64(..));
        world.target = Some(world.invariants.committed_membership.clone());
        world.timing.window_bytes = [64, 300, 1 << 20][rng.usize(..3)];
        world.timing.commit_delay = ms(rng.u64(..2) * 5);
        world.conditions = Conditions {
            network: 0..=rng.u64(1..30),
            disk: 0..=[2, 30, 300][rng.usize(..3)],
            read: 0..=rng.u64(..10),
            notice: 0..=rng.u64(..100),
            loss: if lossy { rng.u8(..25) } else { 0 },
            duplication: if lossy { rng.u8(..25) } else { 0 },
            reordering: lossy,
            max_entries: rng.usize(1..8),
        };
        Self { world, repairing: false }
    }

    fn act(&mut self, turn: u32) {
        let world = &mut self.world;
        let living: Vec<_> = (0..world.hosts.len()).filter(|&id| !world.hosts[id].deleted).collect();
        let anyone = living[world.rng.usize(..living.len())];
        let id = world.leader().filter(|_| world.rng.bool()).unwrap_or(anyone);
        if world.hosts[id].replica.is_none() {
            return world.start(id);
        }
        let (node, other) = (world.hosts[id].me.node.0, world.rng.u32(..NODES));
        let successor = world.hosts[anyone].me.replica;
        match world.rng.u8(..100) {
            0..6 => world.crash(id),
            6..14 if node != other => world.set_link(node, other, false),
            14..18 if node != other => world.set_link(node, other, true),
            18..23 => world.mend_links(),
            23..27 => world.call(id, |replica, cx| replica.transfer(successor, cx)),
            27..29 => world.call(id, Replica::step_down),
            29..31 => world.call(id, Replica::sweep),
            31..38 => {
                let (base, commit) = (world.replica(id).base().index, world.replica(id).commit());
                let through = Index(world.rng.u64(base.0..=commit.0));
                world.compact(id, through);
            }
            38..42 if !self.repairing => self.retarget(),
            42..45 => self.wipe(anyone),
            45..47 => {
                let until = world.now + ms(world.rng.u64(..1000));
                world.call(id, |replica, cx| replica.abstain(until, cx));
            }
            _ => (0..world.rng.u8(1..4)).for_each(|n| _ = world.propose(id, &format!("{turn}.{n}"))),
        }
    }

    fn retarget(&mut self) {
        let world = &mut self.world;
        let mut target = world.target.take().unwrap();
        let node = world.rng.u32(..NODES);
        let is_free = world.hosts.iter().all(|host| host.deleted || host.me.node.0 != node);
        match world.rng.u8(..4) {
            0 if is_free => target.learners.push(world.add_host(node)),
            _ if is_free => target.voters.push(world.add_host(node)),
            0 => target.voters.extend(target.learners.pop()),
            1 => target.learners.clear(),
            choice if target.voters.len() > 1 => {
                let leaver = target.voters.remove(world.rng.usize(..target.voters.len()));
                target.learners.extend((choice == 2).then_some(leaver));
            }
            _ => {}
        }
        world.aim(target);
    }

    fn wipe(&mut self, id: usize) {
        let old = self.world.hosts[id].me;
        let voters = &self.world.target.as_ref().unwrap().voters;
        let Some(place) = voters.iter().position(|&voter| voter == old) else { return };
        if voters.len() >= 3 && self.has_converged() {
            self.world.crash(id);
            self.world.delete(id);
            let new = self.world.add_host(old.node.0);
            let mut target = self.world.target.take().unwrap();
            target.voters[place] = new;
            self.world.aim(target);
            self.repairing = true;
        }
    }

    /// Whether the target is committed, and no disk or replica holds anything else.
    fn has_converged(&self) -> bool {
        let target = sorted(self.world.target.as_ref().unwrap());
        let agrees = |store: &Store| store.state.as_ref().is_some_and(|s| sorted(s.membership()) == target);
        sorted(&self.world.invariants.committed_membership) == target
            && self.world.hosts.iter().all(|host| host.deleted || (agrees(&host.disk) && agrees(&host.memory)))
    }

    /// Deletes the replicas whose removal is committed, as a reconciler would.
    fn reconcile(&mut self) {
        let world = &mut self.world;
        for id in 0..world.hosts.len() {
            let replica = world.hosts[id].me.replica;
            let wanted = world.target.as_ref().unwrap().contains(replica);
            if !wanted && !world.invariants.committed_membership.contains(replica) {
                world.delete(id);
            }
        }
        self.repairing = self.repairing && !self.has_converged();
    }

    /// Only a loss that no link reported earns a wake-up. Otherwise the group must need none.
    fn heal(&mut self) {
        let world = &mut self.world;
        let was_lossy = std::mem::take(&mut world.conditions.reordering);
        (world.conditions.loss, world.conditions.duplication) = (0, 0);
        world.mend_links();
        for id in 0..world.hosts.len() {
            if !world.hosts[id].deleted && world.hosts[id].replica.is_none() {
                world.start(id);
            }
        }
        if was_lossy {
            world.run_for(ms(2000));
            let by_sweep = world.rng.bool();
            for id in world.running() {
                if by_sweep { world.call(id, Replica::sweep) } else { world.reset_links_of(world.hosts[id].me.node) }
            }
        }
        for _ in 0..240 {
            self.world.run_for(ms(500));
            self.reconcile();
        }
        self.world.settle();
    }

    fn check_recovery(&mut self) {
        assert!(self.has_converged(), "{:?} was not reached:{}", self.world.target, self.world.describe());
        let world = &mut self.world;
        let leader = world.leader().expect("the group sleeps without a leader");
        let index = world.propose(leader, "healed").unwrap();
        world.settle();
        for id in world.running() {
            assert_eq!(world.hosts[id].memory.machine.applied, index);
            assert_eq!(world.hosts[id].disk.last(), index);
            assert_eq!(world.replica(id).leader(), Some(world.hosts[leader].me));
        }
        assert_eq!(world.replica(leader).in_sync().count(), world.replica(leader).membership().voters.len());
    }
}

fn sorted(membership: &Membership) -> Membership {
    let mut sorted = membership.clone();
    sorted.voters.sort();
    sorted.learners.sort();
    sorted
}

/// Names the seed when a check fails.
struct Culprit(u64);

impl Drop for Culprit {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("replay with CONSENSUS_SEEDS={}..{}", self.0, self.0 + 1);
        }
    }
}

fn run_seeds(lossy: bool) {
    let chosen = std::env::var("CONSENSUS_SEEDS").ok();
    let (first, end) = chosen.as_deref().unwrap_or("0..200").split_once("..").expect("a range such as 0..200");
    let (mut commits, mut leaders, mut installs, mut joiners) = (0, 0, 0, 0);
    for seed in first.parse().unwrap()..end.parse().unwrap() {
        let _culprit = Culprit(seed);
        let mut run = Run::new(seed, lossy);
        let founders = run.world.hosts.len();
        for turn in 0..300 {
            run.act(turn);
            let longest = [2, 20, 200][run.world.rng.usize(..3)];
            let pause = ms(run.world.rng.u64(..longest));
            run.world.run_for(pause);
            run.reconcile();
        }
        commits += run.world.invariants.committed.len();
        leaders += run.world.invariants.leaders.len();
        installs += run.world.sent.iter().filter(|packet| matches!(packet.message.body, Body::Install(_))).count();
        joiners += run.world.hosts.len() - founders;
        run.heal();
        run.check_recovery();
    }
    let reached = format!("{commits} commits, {leaders} leaders, {installs} installs, {joiners} joiners");
    println!("{reached}");
    let is_thorough = commits > 5000 && leaders > 500 && installs > 100 && joiners > 200;
    assert!(chosen.is_some() || is_thorough, "the faults left too little happening: {reached}");
}

#[test]
fn a_group_is_safe_under_loss_duplication_and_reordering_and_recovers_after_a_reset_or_sweep() {
    run_seeds(true);
}

#[test]
fn a_group_on_reliable_links_recovers_from_crashes_and_partitions_without_a_sweep() {
    run_seeds(false);
}
