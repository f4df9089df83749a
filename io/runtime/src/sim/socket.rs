//! A simulated process's sockets.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::mpsc::Sender;
use std::time::Duration;

use bytes::{Bytes, BytesMut};

use super::SimIo;
use super::network::SocketId;
use super::world::HostId;
use crate::{Io, Listener, Stream};

/// How often a connect that gets no answer tries again.
const CONNECT_RETRY: Duration = Duration::from_millis(200);

/// A simulated listening socket.
pub struct SimListener {
    io: SimIo,
    address: SocketAddr,
}

impl SimListener {
    pub(super) fn bind(io: &SimIo, mut address: SocketAddr) -> io::Result<Self> {
        let mut world = io.world()?;
        let ip = address.ip();
        if !ip.is_unspecified() && !ip.is_loopback() && ip != world.machines[io.host].ip {
            return Err(ErrorKind::AddrNotAvailable.into());
        }
        address.set_port(world.network.listen(io.host, ip, address.port())?);
        Ok(Self { io: io.clone(), address })
    }
}

impl Listener for SimListener {
    type Stream = SimStream;

    async fn accept(&self) -> io::Result<SimStream> {
        let socket = poll_fn(|cx| {
            self.io.world()?.network.accept(self.io.host, self.address.port(), cx.waker()).map(io::Result::Ok)
        });
        Ok(SimStream::new(&self.io, socket.await?))
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        Ok(self.address)
    }
}

impl Drop for SimListener {
    fn drop(&mut self) {
        if let Ok(world) = self.io.world().as_deref_mut() {
            world.network.stop_listening(self.io.host, self.address.port(), &mut world.timeline);
        }
    }
}

/// A simulated TCP connection.
pub struct SimStream {
    io: SimIo,
    socket: SocketId,
    /// False once a [`SimDetached`] has taken over.
    owned: bool,
}

/// A simulated connection between [`Io::detach`] and [`Io::attach`]. Dropping it closes the connection.
#[derive(Debug)]
pub struct SimDetached {
    socket: SocketId,
    process: (HostId, u64),
    abandon: Option<Sender<SocketId>>,
}

impl SimStream {
    fn new(io: &SimIo, socket: SocketId) -> Self {
        Self { io: io.clone(), socket, owned: true }
    }

    pub(super) async fn connect(io: &SimIo, address: &str, timeout: Duration) -> io::Result<Self> {
        let address = resolve(address)?;
        let deadline = io.now().saturating_add(timeout);
        if let Some(to) = find_host(io, address)? {
            loop {
                let answered = io.now() + round_trip(io, to)?;
                if answered > deadline {
                    break;
                }
                io.sleep_until(answered).await;
                if let Some(stream) = Self::handshake(io, to, address)? {
                    return Ok(stream);
                }
                io.sleep_until(deadline.min(answered + CONNECT_RETRY)).await;
            }
        }
        io.sleep_until(deadline).await;
        io.world()?.timeline.stats.connects_timed_out += 1;
        Err(ErrorKind::TimedOut.into())
    }

    /// `None` if no answer comes.
    fn handshake(io: &SimIo, to: HostId, address: SocketAddr) -> io::Result<Option<Self>> {
        let world = &mut *io.world()?;
        if !world.network.reaches(io.host, to) || !world.network.reaches(to, io.host) {
            return Ok(None);
        }
        let Some(socket) = world.network.connect(io.host, to, address.ip(), address.port(), world.timeline.next_id())
        else {
            return Err(ErrorKind::ConnectionRefused.into());
        };
        world.timeline.stats.connections += 1;
        Ok(Some(Self::new(io, socket)))
    }

    pub(super) fn detach(mut self) -> io::Result<SimDetached> {
        let abandon = Some(self.io.world()?.network.abandon.clone());
        self.owned = false;
        Ok(SimDetached { socket: self.socket, process: (self.io.host, self.io.incarnation), abandon })
    }

    pub(super) fn attach(io: &SimIo, mut detached: SimDetached) -> Self {
        assert_eq!(detached.process, (io.host, io.incarnation), "a connection stays within its process");
        detached.abandon = None;
        Self::new(io, detached.socket)
    }
}

fn resolve(address: &str) -> io::Result<SocketAddr> {
    let local = address.strip_prefix("localhost:").and_then(|port| port.parse().ok());
    local.map(|port| (Ipv4Addr::LOCALHOST, port).into()).or_else(|| address.parse().ok()).ok_or_else(|| {
        let message = format!("cannot resolve `{address}`: the simulation has no host names; use `ip:port`");
        io::Error::new(ErrorKind::InvalidInput, message)
    })
}

fn find_host(io: &SimIo, address: SocketAddr) -> io::Result<Option<HostId>> {
    let ip = address.ip();
    let owner = io.world()?.machines.iter().position(|machine| machine.ip == ip);
    Ok(owner.or((ip.is_loopback() || ip.is_unspecified()).then_some(io.host)))
}

fn round_trip(io: &SimIo, to: HostId) -> io::Result<Duration> {
    let world = &mut *io.world()?;
    let there = world.network.travel_time(io.host, to, &mut world.timeline);
    // Never zero, so that a loop of refused connects cannot freeze the clock.
    Ok(there + world.network.travel_time(to, io.host, &mut world.timeline) + Duration::from_micros(1))
}

impl Stream for SimStream {
    async fn read(&self, mut buffer: BytesMut, limit: usize) -> (io::Result<usize>, BytesMut) {
        let limit = limit.min(buffer.capacity() - buffer.len());
        if limit == 0 {
            return (Ok(0), buffer);
        }
        let read = poll_fn(|cx| {
            let world = &mut *self.io.world()?;
            world.network.read(self.socket, &mut buffer, limit, cx.waker(), &mut world.timeline)
        });
        (read.await, buffer)
    }

    async fn write_all(&self, mut chunks: Vec<Bytes>) -> (io::Result<()>, Vec<Bytes>) {
        chunks.retain(|chunk| !chunk.is_empty());
        let mut chunks = VecDeque::from(chunks);
        let written = poll_fn(|cx| {
            let world = &mut *self.io.world()?;
            world.network.write(self.socket, &mut chunks, cx.waker(), &mut world.timeline)
        });
        let result = written.await;
        chunks.clear();
        (result, chunks.into())
    }

    fn shutdown(&self) {
        if let Ok(world) = self.io.world().as_deref_mut() {
            world.network.shut_down(self.socket, &mut world.timeline);
        }
    }

    fn peer_ip(&self) -> Option<IpAddr> {
        let world = &mut *self.io.world().ok()?;
        Some(world.machines[world.network.peer_host(self.socket)].ip)
    }
}

impl Drop for SimStream {
    fn drop(&mut self) {
        if self.owned
            && let Ok(world) = self.io.world().as_deref_mut()
        {
            world.network.close(self.socket, &mut world.timeline);
        }
    }
}

impl Drop for SimDetached {
    fn drop(&mut self) {
        if let Some(abandon) = &self.abandon {
            // This fails only when the simulation is gone, and the connection with it.
            let _ = abandon.send(self.socket);
        }
    }
}
