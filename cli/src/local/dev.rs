//! `corelog dev`.

use std::path::{Path, PathBuf};

use clap::value_parser;
use corelog_launcher::Addresses;

use super::cluster::{Cluster, NodeOptions, has_secrets, node_dir};
use crate::failure::{Context, Failure, Result};
use crate::serve::DEFAULT_PORT;
use crate::signals::Interrupt;
use crate::terminal::{self, counted, or_dash, table};

const DEFAULT_NODES: u32 = 3;
const DEFAULT_SHARDS: u16 = 2;
const PORTS_APART: u16 = 10;

#[derive(clap::Args)]
pub struct Dev {
    /// How many nodes to run [default: 3, or as many as --data-dir holds]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=16))]
    nodes: Option<u32>,
    /// Keep the data here, and start with it the next time [default: a temporary folder]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// The shards of each node [default: 2, or as many as --data-dir holds]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..))]
    shards: Option<u16>,
    /// The first node's port for clients. It takes the next three as well, and each further node starts 10 higher
    #[arg(long, default_value_t = DEFAULT_PORT, value_parser = value_parser!(u16).range(1..=65_000))]
    port: u16,
}

impl Dev {
    pub async fn run(self) -> Result {
        let interrupt = Interrupt::catch()?;
        let temporary;
        let root = match &self.data_dir {
            Some(root) => root.as_path(),
            None => {
                temporary = tempfile::tempdir().context("cannot create a temporary folder")?;
                temporary.path()
            }
        };
        let mut cluster = self.start(root)?;
        tokio::select! {
            ready = cluster.ready() => ready?,
            // A node may not catch signals yet, so the drop kills them all.
            () = interrupt.wait() => return Ok(()),
        }
        self.announce(&cluster, root)?;
        loop {
            tokio::select! {
                biased;
                () = interrupt.wait() => return cluster.stop().await,
                ended = cluster.next_ended() => match ended {
                    Some((id, status)) => terminal::note(format_args!("node {id} has ended ({status})")),
                    None => return Err(Failure::Failed("every node has ended".to_owned())),
                },
            }
        }
    }

    fn start(&self, root: &Path) -> Result<Cluster> {
        let held = (1..).take_while(|id| node_dir(root, *id).exists()).last();
        let nodes = self.nodes.or(held).unwrap_or(DEFAULT_NODES);
        if let Some(held) = held.filter(|held| *held != nodes) {
            let (root, held) = (root.display(), counted(held, "node"));
            return Err(Failure::Usage(format!(
                "{root} holds a cluster of {held}; drop --nodes, or use another folder"
            )));
        }
        let ports = (0..nodes as u16).map(|node| [0, 1, 2, 3].map(|port| self.port + node * PORTS_APART + port));
        let addresses = Addresses::reserve(ports)
            .map_err(|error| Failure::Failed(format!("{error}; stop what uses it, or choose another --port")))?;
        let shards = self.shards.or(held.is_none().then_some(DEFAULT_SHARDS));
        Cluster::start(root, addresses, NodeOptions { shards, log: "warn", secrets: true })
    }

    fn announce(&self, cluster: &Cluster, root: &Path) -> Result {
        let rows = cluster.nodes.addresses.iter().zip(1u32..).map(|(Addresses { client, peer, admin, kafka }, id)| {
            let [client, peer, admin, kafka] = [client, peer, admin, kafka].map(ToString::to_string);
            [
                id.to_string(),
                client,
                peer,
                admin,
                kafka,
                or_dash(cluster.nodes.running.get(&id).map(|node| node.0.id())),
            ]
        });
        let nodes = table(["NODE", "CLIENTS", "PEERS", "ADMIN", "KAFKA", "PID"], rows);
        let fate = if self.data_dir.is_some() { "kept" } else { "removed" };
        let login = if has_secrets() {
            "\nexport CORELOG_USER=root    # and CORELOG_PASSWORD, as it requires logins"
        } else {
            ""
        };
        terminal::print(format_args!(
            "{nodes}\n\nexport CORELOG_SERVER={}{login}\n\nThe cluster is ready. Ctrl-C stops it; its data in {} is then {fate}.",
            cluster.nodes.servers(),
            root.display()
        ))
    }
}
