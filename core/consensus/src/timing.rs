//! Delays and limits.

use std::time::Duration;

/// Delays and limits. None of them affects safety.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Timing {
    /// How long the first voter waits, after it loses its leader, before it campaigns.
    pub election_delay: Duration,
    /// How much longer each further voter waits.
    pub rank_stagger: Duration,
    /// The first pause before a campaign is tried again. It doubles each time.
    pub election_retry: Duration,
    /// The first pause before a leader repeats itself to a silent follower. It doubles each time.
    pub probe_retry: Duration,
    /// Where the doubling stops. Up to half as much again is added at random.
    pub max_retry: Duration,
    /// How long a follower waits for a linked leader to speak, after a founding or a sweep.
    pub silence_timeout: Duration,
    /// How long a leader stays without links to a majority.
    pub quorum_timeout: Duration,
    /// How long a leader refuses proposals while it hands over.
    pub transfer_timeout: Duration,
    /// How long a new commit index waits for an append to ride on. With zero, the next flush sends it.
    pub commit_delay: Duration,
    /// The unacknowledged bytes allowed for each follower.
    pub window_bytes: usize,
}

impl Default for Timing {
    fn default() -> Self {
        Self {
            election_delay: Duration::from_millis(20),
            rank_stagger: Duration::from_millis(40),
            election_retry: Duration::from_millis(100),
            probe_retry: Duration::from_millis(250),
            max_retry: Duration::from_secs(3),
            silence_timeout: Duration::from_secs(3),
            quorum_timeout: Duration::from_secs(1),
            transfer_timeout: Duration::from_secs(1),
            commit_delay: Duration::from_millis(5),
            window_bytes: 16 << 20,
        }
    }
}

impl Timing {
    /// `first`, doubled for each earlier attempt, plus a random share.
    pub(crate) fn backoff(&self, first: Duration, attempts: u8, random: u64) -> Duration {
        let pause = first.saturating_mul(1 << attempts.min(16)).min(self.max_retry);
        pause + pause / 512 * u32::from(random.to_be_bytes()[0])
    }
}
