//! The whole state as bytes.
//!
//! A snapshot holds no index and no count that can be derived. Restoring rebuilds those, and checks everything that
//! the rest of the crate asserts.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bytes::Bytes;
use corelog_protocol::frame::encode_control;
use corelog_protocol::messages::NodeState;
use corelog_protocol::tagged::{SectionError, Sections, write_section, write_unless_default};
use corelog_protocol::{Acl, ClusterId, DEFAULT_STREAM, DirectoryId, NodeId, Revision, StreamId, TopicId, UserId};

use crate::access::AccessImage;
use crate::consumer_groups::{GroupImage, unread};
use crate::counters::{Counter, Counters, topic_id};
use crate::limits::{CONSUMER_GROUPS, MOVES, NODES};
use crate::nodes::check_registration;
use crate::reply_cache::{ReplyCache, StoredClients};
use crate::retired::Retired;
use crate::settings::{NodeSettings, Pairs};
use crate::stored::{self, Stored, state, values};
use crate::topics::pins;
use crate::{Metadata, Node, Result, Settings, Topic, View, footprint};

const VERSION: u8 = 1;

// The tags of the sections.
const ANSWERS_BY_USER: u16 = 1;
/// The clock, and the last use of each group.
const GROUP_USE: u16 = 2;
/// The members that do not read all of their groups' topics.
const OWN_TOPICS: u16 = 3;
const LOG_CHECKSUM: u16 = 9;
const UNREAD_TOPICS: u16 = 10;
/// All but the retention limits of format 1, for each topic that has any.
const TOPIC_SETTINGS: u16 = 18;
const NODE_SETTINGS: u16 = 19;
const PINS: u16 = 23;
/// Users' passwords for SCRAM-SHA-256.
const SHA256_PASSWORDS: u16 = 26;
const ACLS: u16 = 31;

/// The error tells which invariant a snapshot breaks.
pub(crate) type Soundness = Result<(), &'static str>;

pub(crate) fn require(holds: bool, otherwise: &'static str) -> Soundness {
    if holds { Ok(()) } else { Err(otherwise) }
}

enum Fault {
    Unreadable(SectionError),
    Unsound(&'static str),
}

impl From<SectionError> for Fault {
    fn from(error: SectionError) -> Self {
        Self::Unreadable(error)
    }
}

impl From<&'static str> for Fault {
    fn from(fault: &'static str) -> Self {
        Self::Unsound(fault)
    }
}

/// The part of a snapshot that precedes its topics.
pub(crate) struct Header {
    pub cluster: ClusterId,
    pub format: u16,
    pub revision: Revision,
    pub placement_revision: Revision,
    pub counters: Counters,
    pub retired: Vec<(u64, u64)>,
    pub nodes: Vec<Node>,
    pub removed: Arc<Vec<(NodeId, DirectoryId)>>,
    pub streams: Vec<(String, StreamId)>,
}

/// All that lies between the version and the sections.
type Parts = (state::Header, Vec<state::Topic>, Vec<state::ConsumerGroup>, state::Access, StoredClients);

struct Image {
    head: Header,
    clock: u32,
    topics: Vec<Arc<Topic>>,
    groups: Vec<GroupImage>,
    unread: unread::UnreadImage,
    access: AccessImage,
    acls: Vec<Acl>,
}

