//! The file that says whose a data directory is, and in which format. Replacing it commits an offline change.

use std::path::Path;

use corelog_protocol::frame::{decode_control, encode_control};
use corelog_protocol::messages::Formats;
use corelog_protocol::{ClusterId, DirectoryId, NodeId};
use corelog_runtime::Io;
use corelog_shard::NodeError;
use corelog_shard::shared::ClusterMembership;
use serde::{Deserialize, Serialize};

use super::atomic_file::{AtomicFile, FileContents};
use super::progress;

const FILE: AtomicFile = AtomicFile { name: "identity", magic: b"corelogI", limit: 2 << 20 };

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Identity {
    /// Nothing in the directory has a newer format. It is stored in the file's head.
    #[serde(skip)]
    pub format: u16,
    pub node: NodeId,
    pub directory: DirectoryId,
    pub shards: u16,
    /// Written only after every shard has created its store. So from then on, a missing store has been lost.
    pub membership: Option<ClusterMembership>,
    pub pending: Option<PendingChange>,
}

/// An offline change that is decided, and has to be finished before the node serves.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum PendingChange {
    /// The staged stores are complete, and the former ones have to go.
    ClearShards,
    /// The former stores are gone, and the staged ones have to take their place.
    MoveShards,
    /// The node has to meet the other survivors.
    Rebuild,
}

/// Whose a data directory is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct IdentityReport {
    /// The node that owns it.
    pub node: NodeId,
    /// Its own random id.
    pub directory: DirectoryId,
    /// How many shards it has.
    pub shards: u16,
    /// Its cluster, once it has one. Every shard has a store from then on.
    pub cluster: Option<ClusterId>,
    /// Its format.
    pub format: u16,
    /// Whether one of the file's two copies is damaged. The next start mends that.
    pub bad_copy: bool,
}

/// Verifies the identity file of a data directory, if there is one, and that the directory has not been refused as
/// rolled back. Nothing on the disk changes.
pub async fn inspect_identity<I: Io>(io: &I, dir: &Path) -> Result<Option<IdentityReport>, NodeError> {
    let Some((identity, bad_copy)) = Identity::load(io, dir, Formats::CURRENT).await? else { return Ok(None) };
    progress::for_start(io, dir, &identity).await?;
    let Identity { format, node, directory, shards, membership, pending } = identity;
    if matches!(pending, Some(PendingChange::ClearShards | PendingChange::MoveShards)) {
        return Err(NodeError::HalfResharded(dir.to_owned()));
    }
    let cluster = membership.map(|membership| membership.bootstrap.cluster);
    Ok(Some(IdentityReport { node, directory, shards, cluster, format, bad_copy }))
}

impl Identity {
    /// Reads the file, and writes it anew if one copy is damaged. A format outside `formats` is refused first.
    pub async fn read<I: Io>(io: &I, dir: &Path, formats: Formats) -> Result<Option<Self>, NodeError> {
        let Some((identity, bad_copy)) = Self::load(io, dir, formats).await? else { return Ok(None) };
        if bad_copy {
            // The good copy is enough to run on, so a full disk must not keep the node from starting.
            match identity.write(io, dir).await {
                Ok(()) => tracing::warn!("a copy in the identity file was damaged, and has been mended"),
                Err(error) => tracing::warn!("a copy in the identity file is damaged, and stays so: {error}"),
            }
        }
        Ok(Some(identity))
    }

    /// The identity, and whether one of its copies is damaged.
    async fn load<I: Io>(io: &I, dir: &Path, formats: Formats) -> Result<Option<(Self, bool)>, NodeError> {
        let Some(FileContents { format: found, body, bad_copy }) = FILE.read(io, dir).await? else { return Ok(None) };
        if found > formats.newest.into() {
            return Err(NodeError::NewerFormat { path: dir.to_owned(), found, newest: formats.newest });
        }
        if found < formats.oldest.into() {
            return Err(NodeError::OlderFormat { path: dir.to_owned(), found, oldest: formats.oldest });
        }
        match Self::decode(found as u16, &body).filter(Self::is_sound) {
            Some(identity) => Ok(Some((identity, bad_copy))),
            None => Err(NodeError::Incomplete { path: dir.join(FILE.name), fault: "does not parse" }),
        }
    }

