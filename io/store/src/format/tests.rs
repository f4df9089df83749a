//! The golden bytes of version 1, and decoders fed with bytes that pass their checksum but make no sense.

use bytes::Bytes;
use corelog_runtime::{AlignedBuf, SECTOR};

use super::block::{BlockBuilder, BlockHeader, BlockLocation, Record};
use super::checkpoint::{BlockEnd, Checkpoint, LiveFile};
use super::file::{FileHeader, Kind, Name};
use super::page::Pages;
use super::{checkpoint, checksum, extent, lost, page, sign};
use crate::index_entry::IndexEntry;
use crate::log_meta::LogMeta;
use crate::range_map::RangeMap;
use crate::{Base, Entry, LogId, Records, Snapshot};

const HEADER: &str = "434f52454c4f4700010000000103000000887766554433221102000000060000000000000001";
const HEADER_SUM: &str = "b5999841";
const BLOCK_HEADER: &str = "88776655443322110020000000000000060000000000000005000000000000000020000000000000\
    e100000000000000effa3d23ad04d82c";
const DIRECTORY: &str = "0700000000000000090000000000000001070000000000000009000000000000000204000000766f\
    74650700000000000000090000000000000003040000000000000001000000080000000000000004\
    000000736e6170070000000000000009000000000000000405000000000000000700000000000000\
    0900000000000000050500000000000000060000000000000028000000000000002b000000000000\
    0064000000000000005a000000000000001921000000000000440000000000000003000000020000\
    0060fd8a4b0001000002000000000000000000000000000000";
const EXTENT: &str = "020000000164000000000000002800000000000000030000005a0000000000000068690000000002\
    65000000000000000000000000000000000000000000000000000000";
const NODE: &str = "07000000000000000900000000000000010000000500000000000000060000000000000028000000\
    000000002b0000000000000064000000000000005a00000000000000192100000000000044000000\
    00000000030000000200000060fd8a4b0001000002000000000000000000000000000000";
const NODE_SUM: &str = "b3795162";
const CHECKPOINT: &str = "06000000000000000300000000400000000000000100000001030000008877665544332211004000\
    00000000004400000000000000010700000000000000090000000000000004000000766f74650400\
    00000000000001000000060000000000000001000000050000000000000002000000010000000500\
    000000000000060000000000000028000000000000002b0000000000000064000000000000005a00\
    00000000000000200000000000004400000000000000040000000200000001000000010100000200\
    00000000000003000000030000000100000006000000000000000600000000000000050000000000\
    0000060000000000000028000000000000002b0000000000000064000000000000005a0000000000\
    000019210000000000004400000000000000030000000200000060fd8a4b00010000020000000000\
    0000000000000000000001080000000000000004000000736e617000";

const SALT: u64 = 0x1122_3344_5566_7788;
const LOG: LogId = LogId { group: 7, replica: 9 };
const NAME: Name = Name { number: 3, kind: Kind::Log };
const LOCATION: BlockLocation = BlockLocation { salt: SALT, position: 8192, sequence: 6, durable: 5 };
const BASE: Base = Base { index: 4, term: 1 };
const VOTE: Bytes = Bytes::from_static(b"vote");
const SNAPSHOT: Snapshot = Snapshot { index: 8, data: Bytes::from_static(b"snap") };

fn unhex(hex: &str) -> Vec<u8> {
    (0..hex.len()).step_by(2).map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap()).collect()
}

/// `len` bytes: `front`, zeros, `back`.
fn padded(front: &[&str], back: &[&str], len: usize) -> Vec<u8> {
    let (front, back) = (unhex(&front.concat()), unhex(&back.concat()));
    [&front[..], &vec![0; len - front.len() - back.len()], &back].concat()
}

fn entries() -> Vec<Entry> {
    let records = Some(Records { first_offset: 40, count: 3, max_time: 90 });
    vec![
        Entry { index: 5, term: 2, kind: 1, logged_at: 100, records, payload: Bytes::from_static(b"hi") },
        Entry { index: 6, term: 2, kind: 2, logged_at: 101, records: None, payload: Bytes::new() },
    ]
}

