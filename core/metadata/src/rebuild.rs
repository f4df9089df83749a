//! Rebuilding a cluster from its survivors.

impl crate::Metadata {
    /// Passes over replica ids that lost entries may have given out.
    pub fn skip_replica_ids(&mut self, count: u64) {
        self.view.retired.extend_ranges([self.view.counters.replica.skip(count)]);
    }
}
