//! A cluster without clients writes nothing, and sends only heartbeats and, if it has logins, what confirms them.

use crate::seeded::faults::Nemesis;

/// The most that a heartbeat takes in a run, with its header and its clock.
const HEARTBEAT_BYTES: u64 = 68;
/// The most that a node's question to the metadata leader takes, with its answer; and a voter's part in confirming it.
const QUESTION_BYTES: u64 = 128;
/// How many beats in a row must be quiet. They span the longest pause between two retries.
const QUIET_BEATS: u32 = 6;
/// How many beats the cluster has to become so, with sessions to expire and damage to find.
const SETTLING_BEATS: u32 = 300;

pub(crate) fn check_idle(nemesis: &mut Nemesis) {
    let (sim, run_state) = (nemesis.world.sim(), nemesis.run_state.clone());
    let shards: Vec<_> = nemesis.nodes().map(|node| run_state.plan.shards[node as usize - 1]).collect();
    let nodes = shards.len() as u64;
    let confirming = if run_state.plan.secured { nodes * nodes * QUESTION_BYTES } else { 0 };
    let budget = link_ends(&shards) * HEARTBEAT_BYTES + confirming;
    let (mut quiet, mut last_noise) = (0, (0, 0));
    for _ in 0..SETTLING_BEATS {
        let before = sim.stats();
        nemesis.wait(run_state.plan.tuning.heartbeat);
        let after = sim.stats();
        let (writes, bytes) = (after.disk_writes - before.disk_writes, after.bytes_sent - before.bytes_sent);
        (quiet, last_noise) =
            if writes == 0 && bytes <= budget { (quiet + 1, last_noise) } else { (0, (writes, bytes)) };
        if quiet == QUIET_BEATS {
            return;
        }
    }
    let (writes, bytes) = last_noise;
    panic!("an idle cluster makes {writes} writes and sends {bytes} bytes in a beat; heartbeats take {budget}");
}

/// Two shards are linked if some slot falls on both.
fn link_ends(shards: &[u16]) -> u64 {
    let pairs = |a: u16, b: u16| (1..=a * b).find(|slots| slots % a == 0 && slots % b == 0).map_or(0, u64::from);
    let links = shards.iter().enumerate().flat_map(|(node, &a)| shards[..node].iter().map(move |&b| pairs(a, b)));
    2 * links.sum::<u64>()
}