impl Metadata {
    /// A version byte, the state of format 1, and a section for each addition in use. Equal states give equal bytes.
    pub fn snapshot(&self) -> Bytes {
        let (view, groups, mut bytes) = (&self.view, &self.view.consumer_groups, vec![VERSION]);
        // The lists are written an item at a time, so that no copy of the whole state is made.
        encode_control(&(state::Header::store(&Header::of(view)), view.topics.names().size()), &mut bytes);
        view.topics().for_each(|topic| encode_control(&state::Topic::store(topic), &mut bytes));
        encode_control(&groups.count(), &mut bytes);
        let images = groups.iter().map(GroupImage::of);
        images.for_each(|image| encode_control(&state::ConsumerGroup::store(&image), &mut bytes));
        let (shared_answers, answers_by_user) = self.answers.stored();
        encode_control(&(state::Access::store(&view.access.image()), shared_answers), &mut bytes);

        if !answers_by_user.is_empty() {
            write_section(&mut bytes, ANSWERS_BY_USER, &answers_by_user);
        }
        if groups.clock > 0 {
            let uses: Vec<u32> = groups.iter().map(|group| group.last_used).collect();
            write_section(&mut bytes, GROUP_USE, &(groups.clock, uses));
        }
        let members = groups.iter().filter(|group| group.has_own_topics()).flat_map(|group| group.members());
        let own_topics =
            members.filter_map(|it| Some((it.id.0, it.own_topics.as_ref()?.iter().map(|id| id.0).collect())));
        write_unless_default::<BTreeMap<u64, Vec<u128>>>(&mut bytes, OWN_TOPICS, &own_topics.collect());
        self.log_checksum.iter().for_each(|checksum| write_section(&mut bytes, LOG_CHECKSUM, checksum));
        write_unless_default(&mut bytes, UNREAD_TOPICS, &groups.unread.image());
        stored::groups::write(groups, &mut bytes);
        let settings = view.topics().map(|topic| (topic.id.0, topic.settings.others.pairs()));
        let settings: BTreeMap<u128, Pairs> = settings.filter(|(_, pairs)| !pairs.is_empty()).collect();
        write_unless_default(&mut bytes, TOPIC_SETTINGS, &settings);
        write_unless_default(&mut bytes, NODE_SETTINGS, &view.nodes.settings.stored());
        write_unless_default(&mut bytes, PINS, &pins::store(&view.topics));
        let sha256 = view.access.users().filter_map(|user| Some((user.id.0, Stored::store(user.sha256.as_ref()?))));
        let sha256: BTreeMap<u32, state::Password> = sha256.collect();
        if !sha256.is_empty() {
            write_section(&mut bytes, SHA256_PASSWORDS, &sha256);
        }
        let acls: Vec<values::Acl> = view.access.acls().iter().map(Stored::store).collect();
        if !acls.is_empty() {
            write_section(&mut bytes, ACLS, &acls);
        }
        bytes.into()
    }

    /// Reads what [`Metadata::snapshot`] wrote, and refuses a state that no log could have led to.
    pub fn restore(snapshot: &[u8]) -> Result<Self> {
        if let Some(version) = snapshot.first().filter(|version| **version != VERSION) {
            refuse!(
                UnsupportedVersion,
                "the metadata snapshot has version {version}, not {VERSION}; upgrade this node"
            );
        }
        let fault = match Self::decode(snapshot) {
            Ok(metadata) => return Ok(metadata),
            Err(Fault::Unsound(fault)) => fault.to_owned(),
            Err(Fault::Unreadable(error @ SectionError::UnknownTag(_))) => {
                refuse!(UnsupportedVersion, "the metadata snapshot cannot be read: {error}; upgrade this node")
            }
            Err(Fault::Unreadable(error)) => error.to_string(),
        };
        refuse!(Damaged, "the metadata snapshot is damaged: {fault}; restore this node from its peers")
    }

