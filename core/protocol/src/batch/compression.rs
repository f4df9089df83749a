//! The codecs of a batch's records.

use std::io::{self, Read, Write};

use bytes::{BufMut, BytesMut};

use super::{BatchError, snappy};
use crate::limits;

/// A zstd frame states its own window, and the decoder allocates it. 2^26 covers the largest batch.
const ZSTD_WINDOW_LOG: u32 = 26;

/// How a batch's records are compressed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Compression {
    /// Not at all.
    #[default]
    None,
    /// With gzip. It is slow; prefer the others unless a consumer knows no other.
    Gzip,
    /// With Snappy.
    Snappy,
    /// In the LZ4 frame format.
    Lz4,
    /// With Zstandard.
    Zstd,
}

impl Compression {
    pub(super) fn code(self) -> u16 {
        match self {
            Self::None => 0,
            Self::Gzip => 1,
            Self::Snappy => 2,
            Self::Lz4 => 3,
            Self::Zstd => 4,
        }
    }

    pub(super) fn from_code(code: u16) -> Result<Self, BatchError> {
        match code {
            0 => Ok(Self::None),
            1 => Ok(Self::Gzip),
            2 => Ok(Self::Snappy),
            3 => Ok(Self::Lz4),
            4 => Ok(Self::Zstd),
            _ => Err(BatchError::Unsupported("an unknown codec")),
        }
    }

    pub(super) fn compress(self, records: &[u8], out: &mut BytesMut) -> io::Result<()> {
        let mut out = out.writer();
        match self {
            Self::None => out.write_all(records),
            Self::Gzip => {
                let mut encoder = flate2::write::GzEncoder::new(out, flate2::Compression::default());
                encoder.write_all(records)?;
                encoder.try_finish()
            }
            Self::Snappy => snappy::write(records, out),
            Self::Lz4 => {
                let mut encoder = lz4_flex::frame::FrameEncoder::new(out);
                encoder.write_all(records)?;
                encoder.finish()?;
                Ok(())
            }
            Self::Zstd => out.write_all(&zstd::bulk::compress(records, zstd::DEFAULT_COMPRESSION_LEVEL)?),
        }
    }

    /// `None` if the records are not compressed.
    pub(super) fn decompress(self, body: &[u8]) -> Result<Option<Vec<u8>>, BatchError> {
        let records = match self {
            Self::None => return Ok(None),
            Self::Gzip => read_gzip(body),
            Self::Snappy => snappy::read(body),
            Self::Lz4 => read_lz4(body),
            Self::Zstd => zstd::Decoder::with_buffer(body).and_then(|mut decoder| {
                decoder.window_log_max(ZSTD_WINDOW_LOG)?;
                read_to_limit(decoder)
            }),
        };
        match records {
            Ok(records) => Ok(Some(records)),
            Err(error) if error.kind() == io::ErrorKind::FileTooLarge => Err(BatchError::ExpandsTooFar),
            Err(_) => Err(BatchError::Malformed("its records do not decompress")),
        }
    }
}

/// Reads exactly one member, since some consumers stop after the first.
fn read_gzip(mut body: &[u8]) -> io::Result<Vec<u8>> {
    let records = read_to_limit(flate2::bufread::GzDecoder::new(&mut body))?;
    if body.is_empty() { Ok(records) } else { Err(io::ErrorKind::InvalidData.into()) }
}

/// Reads exactly one frame. The decoder alone accepts a missing end mark and ignores what follows one, and a stricter
/// consumer could never get past such a batch.
fn read_lz4(body: &[u8]) -> io::Result<Vec<u8>> {
    let mut input = body.chain(&[0][..]);
    let records = read_to_limit(lz4_flex::frame::FrameDecoder::new(&mut input))?;
    let ended_with_the_body = matches!(input.into_inner(), ([], [_unread]));
    if ended_with_the_body { Ok(records) } else { Err(io::ErrorKind::InvalidData.into()) }
}

fn read_to_limit(decoder: impl Read) -> io::Result<Vec<u8>> {
    let mut records = Vec::new();
    decoder.take(limits::DECOMPRESSED_BYTES as u64 + 1).read_to_end(&mut records)?;
    if records.len() > limits::DECOMPRESSED_BYTES { Err(io::ErrorKind::FileTooLarge.into()) } else { Ok(records) }
}
