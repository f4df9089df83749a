//! Every metric, with its name and its meaning. docs/guide/monitoring.md lists the same, and a test compares them.

use std::sync::Arc;
use std::time::Duration;

use corelog_metadata::View;
use corelog_net::Tls;
use corelog_protocol::{ErrorCode, Operation, Timestamp};
use corelog_shard::config::Config;
use corelog_shard::metrics::{RequestStats, ShardSample, Usage};
use corelog_shard::shared::SlowCause;
use corelog_store::Latencies;

use super::page::Page;
use super::ranking::{GroupRow, TopicRow};
use crate::expiry::since_epoch;

/// What one scrape has gathered.
pub(super) struct Scrape<'a> {
    pub config: &'a Config,
    pub ready: bool,
    pub slow: Option<SlowCause>,
    /// How many logins were accepted, and how many refused.
    pub logins: (u64, u64),
    pub wall: Timestamp,
    pub usage: Option<Usage>,
    pub free_space: Option<u64>,
    pub ticket: u64,
    /// The last sample of each shard. A shard that has not started has none.
    pub samples: &'a [Option<Arc<ShardSample>>],
    pub view: Option<&'a View>,
    pub topics: Vec<(String, TopicRow)>,
    pub groups: Vec<(String, GroupRow)>,
}

impl Scrape<'_> {
    fn shards<T>(&self, figure: fn(&ShardSample) -> T) -> impl Iterator<Item = (usize, T)> {
        self.samples.iter().enumerate().filter_map(move |(shard, sample)| Some((shard, figure(sample.as_ref()?))))
    }

    fn sum(&self, figure: fn(&ShardSample) -> u64) -> Option<u64> {
        self.shards(figure).map(|(_, figure)| figure).reduce(u64::saturating_add)
    }
}

pub(super) fn fill(scrape: &Scrape) -> Page {
    let mut page = Page::default();
    for section in [node, process, requests, users, expiry, traffic, partitions, compaction, load, disk, repairs] {
        section(&mut page, scrape);
    }
    page
}

fn node(page: &mut Page, all: &Scrape) {
    let Scrape { config, view, .. } = all;
    page.gauge("corelog_build_info", "The release.").by("version", [(env!("CARGO_PKG_VERSION"), true)]);
    let info = page.gauge("corelog_node_info", "The node's id and rack, and its cluster's id.");
    let cluster = view.map(|view| view.cluster().to_string()).unwrap_or_default();
    let rack = config.rack.as_deref().unwrap_or_default();
    info.put(&[("node", &config.node), ("rack", &rack), ("cluster_id", &cluster)], true);
    page.gauge("corelog_ready", "Whether the node has recovered and knows the metadata leader.").set(Some(all.ready));
    page.gauge("corelog_node_slow", "Whether the node is so much slower than the others that it gives up leading.")
        .by("cause", SlowCause::ALL.map(|cause| (cause.name(), all.slow == Some(cause))));
    page.gauge("corelog_node_format", "The newest format that this release has.")
        .set(Some(u64::from(config.tuning.formats.newest)));
    page.gauge("corelog_cluster_format", "The format that the cluster uses.")
        .set(view.map(|view| u64::from(view.format())));
    page.gauge("corelog_cluster_nodes", "The nodes of the cluster.").set(view.map(|view| view.nodes().len() as u64));
    page.gauge("corelog_cluster_partitions", "The partitions of the cluster.")
        .set(view.map(|view| view.topics.partition_count()));

    let leader = all.shards(|it| it.metadata_leader).find_map(|(_, leader)| leader);
    page.gauge("corelog_metadata_has_leader", "Whether the node knows a metadata leader.").set(Some(leader.is_some()));
    page.gauge("corelog_metadata_leader", "The node that leads the metadata group, if one is known.")
        .set(leader.map(|leader| u64::from(leader.0)));
    page.gauge("corelog_metadata_revision", "The last entry of the metadata log that the node has applied.")
        .set(view.map(|view| view.revision().0));
}

