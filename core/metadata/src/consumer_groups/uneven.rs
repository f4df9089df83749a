//! Computing targets for members that do not all read the same topics, as in a rolling deploy.
//!
//! A partition keeps its target if that member reads its topic, and otherwise goes to the least loaded reader. Then
//! partitions move between the readers of each topic while that evens their counts. The cost grows with the group.

use std::collections::{BTreeMap, BTreeSet};

use corelog_protocol::{MemberId, TopicId};

use super::ConsumerGroup;
use super::edit::Edit;

/// Evening one topic can make room in another. This bounds the work for a long chain of that.
const PASSES: usize = 8;

/// How many partitions each member is the target of.
type Loads = BTreeMap<MemberId, usize>;

/// The targets of one topic that has readers.
struct TopicTargets {
    topic: TopicId,
    /// The partitions of each reader. Those that it owns come first, so they are the last to go.
    by_reader: BTreeMap<MemberId, Vec<u32>>,
    unassigned: Vec<u32>,
}

impl ConsumerGroup {
    /// Whether every member reads all its topics.
    pub(super) fn is_uniform(&self) -> bool {
        self.members().all(|member| member.reads_all() || self.topics().all(|topic| member.reads(topic)))
    }
}

impl Edit<'_> {
    pub(super) fn retarget_unevenly(&mut self) {
        let mut topics: Vec<_> =
            self.group.topics().filter_map(|topic| TopicTargets::present(self.group, topic)).collect();
        let mut loads = Loads::new();
        for (member, numbers) in topics.iter().flat_map(|it| &it.by_reader) {
            *loads.entry(*member).or_default() += numbers.len();
        }
        // The topics with the least choice go first.
        topics.sort_by_key(|it| it.by_reader.len());
        for _ in 0..PASSES {
            if topics.iter_mut().map(|it| it.even(&mut loads)).sum::<usize>() == 0 {
                break;
            }
        }
        for TopicTargets { topic, by_reader, .. } in topics {
            for (member, numbers) in by_reader {
                for key in numbers.into_iter().map(|number| (topic, number)) {
                    if self.group.known_ownership(key).target != Some(member) {
                        self.retarget(key, Some(member));
                    }
                }
            }
        }
        self.park_unread();
    }

    /// Finds a holder for the partitions that nobody reads. It is not told of them, and its next heartbeat takes their
    /// topic from the group.
    pub(super) fn park_unread(&mut self) {
        let anyone = self.group.members.keys().next().copied();
        for key in self.untargeted.clone() {
            self.retarget(key, self.group.known_ownership(key).owner.or(anyone));
        }
    }
}

impl TopicTargets {
    fn present(group: &ConsumerGroup, topic: TopicId) -> Option<Self> {
        let readers = group.members().filter(|member| member.reads(topic));
        let mut by_reader: BTreeMap<_, _> = readers.map(|member| (member.id, Vec::new())).collect();
        let mut partitions: Vec<_> = (0..).zip(group.topics[&topic].iter()).collect();
        partitions.sort_by_key(|(_, ownership)| ownership.owner != ownership.target);
        let mut unassigned = Vec::new();
        for (number, ownership) in partitions {
            let keeper =
                [ownership.target, ownership.owner].into_iter().flatten().find(|member| by_reader.contains_key(member));
            keeper.and_then(|member| by_reader.get_mut(&member)).unwrap_or(&mut unassigned).push(number);
        }
        (!by_reader.is_empty()).then_some(Self { topic, by_reader, unassigned })
    }

    /// Places the unassigned partitions, then evens out readers that differ by two or more. Returns the moves.
    fn even(&mut self, loads: &mut Loads) -> usize {
        let mut readers: BTreeSet<_> = self.by_reader.keys().map(|member| (loads[member], *member)).collect();
        let mut donors: BTreeSet<_> =
            readers.iter().filter(|(_, id)| !self.by_reader[id].is_empty()).copied().collect();
        let mut moved = 0;
        loop {
            let &(least, receiver) = readers.first().expect("the topic has readers");
            let donor = donors.last().filter(|(most, _)| *most > least + 1).map(|(_, donor)| *donor);
            let mut shift = |member: MemberId, numbers: &[u32], by: isize| {
                let load = loads.get_mut(&member).expect("every reader has a load");
                readers.remove(&(*load, member));
                donors.remove(&(*load, member));
                *load = load.saturating_add_signed(by);
                readers.insert((*load, member));
                donors.extend((!numbers.is_empty()).then_some((*load, member)));
            };
            let number = match self.unassigned.pop() {
                Some(number) => number,
                None => {
                    let Some(donor) = donor else { return moved };
                    let numbers = self.by_reader.get_mut(&donor).expect("a donor is a reader");
                    let number = numbers.pop().expect("a donor has a partition");
                    shift(donor, numbers, -1);
                    number
                }
            };
            let numbers = self.by_reader.get_mut(&receiver).expect("a receiver is a reader");
            numbers.push(number);
            shift(receiver, numbers, 1);
            moved += 1;
        }
    }
}