    fn decode(snapshot: &[u8]) -> Result<Self, Fault> {
        let body = snapshot.get(1..).ok_or("it is empty")?;
        let ((head, topics, groups, access, shared_answers), mut sections) = Sections::after::<Parts>(body)?;
        let mut image = Image {
            head: head.load(),
            clock: 0,
            topics: topics.load(),
            groups: groups.load(),
            unread: Vec::new(),
            access: access.load(),
            acls: Vec::new(),
        };
        let answers_by_user = sections.take(ANSWERS_BY_USER)?.unwrap_or_default();
        let answers = ReplyCache::restore(shared_answers, answers_by_user, image.head.revision);
        let answers = answers.ok_or("its remembered answers are wrong")?;
        if let Some((clock, uses)) = sections.take::<(u32, Vec<u32>)>(GROUP_USE)? {
            require(uses.len() == image.groups.len(), "its groups' last uses are wrong")?;
            image.clock = clock;
            image.groups.iter_mut().zip(uses).for_each(|(group, last_used)| group.last_used = last_used);
        }
        let mut own_topics: BTreeMap<u64, Vec<u128>> = sections.take(OWN_TOPICS)?.unwrap_or_default();
        for member in image.groups.iter_mut().flat_map(|group| &mut group.members) {
            member.own_topics = own_topics.remove(&member.id.0).map(|ids| ids.into_iter().map(TopicId).collect());
        }
        require(own_topics.is_empty(), "it lists the topics of an unknown member")?;
        let log_checksum = sections.take(LOG_CHECKSUM)?;
        image.unread = sections.take(UNREAD_TOPICS)?.unwrap_or_default();
        let group_settings = stored::groups::read(&mut sections, &mut image.groups)?;
        restore_settings(&mut image.topics, sections.take(TOPIC_SETTINGS)?.unwrap_or_default())?;
        let node_settings = sections.take(NODE_SETTINGS)?.unwrap_or_default();
        pins::load(sections.take(PINS)?.unwrap_or_default(), &mut image.topics)?;
        let mut sha256: BTreeMap<u32, state::Password> = sections.take(SHA256_PASSWORDS)?.unwrap_or_default();
        for user in &mut image.access.users {
            Arc::make_mut(user).sha256 = sha256.remove(&user.id.0).load();
        }
        require(sha256.is_empty(), "it holds the password of an unknown user")?;
        image.acls = sections.take::<Vec<values::Acl>>(ACLS)?.unwrap_or_default().load();
        sections.finish()?;
        let mut view = image.restore()?;
        require(NodeSettings::restore(&mut view.nodes, node_settings).is_ok(), "a node's settings are wrong")?;
        let (groups, ctx) = view.consumer_groups_mut(UserId::NODE);
        groups.restore_settings(ctx, group_settings)?;
        Ok(Self { view, answers, log_checksum })
    }
}

impl Header {
    fn of(view: &View) -> Self {
        Self {
            cluster: view.cluster,
            format: view.format(),
            revision: view.revision,
            placement_revision: view.placement_revision(),
            counters: Counters::of(view),
            retired: view.topics.retired.ranges().collect(),
            nodes: view.nodes().cloned().collect(),
            removed: view.nodes.removed.clone(),
            streams: view.streams.names().iter().map(|(name, id)| (name.clone(), *id)).collect(),
        }
    }

    fn check_nodes(&self) -> Soundness {
        let ranks: BTreeSet<_> = self.nodes.iter().map(|node| node.rank).collect();
        let sound = (1..=NODES).contains(&self.nodes.len())
            && self.removed.len() <= NODES
            && self.nodes.iter().any(|node| node.state == NodeState::Active)
            && self.nodes.is_sorted_by(|a, b| a.registration.id < b.registration.id)
            && self.nodes.iter().all(|node| check_registration(&node.registration).is_ok())
            && ranks.into_iter().eq(0..self.nodes.len() as u32);
        require(sound, "its nodes are wrong")
    }
}