fn process(page: &mut Page, Scrape { usage, .. }: &Scrape) {
    page.counter("process_cpu_seconds_total", "The processor time of the process.").set(usage.map(|it| it.cpu));
    page.gauge("process_resident_memory_bytes", "Its resident memory.").set(usage.map(|it| it.resident_bytes));
    page.gauge("process_start_time_seconds", "When it started, since the Unix epoch.").set(usage.map(|it| it.started));
    page.gauge("process_open_fds", "Its open file descriptors.").set(usage.and_then(|it| it.open_files));
    page.gauge("process_max_fds", "Its limit of open file descriptors.").set(usage.and_then(|it| it.max_files));
    page.counter("corelog_log_suppressed_lines_total", "Log lines that the rate limit has held back.")
        .set(usage.map(|it| it.log_lines_suppressed));
    page.counter("corelog_log_dropped_lines_total", "Log lines lost because standard error did not keep up.")
        .set(usage.map(|it| it.log_lines_dropped));
}

fn requests(page: &mut Page, all: &Scrape) {
    let mut requests = RequestStats::default();
    all.samples.iter().flatten().for_each(|sample| requests.add(&sample.requests));
    // A series that starts at zero has a rate from its first request on.
    let always = |operation| matches!(operation, Some(Operation::Produce | Operation::Fetch));
    let used = requests.rows().filter(|(operation, row)| always(*operation) || row.latency.count() > 0);
    let name = |operation: Option<Operation>| operation.map_or("Unknown".to_owned(), |it| format!("{it:?}"));
    let rows: Vec<_> = used.map(|(operation, row)| (name(operation), row)).collect();

    page.counter("corelog_requests_total", "Requests of clients that have been answered.")
        .by("operation", rows.iter().map(|(name, row)| (name, row.latency.count())));
    page.histogram("corelog_request_duration_seconds", "From taking a request in until its answer is queued.")
        .by("operation", rows.iter().map(|(name, row)| (name, row.latency)));
    let errors = page.counter("corelog_request_errors_total", "Refused requests, and refused partitions of requests.");
    for (name, row) in &rows {
        for (code, count) in row.errors() {
            let code = match code {
                ErrorCode::Other(number) => number.to_string(),
                known => format!("{known:?}"),
            };
            errors.put(&[("operation", name), ("code", &code)], count);
        }
    }
    page.counter("corelog_forwarded_requests_total", "Requests for partitions that were passed to another shard.")
        .by("shard", all.shards(|it| it.forwarded));
}

/// No series names a user, so there are as many whatever the users do.
fn users(page: &mut Page, all: &Scrape) {
    page.counter("corelog_logins_total", "Passwords and tokens that were checked, at any port.")
        .by("outcome", [("accepted", all.logins.0), ("refused", all.logins.1)]);
    page.counter("corelog_logins_ended_total", "Connections closed because their login was revoked or had expired.")
        .set(all.sum(|it| it.auth_counters.logins_ended));
    let delays = [
        ("Produce", Vec::from_iter(all.shards(|it| it.auth_counters.produces))),
        ("Fetch", Vec::from_iter(all.shards(|it| it.auth_counters.fetches))),
    ];
    page.counter("corelog_throttled_requests_total", "Requests that a user's quota has held back.").by(
        "operation",
        delays.iter().map(|(name, shards)| (name, shards.iter().map(|(_, it)| it.requests).sum::<u64>())),
    );
    page.counter("corelog_throttled_seconds_total", "How long they were to wait.").by(
        "operation",
        delays.iter().map(|(name, shards)| {
            (name, shards.iter().map(|(_, it)| it.time).fold(Duration::ZERO, Duration::saturating_add))
        }),
    );
}

fn expiry(page: &mut Page, all: &Scrape) {
    let certificates = all.config.security.tls.iter().flat_map(Tls::expiries);
    page.gauge("corelog_certificate_expiry_timestamp_seconds", "When the first certificate of a file expires.")
        .by("certificate", certificates);
    let tokens = all.view.into_iter().flat_map(|view| view.access.valid_tokens(all.wall));
    page.gauge("corelog_token_expiry_timestamp_seconds", "When the next of the cluster's tokens expires.")
        .set(tokens.map(|(expires, ..)| since_epoch(expires)).min());
}