    pub async fn write<I: Io>(&self, io: &I, dir: &Path) -> Result<(), NodeError> {
        FILE.write(io, dir, self.format, &self.encode()).await
    }

    fn is_sound(&self) -> bool {
        self.shards > 0
            && self
                .membership
                .as_ref()
                .map_or(self.pending != Some(PendingChange::Rebuild), |membership| membership.bootstrap.check().is_ok())
    }

    fn encode(&self) -> Vec<u8> {
        let mut body = Vec::new();
        encode_control(self, &mut body);
        body
    }

    fn decode(format: u16, body: &[u8]) -> Option<Self> {
        decode_control(body).ok().map(|identity| Self { format, ..identity })
    }
}

#[cfg(test)]
mod tests {
    use corelog_metadata::BootstrapConfig;
    use corelog_protocol::ReplicaId;
    use corelog_protocol::messages::Registration;
    use corelog_runtime::sim::Simulation;
    use corelog_shard::shared::Incarnation;

    use super::*;

    const FORMATS: Formats = Formats { oldest: 1, newest: 1 };

    fn identity() -> Identity {
        let (id, directory, address, peer_address) = (NodeId(1), DirectoryId(2), "a:1".into(), "b:2".into());
        let founder = Registration {
            id,
            directory,
            shards: 3,
            address,
            peer_address,
            kafka_address: None,
            rack: None,
            formats: FORMATS,
        };
        let bootstrap = BootstrapConfig { cluster: ClusterId(9), founders: vec![founder] };
        let membership = ClusterMembership {
            bootstrap,
            metadata_replica: ReplicaId(1),
            incarnation: Incarnation { number: 4, id: 5 },
        };
        Identity {
            format: 1,
            node: id,
            directory,
            shards: 3,
            membership: Some(membership),
            pending: Some(PendingChange::Rebuild),
        }
    }

    #[test]
    fn an_identity_keeps_its_bytes() {
        let sim = Simulation::new(1);
        let host = sim.add_host([10, 0, 0, 1].into());
        sim.block_on(identity().write(&host.io(), Path::new("/"))).unwrap();
        let body = b"\x01\x02\x03\x01\x09\x01\x01\x02\x03\x03a:1\x03b:2\x00\x00\x01\x01\x01\x04\x05\x01\x02";
        let file = host.read_file("/identity").unwrap();
        assert_eq!(&file[..16], b"corelogI\x01\0\0\0\x1a\0\0\0");
        assert_eq!((&file[20..][..body.len()], &file[..4096]), (&body[..], &file[4096..]));
    }

    #[test]
    fn damage_to_one_copy_is_mended_and_damage_to_both_is_reported() {
        let sim = Simulation::new(1);
        let host = sim.add_host([10, 0, 0, 1].into());
        let (io, dir) = (host.io(), Path::new("/data"));
        sim.block_on(async {
            io.create_dir(dir).await.unwrap();
            identity().write(&io, dir).await.unwrap();
            host.flip_bit(dir.join(FILE.name), 22);
            assert!(inspect_identity(&io, dir).await.unwrap().unwrap().bad_copy);
            assert_eq!(Identity::read(&io, dir, FORMATS).await.unwrap(), Some(identity()));
            assert!(!inspect_identity(&io, dir).await.unwrap().unwrap().bad_copy);
            host.flip_bit(dir.join(FILE.name), 22);
            host.flip_bit(dir.join(FILE.name), 4096 + 9);
            assert!(Identity::read(&io, dir, FORMATS).await.unwrap_err().to_string().contains("both its copies"));
        });
    }
}
