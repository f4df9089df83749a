//! Limits that only the metadata group enforces. They bound its memory and keep every reply within one frame.
//!
//! Applying a command checks them, so all nodes of a cluster must agree on them.

use std::time::Duration;

/// The nodes of a cluster.
pub const NODES: usize = 1_000;
/// The shards of one node.
pub const SHARDS_PER_NODE: u16 = 1_024;
/// The bytes of a node's address or of its rack's name.
pub const ADDRESS_BYTES: usize = 300;
/// The nodes that vote in the metadata group.
pub const METADATA_VOTERS: usize = 5;
/// The streams of a cluster.
pub const STREAMS: usize = 100_000;
/// The copies of one partition.
pub const REPLICAS_PER_PARTITION: u8 = 7;
/// The consumer groups of a cluster.
pub const CONSUMER_GROUPS: usize = 100_000;
/// At that limit a new group evicts the longest unused one, if that has been unused for more hours than this.
pub const EVICTION_HOURS: u32 = 7 * 24;
/// The topics of one consumer group, before the switch to format 2.
pub const TOPICS_PER_GROUP_IN_FORMAT_1: usize = 256;
/// The bytes that the names and ids of one consumer group's topics may take in its description.
pub const GROUP_TOPIC_BYTES: usize = 4_000_000;
/// The topics that one request may name for a consumer group. Those that a prefix or a pattern matches do not count.
pub const NAMED_TOPICS: usize = 10_000;
/// The bytes of a member's regular expression.
pub const PATTERN_BYTES: usize = 8 << 10;
/// The partitions of all topics of one consumer group.
pub const PARTITIONS_PER_GROUP: usize = 100_000;
/// The topics that one consumer group lists because it has offsets in them, although it does not read them.
pub const UNREAD_TOPICS_PER_GROUP: usize = 10_000;
/// The same for all groups together. They take up to 5 MiB of a snapshot, and 13 bytes for each group.
pub const UNREAD_TOPICS: usize = 250_000;
/// The assignors that a member of a classic group may offer.
pub const ASSIGNORS_PER_MEMBER: usize = 16;
/// The longest session timeout of a Kafka client.
pub const KAFKA_SESSION_TIMEOUT: Duration = Duration::from_secs(30 * 60);
/// The bytes that the members of one classic group may send as metadata, which its leader gets in one reply.
pub const CLASSIC_GROUP_BYTES: usize = 8 << 20;
/// The same for all classic groups together, which the metadata leader holds in memory.
pub const CLASSIC_BYTES: usize = 128 << 20;
/// The names in one page of a listing. A consumer group counts with its topics.
pub const NAMES_PER_PAGE: usize = 1_000;
/// The answers remembered for one client. A write older than all of them is refused, since it may be a retry.
pub const ANSWERS_PER_CLIENT: usize = 128;
/// The bytes of all remembered answers. Beyond it, the client that wrote longest ago is forgotten.
pub const ANSWER_BYTES: usize = 4 << 20;
/// The bytes that all topics and consumer groups together may take in a snapshot, with their names, partitions,
/// replicas, members and grants. That is room for about 1.3 million partitions of three replicas, or 5 million grants.
pub const TOPIC_AND_GROUP_BYTES: usize = 216 << 20;
/// The bytes that all users may take in a snapshot, with their privileges, tokens and ACLs: about 10,000 users.
/// Their passwords for SCRAM-SHA-256 add up to 3 MiB, and are not counted, so that changing one never fails.
pub const ACCESS_BYTES: usize = 5 << 20;
/// The ACLs of a cluster.
pub const ACLS: usize = 50_000;
/// The part of [`ACCESS_BYTES`] that they may take. The rest leaves room for root in a cluster without logins.
pub const ACL_BYTES: usize = 4 << 20;
/// The users of a cluster without logins, which only keep passwords for later.
pub const USERS_WITHOUT_LOGINS: usize = 1_000;
/// The privileges of one user.
pub const PRIVILEGES_PER_USER: usize = 500;
/// The tokens of one user, expired ones included.
pub const TOKENS_PER_USER: usize = 64;
/// The settings that the metadata holds for all nodes together.
pub const NODE_SETTING_VALUES: usize = 4_000;
/// The lowest quota, in bytes a second.
pub const MIN_RATE: u64 = 1_000;
/// The bytes of a snapshot, which the other limits imply. The store must be able to hold one of this size.
pub const SNAPSHOT_BYTES: usize = 255 << 20;
/// The partitions of a cluster that may be moving a replica at one time.
pub const MOVES: usize = 1_024;
