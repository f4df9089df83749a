//! Changes to files: honest damage, and forgeries that keep a checksum right.
//!
//! A CRC is linear. So whatever its seed and wherever it is stored, a change is cancelled by a change to any four later
//! bytes that it covers, or to itself if it follows them. A forgery therefore needs no knowledge of the format.

use std::path::{Path, PathBuf};

use corelog_runtime::SECTOR;
use corelog_runtime::sim::Host;

pub(super) const CHANGE_BYTES: usize = 12;

/// The places on a disk that are near a byte other than zero. The rest is padding.
pub(super) struct Targets(Vec<(PathBuf, usize)>);

impl Targets {
    pub fn of(host: &Host) -> Self {
        let mut places = Vec::new();
        for path in host.files() {
            let bytes = host.read_file(&path).expect("the file is listed");
            let is_used = |at: &usize| bytes[at.saturating_sub(8)..=*at].iter().any(|byte| *byte != 0);
            places.extend((0..bytes.len()).filter(is_used).map(|at| (path.clone(), at)));
        }
        assert!(places.len() <= 1 << 16, "a change cannot name every place");
        Self(places)
    }

    fn pick(&self, number: u16) -> (&Path, usize) {
        let (path, position) = &self.0[(usize::from(number) * self.0.len()) >> 16];
        (path, *position)
    }
}

#[derive(Clone, Copy)]
enum Kind {
    Flip,
    /// Also at the same place of the next sector, where headers and pages keep their second copy.
    FlipTwice,
    ZeroSector,
    /// A write that has landed in the wrong place.
    CopySector,
    /// Cancelled this many bytes after the change.
    ForgeNearby(u8),
    /// Cancelled at the end of the sector.
    ForgeSector,
}

pub(super) struct Change {
    kind: Kind,
    place: u16,
    mask: [u8; 8],
}

impl Change {
    pub fn decode(&[kind, low, high, gap, mask @ ..]: &[u8; CHANGE_BYTES]) -> Self {
        use Kind::*;
        let kind = [Flip, FlipTwice, ZeroSector, CopySector, ForgeNearby(gap), ForgeSector][usize::from(kind % 6)];
        Self { kind, place: u16::from_le_bytes([low, high]), mask }
    }

    pub fn is_forgery(&self) -> bool {
        matches!(self.kind, Kind::ForgeNearby(_) | Kind::ForgeSector)
    }

    pub fn apply(&self, host: &Host, targets: &Targets) {
        let (path, position) = targets.pick(self.place);
        let sector = position - position % SECTOR;
        let mask = &self.mask[..self.mask.iter().rposition(|byte| *byte != 0).map_or(0, |last| last + 1)];
        match self.kind {
            Kind::Flip => flip(host, path, position, mask),
            Kind::FlipTwice => [position, position + SECTOR].into_iter().for_each(|at| flip(host, path, at, mask)),
            Kind::ZeroSector => flip(host, path, sector, &read(host, path, sector, SECTOR)),
            Kind::CopySector => {
                let (source, at) = targets.pick(u16::from_le_bytes([self.mask[0], self.mask[1]]));
                let bytes = read(host, source, at - at % SECTOR, SECTOR);
                host.overwrite_file(path, sector as u64, &bytes).expect("the file exists");
            }
            Kind::ForgeNearby(gap) => flip(host, path, position, &cancelled(mask, mask.len() + usize::from(gap))),
            Kind::ForgeSector => {
                flip(host, path, position, &cancelled(mask, (sector + SECTOR - 4).saturating_sub(position)));
            }
        }
    }
}

/// `mask`, cut or padded to `len`, then the four bytes that undo its effect on a CRC-32C.
fn cancelled(mask: &[u8], len: usize) -> Vec<u8> {
    let mut bytes = mask.to_vec();
    bytes.resize(len, 0);
    let effect = crc_fast::crc32_iscsi(&bytes) ^ crc_fast::crc32_iscsi(&vec![0; len]);
    bytes.extend(effect.to_le_bytes());
    bytes
}

/// As much of the range as the file holds.
fn read(host: &Host, path: &Path, position: usize, len: usize) -> Vec<u8> {
    let room = (host.file_size(path).expect("the file exists") as usize).saturating_sub(position);
    if room == 0 { Vec::new() } else { host.read_file_at(path, position as u64, len.min(room)).expect("it fits") }
}

fn flip(host: &Host, path: &Path, position: usize, mask: &[u8]) {
    let flipped: Vec<_> = read(host, path, position, mask.len()).iter().zip(mask).map(|(a, b)| a ^ b).collect();
    if !flipped.is_empty() {
        host.overwrite_file(path, position as u64, &flipped).expect("the file exists");
    }
}

#[test]
fn a_forgery_keeps_the_checksum_of_what_surrounds_it() {
    let original = b"any bytes at all, under any seed, of any length";
    let mut forged = original.to_vec();
    forged[5..].iter_mut().zip(cancelled(&[1, 0x80], 20)).for_each(|(byte, mask)| *byte ^= mask);
    assert_ne!(forged, original);
    assert_eq!(crc_fast::crc32_iscsi(&forged), crc_fast::crc32_iscsi(original));
}