impl Image {
    fn restore(self) -> Result<View, &'static str> {
        let retired = Retired::from_ranges(&self.head.retired, self.head.counters.replica);
        let retired = retired.ok_or("its retired replicas are out of order")?;
        self.check_ids(&retired)?;
        self.head.check_nodes()?;
        let Header { cluster, format, revision, placement_revision, counters, removed, nodes, streams, .. } = self.head;
        require(placement_revision <= revision, "its revisions are out of order")?;
        let mut view = View { revision, ..View::empty(cluster) };
        counters.install(&mut view);
        (view.nodes.format, view.nodes.removed) = (format, removed);
        (view.topics.placement_revision, view.topics.retired) = (placement_revision, retired);
        nodes.into_iter().for_each(|node| view.nodes.insert(&mut view.topics, node));
        for (name, id) in streams {
            require(view.streams.check_new(&name).is_ok(), "a stream's name is wrong")?;
            view.streams.insert(name, id);
        }
        require(view.streams.names().contains_key(DEFAULT_STREAM), "the default stream is missing")?;
        for topic in self.topics {
            let sound =
                view.topics.check_new(view.topic_context(), &topic.name, topic.partitions.len(), topic.widest).is_ok()
                    && (1..=topic.widest).contains(&topic.replicas)
                    && topic.changed <= placement_revision
                    && topic.partitions.iter().all(|it| view.topics.is_sound(view.topic_context(), it, &topic));
            require(sound, "a topic is wrong")?;
            view.topics.add(topic);
        }
        require(view.topics.loads().are_within_limit(), "a shard holds too many replicas")?;
        require(view.topics.move_count() <= MOVES, "too many replicas are moving")?;
        require(self.groups.len() <= CONSUMER_GROUPS, "it holds too many groups")?;
        let ((groups, ctx), mut sessions) = (view.consumer_groups_mut(UserId::NODE), BTreeSet::new());
        groups.clock = self.clock;
        self.groups.into_iter().try_for_each(|group| group.restore(groups, ctx, &mut sessions))?;
        unread::restore(&mut view, self.unread)?;
        require(footprint::check_room(&view.topics, &view.consumer_groups, 0).is_ok(), "it holds too much")?;
        view.access = self.access.restore(self.acls, revision)?;
        view.reset_journals();
        Ok(view)
    }

    /// An id above its counter would be given out a second time.
    fn check_ids(&self, retired: &Retired) -> Soundness {
        let Header { cluster, counters, nodes, streams, .. } = &self.head;
        require(counters.have_room(), "a counter is out of range")?;
        require(are_unique(streams.iter().map(|(_, id)| id.0), counters.stream), "a stream's id is wrong")?;
        let topics_are_sound = are_unique(self.topics.iter().map(|topic| topic.id.0 as u64), counters.topic)
            && self.topics.iter().all(|topic| topic.id == topic_id(*cluster, topic.id.0 as u64));
        require(topics_are_sound, "a topic's id is wrong")?;

        let partitions = self.topics.iter().flat_map(|topic| &topic.partitions);
        let groups = partitions.clone().map(|partition| partition.group.0);
        require(are_unique(groups, counters.consensus_group), "a consensus group's id is wrong")?;

        let live = partitions.flat_map(|partition| &partition.replicas).map(|replica| replica.id);
        let live = live.chain(nodes.iter().map(|node| node.metadata_replica));
        let gone: u64 = retired.ranges().map(|(start, end)| end - start).sum();
        let each_is_live_or_retired = are_unique(live.clone().map(|id| id.0), counters.replica)
            && live.clone().all(|id| !retired.contains(id))
            // Or a rebuild has leapt over it.
            && matches!(counters.replica.given() - gone - live.count() as u64, 0 | crate::rebuild::ID_LEAP..);
        require(each_is_live_or_retired, "a replica's id is wrong")
    }
}

fn restore_settings(topics: &mut [Arc<Topic>], mut stored: BTreeMap<u128, Pairs>) -> Soundness {
    for topic in topics {
        if let Some(pairs) = stored.remove(&topic.id.0) {
            let settings = Settings::new(topic.settings.limits, &pairs).map_err(|_| "a topic's settings are wrong")?;
            Arc::make_mut(topic).settings = settings;
        }
    }
    require(stored.is_empty(), "it has the settings of an unknown topic")
}

fn are_unique(ids: impl Iterator<Item = u64>, counter: Counter) -> bool {
    let mut ids: Vec<_> = ids.collect();
    ids.sort_unstable();
    ids.is_sorted_by(|a, b| a < b) && ids.iter().all(|id| counter.has_given(*id))
}
