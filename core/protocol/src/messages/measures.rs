//! Messages about a shard's load.

use crate::QualifiedName;

messages! {
    /// Asks the shard at the other end of the connection how busy it is. Nothing is logged for it.
    pub struct MeasureShard {
        /// How many topics, and how many consumer groups, the reply may name. The shard allows 500 at most.
        pub rows: u16,
    }

    /// Records produced to and fetched from leaders. Bytes are those of whole batches, as they are stored.
    #[derive(Copy, Default)]
    pub struct Traffic {
        /// The records appended for producers.
        pub records_in: u64,
        /// Their bytes.
        pub bytes_in: u64,
        /// The records read for fetches.
        pub records_out: u64,
        /// Their bytes.
        pub bytes_out: u64,
    }

    /// One shard's load. Times and totals count from the start of its process.
    #[derive(Default)]
    pub struct ShardMeasures {
        /// Differs with each start of the process. Totals of different boots cannot be compared.
        pub boot: u64,
        /// When it was taken, in microseconds of the node's monotonic clock.
        pub at_us: u64,
        /// The processor time of the shard's thread.
        pub cpu_us: u64,
        /// The requests of clients that it has answered.
        pub requests: u64,
        /// The errors in those answers.
        pub errors: u64,
        /// The records of all its partitions.
        pub traffic: Traffic,
        /// The bytes that its store has written.
        pub written_bytes: u64,
        /// The bytes that its store's files take.
        pub disk_bytes: u64,
        /// Whether its disk takes no more records.
        pub disk_full: bool,
        /// Its client connections.
        pub connections: u64,
        /// The bytes in its queues.
        pub queued_bytes: u64,
        /// Its partition replicas.
        pub replicas: u64,
        /// Those that lead and serve.
        pub leaders: u64,
        /// The partitions led here that have fewer replicas in sync than their topic asks for.
        pub under_replicated: u64,
        /// The topics that have had the most traffic lately.
        pub topics: Vec<TopicMeasures>,
        /// How many more have a replica here.
        pub more_topics: u64,
        /// The consumer groups with the most lag.
        pub groups: Vec<GroupMeasures>,
        /// How many more read a partition that is led here.
        pub more_groups: u64,
    }

    /// One shard's part of a topic.
    pub struct TopicMeasures {
        /// The topic.
        pub name: QualifiedName,
        /// Its partitions in the whole cluster.
        pub partitions: u64,
        /// Those that are led here.
        pub leaders: u64,
        /// The records that those hold.
        pub records: u64,
        /// What its replicas here have stored and served as leaders.
        pub traffic: Traffic,
    }

    /// A consumer group's progress in the partitions that one shard leads.
    pub struct GroupMeasures {
        /// The group.
        pub name: QualifiedName,
        /// Its members.
        pub members: u64,
        /// The records that it has not committed.
        pub lag: u64,
        /// The most of them in one partition.
        pub max_lag: u64,
    }
}

impl std::ops::AddAssign for Traffic {
    fn add_assign(&mut self, other: Self) {
        self.records_in = self.records_in.saturating_add(other.records_in);
        self.bytes_in = self.bytes_in.saturating_add(other.bytes_in);
        self.records_out = self.records_out.saturating_add(other.records_out);
        self.bytes_out = self.bytes_out.saturating_add(other.bytes_out);
    }
}

impl Traffic {
    /// What has been added to an earlier total. Nothing, if the count has started again.
    #[must_use]
    pub fn since(self, earlier: Self) -> Self {
        Self {
            records_in: self.records_in.saturating_sub(earlier.records_in),
            bytes_in: self.bytes_in.saturating_sub(earlier.bytes_in),
            records_out: self.records_out.saturating_sub(earlier.records_out),
            bytes_out: self.bytes_out.saturating_sub(earlier.bytes_out),
        }
    }

    /// The bytes in both directions.
    pub fn bytes(self) -> u64 {
        self.bytes_in.saturating_add(self.bytes_out)
    }
}
