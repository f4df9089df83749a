//! Simulated TCP: ordered packets between sockets, over links that can be slow or blocked.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io::{self, ErrorKind};
use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::task::{Poll, Waker};
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};

use super::world::{Event, HostId, Timeline};
use crate::io::SILENCE_LIMIT;

const EPHEMERAL_PORTS: RangeInclusive<u16> = 32768..=60999;

/// The two ends of a connection differ in the lowest bit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct SocketId(u64);

impl SocketId {
    fn peer(self) -> Self {
        Self(self.0 ^ 1)
    }
}

enum Packet {
    Data(Bytes),
    End,
    Reset,
}

/// One end of a connection. It stays until both ends are closed.
#[derive(Default)]
struct Socket {
    host: HostId,
    peer_host: HostId,
    /// Packets on their way here, with the earliest time at which each may arrive.
    incoming: VecDeque<(Duration, Packet)>,
    received: VecDeque<Bytes>,
    /// Bytes that the peer has sent and that have not been read.
    unread: usize,
    peer_ended: bool,
    reset: bool,
    shut_down: bool,
    closed: bool,
    reader: Option<Waker>,
    writer: Option<Waker>,
}

impl Socket {
    fn wake(&mut self) {
        self.reader.take().into_iter().chain(self.writer.take()).for_each(Waker::wake);
    }
}

struct Port {
    ip: IpAddr,
    backlog: VecDeque<SocketId>,
    acceptors: Vec<Waker>,
}

pub(super) struct Network {
    pub latency: RangeInclusive<Duration>,
    pub window: usize,
    pub delays: BTreeMap<(HostId, HostId), Duration>,
    /// The blocked links, each with the time at which the block began.
    pub blocked: BTreeMap<(HostId, HostId), Duration>,
    pub unpowered: BTreeMap<HostId, Duration>,
    /// Takes the sockets that were dropped while detached, when they cannot reach this state.
    pub abandon: Sender<SocketId>,
    abandoned: Receiver<SocketId>,
    sockets: BTreeMap<SocketId, Socket>,
    ports: BTreeMap<(HostId, u16), Port>,
}

impl Network {
    pub fn new() -> Self {
        let (abandon, abandoned) = channel();
        Self {
            latency: Duration::from_micros(50)..=Duration::from_micros(500),
            window: 256 * 1024,
            delays: BTreeMap::new(),
            blocked: BTreeMap::new(),
            unpowered: BTreeMap::new(),
            abandon,
            abandoned,
            sockets: BTreeMap::new(),
            ports: BTreeMap::new(),
        }
    }

    pub fn reaches(&self, from: HostId, to: HostId) -> bool {
        self.cut_since(from, to).is_none()
    }

    fn cut_since(&self, from: HostId, to: HostId) -> Option<Duration> {
        let cuts = [self.blocked.get(&(from, to)), self.unpowered.get(&from), self.unpowered.get(&to)];
        cuts.into_iter().flatten().min().copied()
    }

    pub fn block(&mut self, from: HostId, to: HostId, timeline: &mut Timeline) {
        self.blocked.entry((from, to)).or_insert(timeline.now);
        timeline.schedule(timeline.now + SILENCE_LIMIT, Event::Keepalive);
    }

    /// Breaks the connections whose keepalive probes, or the answers to those, have long been lost.
    pub fn end_silent(&mut self, now: Duration) {
        let hosts = self.sockets.values().map(|socket| (socket.host, socket.peer_host));
        let is_silent = |&(a, b): &_| self.cut_since(a, b).is_some_and(|since| since + SILENCE_LIMIT <= now);
        for (a, b) in hosts.filter(is_silent).collect::<BTreeSet<_>>() {
            self.reset_between(a, b);
        }
    }

    pub fn travel_time(&self, from: HostId, to: HostId, timeline: &mut Timeline) -> Duration {
        timeline.pick(&self.latency) + self.delays.get(&(from, to)).copied().unwrap_or_default()
    }

    fn socket(&mut self, id: SocketId) -> &mut Socket {
        self.sockets.get_mut(&id).expect("a socket stays while either end is open")
    }

    pub fn listen(&mut self, host: HostId, ip: IpAddr, port: u16) -> io::Result<u16> {
        let mut candidates = if port == 0 { EPHEMERAL_PORTS } else { port..=port };
        let port = candidates.find(|port| !self.ports.contains_key(&(host, *port))).ok_or(ErrorKind::AddrInUse)?;
        self.ports.insert((host, port), Port { ip, backlog: VecDeque::new(), acceptors: Vec::new() });
        Ok(port)
    }

