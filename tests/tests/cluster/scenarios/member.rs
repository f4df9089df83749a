//! Members of `billing` that do nothing unless they are told to.

use corelog_protocol::messages::*;
use corelog_protocol::{Offset, Revision, ServerError};
use corelog_tests::fetch;

use super::fixture::*;

pub struct Member<'a> {
    cluster: &'a ScenarioCluster,
    pub session: Joined,
}

impl<'a> Member<'a> {
    pub fn join(cluster: &'a ScenarioCluster, token: u128) -> Self {
        Self { cluster, session: cluster.call(join_request(GROUP, TOPIC, token)).unwrap() }
    }

    pub fn grants(&self) -> Vec<Grant> {
        self.topic().grants
    }

    pub fn claim_request(&self, grant: &Grant) -> Claim {
        let Joined { group: consumer_group, member } = self.session;
        Claim { consumer_group, member: Some(member), partitions: one(grant.placement.group, grant.epoch) }
    }

    pub fn claim(&self, grant: &Grant) -> Result<Progress, ServerError> {
        self.cluster.ask(self.claim_request(grant))
    }

    pub fn commit_request(&self, grant: &Grant, number: u64, offset: u64) -> Commit {
        let at = CommitAt { epoch: grant.epoch, number, offset: Offset(offset) };
        Commit { consumer_group: self.session.group, partitions: one(grant.placement.group, at) }
    }

    pub fn commit(&self, grant: &Grant, number: u64, offset: u64) -> Result<Done, ServerError> {
        self.cluster.ask(self.commit_request(grant, number, offset))
    }

    pub fn fetch(&self, grant: &Grant, offset: u64) -> Result<Fetched, ServerError> {
        let mut request = fetch(grant.placement.group, offset, 1 << 20);
        (request.consumer_group, request.partitions[0].ask.epoch) = (Some(self.session.group), grant.epoch);
        self.cluster.ask(request)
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

impl ScenarioCluster {
    pub fn membership(&self) -> ConsumerGroupDescription {
        self.call(DescribeConsumerGroup { name: name(GROUP) }).unwrap()
    }

    /// The partitions that are being handed over.
    pub fn revoking(&self) -> Vec<u32> {
        let partitions = (0..).zip(self.membership().partitions.concat());
        partitions
            .filter(|(_, ownership)| ownership.owner.is_some() && ownership.owner != ownership.target)
            .map(|(number, _)| number)
            .collect()
    }
}
