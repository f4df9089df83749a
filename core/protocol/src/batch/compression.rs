//! The codecs of a batch's records.

use std::io::{self, ErrorKind, Read};
use std::mem;

use bytes::{Bytes, BytesMut};

use super::{BatchError, snappy};
use crate::limits;

/// The first guess at how far records expand.
const EXPECTED_RATIO: usize = 4;
/// A buffer is zeroed this much at a time, so that it is still in the processor's cache when the decoder fills it.
const READ_BYTES: usize = 128 << 10;
/// A zstd frame states its own window, and the decoder allocates it. 2^26 covers the largest batch.
const ZSTD_WINDOW_LOG: u32 = 26;
const ZSTD_SMALLEST_WINDOW_LOG: u32 = 10;
/// The library tells its errors apart only by their texts.
const ZSTD_WINDOW_TOO_LARGE: &str = "too much memory";

/// How a batch's records are compressed. The numbers are Kafka's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Compression {
    /// Not at all.
    #[default]
    None = 0,
    /// With gzip. It is slow; prefer the others unless a consumer knows no other.
    Gzip = 1,
    /// With Snappy.
    Snappy = 2,
    /// In the LZ4 frame format.
    Lz4 = 3,
    /// With Zstandard.
    Zstd = 4,
}

impl Compression {
    /// Every codec.
    pub const ALL: [Self; 5] = [Self::None, Self::Gzip, Self::Snappy, Self::Lz4, Self::Zstd];

    /// Its name in Kafka's settings and on the command line.
    pub fn name(self) -> &'static str {
        ["none", "gzip", "snappy", "lz4", "zstd"][self as usize]
    }

    pub(super) fn from_code(code: u16) -> Result<Self, BatchError> {
        Self::ALL.into_iter().find(|codec| *codec as u16 == code).ok_or(BatchError::Unsupported("an unknown codec"))
    }

    /// The records, in a buffer from `allocate` if they were compressed.
    pub(super) fn decompress(self, body: Bytes, allocate: impl Fn(usize) -> BytesMut) -> Result<Bytes, BatchError> {
        if self == Self::None {
            return Ok(body);
        }
        self.stream(&body, limits::DECOMPRESSED_BYTES, |decoder| {
            let (mut records, mut filled) = (allocate(body.len() * EXPECTED_RATIO), 0);
            loop {
                if filled == records.capacity() {
                    let full = mem::replace(&mut records, allocate(2 * filled.max(1)));
                    records.extend_from_slice(&full);
                }
                if filled == records.len() {
                    records.resize(records.capacity().min(filled + READ_BYTES), 0);
                }
                match decoder.read(&mut records[filled..])? {
                    0 => return Ok(records.split_to(filled).freeze()),
                    read => filled += read,
                }
            }
        })
    }

    /// Has `consume` read the records to their end, while the codec keeps at most `memory` bytes of them. Gzip and LZ4
    /// never keep more than 32 KiB and 8 MiB. `consume` may be called again, to start over.
    pub(super) fn stream<T>(
        self,
        body: &[u8],
        memory: usize,
        mut consume: impl FnMut(&mut dyn Read) -> io::Result<T>,
    ) -> Result<T, BatchError> {
        let outcome = match self {
            Self::None => consume(&mut &*body),
            Self::Gzip => read_gzip(body, consume),
            Self::Snappy => snappy::Decoder::new(body, memory).and_then(|decoder| consume(&mut Limited::new(decoder))),
            Self::Lz4 => read_lz4(body, consume),
            Self::Zstd => read_zstd(body, memory, consume),
        };
        outcome.map_err(|error| match error.kind() {
            ErrorKind::FileTooLarge => BatchError::ExpandsTooFar,
            ErrorKind::OutOfMemory => BatchError::NeedsMemory(memory),
            _ => BatchError::Malformed("its records do not decompress"),
        })
    }
}

/// Reads exactly one member, since some consumers stop after the first.
fn read_gzip<T>(mut body: &[u8], consume: impl FnOnce(&mut dyn Read) -> io::Result<T>) -> io::Result<T> {
    let outcome = consume(&mut Limited::new(flate2::bufread::GzDecoder::new(&mut body)))?;
    if body.is_empty() { Ok(outcome) } else { Err(ErrorKind::InvalidData.into()) }
}

/// Reads exactly one frame. The decoder alone accepts a missing end mark and ignores what follows one, and a stricter
/// consumer could never get past such a batch.
fn read_lz4<T>(body: &[u8], consume: impl FnOnce(&mut dyn Read) -> io::Result<T>) -> io::Result<T> {
    let mut input = body.chain(&[0][..]);
    let outcome = consume(&mut Limited::new(lz4_flex::frame::FrameDecoder::new(&mut input)))?;
    let ended_with_the_body = matches!(input.into_inner(), ([], [_unread]));
    if ended_with_the_body { Ok(outcome) } else { Err(ErrorKind::InvalidData.into()) }
}

/// The decoder touches only as much of its window as it has filled. So a window beyond `memory` does no harm as long as
/// the records fit.
fn read_zstd<T>(body: &[u8], memory: usize, mut consume: impl FnMut(&mut dyn Read) -> io::Result<T>) -> io::Result<T> {
    let decoder = |window_log| {
        let mut decoder = zstd::Decoder::with_buffer(body)?;
        decoder.window_log_max(window_log).map(|()| Limited::new(decoder))
    };
    let fitting = memory.max(1).ilog2().clamp(ZSTD_SMALLEST_WINDOW_LOG, ZSTD_WINDOW_LOG);
    match consume(&mut decoder(fitting)?) {
        Err(error) if fitting < ZSTD_WINDOW_LOG && error.to_string().contains(ZSTD_WINDOW_TOO_LARGE) => {
            consume(&mut Limited { left: memory, excess: ErrorKind::OutOfMemory, ..decoder(ZSTD_WINDOW_LOG)? })
        }
        outcome => outcome,
    }
}

/// A decoder that fails once its output passes a limit, and stays at its first end of input.
struct Limited<R> {
    decoder: R,
    left: usize,
    excess: ErrorKind,
    ended: bool,
}

impl<R> Limited<R> {
    fn new(decoder: R) -> Self {
        Self { decoder, left: limits::DECOMPRESSED_BYTES, excess: ErrorKind::FileTooLarge, ended: false }
    }
}

impl<R: Read> Read for Limited<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.ended || buffer.is_empty() {
            return Ok(0);
        }
        let count = self.decoder.read(buffer)?;
        self.left = self.left.checked_sub(count).ok_or(self.excess)?;
        self.ended = count == 0;
        Ok(count)
    }
}
