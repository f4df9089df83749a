//! Buffers as monoio lends them to the kernel.
//!
//! monoio keeps the buffer of a cancelled operation until the kernel is done with it, so the [`InFlight`] in each
//! tells when the ring may be closed.

#![allow(unsafe_code)]

use bytes::{Buf, BufMut, Bytes, BytesMut};
use monoio::buf::{IoBuf, IoBufMut, IoVecBuf};

use super::scheduler::InFlight;
use crate::AlignedBuf;

/// The most pieces that Linux takes in one vectored write.
const IOV_MAX: usize = 1024;

/// Keeps a length within the ring's 32 bits, and aligned.
const LARGEST_TRANSFER: usize = 1 << 30;

/// Up to `limit` bytes of a buffer's spare capacity. monoio by itself would overwrite the buffer from its start.
pub(super) struct Spare<B> {
    pub buffer: B,
    pub limit: usize,
    pub _in_flight: InFlight,
}

// SAFETY: the range lies within the spare capacity, on the heap, so it stays in place when the wrapper moves.
unsafe impl IoBufMut for Spare<BytesMut> {
    fn write_ptr(&mut self) -> *mut u8 {
        self.buffer.spare_capacity_mut().as_mut_ptr().cast()
    }

    fn bytes_total(&mut self) -> usize {
        self.limit.min(self.buffer.capacity() - self.buffer.len()).min(LARGEST_TRANSFER)
    }

    unsafe fn set_init(&mut self, len: usize) {
        // SAFETY: the caller promises that so many bytes were written at `write_ptr`.
        unsafe { self.buffer.advance_mut(len) };
    }
}

// SAFETY: the range lies within the spare capacity, on the heap, so it stays in place when the wrapper moves.
unsafe impl IoBufMut for Spare<AlignedBuf> {
    fn write_ptr(&mut self) -> *mut u8 {
        self.buffer.spare()
    }

    fn bytes_total(&mut self) -> usize {
        self.limit.min(self.buffer.capacity() - self.buffer.len()).min(LARGEST_TRANSFER)
    }

    unsafe fn set_init(&mut self, len: usize) {
        // SAFETY: the caller promises that so many bytes were written at `write_ptr`.
        unsafe { self.buffer.assume_filled(len) };
    }
}

/// What is left to write of a buffer.
pub(super) struct Unwritten {
    pub buffer: AlignedBuf,
    pub written: usize,
    pub _in_flight: InFlight,
}

// SAFETY: the range is an initialised slice on the heap, so it stays in place when the wrapper moves.
unsafe impl IoBuf for Unwritten {
    fn read_ptr(&self) -> *const u8 {
        self.buffer[self.written..].as_ptr()
    }

    fn bytes_init(&self) -> usize {
        self.buffer[self.written..].len().min(LARGEST_TRANSFER)
    }
}

/// What is left to send of some chunks.
pub(super) struct Unsent {
    chunks: Vec<Bytes>,
    /// The chunks before this one are sent.
    next: usize,
    /// Describes the chunks from `next` on, as many as one write takes.
    vectors: Vec<libc::iovec>,
    _in_flight: InFlight,
}

impl Unsent {
    pub fn new(mut chunks: Vec<Bytes>, vectors: Vec<libc::iovec>, in_flight: InFlight) -> Self {
        chunks.retain(|chunk| !chunk.is_empty());
        let mut unsent = Self { chunks, next: 0, vectors, _in_flight: in_flight };
        unsent.advance(0);
        unsent
    }

    pub fn is_empty(&self) -> bool {
        self.vectors.is_empty()
    }

    pub fn advance(&mut self, mut sent: usize) {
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

// SAFETY: the vectors are on the heap and point into chunks that this value owns. Only `advance` changes either,
// and it cannot be called while monoio holds the value.
unsafe impl IoVecBuf for Unsent {
    fn read_iovec_ptr(&self) -> *const libc::iovec {
        self.vectors.as_ptr()
    }

    fn read_iovec_len(&self) -> usize {
        self.vectors.len()
    }
}
