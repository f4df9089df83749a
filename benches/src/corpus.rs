//! The bytes that values are cut from. They are the same in every run, so that one run can check another's records.

use std::io::Write;
use std::sync::LazyLock;

use corelog_protocol::limits::BATCH_BYTES;

/// A slice starts anywhere in this many bytes. That is more than any codec looks back.
const STARTS: usize = 8 << 20;
pub(crate) const GOLDEN: u64 = 0x9e37_79b9_7f4a_7c15;
const BYTES: usize = STARTS + BATCH_BYTES;

static RANDOM: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut noise = Vec::with_capacity(BYTES);
    (0..BYTES as u64 / 8).for_each(|word| noise.extend_from_slice(&mix(word).to_le_bytes()));
    noise
});

static JSON: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let (mut text, mut number) = (Vec::with_capacity(BYTES + 1024), 0);
    while text.len() < BYTES {
        write_event(number, &mut text);
        number += 1;
    }
    text
});

/// What values consist of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Corpus {
    /// Random bytes, which do not compress
    Random,
    /// Pieces of a shop's events in JSON, which compress to about a fifth
    Json,
}

impl Corpus {
    /// Makes the bytes now, so that no measurement pays for it.
    pub(crate) fn prepare(self) {
        self.slice(0, 0);
    }

    /// At most a batch's worth of bytes. Those of JSON are ASCII, without line ends.
    pub(crate) fn slice(self, start: u64, length: usize) -> &'static [u8] {
        let bytes = match self {
            Self::Random => &RANDOM,
            Self::Json => &JSON,
        };
        &bytes[start as usize % STARTS..][..length]
    }
}

/// A step of SplitMix64.
pub(crate) fn mix(value: u64) -> u64 {
    let value = value.wrapping_add(1).wrapping_mul(GOLDEN);
    let value = (value ^ (value >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let value = (value ^ (value >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    value ^ (value >> 31)
}

/// Fixed names, a few common words, rising times and random ids, as in real events.
fn write_event(number: u64, text: &mut Vec<u8>) {
    let mut state = mix(number);
    let mut below = |limit: u64| {
        state = mix(state);
        state % limit
    };
    let mut pick = |words: &[&'static str]| words[below(words.len() as u64) as usize];
    let kind = pick(&["page_viewed", "cart_updated", "order_placed", "order_paid", "order_shipped", "refund_issued"]);
    let country = pick(&["US", "DE", "GB", "FR", "JP", "BR", "IN", "CA"]);
    let device = pick(&["android", "ios", "desktop", "tablet"]);
    let category = pick(&["books", "garden", "kitchen", "music", "shoes", "tools", "toys"]);
    let (id, time) = (below(u64::MAX), 1_767_225_600_000 + number * 7 + below(7));
    let (user, session, sku) = (below(1_000_000), below(1 << 32), below(50_000));
    let (quantity, cents) = (1 + below(4), below(20_000));
    write!(
        text,
        "{{\"id\":\"{id:016x}\",\"time\":{time},\"type\":\"{kind}\",\"user\":{{\"id\":{user},\"country\":\"{country}\",\
         \"device\":\"{device}\",\"session\":\"{session:08x}\"}},\"item\":{{\"url\":\"/{category}/{sku}\",\
         \"quantity\":{quantity},\"price_cents\":{cents}}}}}"
    )
    .expect("a vector takes any write");
}

#[cfg(test)]
mod tests {
    use corelog_protocol::Timestamp;
    use corelog_protocol::batch::{BatchBuilder, Compression};

    use super::*;

    fn compressed_bytes(corpus: Corpus) -> usize {
        let mut batch = BatchBuilder::with_capacity(0);
        corpus.slice(7, 250_000).chunks(1000).for_each(|value| batch.push(Timestamp(0), None, Some(value), &[]));
        batch.finish(Compression::Zstd).len()
    }

    #[test]
    fn random_values_do_not_compress_and_json_shrinks_to_about_a_fifth() {
        assert!(compressed_bytes(Corpus::Random) > 250_000);
        assert!((45_000..65_000).contains(&compressed_bytes(Corpus::Json)));
    }
}
