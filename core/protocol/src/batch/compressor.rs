//! Compressing one batch after another.

use std::io::{self, ErrorKind, Write};

use flate2::{FlushCompress, Status};
use lz4_flex::frame::{BlockSize, FrameEncoder, FrameInfo};

use super::{Compression, snappy};

/// On JSON, zlib's default of 6 takes twice as long for a tenth less output.
const GZIP_LEVEL: u32 = 2;
const GZIP_WINDOW_BITS: u8 = 15;
/// A larger output buffer is not kept, so one large batch does not cost memory for ever.
const KEPT_OUTPUT: usize = 2 << 20;

/// One codec, with the tables that it needs. Making those takes longer than compressing a small batch, so keep it.
pub struct Compressor {
    codec: Compression,
    gzip: Option<flate2::Compress>,
    zstd: Option<zstd::bulk::Compressor<'static>>,
    output: Vec<u8>,
}

impl Compressor {
    /// It allocates nothing before its first batch.
    pub fn new(codec: Compression) -> Self {
        Self { codec, gzip: None, zstd: None, output: Vec::new() }
    }

    pub(super) fn codec(&self) -> Compression {
        self.codec
    }

    /// Shows `take` the compressed records, unless they would be no smaller.
    pub(super) fn compress<T>(&mut self, records: &[u8], take: impl FnOnce(&[u8]) -> T) -> Option<T> {
        if self.codec == Compression::None {
            return None;
        }
        self.output.reserve(records.len());
        let is_smaller = self.write(records).is_ok() && self.output.len() < records.len();
        let taken = is_smaller.then(|| take(&self.output));
        self.output.clear();
        self.output.shrink_to(KEPT_OUTPUT);
        taken
    }

    /// It may fail if the output passes the buffer's capacity.
    fn write(&mut self, records: &[u8]) -> io::Result<()> {
        match self.codec {
            Compression::None => self.output.write_all(records),
            Compression::Gzip => {
                let new = || flate2::Compress::new_gzip(flate2::Compression::new(GZIP_LEVEL), GZIP_WINDOW_BITS);
                let gzip = self.gzip.get_or_insert_with(new);
                gzip.reset();
                match gzip.compress_vec(records, &mut self.output, FlushCompress::Finish)? {
                    Status::StreamEnd => Ok(()),
                    Status::Ok | Status::BufError => Err(ErrorKind::WriteZero.into()),
                }
            }
            Compression::Snappy => snappy::write(records, &mut self.output),
            Compression::Lz4 => {
                // As Kafka's clients have it. Every reader allocates a whole block, whatever the batch holds.
                let frame = FrameInfo::new().block_size(BlockSize::Max64KB);
                let mut encoder = FrameEncoder::with_frame_info(frame, &mut self.output);
                encoder.write_all(records)?;
                Ok(encoder.try_finish()?)
            }
            Compression::Zstd => {
                let zstd = match &mut self.zstd {
                    Some(zstd) => zstd,
                    unmade => unmade.insert(zstd::bulk::Compressor::new(zstd::DEFAULT_COMPRESSION_LEVEL)?),
                };
                zstd.compress_to_buffer(records, &mut self.output).map(drop)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Timestamp;
    use crate::batch::{BatchBuilder, Records, seal};

    #[test]
    fn a_batch_that_does_not_shrink_leaves_nothing_behind_for_the_next() {
        let noise: Vec<u8> = (0..64u64)
            .flat_map(|n| ring::digest::digest(&ring::digest::SHA256, &n.to_le_bytes()).as_ref().to_vec())
            .collect();
        for codec in Compression::ALL {
            let mut compressor = Compressor::new(codec);
            for (value, used) in [(&noise[..], Compression::None), (&[7; 300_000], codec), (&[8; 500], codec)] {
                let mut builder = BatchBuilder::with_capacity(0);
                builder.push(Timestamp(0), None, Some(value), &[]);
                let mut batch = builder.finish_with(&mut compressor, bytes::BytesMut::with_capacity);
                seal(&mut batch, None);

                let mut records = Records::new(batch.freeze()).unwrap();
                assert_eq!(records.header().compression, used);
                assert_eq!(records.next().unwrap().unwrap().value.unwrap(), value);
            }
        }
    }
}
