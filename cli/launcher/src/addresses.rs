//! The ports of a node, and finding free ones.

use std::io;
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4, TcpListener};
use std::ops::Range;
use std::path::Path;
use std::process::{self, Command};
use std::sync::atomic::{AtomicU32, Ordering};

use rustix::net::{AddressFamily, SocketFlags, SocketType, bind, socket_with, sockopt};

/// Where one node listens.
#[derive(Clone, Copy)]
#[allow(missing_docs, reason = "each field is named for its port")]
pub struct Addresses {
    pub client: SocketAddr,
    pub peer: SocketAddr,
    pub admin: SocketAddr,
    pub kafka: SocketAddr,
}

impl Addresses {
    /// Four ports in a row.
    pub fn starting_at(host: Ipv4Addr, port: u16) -> Self {
        let [client, peer, admin, kafka] = [0, 1, 2, 3].map(|offset| (host, port + offset).into());
        Self { client, peer, admin, kafka }
    }

    /// Checks that the loopback ports are free, and picks one for each 0. All stay bound until the end, so they differ.
    pub fn reserve(ports: impl IntoIterator<Item = [u16; 4]>) -> io::Result<Vec<Self>> {
        let mut listeners = Vec::new();
        let mut reserve = |port| {
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))
                .map_err(|error| io::Error::other(format!("cannot listen on port {port}: {error}")))?;
            listener.local_addr().inspect(|_| listeners.push(listener))
        };
        let node = |[client, peer, admin, kafka]: [u16; 4]| {
            Ok(Self { client: reserve(client)?, peer: reserve(peer)?, admin: reserve(admin)?, kafka: reserve(kafka)? })
        };
        ports.into_iter().map(node).collect()
    }

    /// Makes `command` serve here, with the Kafka port closed. The addresses are variables, so flags override them.
    ///
    /// The kernel kills the node when the thread that spawned it ends.
    pub fn serve(&self, mut command: Command, data_dir: &Path) -> Command {
        command.args(["serve", &format!("--parent={}", process::id()), "--data-dir"]).arg(data_dir);
        for (name, address) in [("LISTEN", self.client), ("PEER_LISTEN", self.peer), ("ADMIN_LISTEN", self.admin)] {
            command.env(format!("CORELOG_{name}"), address.to_string());
        }
        command
    }
}

/// The first of `count` free loopback ports in a row. Successive calls try different ports.
///
/// Choose `range` below the kernel's ephemeral ports, so that no connection takes a port while its node is down.
pub fn free_ports(range: Range<u16>, count: u16) -> io::Result<u16> {
    static TRIED: AtomicU32 = AtomicU32::new(0);
    let blocks = range.len() as u32 / u32::from(count);
    let next = |_| process::id().wrapping_mul(101).wrapping_add(TRIED.fetch_add(1, Ordering::Relaxed)) % blocks;
    let mut candidates = (0..blocks).map(next).map(|block| range.start + block as u16 * count);
    candidates.find(|first| (*first..first + count).all(is_free)).ok_or_else(|| {
        io::Error::other(format!("no {count} ports in a row are free in {range:?}; stop what listens there"))
    })
}

/// Binds without listening: a child that another thread is forking would inherit a listener, and keep its port.
fn is_free(port: u16) -> bool {
    socket_with(AddressFamily::INET, SocketType::STREAM, SocketFlags::CLOEXEC, None).is_ok_and(|socket| {
        sockopt::set_socket_reuseaddr(&socket, true).is_ok()
            && bind(&socket, &SocketAddrV4::new(Ipv4Addr::LOCALHOST, port)).is_ok()
    })
}
