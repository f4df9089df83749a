//! One command's changes to one consumer group.

use std::collections::BTreeSet;
use std::sync::Arc;

use corelog_protocol::messages::Joined;
use corelog_protocol::{Epoch, MemberId, Revision, TopicId};

use super::consumer::KafkaConsumer;
use super::group::Ownership;
use super::{ConsumerGroup, Key, Member};
use crate::Change;

pub(super) struct Edit<'a> {
    pub group: &'a mut ConsumerGroup,
    now: Revision,
    /// The members whose sessions or grants have changed.
    pub touched: BTreeSet<MemberId>,
    /// The partitions that wait for a target.
    pub untargeted: BTreeSet<Key>,
    /// The partitions that wait for an owner.
    pub unowned: Vec<Key>,
}

impl<'a> Edit<'a> {
    /// Runs `work`, then gives a new version to each member that it has touched, and reports them.
    pub fn run(group: &'a mut ConsumerGroup, now: Revision, changes: &mut Vec<Change>, work: impl FnOnce(&mut Self)) {
        let mut edit = Self { group, now, touched: BTreeSet::new(), untargeted: BTreeSet::new(), unowned: Vec::new() };
        work(&mut edit);
        assert!(edit.untargeted.is_empty() && edit.unowned.is_empty(), "every partition has an owner and a target");
        for member in edit.touched {
            if let Some(member) = edit.group.members.get_mut(&member) {
                member.version = now;
            }
            changes.push(Change::Member(Joined { group: edit.group.id, member }));
        }
    }

    fn insert(&mut self, member: Member) {
        self.touched.insert(member.id);
        (self.group.reset, self.group.former.kind) = (None, None);
        self.group.insert_member(member);
    }

    pub fn leave(&mut self, member: MemberId) {
        for key in self.group.share(member).all() {
            let ownership = self.group.known_ownership(key);
            let others = |holder: Option<MemberId>| holder.filter(|holder| *holder != member);
            self.put(key, Ownership { owner: others(ownership.owner), target: others(ownership.target), ..ownership });
            if ownership.owner == Some(member) {
                self.unowned.push(key);
            }
        }
        self.touched.insert(member);
        self.group.remove_member(member, self.now, false);
        if self.group.members.is_empty() {
            self.group.topics.values_mut().for_each(|partitions| *partitions = Default::default());
            self.untargeted.clear();
            self.unowned.clear();
        }
    }

    /// Adds a member, and puts it wherever `former` is. The new epochs fence a former process that still runs.
    pub fn join(&mut self, successor: Member, former: Option<MemberId>) {
        let Some(former) = former else { return self.insert(successor) };
        let id = successor.id;
        let reads_more = |topic| successor.reads_all() && !self.group.members[&former].reads(topic);
        let (widens, had_ranges) = (self.group.topics().any(reads_more), self.group.assigns_ranges());
        self.insert(successor);
        for key in self.group.share(former).all() {
            let mut ownership = self.group.known_ownership(key);
            if ownership.owner == Some(former) {
                (ownership.owner, ownership.epoch) = (Some(id), Epoch(self.now.0));
            }
            if ownership.target == Some(former) {
                ownership.target = Some(id);
            }
            self.put(key, ownership);
        }
        self.touched.insert(former);
        self.group.remove_member(former, self.now, true);
        if widens || had_ranges != self.group.assigns_ranges() {
            self.rebalance();
        }
    }

    pub fn subscribe(&mut self, member: MemberId, consumer: Arc<KafkaConsumer>) {
        self.group.consumer_bytes += consumer.footprint();
        let former = self.group.member_mut(member).consumer.replace(consumer.clone());
        self.group.consumer_bytes -= former.as_ref().map_or(0, |former| former.footprint());
        if former != Some(consumer) {
            self.touched.insert(member);
        }
    }

    /// Gives a group with members just these topics, which are in order. It must be out of the index meanwhile.
    pub fn set_topics(&mut self, topics: &[TopicId], partitions: impl Fn(TopicId) -> u32) {
        if topics.iter().any(|topic| !self.group.topics.contains_key(topic)) {
            self.pin();
        }
        let unwanted: Vec<_> = self.group.topics().filter(|topic| topics.binary_search(topic).is_err()).collect();
        unwanted.into_iter().for_each(|topic| self.drop_topic(topic));
        for &topic in topics {
            self.group.topics.entry(topic).or_default();
            self.resize(topic, partitions(topic));
        }
        self.unpin();
    }

    /// Gives a topic this many partitions, if the group has members. Removed partitions have no handoff.
    pub fn resize(&mut self, topic: TopicId, partitions: u32) {
        if self.group.members.is_empty() {
            return;
        }
        let present = self.group.topics[&topic].len() as u32;
        for number in (partitions..present).rev() {
            let former = self.group.put((topic, number), Ownership::default());
            self.touched.extend(former.owner);
            self.group.partitions_mut(topic).drop_last_mut();
        }
        for number in present..partitions {
            self.group.partitions_mut(topic).push_back_mut(Ownership::default());
            self.untargeted.insert((topic, number));
            self.unowned.push((topic, number));
        }
    }

    pub fn drop_topic(&mut self, topic: TopicId) {
        self.resize(topic, 0);
        self.group.topics.remove(&topic);
        self.untargeted.retain(|key| key.0 != topic);
        self.unowned.retain(|key| key.0 != topic);
        self.unsubscribe_all(topic);
    }

    /// Hands a partition to its target, under a new epoch.
    pub fn grant(&mut self, key: Key) {
        let ownership = self.group.known_ownership(key);
        self.put(key, Ownership { owner: ownership.target, epoch: Epoch(self.now.0), ..ownership });
    }

    pub fn retarget(&mut self, key: Key, target: Option<MemberId>) {
        self.put(key, Ownership { target, ..self.group.known_ownership(key) });
    }

    fn put(&mut self, key: Key, mut ownership: Ownership) {
        // A revocation keeps its age when its target changes, so no run of joins can put its deadline off.
        let revoking = ownership.owner.is_some() && ownership.owner != ownership.target;
        ownership.revoking_since = revoking.then(|| ownership.revoking_since.unwrap_or(self.now));
        let former = self.group.put(key, ownership);
        // An owner is not told the target.
        if (Ownership { target: ownership.target, ..former }) != ownership {
            self.touched.extend(former.owner.into_iter().chain(ownership.owner));
        }
        if ownership.target.is_none() {
            self.untargeted.insert(key);
        } else if former.target.is_none() {
            self.untargeted.remove(&key);
        }
    }
}
