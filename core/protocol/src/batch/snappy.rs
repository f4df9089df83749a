//! Snappy as Kafka clients send it: one raw block, or blocks in the stream format of the snappy-java library.

use std::io::{self, ErrorKind, Write};

use crate::limits;

const MAGIC: &[u8] = b"\x82SNAPPY\0";
/// The stream's version, and the oldest that reads it.
const VERSIONS: [u8; 8] = [0, 0, 0, 1, 0, 0, 0, 1];
const BLOCK_BYTES: usize = 32 << 10;
/// At best, three bytes of a block stand for 64.
const MOST_EXPANSION: usize = 22;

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

/// Reads either form. Fails with [`ErrorKind::FileTooLarge`] before it takes memory past the limit.
pub(super) fn read(body: &[u8]) -> io::Result<Vec<u8>> {
    let mut records = Vec::new();
    let Some(mut rest) = body.strip_prefix(MAGIC) else {
        return read_block(body, &mut records).map(|()| records);
    };
    rest.split_off(..VERSIONS.len()).ok_or(ErrorKind::UnexpectedEof)?;
    while !rest.is_empty() {
        let (length, after) = rest.split_first_chunk().ok_or(ErrorKind::UnexpectedEof)?;
        rest = after;
        let block = rest.split_off(..u32::from_be_bytes(*length) as usize).ok_or(ErrorKind::UnexpectedEof)?;
        read_block(block, &mut records)?;
    }
    Ok(records)
}

fn read_block(block: &[u8], records: &mut Vec<u8>) -> io::Result<()> {
    let (start, length) = (records.len(), snap::raw::decompress_len(block)?);
    if length > block.len() * MOST_EXPANSION {
        return Err(ErrorKind::InvalidData.into());
    }
    if start + length > limits::DECOMPRESSED_BYTES {
        return Err(ErrorKind::FileTooLarge.into());
    }
    records.resize(start + length, 0);
    snap::raw::Decoder::new().decompress(block, &mut records[start..])?;
    Ok(())
}