fn records() -> [Record; 4] {
    [Record::Remove, Record::State(VOTE), Record::Install(BASE, SNAPSHOT), Record::Truncate(5)]
}

fn block() -> (AlignedBuf, IndexEntry) {
    let (entries, mut builder, mut out, mut placed) = (entries(), BlockBuilder::default(), AlignedBuf::new(), None);
    records().into_iter().for_each(|record| builder.record(LOG, record));
    builder.entries(LOG, &entries, Record::Extent);
    builder.encode(NAME.number, LOCATION, &mut out, |_, record| placed = record.row().copied());
    (out, placed.unwrap())
}

fn index() -> (AlignedBuf, IndexEntry) {
    let mut pages = Pages::new(4, SALT);
    let parent = pages.put_node(LOG, &[block().1]);
    pages.close_page();
    (pages.take().1, parent)
}

#[test]
fn a_file_header_has_its_golden_bytes() {
    let header = FileHeader { name: NAME, salt: SALT, previous: 2, cut: Some(5), recycled: true, has_manifest: false };
    let golden = padded(&[HEADER], &[HEADER_SUM], SECTOR);
    assert_eq!(*header.encode(), golden.repeat(2));
    assert_eq!(FileHeader::decode(&golden), Ok(header));
    assert_eq!(Name::parse("0000000003.log"), Some(NAME));
}

#[test]
fn a_manifest_has_its_golden_bytes() {
    use super::manifest::{Contents, Listed};
    let contents = Contents { mark: 7, checkpoint: 2, files: [(3, Listed { salt: 9, len: 1 << 16 })].into() };
    let mut golden = b"MANIFEST\x07\0\0\0\0\0\0\0\x02\0\0\0\x01\0\0\0".to_vec();
    golden.extend(b"\x03\0\0\0\x09\0\0\0\0\0\0\0\0\0\x01\0\0\0\0\0");
    golden.resize(508, 0);
    golden.extend(crc_fast::crc32_iscsi(&golden).to_le_bytes());
    golden.resize(SECTOR, 0);
    assert_eq!(*contents.encode(), golden);
    assert_eq!(Contents::decode(&golden), Some(contents));
}

#[test]
fn a_block_has_its_golden_bytes() {
    let (block, row) = block();
    assert_eq!(*block, padded(&[BLOCK_HEADER, DIRECTORY, EXTENT], &[DIRECTORY, BLOCK_HEADER], 2 * SECTOR));
    let header = BlockHeader::find(&block[SECTOR..], SALT, 12_288).unwrap();
    let expected = records().into_iter().chain([Record::Extent(row)]).map(|record| (LOG, record)).collect();
    assert_eq!(header.directory(&block), Some(expected));
    assert_eq!(extent::decode(&unhex(EXTENT).into(), SALT, LOG, &row), Some(entries()));
}

#[test]
fn an_index_page_has_its_golden_bytes() {
    let (pages, parent) = index();
    assert_eq!(*pages, padded(&[NODE], &[NODE_SUM], SECTOR).repeat(2));
    let contents = page::contents(&pages[SECTOR..], SALT, 8192).unwrap();
    assert_eq!(page::decode_node(contents, LOG, &parent), Some(vec![block().1]));
}

#[test]
fn a_checkpoint_has_its_golden_bytes() {
    let end = BlockEnd { sequence: 6, file: 3, position: 16_384 };
    let files = vec![LiveFile { name: NAME, salt: SALT, len: 16_384, unerased: 68 }];
    let (terms, rows) = (vec![(5, 2)], vec![index().1]);
    let mut patches = RangeMap::default();
    patches.put(6, 6, block().1);
    let log = LogMeta { state: VOTE, base: BASE, last_index: 6, terms, rows, patches, snapshot: Some(SNAPSHOT) };
    let mut stream = Vec::new();
    checkpoint::encode_start(&mut stream, end, &files);
    let snapshot = checkpoint::encode_log(&mut stream, LOG, &log);
    stream.extend([snapshot, &checkpoint::LAST].concat());
    assert_eq!(stream, unhex(CHECKPOINT));
    assert_eq!(Checkpoint::decode(&stream), Some((Checkpoint { end, files, logs: vec![(LOG, log)] }, stream.len())));
}

