//! One bit for each record: whether it is superseded. Records are numbered by batch, since their offsets may be sparse.

use corelog_protocol::Offset;
use corelog_protocol::batch::BatchHeader;

/// Records have numbers of 32 bits, with room for one more batch.
const MOST_RECORDS: u32 = 1 << 31;

#[derive(Default)]
pub(super) struct Marks {
    bits: Vec<u64>,
    records: u32,
    /// A batch's offset and the number of its first record. Dense batches that follow it need no run of their own.
    runs: Vec<(Offset, u32)>,
    /// The end of the last batch.
    end: Offset,
}

impl Marks {
    /// The most memory that so many records in so many batches take. The bits grow by an eighth, and the runs double.
    pub fn cost(records: u32, batches: u32) -> usize {
        records as usize / 7 + 2 * batches as usize * size_of::<(Offset, u32)>()
    }

    pub fn is_full(&self, memory: usize) -> bool {
        self.records >= MOST_RECORDS || Self::cost(self.records, self.runs.len() as u32) > memory
    }

    /// The number of the batch's first record. Batches come in order, and may come again.
    pub fn enter(&mut self, batch: &BatchHeader) -> u32 {
        self.find(batch).unwrap_or_else(|| {
            let first = self.records;
            if self.implied(batch.base_offset) != Some(first) {
                self.runs.push((batch.base_offset, first));
            }
            (self.records, self.end) = (first + batch.records, batch.end_offset());
            let words = self.records.div_ceil(64) as usize;
            if words > self.bits.capacity() {
                self.bits.reserve_exact(words + words / 8 - self.bits.len());
            }
            self.bits.resize(words, 0);
            first
        })
    }

    /// The same for a batch that has been entered.
    pub fn find(&self, batch: &BatchHeader) -> Option<u32> {
        self.implied(batch.base_offset).filter(|_| batch.base_offset < self.end)
    }

    pub fn set(&mut self, record: u32) {
        self.bits[record as usize / 64] |= 1 << (record % 64);
    }

    pub fn is_set(&self, record: u32) -> bool {
        self.bits[record as usize / 64] & 1 << (record % 64) != 0
    }

    fn implied(&self, offset: Offset) -> Option<u32> {
        let (start, first) = self.runs[..self.runs.partition_point(|(start, _)| *start <= offset)].last()?;
        first.checked_add((offset.0 - start.0).try_into().ok()?)
    }
}
