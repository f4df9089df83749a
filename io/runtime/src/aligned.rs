//! The buffer that direct I/O needs.

#![allow(unsafe_code)]

use std::mem::MaybeUninit;
use std::ops::{Deref, DerefMut};
use std::{fmt, io, ptr, slice};

use bytes::Bytes;

/// The unit of file I/O: every position, length and buffer address is a multiple of it.
pub const SECTOR: usize = 4096;

/// Refuses what O_DIRECT may refuse, so that a mistake shows on every back end and file system.
pub(crate) fn check_alignment(position: u64, len: usize) -> io::Result<()> {
    let end = position.checked_add(len as u64).and_then(|end| i64::try_from(end).ok());
    if position.is_multiple_of(SECTOR as u64) && len.is_multiple_of(SECTOR) && end.is_some() {
        return Ok(());
    }
    let message = format!("cannot transfer {len} bytes at {position}: use multiples of {SECTOR} that end below 2^63");
    Err(io::Error::new(io::ErrorKind::InvalidInput, message))
}

#[repr(C, align(4096))]
struct Sector([u8; SECTOR]);

/// A growable byte buffer that starts on a [`SECTOR`] boundary. Spare capacity is never zeroed.
#[derive(Default)]
pub struct AlignedBuf {
    sectors: Box<[MaybeUninit<Sector>]>,
    /// This many bytes at the start of `sectors` are initialised.
    len: usize,
}

impl AlignedBuf {
    /// An empty buffer, which allocates nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// An empty buffer with room for at least `capacity` bytes.
    pub fn with_capacity(capacity: usize) -> Self {
        Self { sectors: Box::new_uninit_slice(capacity.div_ceil(SECTOR)), len: 0 }
    }

    /// A buffer of `len` zeros.
    pub fn zeroed(len: usize) -> Self {
        let mut buffer = Self::with_capacity(len);
        buffer.resize(len);
        buffer
    }

    /// The bytes that the buffer can hold without growing, a multiple of [`SECTOR`].
    pub fn capacity(&self) -> usize {
        self.sectors.len() * SECTOR
    }

    /// Empties the buffer and keeps its memory.
    pub fn clear(&mut self) {
        self.len = 0;
    }

    /// Makes room for `additional` more bytes.
    pub fn reserve(&mut self, additional: usize) {
        let needed = self.len.checked_add(additional).expect("a buffer's length fits in usize");
        if needed > self.capacity() {
            let mut grown = Self::with_capacity(needed.max(self.capacity() * 2));
            grown.extend_from_slice(self);
            *self = grown;
        }
    }

    /// Appends `bytes`.
    pub fn extend_from_slice(&mut self, bytes: &[u8]) {
        self.reserve(bytes.len());
        // SAFETY: the room was just reserved, and `bytes` cannot overlap a buffer that is borrowed mutably.
        unsafe { ptr::copy_nonoverlapping(bytes.as_ptr(), self.spare(), bytes.len()) };
        self.len += bytes.len();
    }

    /// Shortens the buffer to `len` bytes, or lengthens it with zeros.
    pub fn resize(&mut self, len: usize) {
        let added = len.saturating_sub(self.len);
        self.reserve(added);
        // SAFETY: the room was just reserved.
        unsafe { ptr::write_bytes(self.spare(), 0, added) };
        self.len = len;
    }

    /// Appends zeros up to the next multiple of [`SECTOR`].
    pub fn pad_to_sector(&mut self) {
        self.resize(self.len.next_multiple_of(SECTOR));
    }

    /// Freezes the buffer without copying it. Its whole capacity lives as long as any slice of the result.
    pub fn into_bytes(self) -> Bytes {
        Bytes::from_owner(self)
    }

    /// Where the spare capacity starts.
    pub(crate) fn spare(&mut self) -> *mut u8 {
        self.sectors.as_mut_ptr().cast::<u8>().wrapping_add(self.len)
    }

    /// Takes in `len` bytes of the spare capacity.
    ///
    /// # Safety
    ///
    /// They must have been written.
    pub(crate) unsafe fn assume_filled(&mut self, len: usize) {
        assert!(len <= self.capacity() - self.len, "more was written than the buffer holds");
        self.len += len;
    }
}

impl From<&[u8]> for AlignedBuf {
    fn from(bytes: &[u8]) -> Self {
        let mut buffer = Self::new();
        buffer.extend_from_slice(bytes);
        buffer
    }
}

impl Deref for AlignedBuf {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the first `len` bytes are allocated and initialised.
        unsafe { slice::from_raw_parts(self.sectors.as_ptr().cast(), self.len) }
    }
}

impl DerefMut for AlignedBuf {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: the first `len` bytes are allocated and initialised, and the borrow is exclusive.
        unsafe { slice::from_raw_parts_mut(self.sectors.as_mut_ptr().cast(), self.len) }
    }
}

impl AsRef<[u8]> for AlignedBuf {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl fmt::Debug for AlignedBuf {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AlignedBuf").field("len", &self.len).field("capacity", &self.capacity()).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn growing_keeps_the_contents_and_the_alignment() {
        let mut buffer = AlignedBuf::new();
        let mut expected = Vec::new();
        for byte in 0..40 {
            buffer.extend_from_slice(&[byte; 1000]);
            expected.extend_from_slice(&[byte; 1000]);
            assert_eq!(buffer.as_ptr().addr() % SECTOR, 0);
        }
        assert_eq!(*buffer, *expected);
    }

    #[test]
    fn padding_hides_what_the_buffer_held_before() {
        let mut buffer = AlignedBuf::from(&[7; SECTOR][..]);
        buffer.clear();
        buffer.extend_from_slice(&[1]);
        buffer.pad_to_sector();
        buffer.pad_to_sector();
        assert_eq!(buffer[1..], [0; SECTOR - 1]);
    }

    #[test]
    fn freezing_does_not_copy() {
        let buffer = AlignedBuf::zeroed(10);
        let start = buffer.as_ptr();
        let bytes = buffer.into_bytes();
        assert_eq!((bytes.as_ptr(), bytes.len()), (start, 10));
    }
}
