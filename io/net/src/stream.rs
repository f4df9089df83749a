//! A connection, plain or under TLS.

use std::cell::{Cell, OnceCell, RefCell};
use std::io::{BufRead, ErrorKind, IoSlice, Write};
use std::net::IpAddr;
use std::{io, mem};

use bytes::{Buf, Bytes, BytesMut};
use corelog_runtime::{Io, Stream};
use rustls::Connection;

use crate::permits::DescriptorPermit;

/// The most plaintext in one TLS record.
const RECORD_BYTES: usize = 16 << 10;
/// The most that a cipher adds to a record.
const RECORD_OVERHEAD: usize = 32;
/// The most that is encrypted or decrypted for one system call, so that a large frame does not hold up the loop.
const SLICE_BYTES: usize = 1 << 20;
/// Enough for the rest of a record that has begun to arrive.
const RECORD_READ: usize = RECORD_BYTES + RECORD_OVERHEAD;

/// One task may read while another writes.
pub struct MaybeTlsStream<I: Io> {
    stream: I::Stream,
    session: OnceCell<Box<RefCell<TlsSession>>>,
    /// Held from the accepting of a socket until it is admitted.
    permit: Cell<Option<DescriptorPermit>>,
}

/// A stream on its way to another shard.
pub struct DetachedStream<I: Io> {
    socket: I::Detached,
    session: OnceCell<Box<RefCell<TlsSession>>>,
    permit: Cell<Option<DescriptorPermit>>,
}

/// Uses the buffered API of rustls, since the unbuffered one lacks the key exporter that peer authentication needs.
struct TlsSession {
    tls: Connection,
    /// What has arrived and is not yet decrypted.
    received: BytesMut,
}

impl<I: Io> MaybeTlsStream<I> {
    /// A stream that counts against no port.
    pub fn plain(stream: I::Stream) -> Self {
        Self { stream, session: OnceCell::new(), permit: Cell::new(None) }
    }

    /// A stream that holds `permit` until it is admitted.
    pub fn accepted(stream: I::Stream, permit: DescriptorPermit) -> Self {
        Self { permit: Cell::new(Some(permit)), ..Self::plain(stream) }
    }

    /// Releases the port's descriptor permit. The socket is now one of a shard's connections, or a link.
    pub fn admit(&self) {
        self.permit.take();
    }

    /// Goes on under TLS, whose handshake is complete. `received` has arrived beyond it.
    pub(super) fn start_tls(&self, mut tls: Connection, received: BytesMut) {
        // Each write is bounded here.
        tls.set_buffer_limit(None);
        let first = self.session.set(Box::new(RefCell::new(TlsSession { tls, received })));
        assert!(first.is_ok(), "a stream has one TLS handshake");
    }

    /// How many buffers of the size that it was given a read holds while it waits.
    pub fn read_buffers(&self) -> usize {
        1 + usize::from(self.session.get().is_some())
    }

    /// Looks at the TLS session, if there is one.
    pub fn with_tls<T>(&self, look: impl FnOnce(&Connection) -> T) -> Option<T> {
        self.session.get().map(|session| look(&session.borrow().tls))
    }

    /// Tells the other side that nothing has been cut off the end, as HTTP clients expect of TLS.
    pub async fn send_close_notify(&self) {
        if let Some(session) = self.session.get() {
            session.borrow_mut().tls.send_close_notify();
            let notice = pending_records(&mut session.borrow_mut().tls);
            let _ = self.stream.write_all(vec![notice]).await;
        }
    }

    /// No read or write may be in flight.
    pub fn detach(self, io: &I) -> io::Result<DetachedStream<I>> {
        Ok(DetachedStream { socket: io.detach(self.stream)?, session: self.session, permit: self.permit })
    }

    async fn read_encrypted(
        &self,
        session: &RefCell<TlsSession>,
        out: &mut BytesMut,
        room: usize,
    ) -> io::Result<usize> {
        let mut wanted = room.min(SLICE_BYTES);
        wanted += wanted.div_ceil(RECORD_BYTES) * RECORD_OVERHEAD;
        loop {
            if let Some(count) = session.borrow_mut().decrypt(out, room)? {
                return Ok(count);
            }
            let mut received = mem::take(&mut session.borrow_mut().received);
            // An idle connection must not keep the buffer of a large frame.
            if !received.try_reclaim(wanted) || received.capacity() > 2 * wanted {
                received = BytesMut::with_capacity(wanted);
            }
            let (read, received) = self.stream.read(received, wanted).await;
            session.borrow_mut().received = received;
            match read? {
                0 => return Ok(0),
                // The record may be longer than the caller's buffer, and should not take many small reads.
                count if count == wanted => wanted = wanted.max(RECORD_READ),
                _ => {}
            }
        }
    }

