//! The committed metadata, as every shard reads it.

use std::collections::BTreeSet;
use std::sync::Arc;

use corelog_protocol::messages::{
    AddPartitions, AlterTopic, DeclareTopic, Joined, PrepareCommit, Reassignment, Synced,
};
use corelog_protocol::{
    ClusterId, ConsensusGroupId, ConsumerGroupId, Epoch, NodeId, Principal, QualifiedName, Request, Revision,
    Timestamp, TopicId, UserId,
};

use crate::consumer_groups::offsets;
use crate::counters::Counter;
use crate::streams::Streams;
use crate::{
    Access, ConsumerGroups, GrantState, Node, Nodes, Partition, Plan, Refusals, Result, Settings, Topic, Topics,
    access, consumer_groups, topics,
};

/// The metadata at one revision.
///
/// A clone costs a few reference counts and never changes. Applying a command while clones live copies only the
/// parts that the command touches.
#[derive(Clone, Debug, PartialEq)]
pub struct View {
    pub(crate) revision: Revision,
    pub(crate) cluster: ClusterId,
    /// The nodes.
    pub nodes: Nodes,
    pub(crate) streams: Streams,
    /// The topics and their placement.
    pub topics: Topics,
    /// The consumer groups.
    pub consumer_groups: ConsumerGroups,
    /// The users.
    pub access: Access,
    pub(crate) producer_ids: Counter,
}

/// The most common lookups, and the queries that read several parts.
impl View {
    /// The last entry that has been applied.
    pub fn revision(&self) -> Revision {
        self.revision
    }

    /// The last entry that changed a node, a topic or the place of a replica.
    pub fn placement_revision(&self) -> Revision {
        self.topics.placement_revision
    }

    /// The cluster.
    pub fn cluster(&self) -> ClusterId {
        self.cluster
    }

    /// Every node, by id.
    pub fn nodes(&self) -> impl ExactSizeIterator<Item = &Node> {
        self.nodes.iter()
    }

    /// The node with this id.
    pub fn node(&self, id: NodeId) -> Option<&Node> {
        self.nodes.get(id)
    }

    /// Every topic, the oldest first.
    pub fn topics(&self) -> impl Iterator<Item = &Arc<Topic>> {
        self.topics.iter()
    }

    /// The topic with this id.
    pub fn topic(&self, id: TopicId) -> Option<&Arc<Topic>> {
        self.topics.get(id)
    }

    /// The topic and the partition that a consensus group holds.
    pub fn locate(&self, group: ConsensusGroupId) -> Option<(&Arc<Topic>, u32)> {
        self.topics.locate(group)
    }

    /// The partition that a consensus group holds.
    pub fn partition(&self, group: ConsensusGroupId) -> Option<&Partition> {
        self.topics.partition(group)
    }

    /// The newest format that every node has had at one time. It never falls.
    pub fn format(&self) -> u16 {
        self.nodes.format
    }

    /// The topic with this name, or why there is none.
    pub fn topic_named(&self, name: &QualifiedName) -> Result<&Arc<Topic>> {
        self.topics.find(&self.streams, name)
    }

    /// The topics that may have been created, changed or deleted since an `older` view.
    pub fn topics_changed_since(&self, older: &Self) -> BTreeSet<TopicId> {
        self.topics.changed_since(&older.topics, older.revision)
    }

    /// Refuses a topic that could not be created. Returns the replicas and the settings that it would have.
    pub fn check_new_topic(&self, request: &DeclareTopic) -> Result<(u8, Settings)> {
        topics::creation::check_topic(&self.topics, self.topic_context(), request)
    }

    /// Refuses partitions that could not be added, on these nodes or on any.
    pub fn check_growth(&self, request: &AddPartitions, nodes: Option<&[Vec<NodeId>]>) -> Result<()> {
        topics::creation::check_growth(&self.topics, self.topic_context(), request, nodes).map(drop)
    }

