//! Messages about streams, topics and producers.

use super::{Move, NodeDescription, WriteId};
use crate::{ConsensusGroupId, NodeId, ProducerId, QualifiedName, ReplicaId, Revision, Slot, StreamId, TopicId};

messages! {
    /// Creates a stream.
    pub struct CreateStream {
        /// Names this write.
        pub write: WriteId,
        /// The stream.
        pub name: String,
    }

    /// A new stream.
    pub struct StreamCreated {
        /// Its id.
        pub id: StreamId,
    }

    /// Deletes a stream that holds no topics and no consumer groups.
    pub struct DeleteStream {
        /// Names this write.
        pub write: WriteId,
        /// The stream.
        pub name: String,
    }

    /// Lists the streams.
    pub struct ListStreams {
        /// The last name of the previous page.
        pub after: Option<String>,
    }

    /// A line of the list of streams.
    pub struct StreamSummary {
        /// Its id.
        pub id: StreamId,
        /// Its name.
        pub name: String,
        /// How many topics it holds.
        pub topics: u32,
        /// How many consumer groups it holds.
        pub consumer_groups: u32,
    }

    /// Which records a topic keeps. A batch is deleted as soon as one of the limits is passed.
    #[derive(Copy, Default)]
    pub struct Retention {
        /// The milliseconds for which a batch is kept after its leader has logged it.
        pub age: Option<u64>,
        /// The most bytes of batches that each partition keeps.
        pub bytes: Option<u64>,
    }

    /// Creates a topic.
    pub struct CreateTopic {
        /// Names this write.
        pub write: WriteId,
        /// The topic.
        pub name: QualifiedName,
        /// How many partitions it gets.
        pub partitions: u32,
        /// The copies of each partition. By default 3, or as many as there are nodes if fewer.
        pub replicas: Option<u8>,
        /// Which records it keeps.
        pub retention: Retention,
    }

    /// A [`CreateTopic`] with any settings, and perhaps with the nodes of its partitions.
    pub struct DeclareTopic {
        /// The topic. A retention among `settings` takes the place of its own.
        pub topic: CreateTopic,
        /// The names and values of its settings.
        pub settings: Vec<(String, String)>,
        /// The nodes of each partition, the preferred leader first. Without any, the cluster chooses them.
        pub nodes: Vec<Vec<NodeId>>,
    }

    /// Changes a topic's retention, as format 1 can too. A field that is `None` stays as it is.
    pub struct SetRetention {
        /// Names this write.
        pub write: WriteId,
        /// The topic.
        pub name: QualifiedName,
        /// The new [`Retention::age`].
        pub age: Option<Option<u64>>,
        /// The new [`Retention::bytes`].
        pub bytes: Option<Option<u64>>,
    }

    /// A topic after its creation or a change of its partitions.
    pub struct TopicChanged {
        /// Its id.
        pub id: TopicId,
        /// How many partitions it has now.
        pub partitions: u32,
    }

    /// Deletes a topic and its records.
    pub struct DeleteTopic {
        /// Names this write.
        pub write: WriteId,
        /// The topic.
        pub name: QualifiedName,
    }

    /// Lists the topics of all streams.
    pub struct ListTopics {
        /// The last name of the previous page.
        pub after: Option<QualifiedName>,
    }

    /// A line of the list of topics.
    pub struct TopicSummary {
        /// Its id.
        pub id: TopicId,
        /// Its name.
        pub name: QualifiedName,
        /// How many partitions it has.
        pub partitions: u32,
        /// The copies of each partition.
        pub replicas: u8,
        /// Which records it keeps.
        pub retention: Retention,
    }

    /// Asks where a topic's partitions are.
    pub struct DescribeTopic {
        /// The topic.
        pub name: QualifiedName,
        /// The `changed` of the description that the client holds, or 0.
        pub known: Revision,
    }

    /// A topic and the nodes that it may lie on.
    pub struct TopicDescription {
        /// The topic.
        pub summary: TopicSummary,
        /// The revision that last changed its partitions.
        pub changed: Revision,
        /// Its partitions in order, or `None` if `changed` is what the client knows.
        pub partitions: Option<Vec<Placement>>,
        /// Every node.
        pub nodes: Vec<NodeDescription>,
    }

    /// Where one partition is.
    pub struct Placement {
        /// Its consensus group.
        pub group: ConsensusGroupId,
        /// Decides its shard on each node.
        pub slot: Slot,
        /// The nodes of its replicas. The first is the preferred leader.
        pub replicas: Vec<NodeId>,
        /// The move under way. Both its ends are among the replicas.
        pub moving: Option<Move>,
    }

    /// Grows a topic. It is refused if the topic already has that many partitions.
    pub struct AddPartitions {
        /// Names this write.
        pub write: WriteId,
        /// The topic.
        pub name: QualifiedName,
        /// How many partitions it has afterwards.
        pub total: u32,
    }

    /// An [`AddPartitions`] that names the nodes of the new partitions.
    pub struct PlacePartitions {
        /// The topic and its new total.
        pub growth: AddPartitions,
        /// The nodes of each new partition, the preferred leader first.
        pub nodes: Vec<Vec<NodeId>>,
    }

    /// Deletes a topic's last partitions and their records. It is refused if none would go, or none would stay.
    pub struct RemovePartitions {
        /// Names this write.
        pub write: WriteId,
        /// The topic.
        pub name: QualifiedName,
        /// How many partitions it has afterwards.
        pub total: u32,
    }

    /// Asks for a producer id. A retry merely takes another.
    pub struct AllocateProducer {}

    /// A producer id that nobody else has had.
    pub struct ProducerAllocated {
        /// The id.
        pub id: ProducerId,
    }

    /// The ids and the place that the metadata leader chose for a new partition.
    pub struct Assignment {
        /// Its consensus group.
        pub group: ConsensusGroupId,
        /// Decides its shard on each node.
        pub slot: Slot,
        /// Its founding replicas. The first is the preferred leader.
        pub replicas: Vec<(NodeId, ReplicaId)>,
    }

    /// What the metadata leader logs for a [`CreateTopic`].
    pub struct CreateTopicWithAssignments {
        /// The client's write.
        pub write: WriteId,
        /// The topic.
        pub name: QualifiedName,
        /// Its id.
        pub id: TopicId,
        /// The copies of each partition.
        pub replicas: u8,
        /// Whether the client left that number to the cluster, so that it grows with the nodes.
        pub by_default: bool,
        /// Which records it keeps.
        pub retention: Retention,
        /// Its partitions, in order.
        pub partitions: Vec<Assignment>,
    }

    /// What the metadata leader logs for an [`AddPartitions`].
    pub struct AddPartitionsWithAssignments {
        /// The client's write.
        pub write: WriteId,
        /// The topic.
        pub topic: TopicId,
        /// The number of the first new partition.
        pub first: u32,
        /// The new partitions, in order.
        pub partitions: Vec<Assignment>,
    }

    /// What the metadata leader logs for a [`DeclareTopic`].
    pub struct DeclareTopicWithAssignments {
        /// The topic and its partitions.
        pub topic: CreateTopicWithAssignments,
        /// The names and values of its settings.
        pub settings: Vec<(String, String)>,
        /// Whether its client chose the nodes, so that the partitions are pinned to them.
        pub by_hand: bool,
    }

    /// What the metadata leader logs for a [`PlacePartitions`].
    pub struct PlacePartitionsWithAssignments {
        /// The new partitions.
        pub growth: AddPartitionsWithAssignments,
    }
}

impl From<CreateTopic> for DeclareTopic {
    fn from(topic: CreateTopic) -> Self {
        Self { topic, settings: Vec::new(), nodes: Vec::new() }
    }
}
