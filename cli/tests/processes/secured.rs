//! A cluster that requires logins and TLS, set up with the commands that a user would run.

use std::fs;
use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

use crate::cluster::{free_ports, serve};
use crate::process::{Ended, Process, corelog, wait_until};

pub const ROOT_PASSWORD: &str = "the password of root";
pub const CLUSTER_SECRET: &str = "the secret of this cluster";

/// Who runs a command.
#[derive(Clone, Copy)]
pub enum As<'a> {
    Nobody,
    User(&'a str, &'a str),
    Token(&'a str),
}

pub const ROOT: As<'static> = As::User("root", ROOT_PASSWORD);

impl As<'_> {
    pub fn start(self, command: &mut Command) -> Process {
        Process::start(match self {
            Self::Nobody => command,
            Self::User(user, password) => command.env("CORELOG_USER", user).env("CORELOG_PASSWORD", password),
            Self::Token(token) => command.env("CORELOG_TOKEN", token),
        })
    }
}

/// Every command runs in its folder, where `corelog-certs` holds the authority and `node.crt`, for 127.0.0.1.
pub struct Secured {
    pub nodes: Vec<Process>,
    first_port: u16,
    folder: TempDir,
}

impl Secured {
    /// The files of a cluster that has no node yet.
    pub fn prepare() -> Self {
        let secured = Self { nodes: Vec::new(), first_port: free_ports(), folder: TempDir::new().unwrap() };
        secured.cert("ca");
        secured.cert("node node --host 127.0.0.1");
        fs::write(secured.path("secret"), format!("{CLUSTER_SECRET}\n")).unwrap();
        secured
    }

    /// Its nodes are ready, and have the certificate `node.crt`.
    pub fn running(nodes: u16, flags: &str) -> Self {
        let mut secured = Self::prepare();
        secured.start(nodes, "node", flags);
        secured.wait_ready();
        secured
    }

    #[track_caller]
    pub fn cert(&self, line: &str) {
        self.run(As::Nobody, &format!("cert {line}")).ok();
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn port(&self, id: u16) -> u16 {
        self.first_port + (id - 1) * 10
    }

    /// Starts the nodes with the files `certificate.crt` and `certificate.key`, and does not wait.
    pub fn start(&mut self, nodes: u16, certificate: &str, flags: &str) {
        let founders: Vec<_> = (1..=nodes).map(|id| format!("{id}=127.0.0.1:{}", self.port(id) + 1)).collect();
        for id in 1..=nodes {
            let line = format!(
                "--node-id {id} --bootstrap {} --file-size 1MiB --disk-reserve 1MiB --cluster-secret-file secret \
                --tls-ca corelog-certs/ca.crt --tls-cert corelog-certs/{certificate}.crt \
                --tls-key corelog-certs/{certificate}.key {flags}",
                founders.join(",")
            );
            let mut command = serve(self.port(id), self.path(&format!("data/{id}")));
            command.args(line.split_whitespace()).env("CORELOG_ROOT_PASSWORD", ROOT_PASSWORD);
            self.nodes.push(Process::start(command.current_dir(&self.folder)));
        }
    }

    pub fn wait_ready(&mut self) {
        for id in 1..=self.nodes.len() as u16 {
            wait_until("the node is ready", || {
                let ended = self.nodes[usize::from(id) - 1].child.0.try_wait().unwrap();
                assert_eq!(ended, None, "the node ended as it started");
                self.get(id, "/ready", "").is_some()
            });
        }
    }

    /// The page at `path` of a node's admin port, if that answers 200.
    pub fn get(&self, id: u16, path: &str, headers: &str) -> Option<String> {
        let admin = (Ipv4Addr::LOCALHOST, self.port(id) + 2).into();
        corelog_launcher::get(admin, path, headers, Some(&self.path("corelog-certs/ca.crt"))).ok()
    }

    /// A command that trusts the cluster's authority. Its timeout is beyond the tests' patience, so one that retries
    /// a refusal fails its test.
    pub fn command(&self, line: &str) -> Command {
        let servers: Vec<_> = (1..=self.nodes.len() as u16).map(|id| format!("127.0.0.1:{}", self.port(id))).collect();
        let mut command = corelog(line);
        command.args((!line.starts_with("cert")).then_some("--timeout=1h")).current_dir(&self.folder);
        command.env("CORELOG_SERVER", servers.join(",")).env("CORELOG_TLS_CA", "corelog-certs/ca.crt");
        command
    }

    pub fn spawn(&self, who: As<'_>, line: &str) -> Process {
        who.start(&mut self.command(line))
    }

    #[track_caller]
    pub fn run(&self, who: As<'_>, line: &str) -> Ended {
        self.spawn(who, line).wait()
    }

    /// A new token. Logging in with it takes no slow hash.
    #[track_caller]
    pub fn token(&self, who: As<'_>, line: &str) -> String {
        self.run(who, &format!("token create {line}")).ok().trim_end().to_owned()
    }
}
