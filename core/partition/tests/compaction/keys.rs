//! Finding the latest record of a key.

use std::ops::Range;

use corelog_partition::keys::{Indexer, KeyHasher, KeyIndex, find_last};
use corelog_protocol::Offset;
use corelog_protocol::batch::{Compression, Record, Records};

use crate::log::*;

const SPAN_BYTES: usize = 1 << 10;

struct Index {
    hasher: KeyHasher,
    spans: KeyIndex,
    tail: Indexer,
}

impl Index {
    fn new(seed: u64) -> Self {
        let hasher = KeyHasher::new(seed);
        Self { hasher, spans: KeyIndex::default(), tail: Indexer::new(hasher, Offset(0), SPAN_BYTES) }
    }

    fn catch_up(&mut self, log: &Log) {
        while self.tail.offsets().end < log.state.end() {
            step(&mut self.tail, &mut self.spans, log);
        }
    }

    /// The record, unless it is a tombstone, and how many spans were read for it.
    fn get(&self, log: &Log, key: &[u8]) -> (Option<Record>, usize) {
        let hash = self.hasher.hash(key);
        let recent = self.tail.latest(hash).map(|offset| offset..Offset(offset.0 + 1));
        let first = self.spans.candidate(hash, self.tail.offsets().start);
        let older = std::iter::successors(first, |last| self.spans.candidate(hash, last.start));
        let mut reads = 0;
        let search = |offsets: Range<Offset>| {
            reads += 1;
            let sources = Vec::from_iter(log.read(offsets.start).take_while(|it| it.offsets.start < offsets.end));
            find_last(&sources, key, &offsets).unwrap()
        };
        let found = recent.into_iter().chain(older).find_map(search).filter(|it| it.offset >= log.state.start());
        let record =
            found.and_then(|it| Records::new(it.batch?).unwrap().map(Result::unwrap).find(|r| r.offset == it.offset));
        (record, reads)
    }
}

fn step(indexer: &mut Indexer, spans: &mut KeyIndex, log: &Log) {
    let Range { start, end } = indexer.offsets();
    let chunk_ends = Vec::from_iter(log.state.history().iter().flat_map(|it| &it.chunks).map(|chunk| chunk.end));
    let sealed = indexer.feed(&Vec::from_iter(log.read(end).take(3)), &chunk_ends, log.state.end()).unwrap();
    spans.replace(start..indexer.offsets().start, sealed);
}

#[test]
fn an_index_finds_the_latest_record_while_it_is_stale_renewed_in_part_or_short_of_memory() {
    for seed in 0..30 {
        let (mut log, mut index, keys) = (Log::new(seed), Index::new(seed), 40);
        for _ in 0..12 {
            (0..log.rng.u8(..6)).for_each(|_| log.append_any(20, keys));
            log.now += 2_000;
            match log.rng.u8(..8) {
                0..3 => log.compact(),
                3..6 => {
                    let mut refresh = Indexer::new(index.hasher, log.state.start(), SPAN_BYTES);
                    index.catch_up(&log);
                    (0..log.rng.u8(1..4)).for_each(|_| step(&mut refresh, &mut index.spans, &log));
                }
                6 => index.spans.shrink_to(index.spans.memory() / 2),
                _ => {
                    log.trim(Offset(log.state.start().0 + 15).min(log.state.end()));
                    index.spans.clip(log.state.start());
                }
            }
            index.catch_up(&log);
            for key in (0..=keys).map(key) {
                let mut records = log.written[log.state.start().0 as usize..].iter().map(|it| &it.0);
                let latest = records.rfind(|it| it.key.as_ref() == Some(&key)).filter(|it| it.value.is_some());
                assert_eq!(index.get(&log, &key).0.as_ref(), latest, "seed {seed}");
            }
        }
        index.spans.clip(log.state.end());
        assert_eq!(index.spans.memory(), 0, "seed {seed}");
    }
}

#[test]
fn a_lookup_reads_one_span_and_a_key_takes_a_few_bytes() {
    let (mut log, mut index) = (Log::new(1), Index::new(1));
    for batch in 0..20 {
        log.append((0..500).map(|it| (Some(key(500 * batch + it)), Some("v".into()))), Compression::None);
    }
    index.catch_up(&log);
    assert!(index.spans.memory() < 3 * 10_000, "{}", index.spans.memory());
    let reads = |keys: Range<u32>| keys.step_by(50).map(|it| index.get(&log, &key(it)).1).sum::<usize>();
    assert!((200..203).contains(&reads(0..10_000)) && reads(10_000..20_000) < 3);
}

#[test]
fn one_batch_of_very_many_keys_makes_several_spans() {
    let (mut log, mut index) = (Log::new(2), Index::new(2));
    log.append((0..70_000).map(|it| (Some(key(it)), Some("v".into()))), Compression::None);
    index.catch_up(&log);
    assert_eq!(index.tail.offsets(), Offset(65_536)..Offset(70_000));
    assert_eq!([65_535, 65_536].map(|it| index.get(&log, &key(it)).0.unwrap().offset.0), [65_535, 65_536]);
}

#[test]
fn offsets_that_could_not_be_read_may_hold_any_key() {
    let (mut log, mut index) = (Log::new(3), Index::new(3));
    log.write("a=1");
    index.catch_up(&log);
    log.write("a=2");
    index.spans.replace(Offset(0)..Offset(2), index.tail.pass_over(Offset(2)));
    assert_eq!(index.get(&log, b"a").0.unwrap().offset, Offset(1));
}
