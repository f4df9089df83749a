//! Buffers as monoio lends them to the kernel.
//!
//! monoio keeps the buffer of a cancelled operation until the kernel is done with it, so the [`InFlight`] in each
//! tells when the ring may be closed.

#![allow(unsafe_code)]

use bytes::{BufMut, BytesMut};
use monoio::buf::{IoBuf, IoBufMut, IoVecBuf};

use crate::AlignedBuf;
use crate::native::library::LARGEST_TRANSFER;
use crate::native::scheduler::InFlight;
use crate::native::unsent::Unsent;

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

/// Chunks on their way to a socket.
pub(super) struct Sending {
    pub unsent: Unsent,
    pub _in_flight: InFlight,
}

// SAFETY: the vectors are on the heap and point into chunks that this value owns. Only `advance` changes either,
// and it cannot be called while monoio holds the value.
unsafe impl IoVecBuf for Sending {
    fn read_iovec_ptr(&self) -> *const libc::iovec {
        self.unsent.vectors().as_ptr()
    }

    fn read_iovec_len(&self) -> usize {
        self.unsent.vectors().len()
    }
}
