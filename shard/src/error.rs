//! Why a node does not start, or stops.

use std::io;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use corelog_protocol::{ClusterId, ConsensusGroupId, Index, NodeId, ServerError};
use corelog_store::StoreError;

/// Why a node does not start, or has stopped.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what its variant and fields mean")]
pub enum NodeError {
    #[error("cannot {action} {}: {source}; {}", path.display(), remedy(source))]
    Directory { action: &'static str, path: PathBuf, source: io::Error },
    #[error("another process is using {}; stop it, or choose another --data-dir", .0.display())]
    Locked(PathBuf),
    #[error("cannot listen on {address}: {source}; {}", listen_remedy(source, flag))]
    Listen { address: SocketAddr, flag: &'static str, source: io::Error },
    #[error("{} belongs to node {owner}, not node {asked}; pass --node-id {owner}, or another --data-dir", path.display())]
    OtherNode { path: PathBuf, owner: NodeId, asked: NodeId },
    #[error("{} has {has} shards, not {asked}; a data directory keeps its count, so pass --shards {has}, or change it with `corelog reshard`", path.display())]
    OtherShardCount { path: PathBuf, has: u16, asked: u16 },
    #[error("{} belongs to cluster {ours}, but the peers form cluster {theirs}; use this cluster's directory, or an empty one", path.display())]
    OtherCluster { path: PathBuf, ours: ClusterId, theirs: ClusterId },
    #[error("{} {fault}; restore it, or start with an empty data directory to refill this node from its peers", path.display())]
    Incomplete { path: PathBuf, fault: &'static str },
    #[error("{} has format {found}, and this release reads up to format {newest}; run a newer release of Corelog", path.display())]
    NewerFormat { path: PathBuf, found: u32, newest: u16 },
    #[error("{} has format {found}, and this release reads from format {oldest}; upgrade through a release that has both", path.display())]
    OlderFormat { path: PathBuf, found: u32, oldest: u16 },
    #[error(
        "the cluster has switched to format {format}, and this release has up to format {newest}; upgrade this node"
    )]
    Outdated { format: u16, newest: u16 },
    #[error("{} is in the middle of a change of its shard count; start the node, or run `corelog reshard` again", .0.display())]
    HalfResharded(PathBuf),
    #[error("the cluster has been rebuilt without {}; set that directory aside, and start this node with an empty one", .0.display())]
    LeftBehind(PathBuf),
    #[error(
        "{} has been rolled back or copied: {evidence}. It may have forgotten votes and acknowledgements; start this node with an empty data directory, and its peers refill it. If no majority would be left, run `corelog rebuild`", path.display()
    )]
    RolledBack { path: PathBuf, evidence: String },
    #[error(
        "{} has founded a second cluster, while the first still serves at {address} with this node as a member; set that directory aside, and start this node with an empty one and --join {address}", path.display()
    )]
    SecondCluster { path: PathBuf, address: String },
    #[error("this node cannot rebuild the cluster: {0}")]
    Rebuild(String),
    #[error("{} has been replaced by another data directory of this node; run that one, or start with an empty one", .0.display())]
    Replaced(PathBuf),
    #[error(
        "the cluster has users, but this node has no cluster secret, so anybody could come in as a node; set CORELOG_CLUSTER_SECRET and CORELOG_ROOT_PASSWORD, or their files"
    )]
    NoClusterSecret,
    #[error("the cluster refuses this node: {0}")]
    Refused(ServerError),
    #[error(
        "consensus group {group} cannot go on: {fault}; run a release as new as the peers', or refill this node from an empty data directory"
    )]
    Unusable { group: ConsensusGroupId, fault: String },
    #[error(
        "entries {first} to {last} of the metadata log are damaged on every node; restore the data directories from a copy"
    )]
    MetadataLost { first: Index, last: Index },
    #[error(
        "this node's replica of consensus group {group} {fault}; set its data directory aside, since it may hold records that the others have lost, and refill the node from an empty one"
    )]
    Diverged { group: ConsensusGroupId, fault: &'static str },
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl NodeError {
    /// Whether the node would stop in the same way after a restart, until an operator has done something.
    pub fn is_permanent(&self) -> bool {
        // A disk, a lock or a port may come back by itself.
        !matches!(
            self,
            Self::Directory { .. } | Self::Locked(_) | Self::Listen { .. } | Self::Store(StoreError::Io { .. })
        )
    }

    /// Wraps the error of `action` on a path in the data directory.
    pub fn directory(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |source| Self::Directory { action, path: path.to_owned(), source }
    }

    /// A shard's store is gone. Its replicas have voted and acknowledged. Starting them again, empty, would take that
    /// back.
    pub fn missing_store(path: PathBuf) -> Self {
        Self::Incomplete { path, fault: "is missing or holds no store" }
    }

    /// The directory at `path` is older than what it, or a peer, has recorded of it.
    pub fn rolled_back(path: &Path, evidence: impl ToString) -> Self {
        Self::RolledBack { path: path.to_owned(), evidence: evidence.to_string() }
    }

    /// The stored state or an entry of `group` cannot be decoded or applied.
    pub fn unusable(group: ConsensusGroupId, fault: impl ToString) -> Self {
        Self::Unusable { group, fault: fault.to_string() }
    }
}

fn remedy(error: &io::Error) -> &'static str {
    use io::ErrorKind::*;
    match error.kind() {
        StorageFull | QuotaExceeded => "free some space on that disk, or choose another --data-dir",
        ReadOnlyFilesystem => "mount that file system for writing, or choose another --data-dir",
        NotFound | PermissionDenied | NotADirectory | IsADirectory | AlreadyExists | InvalidFilename => {
            "check the path and its permissions, or choose another --data-dir"
        }
        _ if corelog_runtime::is_out_of_descriptors(error) => "raise the limit on open files",
        _ => "check the disk and its file system",
    }
}

fn listen_remedy(error: &io::Error, flag: &str) -> String {
    match error.kind() {
        io::ErrorKind::AddrInUse => format!("stop what holds that port, or choose another with {flag}"),
        io::ErrorKind::PermissionDenied => format!("choose a port that this user may open with {flag}"),
        _ if corelog_runtime::is_out_of_descriptors(error) => remedy(error).to_owned(),
        _ => format!("choose an address of this machine with {flag}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_remedy_for_a_port_fits_the_cause() {
        const EMFILE: i32 = 24;
        let cases = [
            (io::ErrorKind::AddrInUse.into(), "stop what holds that port"),
            (io::ErrorKind::PermissionDenied.into(), "a port that this user may open"),
            (io::ErrorKind::AddrNotAvailable.into(), "an address of this machine"),
            (io::Error::from_raw_os_error(EMFILE), "raise the limit on open files"),
        ];
        for (source, remedy) in cases {
            let error = NodeError::Listen { address: ([127, 0, 0, 1], 1).into(), flag: "--listen", source }.to_string();
            assert!(error.contains(remedy), "{error}");
        }
    }
}
