//! The members of a classic group at the metadata leader, with the counts that keep a join from scanning them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use corelog_protocol::messages::{Assignor, ClassicMember, JoinClassicGroup};
use corelog_protocol::{TopicId, UserId};

/// The bytes charged for a member, or a pending member id, beyond its strings.
pub(super) const OVERHEAD: usize = 384;

pub(super) struct LiveMember {
    pub user: UserId,
    pub instance: Option<String>,
    pub client: String,
    pub host: String,
    /// Its timeouts.
    pub session_ms: u32,
    pub rebalance_ms: u32,
    /// Each name occurs once.
    pub assignors: Vec<Assignor>,
    pub assignment: Vec<u8>,
    pub partitions: Vec<(TopicId, Vec<u32>)>,
    /// Those of them that were offline, and so were taken out of the assignment.
    pub withheld: BTreeSet<(TopicId, u32)>,
    /// When its session was last renewed.
    pub heard: Duration,
}

impl LiveMember {
    pub fn new(user: UserId, join: JoinClassicGroup, heard: Duration) -> Self {
        let (session_ms, rebalance_ms) = (join.session_timeout_ms, join.rebalance_timeout_ms);
        let JoinClassicGroup { instance, client, host, mut assignors, .. } = join;
        let (mut names, assignment, partitions, withheld): (BTreeSet<_>, _, _, _) = Default::default();
        assignors.retain(|assignor| names.insert(assignor.name.clone()));
        Self {
            user,
            instance,
            client,
            host,
            session_ms,
            rebalance_ms,
            assignors,
            assignment,
            partitions,
            withheld,
            heard,
        }
    }

    pub fn restored(member: &ClassicMember, host: String, assignor: &str, heard: Duration) -> Self {
        let (session_ms, rebalance_ms) = (member.session_timeout_ms, member.rebalance_timeout_ms);
        let ClassicMember { user, instance, client, metadata, assignment, partitions, .. } = member.clone();
        let (assignors, withheld) = (vec![Assignor { name: assignor.to_owned(), metadata }], BTreeSet::new());
        Self {
            user,
            instance,
            client,
            host,
            session_ms,
            rebalance_ms,
            assignors,
            assignment,
            partitions,
            withheld,
            heard,
        }
    }

    pub fn record(&self, id: &str, assignor: &str) -> ClassicMember {
        ClassicMember {
            id: id.to_owned(),
            user: self.user,
            instance: self.instance.clone(),
            client: self.client.clone(),
            session_timeout_ms: self.session_ms,
            rebalance_timeout_ms: self.rebalance_ms,
            metadata: self.metadata(assignor).unwrap_or_default().to_vec(),
            assignment: self.assignment.clone(),
            partitions: self.partitions.clone(),
        }
    }

    pub fn metadata(&self, assignor: &str) -> Option<&[u8]> {
        self.assignors.iter().find(|known| known.name == assignor).map(|known| &known.metadata[..])
    }

    pub fn expires(&self) -> Duration {
        self.heard + Duration::from_millis(self.session_ms.into())
    }

    /// The bytes charged for the member. Its id is counted as its instance name once more.
    pub fn weight(&self) -> usize {
        let assignors: usize =
            self.assignors.iter().map(|it| size_of_val(it) + it.name.len() + it.metadata.len()).sum();
        OVERHEAD + 2 * self.instance.as_ref().map_or(0, String::len) + self.client.len() + self.host.len() + assignors
    }
}

#[derive(Default)]
pub(super) struct MemberTable {
    members: BTreeMap<String, LiveMember>,
    instances: BTreeMap<String, String>,
    /// How many members can use each assignor.
    support: BTreeMap<String, usize>,
    weight: usize,
}

impl MemberTable {
    pub fn len(&self) -> usize {
        self.members.len()
    }

    pub fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    pub fn weight(&self) -> usize {
        self.weight
    }

    pub fn iter(&self) -> impl Iterator<Item = (&String, &LiveMember)> {
        self.members.iter()
    }

    /// Only for changing their times and assignments.
    pub fn iter_mut(&mut self) -> impl Iterator<Item = (&String, &mut LiveMember)> {
        self.members.iter_mut()
    }

    pub fn get(&self, id: &str) -> Option<&LiveMember> {
        self.members.get(id)
    }

    /// Only for changing its assignment.
    pub fn get_mut(&mut self, id: &str) -> Option<&mut LiveMember> {
        self.members.get_mut(id)
    }

    pub fn holder(&self, instance: Option<&str>) -> Option<&String> {
        self.instances.get(instance?)
    }

    /// Starts the member's session timeout again, and returns when it ends.
    pub fn renew(&mut self, id: &str, now: Duration) -> Option<Duration> {
        let member = self.members.get_mut(id)?;
        member.heard = now;
        Some(member.expires())
    }

    pub fn insert(&mut self, id: String, member: LiveMember) {
        self.instances.extend(member.instance.clone().map(|instance| (instance, id.clone())));
        member.assignors.iter().for_each(|assignor| *self.support.entry(assignor.name.clone()).or_default() += 1);
        self.weight += member.weight();
        assert!(self.members.insert(id, member).is_none(), "a member is removed before it is put back");
    }

    pub fn remove(&mut self, id: &str) -> Option<LiveMember> {
        let member = self.members.remove(id)?;
        if let Some(instance) = &member.instance {
            self.instances.remove(instance);
        }
        for assignor in &member.assignors {
            let count = self.support.get_mut(&assignor.name).expect("every assignor is counted");
            *count -= 1;
            if *count == 0 {
                self.support.remove(&assignor.name);
            }
        }
        self.weight -= member.weight();
        Some(member)
    }

    /// Whether all members, leaving `former` aside, can use this assignor.
    pub fn all_can_use(&self, assignor: &str, former: Option<&LiveMember>) -> bool {
        let own = usize::from(former.is_some_and(|former| former.metadata(assignor).is_some()));
        self.support.get(assignor).copied().unwrap_or(0) - own == self.len() - usize::from(former.is_some())
    }

    /// Each member votes for the first of its assignors that all can use.
    pub fn choose_assignor(&self) -> String {
        let mut votes = BTreeMap::new();
        for member in self.members.values() {
            let vote = member.assignors.iter().find(|assignor| self.all_can_use(&assignor.name, None));
            *votes.entry(&vote.expect("a member that shares no assignor is refused").name).or_insert(0_usize) += 1;
        }
        votes.into_iter().max_by_key(|(_, count)| *count).map(|(name, _)| name.clone()).unwrap_or_default()
    }
}
