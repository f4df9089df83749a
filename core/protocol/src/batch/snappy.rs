//! Snappy as Kafka clients send it: one raw block, or blocks in the stream format of the snappy-java library.

use std::io::{self, ErrorKind, Read, Write};

use crate::limits;

const MAGIC: &[u8] = b"\x82SNAPPY\0";
/// The stream's version, and the oldest that reads it.
const VERSIONS: [u8; 8] = [0, 0, 0, 1, 0, 0, 0, 1];
const BLOCK_BYTES: usize = 32 << 10;
/// At best, three bytes of a block stand for 64.
const MAX_EXPANSION: usize = 22;

/// Writes the stream format, which every client reads.
pub(super) fn write(records: &[u8], mut out: impl Write) -> io::Result<()> {
    out.write_all(MAGIC)?;
    out.write_all(&VERSIONS)?;
    let mut encoder = snap::raw::Encoder::new();
    let mut block = vec![0; snap::raw::max_compress_len(records.len().min(BLOCK_BYTES))];
    for chunk in records.chunks(BLOCK_BYTES) {
        let length = encoder.compress(chunk, &mut block)?;
        out.write_all(&(length as u32).to_be_bytes())?;
        out.write_all(&block[..length])?;
    }
    Ok(())
}

/// Reads either form, a block at a time. A block beyond the limit fails with [`ErrorKind::FileTooLarge`], and one
/// beyond `memory` with [`ErrorKind::OutOfMemory`], before either takes any.
pub(super) struct Decoder<'a> {
    /// The stream's blocks after `block`.
    rest: &'a [u8],
    block: io::Cursor<Vec<u8>>,
    memory: usize,
}

impl<'a> Decoder<'a> {
    pub fn new(body: &'a [u8], memory: usize) -> io::Result<Self> {
        let mut decoder = Self { rest: &[], block: io::Cursor::default(), memory };
        match body.strip_prefix(MAGIC) {
            Some(stream) => decoder.rest = stream.get(VERSIONS.len()..).ok_or(ErrorKind::UnexpectedEof)?,
            None => decoder.load(body)?,
        }
        Ok(decoder)
    }

    fn load(&mut self, block: &[u8]) -> io::Result<()> {
        let length = snap::raw::decompress_len(block)?;
        if length > block.len() * MAX_EXPANSION {
            return Err(ErrorKind::InvalidData.into());
        }
        if length > limits::DECOMPRESSED_BYTES {
            return Err(ErrorKind::FileTooLarge.into());
        }
        if length > self.memory {
            return Err(ErrorKind::OutOfMemory.into());
        }
        self.block.set_position(0);
        let records = self.block.get_mut();
        records.reserve_exact(length.saturating_sub(records.len()));
        records.resize(length, 0);
        snap::raw::Decoder::new().decompress(block, records)?;
        Ok(())
    }
}

impl Read for Decoder<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.block.position() == self.block.get_ref().len() as u64 && !self.rest.is_empty() {
            let (length, after) = self.rest.split_first_chunk().ok_or(ErrorKind::UnexpectedEof)?;
            let length = u32::from_be_bytes(*length) as usize;
            let (block, rest) = after.split_at_checked(length).ok_or(ErrorKind::UnexpectedEof)?;
            self.rest = rest;
            self.load(block)?;
        }
        self.block.read(buffer)
    }
}
