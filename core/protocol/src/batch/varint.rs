//! The zigzag integers of Kafka's records.

use bytes::BytesMut;

fn zigzag(value: i64) -> u64 {
    ((value << 1) ^ (value >> 63)) as u64
}

pub(super) fn size(value: i64) -> usize {
    ((zigzag(value) | 1).ilog2() / 7 + 1) as usize
}

pub(super) fn put(out: &mut BytesMut, value: i64) {
    encode(value, |byte| out.extend_from_slice(&[byte]));
}

#[inline]
fn encode(value: i64, mut put: impl FnMut(u8)) {
    let mut rest = zigzag(value);
    while rest >= 0x80 {
        put(rest as u8 | 0x80);
        rest >>= 7;
    }
    put(rest as u8);
}

/// Up to six integers, gathered so that they are appended at once.
pub(super) struct Run {
    bytes: [u8; 64],
    len: usize,
}

impl Default for Run {
    fn default() -> Self {
        Self { bytes: [0; 64], len: 0 }
    }
}

impl Run {
    #[inline]
    pub fn push(&mut self, value: i64) {
        encode(value, |byte| {
            self.bytes[self.len] = byte;
            self.len += 1;
        });
    }

    #[inline]
    pub fn drain_into(&mut self, out: &mut BytesMut) {
        out.extend_from_slice(&self.bytes[..std::mem::take(&mut self.len)]);
    }
}

#[inline]
pub(super) fn take(input: &mut &[u8]) -> Option<i64> {
    let mut bits = 0;
    for shift in (0..64).step_by(7) {
        let byte = *input.split_off_first()?;
        bits |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some((bits >> 1) as i64 ^ -((bits & 1) as i64));
        }
    }
    None
}
