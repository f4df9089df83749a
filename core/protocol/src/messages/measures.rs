//! Messages about a shard's load.

messages! {
    /// Asks the shard at the other end of the connection how busy it is.
    pub struct MeasureShard {}

    /// One shard's load.
    pub struct ShardMeasures {}
}