    async fn write_encrypted(&self, session: &RefCell<TlsSession>, chunks: &mut [Bytes]) -> io::Result<()> {
        let (mut first, mut sealed) = (0, Vec::new());
        while first < chunks.len() {
            let (records, done) = session.borrow_mut().encrypt(&mut chunks[first..])?;
            first += done;
            sealed.push(records);
            let sent;
            (sent, sealed) = self.stream.write_all(sealed).await;
            sent?;
        }
        Ok(())
    }
}

impl<I: Io> DetachedStream<I> {
    /// Registers the socket with the runtime of the calling shard.
    pub fn attach(self, io: &I) -> io::Result<MaybeTlsStream<I>> {
        Ok(MaybeTlsStream { stream: io.attach(self.socket)?, session: self.session, permit: self.permit })
    }
}

impl<I: Io> Stream for MaybeTlsStream<I> {
    async fn read(&self, mut buffer: BytesMut, limit: usize) -> (io::Result<usize>, BytesMut) {
        let Some(session) = self.session.get() else { return self.stream.read(buffer, limit).await };
        match limit.min(buffer.capacity() - buffer.len()) {
            0 => (Ok(0), buffer),
            room => (self.read_encrypted(session, &mut buffer, room).await, buffer),
        }
    }

    async fn write_all(&self, mut chunks: Vec<Bytes>) -> (io::Result<()>, Vec<Bytes>) {
        let Some(session) = self.session.get() else { return self.stream.write_all(chunks).await };
        let sent = self.write_encrypted(session, &mut chunks).await;
        chunks.clear();
        (sent, chunks)
    }

    fn shutdown(&self) {
        self.stream.shutdown();
    }

    fn peer_ip(&self) -> Option<IpAddr> {
        self.stream.peer_ip()
    }
}

impl TlsSession {
    /// Appends at most `room` bytes to `out`, and returns their count: 0 at the end, `None` if more must arrive.
    fn decrypt(&mut self, out: &mut BytesMut, room: usize) -> io::Result<Option<usize>> {
        let mut count = 0;
        while count < room {
            let mut reader = self.tls.reader();
            match reader.fill_buf() {
                Ok([]) => break,
                Ok(plain) => {
                    let taken = plain.len().min(room - count);
                    out.extend_from_slice(&plain[..taken]);
                    reader.consume(taken);
                    count += taken;
                }
                Err(error) if error.kind() != ErrorKind::WouldBlock => return Err(error),
                Err(_) if self.received.is_empty() => return Ok((count > 0).then_some(count)),
                Err(_) => {
                    let fed = self.tls.read_tls(&mut &self.received[..])?;
                    self.received.advance(fed);
                    self.tls.process_new_packets().map_err(|error| io::Error::new(ErrorKind::InvalidData, error))?;
                }
            }
        }
        Ok(Some(count))
    }

    /// The records of the first [`SLICE_BYTES`] of `chunks`, and how many chunks that has used up.
    ///
    /// It frees what it takes, so the records count in the budget in the place of their plaintext.
    fn encrypt(&mut self, chunks: &mut [Bytes]) -> io::Result<(Bytes, usize)> {
        let total = chunks.iter().map(Bytes::len).sum::<usize>().min(SLICE_BYTES);
        let mut records = Vec::with_capacity(total + total.div_ceil(RECORD_BYTES) * RECORD_OVERHEAD);
        let (mut left, mut done) = (total, 0);
        loop {
            done += chunks[done..].iter().take_while(|chunk| chunk.is_empty()).count();
            if left == 0 {
                return Ok((records.into(), done));
            }
            // One full record at a time: small chunks share it, and it is copied out while it is in the cache.
            let mut room = left.min(RECORD_BYTES);
            let parts = chunks[done..].iter().map_while(|chunk| {
                let part = (room > 0).then(|| &chunk[..chunk.len().min(room)])?;
                room -= part.len();
                Some(IoSlice::new(part))
            });
            let mut written = self.tls.writer().write_vectored(&parts.collect::<Vec<_>>())?;
            if written == 0 {
                return Err(ErrorKind::WriteZero.into());
            }
            while self.tls.wants_write() {
                self.tls.write_tls(&mut records)?;
            }
            left -= written;
            for chunk in &mut chunks[done..] {
                if written < chunk.len() {
                    chunk.advance(written);
                    break;
                }
                written -= mem::take(chunk).len();
            }
        }
    }
}

/// All that `tls` has to send.
pub(crate) fn pending_records(tls: &mut Connection) -> Bytes {
    let mut records = Vec::new();
    while tls.wants_write() {
        tls.write_tls(&mut records).expect("a vector takes any bytes");
    }
    records.into()
}
