//! How a new data directory becomes part of a cluster.
//!
//! It always asks first whether the cluster exists. Only if every founder answers that it is waiting does the one with
//! the lowest id write the charter. So a node that has lost its disk cannot found the cluster a second time. When
//! all founders have lost theirs, the nodes that joined later [prevent that](super::claim).

use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use corelog_metadata::{Charter, Metadata};
use corelog_protocol::messages::{EnrollNode, Registration};
use corelog_protocol::{ClusterId, NodeId, Reply, Request, Revision, ServerError};
use corelog_runtime::Io;

use super::identity::{ClusterSeat, Era};
use super::random_id;
use crate::links::{Greeting, Standing, dial};
use crate::net::Door;
use crate::{Formation, NodeError};

/// How long an enrolment may take. It has to be committed.
const ENROLMENT_TIMEOUT: Duration = Duration::from_secs(5);
/// A founder listens for so many heartbeats before it founds, which lets the nodes of an earlier cluster dial it.
const LISTENING_BEATS: u32 = 5;

/// One attempt to find or found the cluster. The inner error says what the node is waiting for.
pub(super) async fn attempt<I: Io>(
    door: &Door<I>,
    listening_since: Duration,
) -> Result<Result<ClusterSeat, String>, NodeError> {
    let (mut founders, mut members, mut missing) = (vec![door.me.clone()], Vec::new(), Vec::new());
    for (expected, address) in others(door) {
        match meet(door, &address).await {
            Ok(Standing::Member(charter, era)) => members.push((charter, era, address)),
            Ok(Standing::Waiting { node, founders: theirs })
                if Some(node.id) == expected && theirs == door.founders() =>
            {
                founders.push(Registration { peer_address: address, ..node });
            }
            Ok(Standing::Waiting { node, .. }) => {
                missing
                    .push(format!("{address} is node {} with other founders; give all the same --bootstrap", node.id));
            }
            Err(error) => missing.push(format!("{address}: {}", error.message.escape_debug())),
        }
    }

    if members.is_empty()
        && let Some(address) = door.commons.claims.address()
        && let Ok(Standing::Member(charter, era)) = meet(door, &address).await
    {
        members.push((charter, era, address));
    }
    if members.iter().map(|(charter, ..)| charter.cluster).collect::<BTreeSet<_>>().len() > 1 {
        return Ok(Err("the peers belong to different clusters; check their data directories".into()));
    }
    if let Some(latest) = members.iter().map(|(_, era, _)| era.number).max() {
        // The others were lost, and have yet to hear that the cluster was rebuilt.
        members.retain(|(_, era, _)| era.number == latest);
        return enter(door, members).await;
    }
    founders.sort_by_key(|founder| founder.id);
    if !missing.is_empty() {
        return Ok(Err(missing.join("; ")));
    }
    let lacks = |founder: &&Registration| founders.iter().any(|other| other.formats.oldest > founder.formats.newest);
    if let Some(older) = founders.iter().find(lacks) {
        return Ok(Err(format!("node {} shares no format with another founder; upgrade it", older.id)));
    }
    if founders[0].id != door.me.id {
        return Ok(Err(format!("node {} is about to found it", founders[0].id)));
    }
    if let Some((cluster, node)) = door.commons.claims.caller() {
        return Ok(Err(format!(
            "node {node} has called this node as a member of cluster {cluster}, so it founds no other; start it with \
             --join and that node's peer address. For a new cluster, stop the former one's nodes and restart this one"
        )));
    }
    if door.io.now() < listening_since + door.config.tuning.heartbeat * LISTENING_BEATS {
        return Ok(Err("this node is about to found it".into()));
    }
    let charter = Charter { cluster: ClusterId(random_id(&door.io)), founders };
    charter.check().map_err(NodeError::Refused)?;
    Ok(Ok(founder_seat(&charter, &door.me).expect("this node is among the founders")))
}

async fn enter<I: Io>(
    door: &Door<I>,
    members: Vec<(Charter, Era, String)>,
) -> Result<Result<ClusterSeat, String>, NodeError> {
    let mut waiting_for = String::new();
    for (charter, era, address) in members {
        charter.check().map_err(NodeError::Refused)?;
        if let Some(seat) = founder_seat(&charter, &door.me).filter(|seat| seat.era == era) {
            return Ok(Ok(seat));
        }
        match apply(door, &address, charter.cluster, era).await {
            Ok(Reply::EnrollNode(enrolled)) => {
                return Ok(Ok(ClusterSeat { charter, metadata_replica: enrolled.metadata_replica, era }));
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

/// The seat that the charter gives this very directory, if any.
fn founder_seat(charter: &Charter, me: &Registration) -> Option<ClusterSeat> {
    let founded = Metadata::found(charter);
    let node = founded.view().node(me.id).filter(|node| node.registration.directory == me.directory)?;
    Some(ClusterSeat { charter: charter.clone(), metadata_replica: node.metadata_replica, era: Era::default() })
}

/// Stops the node if a configured peer has rebuilt its cluster, or most of them belong to another.
pub(super) async fn stop_if_misplaced<I: Io>(door: Rc<Door<I>>) {
    let (others, mut strangers, commons) = (others(&door), Vec::new(), &door.commons);
    let (ours, path) = (commons.seat().charter.cluster, commons.config.data_dir.clone());
    for (_, address) in &others {
        match meet(&door, address).await {
            Ok(Standing::Member(charter, _)) if charter.cluster != ours => strangers.push(charter.cluster),
            Ok(Standing::Member(_, era)) if era.number > commons.seat().era.number => {
                return commons.fail(NodeError::LeftBehind(path));
            }
            _ => {}
        }
    }
    let is_majority = |theirs: &ClusterId| strangers.iter().filter(|other| *other == theirs).count() * 2 > others.len();
    if let Some(theirs) = strangers.iter().copied().find(is_majority) {
        commons.fail(NodeError::OtherCluster { path, ours, theirs });
    }
}

fn others<I: Io>(door: &Door<I>) -> Vec<(Option<NodeId>, String)> {
    match &door.config.formation {
        Formation::Alone => Vec::new(),
        Formation::Join(address) => vec![(None, address.clone())],
        Formation::Bootstrap(founders) => founders
            .iter()
            .filter(|(id, _)| *id != door.me.id)
            .map(|(id, address)| (Some(*id), address.clone()))
            .collect(),
    }
}

async fn meet<I: Io>(door: &Door<I>, address: &str) -> Result<Standing, ServerError> {
    let mut handshake =
        dial::greet(&door.io, &door.config, address, &Greeting::Meet, door.config.tuning.link_timeout).await?;
    Standing::read(dial::answer(&mut handshake).await?)
}

async fn apply<I: Io>(door: &Door<I>, address: &str, cluster: ClusterId, era: Era) -> Result<Reply, ServerError> {
    let mut handshake =
        dial::greet(&door.io, &door.config, address, &Greeting::Apply { cluster, era }, ENROLMENT_TIMEOUT).await?;
    let request = Request::from(EnrollNode { node: door.me.clone(), fresh: true });
    handshake.send(|out| request.write(1, Revision(0), out)).await.map_err(dial::unreachable)?;
    Reply::read(dial::answer(&mut handshake).await?)?
}
