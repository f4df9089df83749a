//! Computing targets for members that do not all read the same topics, as in a rolling deploy.
//!
//! A seat keeps its target if that reads its topic, and otherwise goes to the reader that has least. Then seats move
//! between the readers of each topic while that evens their counts. The work follows the size of the group.

use std::collections::{BTreeMap, BTreeSet};

use corelog_protocol::{MemberId, TopicId};

use super::Group;
use super::edit::Edit;

/// Evening one topic can make room in another. This bounds the work for a long chain of that.
const PASSES: usize = 8;

/// How many seats each member is the target of.
type Loads = BTreeMap<MemberId, usize>;

/// The targets of one topic that has readers.
struct Deal {
    topic: TopicId,
    /// The partitions of each reader. Those that it owns come first, so they are the last to go.
    hands: BTreeMap<MemberId, Vec<u32>>,
    loose: Vec<u32>,
}

impl Group {
    /// Whether every member reads all its topics.
    pub(super) fn is_uniform(&self) -> bool {
        self.members().all(|member| member.reads_all() || self.topics().all(|topic| member.reads(topic)))
    }
}

impl Edit<'_> {
    pub(super) fn retarget_unevenly(&mut self) {
        let mut deals: Vec<_> = self.group.topics().filter_map(|topic| Deal::present(self.group, topic)).collect();
        let mut loads = Loads::new();
        for (member, hand) in deals.iter().flat_map(|deal| &deal.hands) {
            *loads.entry(*member).or_default() += hand.len();
        }
        // The topics with the least choice go first.
        deals.sort_by_key(|deal| deal.hands.len());
        for _ in 0..PASSES {
            if deals.iter_mut().map(|deal| deal.even(&mut loads)).sum::<usize>() == 0 {
                break;
            }
        }
        for Deal { topic, hands, .. } in deals {
            for (member, hand) in hands {
                for key in hand.into_iter().map(|number| (topic, number)) {
                    if self.seat(key).target != Some(member) {
                        self.retarget(key, Some(member));
                    }
                }
            }
        }
        // Nobody reads these. Their holder is not told of them, and its next heartbeat takes the topic from the group.
        let anyone = self.group.members.keys().next().copied();
        for key in self.untargeted.clone() {
            self.retarget(key, self.seat(key).owner.or(anyone));
        }
    }
}

impl Deal {
    fn present(group: &Group, topic: TopicId) -> Option<Self> {
        let readers = group.members().filter(|member| member.reads(topic));
        let mut hands: BTreeMap<_, _> = readers.map(|member| (member.id, Vec::new())).collect();
        let mut seats: Vec<_> = (0..).zip(group.seats[&topic].iter()).collect();
        seats.sort_by_key(|(_, seat)| seat.owner != seat.target);
        let mut loose = Vec::new();
        for (number, seat) in seats {
            let keeper = [seat.target, seat.owner].into_iter().flatten().find(|member| hands.contains_key(member));
            keeper.and_then(|member| hands.get_mut(&member)).unwrap_or(&mut loose).push(number);
        }
        (!hands.is_empty()).then_some(Self { topic, hands, loose })
    }

    /// Deals the loose seats, then takes from the readers that have two more than another. Returns how many it dealt.
    fn even(&mut self, loads: &mut Loads) -> usize {
        let mut readers: BTreeSet<_> = self.hands.keys().map(|member| (loads[member], *member)).collect();
        let mut donors: BTreeSet<_> = readers.iter().filter(|(_, id)| !self.hands[id].is_empty()).copied().collect();
        let mut dealt = 0;
        loop {
            let &(least, receiver) = readers.first().expect("a deal has readers");
            let donor = donors.last().filter(|(most, _)| *most > least + 1).map(|(_, donor)| *donor);
            let mut shift = |member: MemberId, hand: &[u32], by: isize| {
                let load = loads.get_mut(&member).expect("every reader has a load");
                readers.remove(&(*load, member));
                donors.remove(&(*load, member));
                *load = load.saturating_add_signed(by);
                readers.insert((*load, member));
                donors.extend((!hand.is_empty()).then_some((*load, member)));
            };
            let number = match self.loose.pop() {
                Some(number) => number,
                None => {
                    let Some(donor) = donor else { return dealt };
                    let hand = self.hands.get_mut(&donor).expect("a donor is a reader");
                    let number = hand.pop().expect("a donor has a seat");
                    shift(donor, hand, -1);
                    number
                }
            };
            let hand = self.hands.get_mut(&receiver).expect("a receiver is a reader");
            hand.push(number);
            shift(receiver, hand, 1);
            dealt += 1;
        }
    }
}
