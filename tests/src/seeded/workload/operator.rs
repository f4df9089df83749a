//! The operator, who grows, drains, restarts and shrinks the cluster as the guide says, and finishes what it began.

use corelog_client::{Client, ErrorCode, NodeProgress};

use super::{Actor, LASTING, PATIENT, QUIET};
use crate::seeded::fleet::HostAction;
use crate::seeded::operations::Operation;
use crate::seeded::plan::span;
use crate::{millis, sleep};

struct Operator {
    actor: Actor,
    client: Client,
    /// The nodes of the cluster.
    nodes: Vec<u32>,
}

pub(super) async fn run(actor: Actor) {
    let (run_state, client) = (actor.run_state.clone(), actor.connect(PATIENT).await);
    let mut operator = Operator { actor, client, nodes: (1..=run_state.plan.founders).collect() };
    for &operation in &run_state.plan.operations {
        operator.hesitate().await;
        tracing::info!("operation: {operation:?}");
        match operation {
            Operation::Grow => operator.grow().await,
            Operation::SetReplicas => operator.set_replicas().await,
            Operation::DrainAndResume => operator.drain_and_resume().await,
            Operation::RestartInTurn => operator.restart_in_turn().await,
            Operation::Remove => operator.remove().await,
            Operation::LoseAndRemove => operator.lose_and_remove().await,
        }
        run_state.count(format!("operation: {operation:?}"));
    }
}

impl Operator {
    async fn grow(&mut self) {
        let (founders, machines) = (self.actor.run_state.plan.founders, self.actor.run_state.plan.shards.len() as u32);
        for node in founders + 1..=machines {
            self.have(HostAction::Start(node)).await;
            self.nodes.push(node);
            self.hesitate().await;
        }
        for node in founders + 1..=machines {
            while self.progress(node).await.is_none() {
                self.pause().await;
            }
        }
        self.actor.run_state.count(format!("operation: growing from {founders} to {machines}"));
    }

    async fn set_replicas(&mut self) {
        let (name, run_state) = (self.actor.pick(&[LASTING, LASTING, QUIET]), self.actor.run_state.clone());
        let present = self.client.topic(name).await.expect("the topic exists").replicas;
        self.reassign(name, present).await;
        let mut draws = (0..8).map(|_| run_state.plan.replicas(&mut self.actor.rng, self.nodes.len() as u32));
        let replicas = draws.find(|replicas| *replicas != present).unwrap_or(present);
        let fewest = run_state.fleet.borrow().fewest_replicas;
        run_state.fleet.borrow_mut().fewest_replicas = fewest.min(replicas);
        tracing::info!("{name} is to have {replicas} replicas, not {present}");
        self.client.set_replicas(name, replicas).await.expect("there are enough nodes");
    }

    /// Sends a partition to other nodes, perhaps calls that off, and then leaves it to the cluster again.
    async fn reassign(&mut self, topic: &str, replicas: u32) {
        let mut nodes = self.nodes.clone();
        self.actor.rng.shuffle(&mut nodes);
        nodes.truncate(replicas as usize);
        tracing::info!("partition 0 of {topic} is to be on {nodes:?}");
        self.client.reassign(topic, 0, &nodes).await.expect("the nodes are active");
        self.hesitate().await;
        if self.actor.rng.bool() {
            match self.client.cancel_reassignment(topic, 0).await {
                Ok(()) => self.actor.run_state.count("operation: a reassignment is cancelled"),
                Err(error) => assert_eq!(error.code(), Some(ErrorCode::NoReassignment), "{error}"),
            }
        }
        self.hesitate().await;
        self.client.unpin(topic, 0).await.expect("the partition exists");
    }

    async fn drain_and_resume(&mut self) {
        let node = self.actor.pick(&self.nodes);
        self.insist(async || self.client.drain_node(node).await).await;
        if self.actor.rng.bool() {
            while !self.progress(node).await.expect("the node is in the cluster").is_drained() {
                self.pause().await;
            }
        }
        self.hesitate().await;
        self.client.resume_node(node).await.expect("a node can always be resumed");
    }

    async fn restart_in_turn(&mut self) {
        for node in self.nodes.clone() {
            while !self.is_whole().await {
                self.pause().await;
            }
            // A partition with fewer than three replicas pauses.
            if !self.actor.run_state.plan.sturdy {
                self.actor.run_state.disturb(self.actor.now());
            }
            self.have(HostAction::Restart(node)).await;
        }
    }

    async fn remove(&mut self) {
        let node = self.forget_leaver().await;
        self.await_notice(node).await;
    }

    async fn lose_and_remove(&mut self) {
        let run_state = self.actor.run_state.clone();
        self.have(HostAction::Lose(run_state.plan.victim)).await;
        self.hesitate().await;
        let node = self.forget_leaver().await;
        if !run_state.plan.faults.iter().any(|fault| fault.damages()) && self.actor.rng.bool() {
            self.have(HostAction::Start(node)).await;
            self.await_notice(node).await;
            run_state.count("operation: a lost node returns, and is refused");
        }
    }

    /// Removes the node that the plan names, and waits until the cluster has forgotten it.
    async fn forget_leaver(&mut self) -> u32 {
        let node = self.actor.run_state.plan.leaver().expect("the plan removes a node");
        self.actor.run_state.fleet.borrow_mut().leaving = Some(node);
        self.insist(async || self.client.remove_node(node).await).await;
        while self.progress(node).await.is_some() {
            self.pause().await;
        }
        self.nodes.retain(|other| *other != node);
        node
    }

    async fn await_notice(&self, node: u32) {
        tracing::info!("node {node} must hear of its removal");
        while self.actor.run_state.fleet.borrow().in_service.contains(&node) {
            self.pause().await;
        }
    }

    /// Repeats a departure while it is refused because nodes are down.
    async fn insist(&self, depart: impl AsyncFn() -> corelog_client::Result<()>) {
        self.actor.run_state.fleet.borrow_mut().was_short = true;
        while let Err(error) = depart().await {
            assert_eq!(error.code(), Some(ErrorCode::Unsafe), "a departure has failed: {error}");
            tracing::info!("{error}");
            self.actor.run_state.count("operation: a departure is refused as unsafe");
            self.pause().await;
        }
    }

    async fn is_whole(&self) -> bool {
        let status = self.client.cluster_status().await.expect("the cluster answers");
        status.leaderless + status.under_replicated == 0 && status.nodes.iter().all(|node| node.alive)
    }

    async fn progress(&self, node: u32) -> Option<NodeProgress> {
        let progress = self.client.node_progress(node).await.expect("the cluster answers");
        tracing::debug!("node {node}: {progress:?}");
        progress
    }

    async fn have(&self, action: HostAction) {
        self.actor.run_state.fleet.borrow_mut().action = Some(action);
        while self.actor.run_state.fleet.borrow().action.is_some() {
            sleep(&self.actor.app.io(), millis(10)).await;
        }
    }

    async fn hesitate(&mut self) {
        sleep(&self.actor.app.io(), span(&mut self.actor.rng, millis(1000))).await;
    }

    async fn pause(&self) {
        sleep(&self.actor.app.io(), millis(100)).await;
    }
}