#[test]
fn a_patch_differs_from_an_extent_by_its_tag() {
    let (entries, mut builder, mut block) = (entries(), BlockBuilder::default(), AlignedBuf::new());
    builder.entries(LOG, &entries, Record::Patch);
    builder.encode(NAME.number, LOCATION, &mut block, |_, _| {});
    assert_eq!(block[56..81], unhex("07000000000000000900000000000000060500000000000000"));
    let records = BlockHeader::find(&block[..SECTOR], SALT, 8192).unwrap().directory(&block).unwrap();
    assert!(matches!(records[..], [(LOG, Record::Patch(IndexEntry { first_index: 5, last_index: 6, .. }))]));
}

#[test]
fn a_placeholder_has_its_golden_bytes() {
    let (records, golden) = (entries()[0].records, unhex("012800000000000000030000005a00000000000000"));
    assert_eq!((lost::encode(records), lost::encode(None)), (golden.clone().into(), Bytes::new()));
    assert_eq!(Records::of_placeholder(&golden), records);
    assert!((0..golden.len()).all(|len| Records::of_placeholder(&golden[..len]).is_none()));
}

#[test]
fn bytes_from_another_file_place_or_log_do_not_pass() {
    let ((block, row), (pages, _)) = (block(), index());
    assert_eq!(BlockHeader::find(&block[..SECTOR], SALT + 1, 8192), None);
    assert_eq!(BlockHeader::find(&block[..SECTOR], SALT, 16_384), None);
    assert_eq!(page::contents(&pages[..SECTOR], SALT + 1, 8192), None);
    assert_eq!(page::contents(&pages[..SECTOR], SALT, 16_384), None);
    assert_eq!(extent::decode(&unhex(EXTENT).into(), SALT + 1, LOG, &row), None);
    assert_eq!(extent::decode(&unhex(EXTENT).into(), SALT, LogId { replica: 10, ..LOG }, &row), None);
}

#[test]
fn the_two_copies_of_a_directory_never_share_a_sector() {
    for (state_len, sectors) in [(0, 2), (4019, 2), (4020, 4), (8115, 4), (8116, 6)] {
        let mut builder = BlockBuilder::default();
        builder.record(LOG, Record::State(vec![1; state_len].into()));
        assert_eq!(builder.len(), sectors * SECTOR);
    }
}

/// Decodes many mutations of `golden`. Some must be refused, and none may panic.
fn mutate(golden: &[&str], decodes: impl Fn(Vec<u8>) -> bool) {
    let (golden, mut random) = (unhex(&golden.concat()), fastrand::Rng::with_seed(1));
    let mut mutant = || {
        let mut bytes = golden.clone();
        let (start, byte) = (random.usize(..bytes.len()), random.u8(..));
        let byte = random.choice([0, 0xFF, byte]).unwrap();
        bytes.iter_mut().skip(start).take(random.usize(1..10)).for_each(|old| *old = byte);
        bytes
    };
    assert!((0..5000).filter(|_| !decodes(mutant())).count() > 100);
}

#[test]
fn nonsense_with_a_valid_checksum_never_panics() {
    let (row, parent) = (block().1, index().1);
    mutate(&[CHECKPOINT], |stream| Checkpoint::decode(&stream).is_some());
    mutate(&[NODE], |page| page::decode_node(&page, LOG, &parent).is_some());
    mutate(&[EXTENT], |bytes| {
        let row = IndexEntry { checksum: checksum(&[SALT, 7, 9, 5], &bytes), ..row };
        extent::decode(&bytes.into(), SALT, LOG, &row).is_some()
    });
    mutate(&[BLOCK_HEADER, DIRECTORY], |mut block| {
        let sum = checksum(&[SALT], &block[56..]);
        block[48..52].copy_from_slice(&sum.to_le_bytes());
        sign(&[], &mut block[..56]);
        BlockHeader::find(&block, SALT, 8192).and_then(|header| header.directory(&block)).is_some()
    });
}
