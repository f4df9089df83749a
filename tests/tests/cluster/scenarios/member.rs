//! Members of `billing` that do nothing unless they are told to.

use corelog_protocol::messages::*;
use corelog_protocol::{Epoch, Offset, Revision, ServerError};

use super::fixture::*;

/// A session that outlasts any story without a heartbeat.
pub fn join_request(token: u128) -> JoinConsumerGroup {
    JoinConsumerGroup {
        name: name(GROUP),
        topics: vec![name(TOPIC)],
        token,
        instance: None,
        rejoining: None,
        session_timeout_ms: 600_000,
        revocation_timeout_ms: 600_000,
    }
}

pub struct Member<'a> {
    cluster: &'a ScenarioCluster,
    pub session: Joined,
}

impl<'a> Member<'a> {
    pub fn join(cluster: &'a ScenarioCluster, token: u128) -> Self {
        Self { cluster, session: cluster.call(join_request(token)).unwrap() }
    }

    pub fn grants(&self) -> Vec<Grant> {
        self.topic().grants
    }

    pub fn claim(&self, grant: &Grant) -> Result<Progress, ServerError> {
        let Joined { group: consumer_group, member } = self.session;
        let partitions = one(grant.placement.group, grant.epoch);
        self.cluster.ask(Claim { consumer_group, member: Some(member), partitions })
    }

    pub fn commit_request(&self, grant: &Grant, number: u64, offset: u64) -> Commit {
        let at = CommitAt { epoch: grant.epoch, number, offset: Offset(offset) };
        Commit { consumer_group: self.session.group, partitions: one(grant.placement.group, at) }
    }

    pub fn commit(&self, grant: &Grant, number: u64, offset: u64) -> Result<Done, ServerError> {
        self.cluster.ask(self.commit_request(grant, number, offset))
    }

    pub fn fetch(&self, grant: &Grant, offset: u64) -> Result<Fetched, ServerError> {
        let from = FetchFrom { offset: Offset(offset), epoch: grant.epoch };
        let partitions = one(grant.placement.group, from);
        self.cluster.ask(Fetch { consumer_group: Some(self.session.group), ..fetch_request(partitions, 1 << 20) })
    }

    /// Gives up all that is revoking.
    pub fn release(&self) {
        self.cluster.call(release_request(self.session, &self.topic())).unwrap();
    }

    pub fn leave(&self, writer: u128) -> Result<Done, ServerError> {
        self.cluster.call(LeaveConsumerGroup { write: write(writer), session: self.session })
    }

    fn topic(&self) -> TopicGrants {
        let sync = SyncConsumerGroup { session: self.session, known: Revision(0), max_wait_ms: 0 };
        self.cluster.call(sync).unwrap().topics.unwrap().remove(0)
    }
}

pub fn release_request(session: Joined, topic: &TopicGrants) -> ReleasePartitions {
    let release = |grant: &Grant| Release { topic: topic.id, partition: grant.partition, epoch: grant.epoch };
    ReleasePartitions { session, partitions: topic.grants.iter().filter(|grant| grant.revoking).map(release).collect() }
}

pub fn fetch_request(partitions: Vec<Part<FetchFrom>>, max_bytes: u32) -> Fetch {
    Fetch { consumer_group: None, max_wait_ms: 0, max_bytes, max_partition_bytes: max_bytes, partitions }
}

pub const FROM_START: FetchFrom = FetchFrom { offset: Offset(0), epoch: Epoch(0) };

impl ScenarioCluster {
    pub fn membership(&self) -> ConsumerGroupDescription {
        self.call(DescribeConsumerGroup { name: name(GROUP) }).unwrap()
    }

    /// The partitions that are being handed over.
    pub fn revoking(&self) -> Vec<u32> {
        let seats = (0..).zip(self.membership().partitions.concat());
        seats.filter(|(_, seat)| seat.owner.is_some() && seat.owner != seat.target).map(|(number, _)| number).collect()
    }
}
