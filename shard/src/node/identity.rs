//! The file that says whose a data directory is.
//!
//! It holds two equal copies, each padded to whole sectors: the magic, then as little-endian `u32`s the format, the
//! length of the body and the CRC-32C of all else in the copy, then the body in postcard. It is replaced by renaming.

use std::io::ErrorKind;
use std::path::Path;

use corelog_metadata::Charter;
use corelog_protocol::frame::{decode_control, encode_control};
use corelog_protocol::{ClusterId, DirectoryId, NodeId, ReplicaId};
use corelog_runtime::{AlignedBuf, File, Io};
use serde::{Deserialize, Serialize};

use crate::NodeError;

const NAME: &str = "identity";
const MAGIC: &[u8; 8] = b"corelogI";
const FORMAT: u32 = 1;
const MAX_BYTES: usize = 4 << 20;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Identity {
    pub node: NodeId,
    pub directory: DirectoryId,
    pub shards: u16,
    /// Written only after every shard has created its store. So from then on, a missing store has been lost.
    pub seat: Option<ClusterSeat>,
}

/// A directory's place in its cluster.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct ClusterSeat {
    pub charter: Charter,
    pub metadata_replica: ReplicaId,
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
    /// Whether one of the file's two copies is damaged. The next start mends that.
    pub bad_copy: bool,
}

/// Verifies the identity file of a data directory, if there is one. Nothing on the disk changes.
pub async fn inspect_identity<I: Io>(io: &I, dir: &Path) -> Result<Option<IdentityReport>, NodeError> {
    Ok(Identity::load(io, dir).await?.map(|(Identity { node, directory, shards, seat }, bad_copy)| IdentityReport {
        node,
        directory,
        shards,
        cluster: seat.map(|seat| seat.charter.cluster),
        bad_copy,
    }))
}

impl Identity {
    /// Reads the file, and writes it anew if one copy is damaged.
    pub async fn read<I: Io>(io: &I, dir: &Path) -> Result<Option<Self>, NodeError> {
        let Some((identity, bad_copy)) = Self::load(io, dir).await? else { return Ok(None) };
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
    async fn load<I: Io>(io: &I, dir: &Path) -> Result<Option<(Self, bool)>, NodeError> {
        let path = dir.join(NAME);
        let file = match io.open_read_only(&path).await {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            file => file.map_err(NodeError::directory("open", &path))?,
        };
        let bytes = file.read_at(0, MAX_BYTES).await.map_err(NodeError::directory("read", &path))?;
        let (first, second) = bytes.split_at(bytes.len() / 2);
        let (first, second) = (checked_body(first), checked_body(second));
        match first.or(second) {
            Some((FORMAT, body)) => match decode_control::<Self>(body) {
                Ok(identity) if identity.is_sound() => Ok(Some((identity, first != second))),
                _ => Err(NodeError::Incomplete { path, fault: "does not parse" }),
            },
            Some((found, _)) => Err(NodeError::NewerFormat { path, found }),
            None => Err(NodeError::Incomplete { path, fault: "is damaged in both its copies" }),
        }
    }

    pub async fn write<I: Io>(&self, io: &I, dir: &Path) -> Result<(), NodeError> {
        let (draft, path) = (dir.join(format!("{NAME}.new")), dir.join(NAME));
        let mut bytes = AlignedBuf::new();
        for _ in 0..2 {
            bytes.extend_from_slice(&self.encode());
            bytes.pad_to_sector();
        }
        let written = async {
            io.create(&draft).await?.write_at(0, bytes).await.0?;
            io.rename(&draft, &path).await?;
            io.sync_dir(dir).await
        };
        written.await.map_err(NodeError::directory("write", &path))
    }

    fn is_sound(&self) -> bool {
        self.shards > 0 && self.seat.as_ref().is_none_or(|seat| seat.charter.check().is_ok())
    }

    fn encode(&self) -> Vec<u8> {
        let mut body = Vec::new();
        encode_control(self, &mut body);
        let head = [&MAGIC[..], &FORMAT.to_le_bytes(), &(body.len() as u32).to_le_bytes()].concat();
        [&head[..], &checksum(&head, &body).to_le_bytes(), &body].concat()
    }
}

fn checksum(head: &[u8], body: &[u8]) -> u32 {
    crc_fast::crc32_iscsi(&[head, body].concat())
}

/// The format and the body of one copy, if it is intact.
fn checked_body(copy: &[u8]) -> Option<(u32, &[u8])> {
    let (head, rest) = copy.split_first_chunk::<16>()?;
    let (stated, rest) = rest.split_first_chunk()?;
    let (&[_, _, format, length], _) = head.as_chunks() else { return None };
    let body = rest.get(..u32::from_le_bytes(length) as usize)?;
    let intact = head.starts_with(MAGIC) && u32::from_le_bytes(*stated) == checksum(head, body);
    intact.then_some((u32::from_le_bytes(format), body))
}

#[cfg(test)]
mod tests {
    use corelog_protocol::messages::{Formats, Registration};
    use corelog_runtime::sim::Simulation;

    use super::*;

    fn identity() -> Identity {
        let (id, directory, address, peer_address) = (NodeId(1), DirectoryId(2), "a:1".into(), "b:2".into());
        let founders = vec![Registration {
            id,
            directory,
            shards: 3,
            address,
            peer_address,
            rack: None,
            formats: Formats::CURRENT,
        }];
        let seat = ClusterSeat { charter: Charter { cluster: ClusterId(9), founders }, metadata_replica: ReplicaId(1) };
        Identity { node: id, directory, shards: 3, seat: Some(seat) }
    }

    #[test]
    fn an_identity_keeps_its_bytes() {
        let body = b"\x01\x02\x03\x01\x09\x01\x01\x02\x03\x03a:1\x03b:2\x00\x01\x01\x01";
        let encoded = identity().encode();
        assert_eq!(&encoded[..16], b"corelogI\x01\0\0\0\x15\0\0\0");
        assert_eq!(checked_body(&encoded), Some((1, &body[..])));
    }

    #[test]
    fn damage_to_one_copy_is_mended_and_damage_to_both_is_reported() {
        let sim = Simulation::new(1);
        let host = sim.add_host([10, 0, 0, 1].into());
        let (io, dir) = (host.io(), Path::new("/data"));
        sim.block_on(async {
            io.create_dir(dir).await.unwrap();
            identity().write(&io, dir).await.unwrap();
            host.flip_bit(dir.join(NAME), 22);
            assert!(inspect_identity(&io, dir).await.unwrap().unwrap().bad_copy);
            assert_eq!(Identity::read(&io, dir).await.unwrap(), Some(identity()));
            assert!(!inspect_identity(&io, dir).await.unwrap().unwrap().bad_copy);
            host.flip_bit(dir.join(NAME), 22);
            host.flip_bit(dir.join(NAME), 4096 + 9);
            assert!(Identity::read(&io, dir).await.unwrap_err().to_string().contains("both its copies"));
        });
    }
}
