//! The whole state as bytes.
//!
//! A snapshot holds no index and no count that can be derived. Restoring rebuilds those, and checks everything that
//! the rest of the crate asserts.

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::Bytes;
use corelog_protocol::frame::{decode_control, encode_control};
use corelog_protocol::messages::NodeState;
use corelog_protocol::{ClusterId, DEFAULT_STREAM, DirectoryId, NodeId, Revision, StreamId};
use serde::{Deserialize, Serialize};

use crate::access::AccessImage;
use crate::answers::Answers;
use crate::counters::{Counter, Counters, topic_id};
use crate::groups::GroupImage;
use crate::limits::{MOVES, NODES};
use crate::nodes::check_registration;
use crate::retired::Retired;
use crate::{Metadata, Node, Result, Topic, View};

const VERSION: u8 = 1;

/// The error tells which invariant a snapshot breaks.
pub(crate) type Soundness = Result<(), &'static str>;

pub(crate) fn require(holds: bool, otherwise: &'static str) -> Soundness {
    if holds { Ok(()) } else { Err(otherwise) }
}

#[derive(Serialize, Deserialize)]
struct Image {
    cluster: ClusterId,
    format: u16,
    revision: Revision,
    placement_revision: Revision,
    counters: Counters,
    retired: Retired,
    nodes: Vec<Node>,
    removed: Arc<Vec<(NodeId, DirectoryId)>>,
    streams: Vec<(String, StreamId)>,
    topics: Vec<Arc<Topic>>,
    groups: Vec<GroupImage>,
    access: AccessImage,
}

impl Metadata {
    /// A version byte, then the state with its counters and remembered answers. Equal states give equal bytes.
    pub fn snapshot(&self) -> Bytes {
        let mut bytes = vec![VERSION];
        encode_control(&(Image::of(&self.view), &self.answers), &mut bytes);
        bytes.into()
    }

    /// Reads what [`Metadata::snapshot`] wrote, and refuses a state that no log could have led to.
    pub fn restore(snapshot: &[u8]) -> Result<Self> {
        let fault = match snapshot.split_first() {
            Some((&VERSION, body)) => match Self::rebuild(body) {
                Ok(metadata) => return Ok(metadata),
                Err(fault) => fault,
            },
            Some((version, _)) => {
                refuse!(
                    UnsupportedVersion,
                    "the metadata snapshot has version {version}, not {VERSION}; upgrade this node"
                )
            }
            None => "it is empty",
        };
        refuse!(Damaged, "the metadata snapshot is damaged: {fault}; restore this node from its peers")
    }

    fn rebuild(body: &[u8]) -> Result<Self, &'static str> {
        let (image, mut answers): (Image, Answers) = decode_control(body).map_err(|_| "it does not parse")?;
        require(answers.reindex(image.revision), "its remembered answers are wrong")?;
        Ok(Self { view: image.restore()?, answers })
    }
}

impl Image {
    fn of(view: &View) -> Self {
        Self {
            cluster: view.cluster,
            format: view.format,
            revision: view.revision,
            placement_revision: view.placement_revision,
            counters: view.counters,
            retired: view.retired.clone(),
            nodes: view.nodes().cloned().collect(),
            removed: view.removed.clone(),
            streams: view.streams.iter().map(|(name, stream)| (name.clone(), stream.id)).collect(),
            topics: view.topics().cloned().collect(),
            groups: view.groups.iter().map(GroupImage::of).collect(),
            access: view.access.image(),
        }
    }

    fn restore(self) -> Result<View, &'static str> {
        self.check_ids()?;
        self.check_nodes()?;
        let Self { cluster, format, revision, placement_revision, counters, retired, removed, .. } = self;
        require(placement_revision <= revision, "its revisions are out of order")?;
        let mut view =
            View { format, revision, placement_revision, counters, retired, removed, ..View::empty(cluster) };
        self.nodes.into_iter().for_each(|node| view.insert_node(node));
        for (name, id) in self.streams {
            require(view.check_new_stream(&name).is_ok(), "a stream's name is wrong")?;
            view.insert_stream(name, id);
        }
        require(view.streams.contains_key(DEFAULT_STREAM), "the default stream is missing")?;
        for topic in self.topics {
            let sound = view.check_new_topic(&topic.name, topic.partitions.len(), topic.widest).is_ok()
                && (1..=topic.widest).contains(&topic.replicas)
                && topic.changed <= placement_revision
                && topic.partitions.iter().all(|partition| view.is_sound(partition, &topic));
            require(sound, "a topic is wrong")?;
            view.insert_topic(topic);
        }
        require(view.topics.loads().are_within_limit(), "a shard holds too many replicas")?;
        require(view.topics.move_count() <= MOVES, "too many replicas are moving")?;
        let mut sessions = BTreeSet::new();
        self.groups.into_iter().try_for_each(|group| group.restore(&mut view, &mut sessions))?;
        require(view.check_room(0).is_ok(), "it holds too much")?;
        self.access.restore(&mut view)?;
        Ok(view)
    }

    fn check_nodes(&self) -> Soundness {
        let sound = (1..=NODES).contains(&self.nodes.len())
            && self.removed.len() <= NODES
            && self.nodes.iter().any(|node| node.state == NodeState::Active)
            && self.nodes.is_sorted_by(|a, b| a.registration.id < b.registration.id)
            && self.nodes.iter().all(|node| check_registration(&node.registration).is_ok())
            && self
                .nodes
                .iter()
                .map(|node| node.rank)
                .collect::<BTreeSet<_>>()
                .into_iter()
                .eq(0..self.nodes.len() as u32);
        require(sound, "its nodes are wrong")
    }

    /// An id above its counter would be given out a second time.
    fn check_ids(&self) -> Soundness {
        let counters = &self.counters;
        require(counters.have_room(), "a counter is out of range")?;
        require(are_unique(self.streams.iter().map(|(_, id)| id.0), counters.stream), "a stream's id is wrong")?;
        let topics_are_sound = are_unique(self.topics.iter().map(|topic| topic.id.0 as u64), counters.topic)
            && self.topics.iter().all(|topic| topic.id == topic_id(self.cluster, topic.id.0 as u64));
        require(topics_are_sound, "a topic's id is wrong")?;

        let partitions = self.topics.iter().flat_map(|topic| &topic.partitions);
        let groups = partitions.clone().map(|partition| partition.group.0);
        require(are_unique(groups, counters.consensus_group), "a consensus group's id is wrong")?;

        let live = partitions.flat_map(|partition| &partition.replicas).map(|replica| replica.id);
        let live = live.chain(self.nodes.iter().map(|node| node.metadata_replica));
        let retired = self.retired.checked_len(counters.replica).ok_or("its retired replicas are out of order")?;
        let each_is_live_or_retired = are_unique(live.clone().map(|id| id.0), counters.replica)
            && live.clone().all(|id| !self.retired.contains(id))
            // Or a rebuild has leapt over it.
            && matches!(counters.replica.given() - retired - live.count() as u64, 0 | crate::rebuild::ID_LEAP..);
        require(each_is_live_or_retired, "a replica's id is wrong")
    }
}

fn are_unique(ids: impl Iterator<Item = u64>, counter: Counter) -> bool {
    let mut ids: Vec<_> = ids.collect();
    ids.sort_unstable();
    ids.is_sorted_by(|a, b| a < b) && ids.iter().all(|id| counter.has_given(*id))
}
