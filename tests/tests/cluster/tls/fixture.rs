//! A cluster whose nodes have certificates or secrets.

use std::sync::Arc;

use corelog_client::{Client, ClientOptions};
use corelog_node::{ClusterSecret, Tls};
use corelog_protocol::frame::FrameReader;
use corelog_protocol::{Reply, ServerError};
use corelog_runtime::{Io, Listener};
use corelog_tests::tls::{Authority, Certificate, Socket, relay};
use corelog_tests::{HELLO, World, encode, keep_warnings, millis, warnings};
use rustls::ClientConfig;

/// The host of [`World::io`].
pub const OBSERVER: &str = "10.1.0.0";

pub struct TlsCluster {
    pub world: World,
    pub ca: Authority,
}

pub fn host(node: u32) -> String {
    format!("10.0.0.{node}")
}

impl TlsCluster {
    /// Stopped nodes, with neither certificates nor secrets.
    pub fn plain(shards: &[u16]) -> Self {
        let world = World::stopped(1, shards, World::tuning());
        keep_warnings();
        Self { world, ca: Authority::new("ours") }
    }

    /// Stopped nodes with good certificates.
    pub fn encrypted(shards: &[u16]) -> Self {
        let mut cluster = Self::plain(shards);
        for node in cluster.world.nodes() {
            cluster.install(node, &cluster.ca.node(&[&host(node)]), false);
        }
        cluster
    }

    pub fn install(&mut self, node: u32, certificate: &Certificate, require_client_certificate: bool) -> Tls {
        let tls = Tls::new(&certificate.0, require_client_certificate).unwrap();
        self.world.config_mut(node).security.tls = Some(tls.clone());
        tls
    }

    /// The first is the node's own, and it also accepts a second.
    pub fn set_secrets(&mut self, node: u32, secrets: &[&str]) {
        let mut secrets = secrets.iter().map(|secret| ClusterSecret::new(secret.as_bytes()));
        let security = &mut self.world.config_mut(node).security;
        (security.cluster_secret, security.second_secret) = (secrets.next(), secrets.next());
    }

    #[track_caller]
    pub fn start_all(&self) {
        self.world.nodes().for_each(|node| self.world.start(node));
        self.wait_until_ready();
    }

    #[track_caller]
    pub fn wait_until_ready(&self) {
        for node in self.world.nodes().filter(|node| self.world.is_running(*node)) {
            let is_ready = |_| {
                self.world.run_for(millis(100));
                self.get(node, "/ready", "").starts_with("HTTP/1.1 200")
            };
            assert!((0..200).any(is_ready), "node {node} is not ready: {:?}", warnings());
        }
    }

    /// What a client without a certificate needs for a node.
    pub fn trust(&self, node: u32) -> Option<Arc<ClientConfig>> {
        self.world.config(node).security.tls.as_ref().map(|_| self.ca.trusted_by(None))
    }

    /// The answer of the admin port, or nothing if there is none.
    pub fn get(&self, node: u32, path: &str, headers: &str) -> String {
        let (io, address) = (self.world.io(), self.world.config(node).admin_listen.unwrap().to_string());
        let request = format!("GET {path} HTTP/1.1\r\n{headers}\r\n");
        let answer = self.world.run(Socket::exchange(&io, &address, self.trust(node), request.as_bytes()));
        String::from_utf8(answer.unwrap_or_default()).unwrap()
    }

    /// All that a port answers to bytes without TLS.
    pub fn answer_to(&self, address: &str, bytes: &[u8]) -> Vec<u8> {
        self.world.ok(Socket::exchange(&self.world.io(), address, None, bytes))
    }

    /// Has the nodes advertise plain ports of the observer, which lead to them under TLS. So the simulated client,
    /// which has no TLS, reaches them.
    pub fn open_tunnels(&mut self) {
        for node in self.world.nodes() {
            let (io, tunnel) = (self.world.io(), format!("{OBSERVER}:{}", 9000 + node));
            let (listener, address) = (io.listen(tunnel.parse().unwrap()).unwrap(), self.world.address(node));
            let trust = self.trust(node);
            self.world.config_mut(node).advertise = Some(tunnel);
            self.world.spawn(async move {
                while let Ok(stream) = listener.accept().await {
                    let near = Socket::accept(stream, None).await.unwrap();
                    if let Ok(far) = Socket::connect(&io, &address, trust.clone()).await {
                        let clock = io.clone();
                        io.spawn(async move { drop(relay(&clock, near, far).await) });
                    }
                }
            });
        }
    }

    pub fn tunnelled_client(&self, options: ClientOptions) -> Client {
        let (application, first) = (self.world.add_application(), format!("{OBSERVER}:9001"));
        self.world.ok(application.connect_through(&first, options))
    }

    /// Connects to a node's client port and says hello. The error is that of TLS, or of the node.
    pub fn greet(&self, node: u32, tls: Option<Arc<ClientConfig>>) -> Result<Socket, String> {
        let (io, address) = (self.world.io(), self.world.address(node));
        let greet = async {
            let socket = Socket::connect(&io, &address, tls).await?;
            socket.send(&encode(1, HELLO)).await?;
            socket.receive().await.map(|answer| (socket, answer))
        };
        let (socket, answer) = self.world.run(greet).map_err(|error| error.to_string())?;
        last_error(&answer).map_or(Ok(socket), |error| Err(error.message))
    }

    #[track_caller]
    pub fn wait_for_warning(&self, text: &str) {
        let is_logged = |_| {
            self.world.run_for(millis(200));
            warnings().iter().any(|warning| warning.contains(text))
        };
        assert!((0..60).any(is_logged), "nobody says `{text}`: {:#?}", warnings());
    }
}

/// The error in the last frame of `bytes`, if it is one.
pub fn last_error(bytes: &[u8]) -> Option<ServerError> {
    let mut frames = FrameReader::new(1 << 20);
    frames.push(bytes);
    Reply::read(std::iter::from_fn(|| frames.next_frame().unwrap()).last()?).ok()?.err()
}
