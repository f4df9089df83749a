//! Which of a shard's links send a heartbeat at each beat.

/// What a shard sends in a cluster of three.
const NODES_PER_BEAT: u64 = 2;

/// Links take turns, so that a shard's heartbeats do not grow with the cluster. The link timeout stays as it is.
#[derive(Clone, Copy)]
pub(super) struct Rotation {
    /// The beats from one heartbeat of a link to its next.
    pub stride: u64,
}

impl Rotation {
    pub const EVERY_BEAT: Self = Self { stride: 1 };

    /// A link gets at least two heartbeats, with time to spare, before it would time out.
    pub fn new(other_nodes: usize, timeout_beats: u64) -> Self {
        Self { stride: (other_nodes as u64).div_ceil(NODES_PER_BEAT).min(timeout_beats * 2 / 5).max(1) }
    }

    /// Whether it is the turn of the link at `position` among the shard's.
    pub fn is_turn(self, position: usize, beat: u64) -> bool {
        (beat + position as u64).is_multiple_of(self.stride)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stride_grows_with_the_cluster_as_far_as_the_timeout_allows() {
        assert_eq!([0, 2, 4, 8, 100].map(|nodes| Rotation::new(nodes, 10).stride), [1, 1, 2, 4, 4]);
        assert_eq!(Rotation::new(8, 2).stride, 1);
    }
}
