//! Computing targets: balanced to within one, with the fewest moves from the present owners.
//!
//! Each member gets a quota. The larger quotas go first to members that own enough to fill them. A member then gives
//! up only what it owns beyond its quota, and no balanced assignment can move less. The work is one pass over the
//! members' counts, and otherwise follows the partitions that change.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::mem;

use corelog_protocol::{MemberId, TopicId};

use super::edit::Edit;
use super::{ConsumerGroup, Key};

/// A member that is to give up or to receive partitions.
struct Participant {
    member: MemberId,
    /// How many are still to go or to come.
    due: usize,
    /// For each of the group's topics, the partitions that the member is the target of.
    targets: Vec<isize>,
}

impl Participant {
    fn new(group: &ConsumerGroup, member: MemberId, due: usize) -> Self {
        let share = group.share(member);
        Self { member, due, targets: group.topics().map(|topic| share.targets_in(topic) as isize).collect() }
    }
}

/// How many partitions a member should be giving up and awaiting. One of the two is 0.
#[derive(Clone, Copy)]
struct Goal {
    member: MemberId,
    outgoing: usize,
    incoming: usize,
}

impl Edit<'_> {
    pub fn rebalance(&mut self) {
        self.group.generation += 1;
        match self.group.is_uniform() {
            _ if self.group.assigns_ranges() => self.retarget_in_ranges(),
            true => self.retarget_evenly(),
            false => self.retarget_unevenly(),
        }
        mem::take(&mut self.unowned).into_iter().for_each(|key| self.grant(key));
        self.pass_on_unread();
    }

    fn retarget_evenly(&mut self) {
        let goals = goals(self.group);
        goals.iter().for_each(|goal| self.cancel_revocations(*goal));

        let (mut donors, mut receivers) = (VecDeque::new(), VecDeque::new());
        for goal in goals {
            let share = self.group.share(goal.member);
            let (outgoing, incoming) = (share.outgoing.len(), share.incoming.len());
            for key in share.incoming.iter().skip(goal.incoming).copied().collect::<Vec<_>>() {
                self.retarget(key, None);
            }
            if outgoing < goal.outgoing {
                donors.push_back(Participant::new(self.group, goal.member, goal.outgoing - outgoing));
            } else if incoming < goal.incoming {
                receivers.push_back(Participant::new(self.group, goal.member, goal.incoming - incoming));
            }
        }

        let topics: Vec<_> = self.group.topics().collect();
        self.assign_untargeted(&topics, receivers.make_contiguous());
        receivers.retain(|receiver| receiver.due > 0);
        self.revoke(&topics, donors, receivers);
    }

    /// Cancels first the revocations that nobody awaits, then the newest, which the owner is least likely to have
    /// obeyed.
    fn cancel_revocations(&mut self, goal: Goal) {
        let outgoing = &self.group.share(goal.member).outgoing;
        let surplus = outgoing.len().saturating_sub(goal.outgoing);
        if surplus == 0 {
            return;
        }
        let newest_first = || outgoing.iter().rev().map(|(_, key)| *key);
        let unwanted = newest_first().filter(|key| self.untargeted.contains(key));
        let awaited = newest_first().filter(|key| !self.untargeted.contains(key));
        for key in unwanted.chain(awaited).take(surplus).collect::<Vec<_>>() {
            self.retarget(key, Some(goal.member));
        }
    }

    /// Gives each partition without a target to the receiver that has least of its topic.
    fn assign_untargeted(&mut self, topics: &[TopicId], receivers: &mut [Participant]) {
        let keys: Vec<Key> = self.untargeted.iter().copied().collect();
        for keys in keys.chunk_by(|a, b| a.0 == b.0) {
            let topic = topics.partition_point(|topic| *topic < keys[0].0);
            let need = |at, it: &Participant| (it.due > 0).then(|| (-it.targets[topic], it.due, Reverse(at)));
            let mut neediest: BinaryHeap<_> = (0..).zip(&*receivers).filter_map(|(at, it)| need(at, it)).collect();
            for key in keys {
                let (_, _, Reverse(at)): (_, _, Reverse<usize>) =
                    neediest.pop().expect("the quotas cover every partition");
                let receiver = &mut receivers[at];
                self.retarget(*key, Some(receiver.member));
                receiver.targets[topic] += 1;
                receiver.due -= 1;
                neediest.extend(need(at, receiver));
            }
        }
    }

    /// Pairs donors and receivers in turn. Each move is from the topic in which the two differ most.
    fn revoke(&mut self, topics: &[TopicId], mut donors: VecDeque<Participant>, mut receivers: VecDeque<Participant>) {
        while let Some(mut donor) = donors.pop_front() {
            let mut receiver = receivers.pop_front().expect("the quotas cover every partition");
            let held = (0..topics.len()).filter(|&topic| donor.targets[topic] > 0);
            let topic = held.max_by_key(|&topic| donor.targets[topic] - receiver.targets[topic]);
            let topic = topic.expect("a donor keeps more than its quota");
            let key = self.group.share(donor.member).last_kept_in(topics[topic]).expect("a donor awaits nothing");
            self.retarget(key, Some(receiver.member));
            donor.targets[topic] -= 1;
            receiver.targets[topic] += 1;
            for (mut it, queue) in [(donor, &mut donors), (receiver, &mut receivers)] {
                it.due -= 1;
                if it.due > 0 {
                    queue.push_back(it);
                }
            }
        }
        assert!(receivers.is_empty(), "the quotas add up to the partitions");
    }
}

/// The goals of the members that are, or should be, part of a handoff.
fn goals(group: &ConsumerGroup) -> Vec<Goal> {
    let partitions: usize = group.topics.values().map(|partitions| partitions.len()).sum();
    let Some(base) = partitions.checked_div(group.members.size()) else { return Vec::new() };

    // Among members that save equally many moves, one that already has the larger quota keeps it.
    let priority = |owned, targets| 2 * usize::from(owned <= base) + usize::from(targets <= base);
    let members: Vec<_> =
        group.members().map(|m| (m, priority(m.share.owned_count(), m.share.target_count()))).collect();
    let mut spare = partitions % members.len();
    let mut larger_quotas = [0, 1, 2, 3].map(|priority| {
        let granted = spare.min(members.iter().filter(|(_, other)| *other == priority).count());
        spare -= granted;
        granted
    });

    let goal = |(member, priority): (&super::Member, usize)| {
        let extra = larger_quotas[priority].min(1);
        larger_quotas[priority] -= extra;
        let (quota, owned) = (base + extra, member.share.owned_count());
        let settled = owned == quota && member.share.outgoing.is_empty() && member.share.incoming.is_empty();
        let (outgoing, incoming) = (owned.saturating_sub(quota), quota.saturating_sub(owned));
        (!settled).then_some(Goal { member: member.id, outgoing, incoming })
    };
    members.into_iter().filter_map(goal).collect()
}
