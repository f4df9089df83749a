//! Cutting a byte stream into lines, as they arrive and in bounded memory.

use std::io::{self, Read};

use bytes::{Bytes, BytesMut};
use bytesize::ByteSize;

const READ_BYTES: usize = 256 << 10;

#[derive(Debug, thiserror::Error)]
pub enum LineError {
    #[error("cannot read standard input: {0}")]
    Read(#[from] io::Error),
    #[error("it is longer than the limit of {0}; split it into shorter lines")]
    TooLong(ByteSize),
}

/// The lines of a source, less their `\n` or `\r\n`.
pub struct Lines<R> {
    source: R,
    limit: usize,
    block: Box<[u8]>,
    buffer: BytesMut,
    /// This much of `buffer` is known to hold no newline.
    searched: usize,
    ended: bool,
}

impl<R: Read> Lines<R> {
    pub fn new(source: R, limit: usize) -> Self {
        Self { source, limit, block: vec![0; READ_BYTES].into(), buffer: BytesMut::new(), searched: 0, ended: false }
    }

    /// The next line that has been read whole. It never blocks.
    pub fn take(&mut self) -> Result<Option<Bytes>, LineError> {
        let newline = memchr::memchr(b'\n', &self.buffer[self.searched..]).map(|at| self.searched + at);
        let end = newline.unwrap_or(self.buffer.len());
        let length = end - usize::from(self.buffer[..end].ends_with(b"\r"));
        if length > self.limit {
            return Err(LineError::TooLong(ByteSize(self.limit as u64)));
        }
        if newline.is_some() {
            self.searched = 0;
            let mut line = self.buffer.split_to(end + 1);
            line.truncate(length);
            return Ok(Some(line.freeze()));
        }
        let last = (self.ended && end > 0).then(|| self.buffer.split().freeze());
        self.searched = self.buffer.len();
        Ok(last)
    }

    /// Waits for more input. Returns `false` once there can be no further line.
    pub fn fill(&mut self) -> Result<bool, LineError> {
        if self.ended {
            return Ok(false);
        }
        match self.source.read(&mut self.block) {
            Ok(0) => self.ended = true,
            Ok(read) => self.buffer.extend_from_slice(&self.block[..read]),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error.into()),
        }
        Ok(true)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn all(source: impl Read, limit: usize) -> Result<Vec<Bytes>, LineError> {
        let (mut lines, mut found) = (Lines::new(source, limit), Vec::new());
        while lines.fill()? {
            while let Some(line) = lines.take()? {
                found.push(line);
            }
        }
        Ok(found)
    }

    #[test]
    fn only_the_line_ending_is_taken_off() {
        let lines = all(&b"a\r\n\n \xff\rb \n\r\r\nlast\r"[..], 100).unwrap();
        assert_eq!(lines, [&b"a"[..], b"", b" \xff\rb ", b"\r", b"last\r"]);
    }

    #[test]
    fn a_line_ending_may_span_two_reads() {
        assert_eq!(all(b"abc\r".chain(&b"\nd\n"[..]), 3).unwrap(), ["abc", "d"]);
    }

    #[test]
    fn empty_input_has_no_line() {
        assert!(all(io::empty(), 100).unwrap().is_empty());
    }

    #[test]
    fn a_line_without_end_is_refused_at_the_limit() {
        let error = all(io::repeat(b'x'), 1 << 20).unwrap_err();
        assert!(error.to_string().contains("1.0 MiB"), "{error}");
    }
}