fn traffic(page: &mut Page, all: &Scrape) {
    page.counter("corelog_produced_records_total", "Records that leaders have appended for producers.")
        .by("shard", all.shards(|it| it.counters.traffic.records_in));
    page.counter("corelog_produced_bytes_total", "The bytes of their batches.")
        .by("shard", all.shards(|it| it.counters.traffic.bytes_in));
    page.counter("corelog_fetched_records_total", "Records that were read for fetches.")
        .by("shard", all.shards(|it| it.counters.traffic.records_out));
    page.counter("corelog_fetched_bytes_total", "The bytes of their batches.")
        .by("shard", all.shards(|it| it.counters.traffic.bytes_out));

    let topics = |figure: fn(&TopicRow) -> u64| all.topics.iter().map(move |(name, row)| (name, figure(row)));
    page.counter("corelog_topic_produced_records_total", "Records appended to a topic on this node.")
        .by("topic", topics(|it| it.traffic.records_in));
    page.counter("corelog_topic_produced_bytes_total", "The bytes of their batches.")
        .by("topic", topics(|it| it.traffic.bytes_in));
    page.counter("corelog_topic_fetched_records_total", "Records read from a topic on this node.")
        .by("topic", topics(|it| it.traffic.records_out));
    page.counter("corelog_topic_fetched_bytes_total", "The bytes of their batches.")
        .by("topic", topics(|it| it.traffic.bytes_out));
    page.gauge("corelog_topic_records", "The records that a topic holds in the partitions that this node leads.")
        .by("topic", topics(|it| it.records));

    page.gauge("corelog_group_lag_records", "Records that a group has not committed, where this node leads.")
        .by("group", all.groups.iter().map(|(name, row)| (name, row.lag.sum)));
    page.gauge("corelog_group_max_lag_records", "The most of them in one partition.")
        .by("group", all.groups.iter().map(|(name, row)| (name, row.lag.max)));
    page.counter("corelog_skipped_records_total", "Records deleted before a consumer group had committed them.")
        .by("shard", all.shards(|it| it.counters.skipped_records));
    page.gauge("corelog_group_members", "The members of a consumer group.")
        .by("group", all.groups.iter().filter_map(|(name, row)| Some((name, row.members?))));
}

fn partitions(page: &mut Page, all: &Scrape) {
    page.gauge("corelog_leaderless_partitions", "Partitions whose replica on this node knows no leader.")
        .set(all.sum(|it| it.stats.leaderless));
    page.gauge("corelog_under_replicated_partitions", "Partitions led here that have too few replicas in sync.")
        .set(all.sum(|it| it.stats.under_replicated));
    page.gauge("corelog_learner_replicas", "Moving or refilling replicas that leaders here are bringing up to date.")
        .set(all.sum(|it| it.stats.learners));
    page.gauge("corelog_cluster_moving_replicas", "Replicas of the cluster that are moving to another node.")
        .set(all.view.map(|view| view.topics.move_count() as u64));
    page.counter("corelog_elections_total", "Elections and handovers that replicas on this node have won.")
        .set(all.sum(|it| it.counters.elections));
}

fn compaction(page: &mut Page, all: &Scrape) {
    page.gauge("corelog_compaction_backlog_bytes", "What no pass has cleaned, in the compacted partitions led here.")
        .by("shard", all.shards(|it| it.stats.dirty_bytes));
    page.counter("corelog_compaction_passes_total", "Compaction passes that have ended.")
        .by("shard", all.shards(|it| it.counters.compaction.passes));
    page.counter("corelog_compaction_failures_total", "Passes that damage or a full disk has stopped.")
        .set(all.sum(|it| it.counters.compaction.failures));
    page.counter("corelog_compaction_read_bytes_total", "The bytes that passes have read.")
        .by("shard", all.shards(|it| it.counters.compaction.read_bytes));
    page.counter("corelog_compaction_written_bytes_total", "The bytes of history that they have written.")
        .by("shard", all.shards(|it| it.counters.compaction.written_bytes));
    page.gauge("corelog_key_index_bytes", "The memory of the indexes for lookups by key.")
        .by("shard", all.shards(|it| it.counters.key_index_bytes));
}

