//! Finding ports that stay free while their node is down.

use std::net::{Ipv4Addr, SocketAddrV4};
use std::ops::Range;

use rustix::net::{AddressFamily, SocketFlags, SocketType, bind, socket_with};

use crate::Result;

/// Below the ports that the kernel gives to connections, and above those of the command line's other tests.
const PORTS: Range<u16> = 31_100..32_700;

/// The first of `count` free loopback ports in a row.
pub(crate) fn free_run(count: u16) -> Result<u16> {
    let mut candidates = (0..100).map(|_| fastrand::u16(PORTS));
    match candidates.find(|first| (*first..first + count).all(is_free)) {
        Some(first) => Ok(first),
        None => fail!("no {count} ports in a row are free in {PORTS:?}; stop what listens there"),
    }
}

/// It never listens: a child that another thread is forking would keep a listener's port.
fn is_free(port: u16) -> bool {
    let socket = socket_with(AddressFamily::INET, SocketType::STREAM, SocketFlags::CLOEXEC, None);
    socket.is_ok_and(|socket| {
        rustix::net::sockopt::set_socket_reuseaddr(&socket, true).is_ok()
            && bind(&socket, &SocketAddrV4::new(Ipv4Addr::LOCALHOST, port)).is_ok()
    })
}
