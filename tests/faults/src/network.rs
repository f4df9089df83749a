//! A network namespace for each node, and one for the clients that holds the bridge. The machine's own is not touched.

use std::fs::File;
use std::net::Ipv4Addr;
use std::os::fd::AsFd;
use std::path::Path;
use std::process::{self, Command};

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use crate::Result;
use crate::tool::{execute, warn_of};

/// Takes the place of a node's id.
pub(crate) const CLIENTS: u16 = 0;
/// No interface has this address, so frames for it vanish without an error.
const NOWHERE: &str = "02:00:00:00:00:ff";

pub(crate) struct Network {
    created: Vec<u16>,
    blocked: Vec<(u16, u16)>,
}

impl Network {
    /// Also moves the calling thread into the namespace of the clients.
    pub fn create(nodes: u16) -> Result<Self> {
        let mut network = Self { created: Vec::new(), blocked: Vec::new() };
        for id in CLIENTS..=nodes {
            execute(Command::new("ip").args(["netns", "add", &namespace(id)]))?;
            network.created.push(id);
            if id == CLIENTS {
                ip(CLIENTS, "link add name wire type bridge")?;
            } else {
                ip(CLIENTS, &format!("link add name node{id} type veth peer name wire netns {}", namespace(id)))?;
                ip(CLIENTS, &format!("link set dev node{id} master wire up"))?;
            }
            ip(id, &format!("address add {}/24 dev wire", Self::address(id)))?;
            ip(id, "link set dev wire up")?;
            ip(id, "link set dev lo up")?;
        }
        let clients = File::open(Path::new("/run/netns").join(namespace(CLIENTS)))?;
        move_into_link_name_space(clients.as_fd(), Some(LinkNameSpaceType::Network))?;
        Ok(network)
    }

    pub fn address(id: u16) -> Ipv4Addr {
        Ipv4Addr::new(10, 0, 0, 10 + id as u8)
    }

    /// A command that becomes `program` in the node's namespace, under the same process id.
    pub fn command(id: u16, program: &Path) -> Command {
        let mut command = corelog_launcher::command("ip");
        command.args(["netns", "exec", &namespace(id)]).arg(program);
        command
    }

    /// Drops every packet in one direction.
    pub fn block(&mut self, from: u16, to: u16) -> Result {
        self.blocked.push((from, to));
        ip(from, &format!("neighbour replace {} lladdr {NOWHERE} dev wire nud permanent", Self::address(to)))
    }

    pub fn heal(&mut self) -> Result {
        let unblock = |(from, to)| ip(from, &format!("neighbour delete {} dev wire", Self::address(to)));
        self.blocked.drain(..).try_for_each(unblock)
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        for id in &self.created {
            warn_of(execute(Command::new("ip").args(["netns", "delete", &namespace(*id)])));
        }
    }
}

fn namespace(id: u16) -> String {
    format!("corelog-faults-{}-{id}", process::id())
}

fn ip(id: u16, words: &str) -> Result {
    execute(Command::new("ip").args(["-netns", &namespace(id)]).args(words.split(' ')))
}