    /// Refuses changes that could not be made. Returns the settings that they would lead to.
    pub fn check_alteration(&self, request: &AlterTopic) -> Result<Settings> {
        topics::alteration::of_settings(&self.topics, self.topic_context(), request).map(|(_, settings)| settings)
    }

    /// Refuses what could not be asked of this partition in a `Reassign`.
    pub fn check_reassignment(&self, topic: &Topic, partition: u32, wish: &Reassignment) -> Result<()> {
        topics::pins::plan(&self.topics, &self.nodes, topic, partition, wish).map(drop)
    }

    /// The nodes that are being removed, and hold no partition any more.
    pub fn emptied_nodes(&self) -> impl Iterator<Item = NodeId> {
        self.nodes.emptied(&self.topics)
    }

    /// Refuses a login that has ended. A login that is newer than the view gets a retriable error.
    pub fn check_login(&self, principal: Principal, now: Timestamp) -> Result<()> {
        self.access.check_login(principal, self.revision, now)
    }

    /// Refuses a request that its sender may not send, or else those of its partitions that it may not name.
    ///
    /// The view must have reached the revision that the sender has seen. Nothing is allocated if all is allowed.
    pub fn authorize(&self, principal: Principal, request: &Request, now: Timestamp) -> Result<Refusals> {
        access::authorize(self, principal, request, now)
    }

    /// Refuses with `Fenced` unless `epoch` is exactly that of the partition's present grant.
    ///
    /// The verdict is final only if the view's revision is at least the epoch.
    pub fn check_grant(
        &self,
        consumer_group: ConsumerGroupId,
        topic: TopicId,
        partition: u32,
        epoch: Epoch,
    ) -> Result<GrantState> {
        self.consumer_groups.check_grant(&self.topics, consumer_group, topic, partition, epoch)
    }

    /// The member's grants, unless they have not changed since `known`.
    pub fn sync(&self, session: Joined, known: Revision) -> Result<Synced> {
        self.consumer_groups.sync(&self.topics, session, known)
    }

    /// Decides on a Kafka client's commit, which is to have this `number`.
    pub fn plan_commit(&self, user: UserId, commit: &PrepareCommit, number: u64) -> Result<Plan> {
        offsets::plan_commit(&self.consumer_groups, self.group_context(user), commit, number)
    }
}

/// For the state machine, which works on one part at a time while it reads the others.
impl View {
    pub(crate) fn empty(cluster: ClusterId) -> Self {
        let (revision, nodes, streams, topics, consumer_groups, access, producer_ids) = Default::default();
        Self { revision, cluster, nodes, streams, topics, consumer_groups, access, producer_ids }
    }

    pub(crate) fn topic_context(&self) -> topics::Context<'_> {
        let Self { revision, cluster, ref nodes, ref streams, ref consumer_groups, .. } = *self;
        topics::Context { revision, cluster, nodes, streams, consumer_groups }
    }

    pub(crate) fn topics_mut(&mut self) -> (&mut Topics, topics::Context<'_>) {
        let Self { revision, cluster, ref nodes, ref streams, ref consumer_groups, .. } = *self;
        (&mut self.topics, topics::Context { revision, cluster, nodes, streams, consumer_groups })
    }

    pub(crate) fn group_context(&self, user: UserId) -> consumer_groups::Context<'_> {
        let Self { revision, nodes: Nodes { format, .. }, ref streams, ref topics, ref access, .. } = *self;
        consumer_groups::Context { revision, user, format, streams, topics, access }
    }

    pub(crate) fn consumer_groups_mut(&mut self, user: UserId) -> (&mut ConsumerGroups, consumer_groups::Context<'_>) {
        let Self { revision, nodes: Nodes { format, .. }, ref streams, ref topics, ref access, .. } = *self;
        (&mut self.consumer_groups, consumer_groups::Context { revision, user, format, streams, topics, access })
    }

    /// For a view that did not come about by commands.
    pub(crate) fn reset_journals(&mut self) {
        self.topics.reset_journal(self.revision);
        self.consumer_groups.reset_journal();
    }
}
