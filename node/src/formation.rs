//! How a new data directory becomes part of a cluster.
//!
//! It always asks first whether the cluster exists. Only if every founder answers that it is waiting does the one with
//! the lowest id write the bootstrap configuration. So a node that has lost its disk cannot found the cluster a second
//! time. When all founders have lost theirs, the nodes that joined later [prevent that](crate::notices).

use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use corelog_metadata::{BootstrapConfig, Metadata};
use corelog_protocol::messages::{EnrollNode, Registration};
use corelog_protocol::{ClusterId, NodeId, Reply, Request, Revision, ServerError};
use corelog_runtime::Io;
use corelog_shard::NodeError;
use corelog_shard::config::Formation;
use corelog_shard::peer::{BootstrapStatus, PeerFrame, PeerHello, dial};
use corelog_shard::shared::{ClusterMembership, Incarnation};

use crate::inner::{Attempt, LocalNode, random_id};

/// How long an enrolment may take. It has to be committed.
const ENROLMENT_TIMEOUT: Duration = Duration::from_secs(5);
/// A founder listens for so many heartbeats before it founds, which lets the nodes of an earlier cluster dial it.
const LISTENING_BEATS: u32 = 5;

/// One attempt to find or found the cluster.
pub(crate) async fn attempt<I: Io>(local: &LocalNode<I>, listening_since: Duration) -> Attempt {
    let (mut founders, mut members, mut missing) = (vec![local.me.clone()], Vec::new(), Vec::new());
    for (expected, address) in others(local) {
        match ask_status(local, &address).await {
            Ok(BootstrapStatus::Member(bootstrap, incarnation)) => members.push((bootstrap, incarnation, address)),
            Ok(BootstrapStatus::Waiting { node, founders: theirs })
                if Some(node.id) == expected && theirs == local.founders() =>
            {
                founders.push(Registration { peer_address: address, ..node });
            }
            Ok(BootstrapStatus::Waiting { node, .. }) => {
                missing
                    .push(format!("{address} is node {} with other founders; give all the same --bootstrap", node.id));
            }
            Err(error) => missing.push(format!("{address}: {}", error.message.escape_debug())),
        }
    }

    if members.is_empty()
        && let Some(address) = local.notices.address()
        && let Ok(BootstrapStatus::Member(bootstrap, incarnation)) = ask_status(local, &address).await
    {
        members.push((bootstrap, incarnation, address));
    }
    if members.iter().map(|(bootstrap, ..)| bootstrap.cluster).collect::<BTreeSet<_>>().len() > 1 {
        return Ok(Err("the peers belong to different clusters; check their data directories".into()));
    }
    if let Some(latest) = members.iter().map(|(_, incarnation, _)| incarnation.number).max() {
        // The others were lost, and have yet to hear that the cluster was rebuilt.
        members.retain(|(_, incarnation, _)| incarnation.number == latest);
        return join(local, members).await;
    }
    founders.sort_by_key(|founder| founder.id);
    if !missing.is_empty() {
        return Ok(Err(missing.join("; ")));
    }
    let lacks = |founder: &&Registration| founders.iter().any(|other| other.formats.oldest > founder.formats.newest);
    if let Some(older) = founders.iter().find(lacks) {
        return Ok(Err(format!("node {} shares no format with another founder; upgrade it", older.id)));
    }
    if founders[0].id != local.me.id {
        return Ok(Err(format!("node {} is about to found it", founders[0].id)));
    }
    if let Some((cluster, node)) = local.notices.caller() {
        return Ok(Err(format!(
            "node {node} has called this node as a member of cluster {cluster}, so it founds no other; start it with \
             --join and that node's peer address. For a new cluster, stop the former one's nodes and restart this one"
        )));
    }
    if local.io.now() < listening_since + local.config.tuning.heartbeat * LISTENING_BEATS {
        return Ok(Err("this node is about to found it".into()));
    }
    let bootstrap = BootstrapConfig { cluster: ClusterId(random_id(&local.io)), founders };
    bootstrap.check().map_err(NodeError::Refused)?;
    Ok(Ok(founder_membership(&bootstrap, &local.me).expect("this node is among the founders")))
}

