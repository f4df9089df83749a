//! The handshake of the peer port, after the other node has proved its membership.

use corelog_net::Handshake;
use corelog_protocol::frame::Frame;
use corelog_protocol::messages::Formats;
use corelog_protocol::{ClusterId, ErrorCode, NodeId, ServerError, ShardId};
use corelog_runtime::Io;
use corelog_shard::NodeError;
use corelog_shard::context::ConnectionKind;
use corelog_shard::peer::{BootstrapStatus, Endpoint, PeerFrame, PeerHello, SurvivorReply, Versions};
use corelog_shard::shared::Incarnation;

use super::handshaker::Handshaker;
use crate::inner::LocalNode;
use crate::rebuild::exchange;

/// Serves a node that has proved its membership.
pub(super) async fn accept_peer<I: Io>(handshaker: &Handshaker<I>, handshake: Handshake<I>, first: Frame) {
    let node = &*handshaker.node;
    let outcome = match PeerHello::read(first) {
        Ok(PeerHello::GetStatus) => match bootstrap_status(node) {
            Ok(status) => return drop(handshake.send(|out| status.write(out)).await),
            Err(error) => Err(error),
        },
        Ok(PeerHello::Enroll { cluster, incarnation }) => {
            check_cluster(node, cluster, incarnation).map(|()| (ShardId(0), ConnectionKind::Enrolling))
        }
        Ok(PeerHello::Link { cluster, incarnation, versions, from, to }) if to.node == node.me.id => {
            check_cluster(node, cluster, incarnation)
                .inspect_err(|_| node.notices.note_caller(cluster, from.endpoint.node))
                .and_then(|()| check_versions(node, from.endpoint.node, versions))
                .and_then(|()| Ok((handshaker.check_shard(to.shard)?, ConnectionKind::Peer(from))))
        }
        Ok(PeerHello::ClusterNotice(notice)) => return node.notices.receive(notice, &node.shared),
        Ok(PeerHello::GetReport { cluster, to }) if to == node.me.id => match survivor_reply(node, cluster).await {
            Ok(reply) => return drop(handshake.send(|out| reply.write(out)).await),
            Err(error) => Err(error),
        },
        Ok(PeerHello::Link { to: Endpoint { node: to, .. }, .. } | PeerHello::GetReport { to, .. }) => {
            let text = format!("this is node {}, not node {to}; check the peer addresses", node.me.id);
            Err(ServerError::new(ErrorCode::InvalidArgument, text))
        }
        Err(error) => Err(error),
    };
    match outcome {
        Ok((shard, kind)) => handshaker.hand_over(handshake, shard, kind),
        Err(error) => handshake.refuse(error).await,
    }
}

fn bootstrap_status<I: Io>(node: &LocalNode<I>) -> Result<BootstrapStatus, ServerError> {
    match node.shared.membership.get() {
        Some(membership) => Ok(BootstrapStatus::Member(membership.bootstrap.clone(), membership.incarnation)),
        // It must not help to found a cluster.
        None if node.shared.identity.membership.is_some() => Err(node.no_membership()),
        None => Ok(BootstrapStatus::Waiting { node: node.me.clone(), founders: node.founders() }),
    }
}

async fn survivor_reply<I: Io>(node: &LocalNode<I>, cluster: ClusterId) -> Result<SurvivorReply, ServerError> {
    let membership = node.shared.membership.get().or(node.shared.identity.membership.as_ref());
    if membership.is_none_or(|membership| membership.bootstrap.cluster != cluster) {
        let text = format!("node {} is not part of cluster {cluster}; check addresses and directories", node.me.id);
        return Err(ServerError::new(ErrorCode::InvalidArgument, text));
    }
    exchange::own_report(&node.io, &node.shared).await
}

/// Whichever side a rebuild has left behind stops.
fn check_cluster<I: Io>(node: &LocalNode<I>, cluster: ClusterId, incarnation: Incarnation) -> Result<(), ServerError> {
    let membership = node.shared.membership.get().ok_or_else(|| node.no_membership())?;
    let (me, ours) = (node.me.id, membership.bootstrap.cluster);
    let (code, text) = if cluster != ours {
        let fault = format!("node {me} belongs to cluster {ours}, not {cluster}");
        (ErrorCode::InvalidArgument, format!("{fault}; check addresses and directories"))
    } else if incarnation == membership.incarnation {
        return Ok(());
    } else if incarnation.number < membership.incarnation.number {
        let fault = "the cluster has been rebuilt without this data directory";
        (ErrorCode::Fenced, format!("{fault}; set it aside, and start the node with an empty one"))
    } else if incarnation.number > membership.incarnation.number {
        node.shared.fail(NodeError::LeftBehind(node.config.data_dir.clone()));
        (ErrorCode::Unavailable, format!("node {me} was lost before the cluster was rebuilt, and is stopping"))
    } else {
        let fault = format!("node {me} has rebuilt the cluster with other survivors");
        (ErrorCode::InvalidArgument, format!("{fault}; keep one of the two, and empty the other's directories"))
    };
    Err(ServerError::new(code, text))
}

/// Each side is in a format that its release has. If the ranges do not overlap, the older side stops.
fn check_versions<I: Io>(node: &LocalNode<I>, caller: NodeId, versions: Versions) -> Result<(), ServerError> {
    let Versions { format, formats } = versions;
    node.shared.adopt_format(format);
    let format = format.max(node.shared.format());
    let (code, older, Formats { oldest, newest }) = if formats.newest < format {
        (ErrorCode::Fenced, caller, formats)
    } else if node.me.formats.newest < format {
        (ErrorCode::UnsupportedVersion, node.me.id, node.me.formats)
    } else {
        return Ok(());
    };
    let text = format!(
        "the cluster has switched to format {format}, and node {older} has formats {oldest} to {newest}; upgrade it"
    );
    tracing::warn!("there is no link with node {caller}: {text}");
    Err(ServerError::new(code, text))
}
