//! The settings of a topic: all that Kafka has, with what each does here.

use super::Definition;
use super::Values::{self, Boolean, Int, ListOf, Long, OneOf, Ratio, Replicas};

/// How long batches are kept.
pub const RETENTION_MS: &str = "retention.ms";
/// How many bytes each partition keeps.
pub const RETENTION_BYTES: &str = "retention.bytes";
/// How many replicas must hold a write.
pub const MIN_IN_SYNC: &str = "min.insync.replicas";
pub(crate) const CLEANUP_POLICY: &str = "cleanup.policy";
pub(crate) const BATCH_BYTES: &str = "max.message.bytes";
pub(crate) const RECORD_BYTES: &str = "max.decompressed.message.bytes";
pub(crate) const TIMESTAMP_TYPE: &str = "message.timestamp.type";
pub(crate) const TIMESTAMP_BEFORE: &str = "message.timestamp.before.max.ms";
pub(crate) const TIMESTAMP_AFTER: &str = "message.timestamp.after.max.ms";
pub(crate) const TOMBSTONE_RETENTION: &str = "delete.retention.ms";
pub(crate) const DIRTY_RATIO: &str = "min.cleanable.dirty.ratio";
pub(crate) const MIN_COMPACTION_LAG: &str = "min.compaction.lag.ms";
pub(crate) const MAX_COMPACTION_LAG: &str = "max.compaction.lag.ms";
pub(crate) const GZIP_LEVEL: &str = "compression.gzip.level";
pub(crate) const REMOTE_STORAGE: &str = "remote.storage.enable";

const NEVER: &str = "9223372036854775807";
const CODECS: Values = OneOf(&["uncompressed", "zstd", "lz4", "snappy", "gzip", "producer"]);

const AS_SENT: &str = "a hint: a batch is stored as its producer sent it";
const FILES: &str = "a hint: the partitions of a shard share its files";
const FLUSHED: &str = "every batch is on disk before it is acknowledged, whatever this is";
const REMOTE: &str = "it applies only to tiered storage";
const THROTTLED: &str = "a hint: a node's rate limits every replica that it copies for a move";

const fn row(name: &'static str, values: Values, default: &'static str, about: &'static str) -> Definition {
    Definition::new(name, values, default, about)
}

const fn int(least: i32) -> Values {
    Int(least, i32::MAX)
}

/// In the order of their names. The metadata log holds them by name, so a row is never removed or narrowed.
pub const TOPIC_SETTINGS: &[Definition] = &[
    row(
        CLEANUP_POLICY,
        ListOf(&["compact", "delete"]),
        "delete",
        "`compact` keeps each key's latest record; `delete` lets retention apply",
    ),
    row(GZIP_LEVEL, Int(-1, 9), "-1", AS_SENT),
    row("compression.lz4.level", Int(1, 17), "9", AS_SENT),
    row("compression.type", CODECS, "producer", AS_SENT),
    row("compression.zstd.level", Int(-131_072, 22), "3", AS_SENT),
    row(TOMBSTONE_RETENTION, Long(0), "86400000", "how long a tombstone stays after the pass that first kept it"),
    row("errors.deadletterqueue.group.enable", Boolean, "false", "it applies only to share groups"),
    row("file.delete.delay.ms", Long(0), "60000", FILES),
    row("flush.messages", Long(1), "1", FLUSHED),
    row("flush.ms", Long(0), NEVER, FLUSHED),
    row("follower.replication.throttled.replicas", Replicas, "", THROTTLED),
    row("index.interval.bytes", int(0), "4096", FILES),
    Definition { name: "internal.segment.bytes", values: int(i32::MIN), default: None, about: FILES },
    row("leader.replication.throttled.replicas", Replicas, "", THROTTLED),
    row("local.retention.bytes", Long(-2), "-2", REMOTE),
    row("local.retention.ms", Long(-2), "-2", REMOTE),
    row(MAX_COMPACTION_LAG, Long(1), NEVER, "how long a record may wait for a compaction pass"),
    row(RECORD_BYTES, Int(1, 2_147_483_639), "2147483639", "the most bytes of one record of a compressed batch"),
    row(BATCH_BYTES, int(0), "8388608", "the most bytes of a batch, as it is sent"),
    row(TIMESTAMP_AFTER, Long(0), NEVER, "how far a record's timestamp may lie after the leader's time"),
    row(TIMESTAMP_BEFORE, Long(0), NEVER, "how far a record's timestamp may lie before the leader's time"),
    row(TIMESTAMP_TYPE, OneOf(&["CreateTime", "LogAppendTime"]), "CreateTime", "whose timestamp a record has"),
    row(DIRTY_RATIO, Ratio, "0.5", "the share of a partition's bytes that must be new for a pass to start"),
    row(MIN_COMPACTION_LAG, Long(0), "0", "how long a record is left alone by compaction"),
    row(MIN_IN_SYNC, int(1), "1", "every write needs a majority of the replicas, also if this is lower"),
    row("preallocate", Boolean, "false", FILES),
    row("remote.copy.lag.bytes", Long(-1), "-1", REMOTE),
    row("remote.copy.lag.ms", Long(-1), "0", REMOTE),
    row("remote.log.copy.disable", Boolean, "false", REMOTE),
    row("remote.log.delete.on.disable", Boolean, "false", REMOTE),
    row(REMOTE_STORAGE, Boolean, "false", "tiered storage is not offered"),
    row(RETENTION_BYTES, Long(i64::MIN), "-1", "the bytes that each partition keeps, or -1 for no limit"),
    row(RETENTION_MS, Long(-1), "-1", "how long a batch is kept after it was logged, or -1 for no limit"),
    row("segment.bytes", int(1 << 20), "1073741824", FILES),
    row("segment.index.bytes", int(4), "10485760", FILES),
    row("segment.jitter.ms", Long(0), "0", FILES),
    row("segment.ms", Long(1), "604800000", FILES),
    row("unclean.leader.election.enable", Boolean, "false", "only a replica with every record leads, whatever this is"),
];
