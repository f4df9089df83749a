//! The progress of a vectored write.

use std::io::{self, ErrorKind};

use bytes::{Buf, Bytes};

/// The most pieces that Linux takes in one vectored write.
const IOV_MAX: usize = 1024;

/// What is left to send of some chunks.
pub(super) struct Unsent {
    chunks: Vec<Bytes>,
    /// The chunks before this one are sent.
    next: usize,
    /// Describes the chunks from `next` on, as many as one write takes.
    vectors: Vec<libc::iovec>,
}

impl Unsent {
    pub fn new(mut chunks: Vec<Bytes>, vectors: Vec<libc::iovec>) -> Self {
        chunks.retain(|chunk| !chunk.is_empty());
        let mut unsent = Self { chunks, next: 0, vectors };
        unsent.skip(0);
        unsent
    }

    pub fn is_empty(&self) -> bool {
        self.vectors.is_empty()
    }

    /// What the next write takes. It points into the chunks, and stays in place until [`Unsent::advance`].
    pub fn vectors(&self) -> &[libc::iovec] {
        &self.vectors
    }

    /// The first bytes that are left.
    #[cfg(feature = "glommio")]
    pub fn front(&self) -> &[u8] {
        &self.chunks[self.next]
    }

    /// Takes in the result of a write.
    pub fn advance(&mut self, written: io::Result<usize>) -> io::Result<()> {
        match written {
            Ok(0) => return Err(ErrorKind::WriteZero.into()),
            Ok(sent) => self.skip(sent),
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }

    fn skip(&mut self, mut sent: usize) {
        while sent > 0 {
            let chunk = &mut self.chunks[self.next];
            let taken = sent.min(chunk.len());
            chunk.advance(taken);
            sent -= taken;
            self.next += usize::from(chunk.is_empty());
        }
        let describe = |chunk: &Bytes| libc::iovec { iov_base: chunk.as_ptr().cast_mut().cast(), iov_len: chunk.len() };
        self.vectors.clear();
        self.vectors.extend(self.chunks[self.next..].iter().take(IOV_MAX).map(describe));
    }

    /// Both vectors, emptied for reuse.
    pub fn into_empty(mut self) -> (Vec<Bytes>, Vec<libc::iovec>) {
        self.chunks.clear();
        self.vectors.clear();
        (self.chunks, self.vectors)
    }
}