    pub fn stop_listening(&mut self, host: HostId, port: u16, timeline: &mut Timeline) {
        let Some(port) = self.ports.remove(&(host, port)) else { return };
        port.backlog.into_iter().for_each(|socket| self.abort(socket, timeline));
        port.acceptors.into_iter().for_each(Waker::wake);
    }

    /// The caller's end of a new connection, if something listens at that address of `to`.
    pub fn connect(&mut self, from: HostId, to: HostId, ip: IpAddr, port: u16, id: u64) -> Option<SocketId> {
        let port = self.ports.get_mut(&(to, port)).filter(|port| port.ip.is_unspecified() || port.ip == ip)?;
        let socket = SocketId(id * 2);
        port.backlog.push_back(socket.peer());
        port.acceptors.drain(..).for_each(Waker::wake);
        self.sockets.insert(socket, Socket { host: from, peer_host: to, ..Socket::default() });
        self.sockets.insert(socket.peer(), Socket { host: to, peer_host: from, ..Socket::default() });
        Some(socket)
    }

    pub fn accept(&mut self, host: HostId, port: u16, waker: &Waker) -> Poll<SocketId> {
        let port = self.ports.get_mut(&(host, port)).expect("a listener holds its port");
        if port.backlog.is_empty() {
            port.acceptors.push(waker.clone());
        }
        port.backlog.pop_front().map_or(Poll::Pending, Poll::Ready)
    }

    /// Appends at most `limit` bytes to `buffer`.
    pub fn read(
        &mut self,
        id: SocketId,
        buffer: &mut BytesMut,
        limit: usize,
        waker: &Waker,
        timeline: &mut Timeline,
    ) -> Poll<io::Result<usize>> {
        let socket = self.socket(id);
        if socket.received.is_empty() {
            if socket.peer_ended || socket.shut_down {
                return Poll::Ready(Ok(0));
            } else if socket.reset {
                return Poll::Ready(Err(ErrorKind::ConnectionReset.into()));
            }
            socket.reader = Some(waker.clone());
            return Poll::Pending;
        }
        let mut len = limit.min(socket.received.iter().take(limit).map(Bytes::len).sum());
        if len > 1 && timeline.rng.u8(..4) == 0 {
            len = timeline.rng.usize(1..len);
            timeline.stats.reads_split += 1;
        }
        let end = buffer.len() + len;
        while buffer.len() < end {
            let chunk = &mut socket.received[0];
            let taken = chunk.len().min(end - buffer.len());
            buffer.extend_from_slice(&chunk[..taken]);
            chunk.advance(taken);
            socket.received.pop_front_if(|chunk| chunk.is_empty());
        }
        socket.unread -= len;
        self.socket(id.peer()).writer.take().into_iter().for_each(Waker::wake);
        Poll::Ready(Ok(len))
    }

    /// Sends, and takes off `chunks`, as much as the peer has room for.
    pub fn write(
        &mut self,
        id: SocketId,
        chunks: &mut VecDeque<Bytes>,
        waker: &Waker,
        timeline: &mut Timeline,
    ) -> Poll<io::Result<()>> {
        let socket = self.socket(id);
        if socket.shut_down || socket.reset {
            return Poll::Ready(Err(ErrorKind::BrokenPipe.into()));
        }
        let mut room = self.window.saturating_sub(self.socket(id.peer()).unread);
        let mut packets = Vec::new();
        while let Some(chunk) = chunks.front_mut().filter(|_| room > 0) {
            let piece = chunk.split_to(chunk.len().min(room));
            chunks.pop_front_if(|chunk| chunk.is_empty());
            room -= piece.len();
            self.socket(id.peer()).unread += piece.len();
            timeline.stats.bytes_sent += piece.len() as u64;
            packets.push(Packet::Data(piece));
        }
        if !packets.is_empty() {
            timeline.stats.socket_writes += 1;
            self.send(id, packets, timeline);
        }
        if chunks.is_empty() {
            return Poll::Ready(Ok(()));
        }
        self.socket(id).writer = Some(waker.clone());
        Poll::Pending
    }

    fn send(&mut self, from: SocketId, packets: impl IntoIterator<Item = Packet>, timeline: &mut Timeline) {
        let Socket { host, peer_host, .. } = *self.socket(from);
        let arrival = timeline.now + self.travel_time(host, peer_host, timeline);
        self.socket(from.peer()).incoming.extend(packets.into_iter().map(|packet| (arrival, packet)));
        timeline.schedule(arrival, Event::Arrival(from.peer()));
    }