async fn join<I: Io>(local: &LocalNode<I>, members: Vec<(BootstrapConfig, Incarnation, String)>) -> Attempt {
    let mut waiting_for = String::new();
    for (bootstrap, incarnation, address) in members {
        bootstrap.check().map_err(NodeError::Refused)?;
        if let Some(membership) =
            founder_membership(&bootstrap, &local.me).filter(|membership| membership.incarnation == incarnation)
        {
            return Ok(Ok(membership));
        }
        match enroll(local, &address, &PeerHello::Enroll { cluster: bootstrap.cluster, incarnation }).await {
            Ok(Reply::EnrollNode(enrolled)) => {
                let metadata_replica = enrolled.metadata_replica;
                return Ok(Ok(ClusterMembership { bootstrap, metadata_replica, incarnation }));
            }
            Ok(_) => waiting_for = format!("{address} does not answer as a node does"),
            Err(error) if error.code.is_retriable() => {
                waiting_for = format!("{address}: {}", error.message.escape_debug())
            }
            Err(error) => return Err(NodeError::Refused(error)),
        }
    }
    Ok(Err(waiting_for))
}

/// The membership that `bootstrap` gives this very directory, if any.
fn founder_membership(bootstrap: &BootstrapConfig, me: &Registration) -> Option<ClusterMembership> {
    let founded = Metadata::found(bootstrap);
    let node = founded.view().node(me.id).filter(|node| node.registration.directory == me.directory)?;
    Some(ClusterMembership {
        bootstrap: bootstrap.clone(),
        metadata_replica: node.metadata_replica,
        incarnation: Incarnation::default(),
    })
}

/// Stops the node if a configured peer has rebuilt its cluster, or most of them belong to another.
pub(crate) async fn stop_if_misplaced<I: Io>(local: Rc<LocalNode<I>>) {
    let (others, mut foreign, shared) = (others(&local), Vec::new(), &local.shared);
    let (ours, path) = (shared.membership().bootstrap.cluster, shared.config.data_dir.clone());
    for (_, address) in &others {
        match ask_status(&local, address).await {
            Ok(BootstrapStatus::Member(bootstrap, _)) if bootstrap.cluster != ours => foreign.push(bootstrap.cluster),
            Ok(BootstrapStatus::Member(_, incarnation))
                if incarnation.number > shared.membership().incarnation.number =>
            {
                return shared.fail(NodeError::LeftBehind(path));
            }
            _ => {}
        }
    }
    let is_majority = |theirs: &ClusterId| foreign.iter().filter(|other| *other == theirs).count() * 2 > others.len();
    if let Some(theirs) = foreign.iter().copied().find(is_majority) {
        shared.fail(NodeError::OtherCluster { path, ours, theirs });
    }
}

fn others<I: Io>(local: &LocalNode<I>) -> Vec<(Option<NodeId>, String)> {
    match &local.config.formation {
        Formation::Alone => Vec::new(),
        Formation::Join(address) => vec![(None, address.clone())],
        Formation::Bootstrap(founders) => founders
            .iter()
            .filter(|(id, _)| *id != local.me.id)
            .map(|(id, address)| (Some(*id), address.clone()))
            .collect(),
    }
}

async fn ask_status<I: Io>(local: &LocalNode<I>, address: &str) -> Result<BootstrapStatus, ServerError> {
    let mut handshake =
        dial::connect(&local.io, &local.config, address, &PeerHello::GetStatus, local.config.tuning.link_timeout)
            .await?;
    BootstrapStatus::read(dial::receive(&mut handshake).await?)
}

async fn enroll<I: Io>(local: &LocalNode<I>, address: &str, hello: &PeerHello) -> Result<Reply, ServerError> {
    let mut handshake = dial::connect(&local.io, &local.config, address, hello, ENROLMENT_TIMEOUT).await?;
    let request = Request::from(EnrollNode { node: local.me.clone(), fresh: true });
    handshake.send(|out| request.write(1, Revision(0), out)).await.map_err(dial::unreachable)?;
    Reply::read(dial::receive(&mut handshake).await?)?
}
