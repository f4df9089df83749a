//! Growing and shrinking the cluster. Each step panics if it fails.

use std::time::Duration;

use corelog_client::{Client, ClusterStatus, NodeProgress};

use super::{PATIENCE, World};

const POLL_PAUSE: Duration = Duration::from_millis(200);

impl World {
    /// Adds a node in `rack`, starts it, and waits until it is ready.
    #[track_caller]
    pub fn join_node(&mut self, shards: u16, through: u32, rack: Option<&str>) -> u32 {
        let node = self.add_node(shards, through);
        self.config_mut(node).rack = rack.map(String::from);
        self.start_and_wait(node);
        node
    }

    /// Drains a node, and waits until it has given up all that it can.
    #[track_caller]
    pub fn drain(&self, node: u32) -> NodeProgress {
        self.run(self.client().drain_node(node)).expect("the drain is accepted");
        self.poll(async |client| client.node_progress(node).await.ok().flatten(), NodeProgress::is_drained)
    }

    /// Removes a node, and waits until the cluster has forgotten it. One that runs then stops with an error.
    #[track_caller]
    pub fn remove(&self, node: u32) {
        self.run(self.client().remove_node(node)).expect("the removal is accepted");
        self.poll(async |client| client.node_progress(node).await.ok(), Option::is_none);
    }

    /// Waits until the cluster's status is as `wanted`, and returns it.
    #[track_caller]
    pub fn wait_for_status(&self, wanted: impl Fn(&ClusterStatus) -> bool) -> ClusterStatus {
        self.poll(async |client| client.cluster_status().await.ok(), wanted)
    }

    /// Asks until there is an answer that is as `wanted`. Panics with the last one if that takes two minutes.
    #[track_caller]
    pub fn poll<T: std::fmt::Debug>(&self, ask: impl AsyncFn(&Client) -> Option<T>, wanted: impl Fn(&T) -> bool) -> T {
        let (client, deadline) = (self.client(), self.sim.now() + PATIENCE);
        loop {
            match self.run(ask(&client)) {
                Some(answer) if wanted(&answer) => return answer,
                answer => assert!(self.sim.now() < deadline, "after {PATIENCE:?} the answer is still {answer:?}"),
            }
            self.run_for(POLL_PAUSE);
        }
    }
}
