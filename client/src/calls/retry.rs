//! When to try again, and what to report in the end.

use std::time::Duration;

use corelog_protocol::Operation;

use crate::{Error, ErrorKind, Result};

/// The pauses between the tries of something that keeps failing.
#[derive(Debug, Default)]
pub(crate) struct Backoff {
    failures: u32,
    followed_hint: bool,
}

impl Backoff {
    pub fn pause_after(&mut self, error: &Error) -> Duration {
        // Two hints in a row may be two replicas that point at each other.
        self.followed_hint = error.leader().is_some() && !self.followed_hint;
        if self.followed_hint {
            return Duration::ZERO;
        }
        self.failures = self.failures.saturating_add(1);
        // Short for as long as an election can take, so that a failover costs little more than the election.
        Duration::from_millis(match self.failures {
            ..=4 => 1 << self.failures,
            5..=120 => 25,
            _ => 200,
        })
    }
}

/// The history of one call.
#[derive(Debug)]
pub(crate) struct Retry {
    pub deadline: Duration,
    writes: bool,
    /// Whether any try may have taken effect. No later refusal clears it.
    unknown: bool,
    obstacle: Option<Error>,
    backoff: Backoff,
}

impl Retry {
    pub fn new(operation: Operation, deadline: Duration) -> Self {
        use Operation::*;
        let reads = matches!(
            operation,
            DescribeShard
                | DescribeCluster
                | DescribeNode
                | DescribeDisk
                | DescribeQuorum
                | DescribeReplicas
                | ListPins
                | ListStreams
                | ListTopics
                | DescribeTopic
                | DescribeSettings
                | AllocateProducer
                | ListConsumerGroups
                | DescribeConsumerGroup
                | SyncConsumerGroup
                | Fetch
                | Get
                | Compact
                | DescribePartitions
                | FindOffsets
                | Claim
                | FetchOffsets
                | ReadLag
                | ReadOffsets
                | LocateOffsets
                | ListUsers
                | ListAcls
                | ListTokens
        );
        Self { deadline, writes: !reads, unknown: false, obstacle: None, backoff: Backoff::default() }
    }

    /// When to try again after `error`, or else the error that ends the call.
    pub fn after(&mut self, error: Error, now: Duration) -> Result<Duration> {
        self.unknown |= self.writes && error.outcome_unknown();
        if !error.is_retriable() {
            return Err(error.with_unknown(self.unknown));
        }
        let again = now + self.backoff.pause_after(&error);
        // A try that the deadline cuts short tells less than the refusal before it.
        let obstacle = self.obstacle.take().filter(|_| error.kind() == ErrorKind::TimedOut).unwrap_or(error);
        if again >= self.deadline {
            return Err(obstacle.timed_out().with_unknown(self.unknown));
        }
        self.obstacle = Some(obstacle);
        Ok(again)
    }
}