    /// Lets in the packets that are due. One that is early waits for those before it.
    pub fn deliver(&mut self, id: SocketId, timeline: &mut Timeline) {
        if !self.sockets.get(&id).is_some_and(|socket| self.reaches(socket.peer_host, socket.host)) {
            return;
        }
        let socket = self.socket(id);
        let mut unwanted = false;
        while let Some((_, packet)) = socket.incoming.pop_front_if(|(arrival, _)| *arrival <= timeline.now) {
            match packet {
                Packet::Data(_) if socket.shut_down || socket.reset => unwanted = true,
                Packet::Data(bytes) => socket.received.push_back(bytes),
                Packet::End => socket.peer_ended = true,
                Packet::Reset => socket.reset = true,
            }
            socket.wake();
        }
        if unwanted && !socket.reset {
            socket.reset = true;
            self.send(id, [Packet::Reset], timeline);
        }
    }

    /// Tries again to deliver what was held back.
    pub fn retransmit(&mut self, timeline: &mut Timeline) {
        for (id, socket) in self.sockets.iter().filter(|(_, socket)| !socket.incoming.is_empty()) {
            let arrival = timeline.now + self.travel_time(socket.peer_host, socket.host, timeline);
            timeline.schedule(arrival, Event::Arrival(*id));
        }
    }

    pub fn peer_host(&mut self, id: SocketId) -> HostId {
        self.socket(id).peer_host
    }

    pub fn shut_down(&mut self, id: SocketId, timeline: &mut Timeline) {
        let socket = self.socket(id);
        socket.wake();
        if !std::mem::replace(&mut socket.shut_down, true) && !socket.reset {
            self.send(id, [Packet::End], timeline);
        }
    }

    /// As in TCP, closing a socket with bytes unread resets the connection.
    pub fn close(&mut self, id: SocketId, timeline: &mut Timeline) {
        match self.sockets.get(&id).filter(|socket| !socket.closed) {
            Some(socket) if socket.received.is_empty() => {
                self.shut_down(id, timeline);
                self.release(id);
            }
            Some(_) => self.abort(id, timeline),
            None => {}
        }
    }

    pub fn close_abandoned(&mut self, timeline: &mut Timeline) {
        while let Ok(id) = self.abandoned.try_recv() {
            self.close(id, timeline);
        }
    }

    fn abort(&mut self, id: SocketId, timeline: &mut Timeline) {
        self.socket(id).reset = true;
        self.send(id, [Packet::Reset], timeline);
        self.release(id);
    }

    fn release(&mut self, id: SocketId) {
        let socket = self.socket(id);
        socket.closed = true;
        socket.received.clear();
        socket.wake();
        if self.socket(id.peer()).closed {
            self.sockets.remove(&id);
            self.sockets.remove(&id.peer());
        }
    }

    pub fn end_process(&mut self, host: HostId, timeline: &mut Timeline) {
        let ports = self.ports.extract_if((host, 0)..=(host, u16::MAX), |_, _| true);
        ports.flat_map(|(_, port)| port.acceptors).for_each(Waker::wake);
        let open = self.sockets.iter().filter(|(_, socket)| socket.host == host && !socket.closed);
        for id in open.map(|(id, _)| *id).collect::<Vec<_>>() {
            self.abort(id, timeline);
        }
    }

    /// Loses what the host was sending. The reset in its place is held back until the host has power again.
    pub fn cut_power(&mut self, host: HostId, timeline: &mut Timeline) {
        self.unpowered.entry(host).or_insert(timeline.now);
        timeline.schedule(timeline.now + SILENCE_LIMIT, Event::Keepalive);
        for socket in self.sockets.values_mut().filter(|socket| socket.peer_host == host) {
            socket.incoming = [(Duration::ZERO, Packet::Reset)].into();
        }
    }

    /// Returns the number of connections that it broke.
    pub fn reset_between(&mut self, a: HostId, b: HostId) -> u64 {
        let mut broken = BTreeSet::new();
        for (id, socket) in &mut self.sockets {
            if [(a, b), (b, a)].contains(&(socket.host, socket.peer_host)) && !socket.reset {
                socket.reset = true;
                socket.incoming.clear();
                socket.wake();
                broken.insert(id.0 / 2);
            }
        }
        broken.len() as u64
    }
}
