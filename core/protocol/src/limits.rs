//! Limits that clients and nodes agree on.

use std::time::Duration;

/// The bytes of one batch, as sent.
pub const BATCH_BYTES: usize = 8 << 20;
/// The bytes of one batch's records, decompressed.
pub const DECOMPRESSED_BYTES: usize = 64 << 20;
/// The bytes of one frame, with its header.
pub const FRAME_BYTES: usize = 16 << 20;
/// The bytes of a request without its batches.
pub const REQUEST_CONTROL_BYTES: usize = 1 << 20;
/// The partitions that one request may name.
pub const PARTITIONS_PER_REQUEST: usize = 10_000;
/// The same for a request that stores or reads offsets with their metadata, so that those fit 1 MiB.
pub const OFFSETS_PER_REQUEST: usize = 240;
/// The keys that one request may look up.
pub const KEYS_PER_REQUEST: usize = 1_000;
/// The bytes of a committed offset's metadata.
pub const OFFSET_METADATA_BYTES: usize = 4 << 10;
/// The bytes of batches in one fetch reply. A larger `max_bytes` is lowered to this.
pub const FETCH_BYTES: usize = 8 << 20;
/// The longest that a fetch or a sync waits. A longer wait is lowered to this.
pub const LONG_POLL: Duration = Duration::from_secs(30);
/// The characters of a name.
pub const NAME_LENGTH: usize = 249;
/// The bytes of a consumer group's name.
pub const GROUP_NAME_BYTES: usize = 1_024;
/// The partitions of one topic.
pub const PARTITIONS_PER_TOPIC: u32 = 100_000;
/// The replicas on one shard.
pub const REPLICAS_PER_SHARD: u32 = 50_000;
/// The members of one consumer group.
pub const MEMBERS_PER_GROUP: usize = 10_000;
/// The shortest session timeout.
pub const MIN_SESSION_TIMEOUT: Duration = Duration::from_secs(1);
/// The session timeout of a member that asks for no other.
pub const DEFAULT_SESSION_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a member may take to release a partition, unless it asks for another time.
pub const DEFAULT_REVOCATION_TIMEOUT: Duration = Duration::from_secs(30);
/// The batches that a producer may have unanswered at one partition. A partition remembers as many results.
pub const PRODUCER_WINDOW: usize = 5;
/// The ACLs that one request may create or delete.
pub const ACLS_PER_REQUEST: usize = 500;
