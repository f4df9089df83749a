//! Hosts and client addresses.

use std::net::{IpAddr, Ipv6Addr};

/// The host of `host:port`, as a certificate names it.
pub fn host_of(address: &str) -> &str {
    address.rsplit_once(':').map_or(address, |(host, _)| host).trim_matches(['[', ']'])
}

/// What limits count a client by: its IPv4 address, or its IPv6 /64, since one machine may have a whole network.
pub fn source_network(address: IpAddr) -> IpAddr {
    match address.to_canonical() {
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
        address => address,
    }
}
