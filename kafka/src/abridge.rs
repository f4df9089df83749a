//! Reading a produce that passes the limit of a frame, so that its client gets an answer and not a closed connection.
//!
//! The request is walked as it arrives, and shortened in place. A batch that is too large, or that no longer fits, is
//! thrown away, and a stub tells the handler so.

use bytes::BytesMut;
use corelog_protocol::batch::BATCH_HEADER_BYTES;
use corelog_protocol::limits::{BATCH_BYTES, FRAME_BYTES};
use kafka_protocol::messages::ApiKey;

use crate::frames::PREFIX;
use crate::produce::{FIRST_WITH_BATCHES, FIRST_WITH_TOPIC_IDS};
use crate::validation::cut_short;
use crate::{ConnectionError, Frames, Socket};

/// Bytes are thrown away in pieces of this size, so a client that trickles them is still seen to stall.
const PIECE: usize = 64 << 10;
/// Batches are kept up to here. The rest of a frame is for the other fields, and for the stubs.
const KEPT_BYTES: usize = FRAME_BYTES - (1 << 20);
/// A stub is this and the batch's length. It is too short for a batch.
const STUB: [u8; 8] = *b"\xffomitted";
const STUB_BYTES: usize = STUB.len() + 4;

/// The length of the batch that this stands for, if it is a stub.
pub(crate) fn omitted(batch: &[u8]) -> Option<usize> {
    Some(u32::from_be_bytes(batch.strip_prefix(&STUB)?.try_into().ok()?) as usize)
}

/// Reads the frame of `length` that `frames` has begun. `None` at the end of the stream.
pub(crate) async fn read(
    frames: &mut Frames,
    socket: &impl Socket,
    length: usize,
) -> Result<Option<BytesMut>, ConnectionError> {
    let mut abridger = Abridger { frames, socket, kept: PREFIX, at: PREFIX, left: length, flexible: false };
    match abridger.request().await {
        Ok(()) => {
            abridger.close_gap();
            Ok(Some(abridger.frames.cut(abridger.kept - PREFIX)))
        }
        Err(Stop::Ended) => Ok(None),
        Err(Stop::TooLarge) => Err(ConnectionError::TooLarge { length, limit: FRAME_BYTES }),
        Err(Stop::CutShort) => Err(cut_short()),
    }
}

enum Stop {
    Ended,
    TooLarge,
    CutShort,
}

/// The buffer holds what is kept, then a gap, and from `at` on what has not been walked.
struct Abridger<'a, S> {
    frames: &'a mut Frames,
    socket: &'a S,
    kept: usize,
    at: usize,
    /// The frame's bytes that have not been walked, whether or not they have arrived.
    left: usize,
    flexible: bool,
}

impl<S: Socket> Abridger<'_, S> {
    async fn request(&mut self) -> Result<(), Stop> {
        let (key, version) = (self.number(2).await?, self.number(2).await? as i16);
        if key != ApiKey::Produce as i64 || version > ApiKey::Produce.valid_versions().max {
            return Err(Stop::TooLarge);
        }
        // The correlation id and the client id, which is never compact.
        self.keep(4).await?;
        self.text().await?;
        self.flexible = ApiKey::Produce.request_header_version(version) >= 2;
        self.tagged_fields().await?;
        if version >= FIRST_WITH_BATCHES {
            self.text().await?;
        }
        // The acks and the timeout.
        self.keep(6).await?;
        for _ in 0..self.length(4).await? {
            if version >= FIRST_WITH_TOPIC_IDS {
                self.keep(16).await?
            } else {
                self.text().await?
            }
            for _ in 0..self.length(4).await? {
                self.keep(4).await?;
                self.batch().await?;
                self.tagged_fields().await?;
            }
            self.tagged_fields().await?;
        }
        self.keep(self.left).await
    }

    async fn batch(&mut self) -> Result<(), Stop> {
        let before = self.kept;
        let length = self.length(4).await?;
        if length < BATCH_HEADER_BYTES || (length <= BATCH_BYTES && self.kept + length <= KEPT_BYTES) {
            return self.keep(length).await;
        }
        // The stub takes the place of the length and of the batch's first bytes.
        self.keep(STUB_BYTES).await?;
        let stated = if self.flexible { &[STUB_BYTES as u8 + 1][..] } else { &(STUB_BYTES as u32).to_be_bytes() };
        let stub = [stated, &STUB, &(length as u32).to_be_bytes()].concat();
        self.kept = before + stub.len();
        self.frames.buffer[before..self.kept].copy_from_slice(&stub);
        let mut rest = length - STUB_BYTES;
        while rest > 0 {
            let piece = rest.min(PIECE);
            self.pass(piece).await?;
            rest -= piece;
        }
        Ok(())
    }

    async fn tagged_fields(&mut self) -> Result<(), Stop> {
        for _ in 0..if self.flexible { self.varint().await? } else { 0 } {
            let (_tag, size) = (self.varint().await?, self.varint().await?);
            self.keep(size).await?;
        }
        Ok(())
    }

    async fn text(&mut self) -> Result<(), Stop> {
        let length = self.length(2).await?;
        self.keep(length).await
    }

    /// A length or a count, which has this many bytes unless it is compact. A null has none.
    async fn length(&mut self, bytes: usize) -> Result<usize, Stop> {
        Ok(if self.flexible {
            self.varint().await?.saturating_sub(1)
        } else {
            self.number(bytes).await?.max(0) as usize
        })
    }

    async fn varint(&mut self) -> Result<usize, Stop> {
        let mut value = 0;
        for shift in [0, 7, 14, 21, 28] {
            let byte = self.number(1).await?;
            value |= (byte as usize & 0x7f) << shift;
            if byte >= 0 {
                return Ok(value);
            }
        }
        Err(Stop::CutShort)
    }

    /// Keeps a signed number of this many bytes.
    async fn number(&mut self, bytes: usize) -> Result<i64, Stop> {
        self.keep(bytes).await?;
        let digits = &self.frames.buffer[self.kept - bytes..self.kept];
        Ok(digits[1..].iter().fold((digits[0] as i8).into(), |value: i64, digit| value << 8 | i64::from(*digit)))
    }

    async fn keep(&mut self, count: usize) -> Result<(), Stop> {
        if self.kept + count > FRAME_BYTES {
            return Err(Stop::TooLarge);
        }
        self.pass(count).await?;
        self.frames.buffer.copy_within(self.at - count..self.at, self.kept);
        self.kept += count;
        Ok(())
    }

    /// Waits for the next bytes, and walks past them.
    async fn pass(&mut self, count: usize) -> Result<(), Stop> {
        if count > self.left {
            return Err(Stop::CutShort);
        }
        while self.frames.buffer.len() < self.at + count {
            self.close_gap();
            let missing = self.left - (self.frames.buffer.len() - self.at);
            if !self.frames.read_more(self.socket, FRAME_BYTES + PIECE, missing.min(count.max(PIECE))).await {
                return Err(Stop::Ended);
            }
        }
        (self.at, self.left) = (self.at + count, self.left - count);
        Ok(())
    }

    fn close_gap(&mut self) {
        let (buffer, gap) = (&mut self.frames.buffer, self.at - self.kept);
        if gap > 0 {
            buffer.copy_within(self.at.., self.kept);
            buffer.truncate(buffer.len() - gap);
            self.at = self.kept;
        }
    }
}