fn load(page: &mut Page, all: &Scrape) {
    let answered = all.samples.iter().map(|it| it.as_ref().is_some_and(|sample| sample.ticket == all.ticket));
    page.gauge("corelog_shard_up", "Whether the shard has answered this scrape.").by("shard", answered.enumerate());
    page.counter("corelog_shard_cpu_seconds_total", "The processor time of the shard's thread.")
        .by("shard", all.shards(|it| it.cpu));
    page.counter("corelog_shard_busy_seconds_total", "The time in the shard's loop, without socket and disk calls.")
        .by("shard", all.shards(|it| it.counters.busy));
    page.gauge("corelog_shard_replicas", "Partition replicas.").by("shard", all.shards(|it| it.stats.replicas));
    page.gauge("corelog_shard_leaders", "Those that lead and serve.").by("shard", all.shards(|it| it.stats.leaders));
    page.gauge("corelog_shard_connections", "Client connections.").by("shard", all.shards(|it| it.connections));
    page.gauge("corelog_shard_connections_limit", "The most client connections that one shard takes.")
        .set(all.shards(|it| it.connection_limit).map(|(_, limit)| limit).min());
    page.gauge("corelog_shard_unlinked_nodes", "Other nodes to which the shard has no link.")
        .by("shard", all.shards(|it| it.unlinked_nodes));

    let samples = || all.samples.iter().enumerate().filter_map(|(shard, it)| Some((shard, it.as_ref()?)));
    let queues = || samples().flat_map(|(shard, it)| it.queues.iter().map(move |queue| (shard, queue)));
    let held = page.gauge("corelog_shard_queue_bytes", "The memory that a queue holds.");
    queues().for_each(|(shard, queue)| held.put(&[("shard", &shard), ("queue", &queue.name)], queue.bytes));
    let limits = page.gauge("corelog_shard_queue_limit_bytes", "Its budget, at which clients are slowed or refused.");
    queues().for_each(|(shard, queue)| limits.put(&[("shard", &shard), ("queue", &queue.name)], queue.limit));
}

fn disk(page: &mut Page, all: &Scrape) {
    page.gauge("corelog_disk_free_bytes", "The free space on the data directory's file system.").set(all.free_space);
    page.gauge("corelog_store_used_bytes", "The size of the shard's files.")
        .by("shard", all.shards(|it| it.store.disk_bytes));
    page.gauge("corelog_store_live_bytes", "The part of them that is still needed.")
        .by("shard", all.shards(|it| it.store.live_bytes));
    page.gauge("corelog_store_reserve_bytes", "What is left of the reserve for a full disk.")
        .by("shard", all.shards(|it| it.store.reserve_bytes));
    page.gauge("corelog_store_full", "Whether only the reserve is left, so that the shard takes no records.")
        .by("shard", all.shards(|it| it.disk_full));
    page.counter("corelog_store_written_bytes_total", "Bytes that the store has written.")
        .by("shard", all.shards(|it| it.store.written_bytes));
    page.counter("corelog_store_rewritten_bytes_total", "Bytes that it has copied to reclaim space.")
        .by("shard", all.shards(|it| it.store.rewritten_bytes));
    page.gauge("corelog_store_write_wait_seconds", "How long the oldest write in flight has taken so far.")
        .by("shard", all.shards(|it| it.write_wait));
    let mut writes = Latencies::default();
    all.shards(|it| it.store.write_latency).for_each(|(_, more)| writes.add(&more));
    page.histogram("corelog_store_write_duration_seconds", "How long each block of the log took to become durable.")
        .set(Some(writes));
    page.counter("corelog_store_read_bytes_total", "Bytes read from the disk for consumers, followers and indexes.")
        .by("shard", all.shards(|it| it.store.read_bytes));
    page.counter("corelog_store_cache_hits_total", "Reads that were answered from memory.")
        .set(all.sum(|it| it.store.cache_hits));
    page.counter("corelog_store_cache_misses_total", "Reads that went to the disk.")
        .set(all.sum(|it| it.store.cache_misses));
    page.counter("corelog_store_checkpoints_total", "Checkpoints that were finished.")
        .set(all.sum(|it| it.store.checkpoints));
}

fn repairs(page: &mut Page, all: &Scrape) {
    page.gauge("corelog_damaged_replicas", "Replicas with damaged entries that are not yet repaired.")
        .set(all.sum(|it| it.stats.damaged));
    page.counter("corelog_store_damaged_entries_total", "Entries found damaged.")
        .set(all.sum(|it| it.store.damaged_entries));
    page.counter("corelog_store_repaired_entries_total", "Damaged entries that have been replaced.")
        .set(all.sum(|it| it.store.repaired_entries));
    page.counter("corelog_store_lost_entries_total", "Damaged entries that have been given up.")
        .set(all.sum(|it| it.store.lost_entries));
    page.counter("corelog_store_mended_sectors_total", "Sectors rewritten from their second copy.")
        .set(all.sum(|it| it.store.mended_sectors));
    page.counter("corelog_store_scrubbed_bytes_total", "Bytes that the scrub has verified.")
        .set(all.sum(|it| it.store.scrubbed_bytes));
}
