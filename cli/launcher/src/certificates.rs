//! A certificate authority for a local cluster.

use std::io;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::process::Command;

/// A folder with a CA, and a certificate for each node.
pub struct Certificates(PathBuf);

impl Certificates {
    /// Runs `program cert` to fill a folder inside `root`. The `hosts` are those of nodes 1 to N.
    pub fn create(program: &Path, root: &Path, hosts: impl IntoIterator<Item = Ipv4Addr>) -> io::Result<Self> {
        let folder = root.join("certificates");
        let nodes = hosts.into_iter().zip(1..).map(|(host, id)| format!("node node{id} --host {host}"));
        for words in ["ca".to_owned()].into_iter().chain(nodes) {
            let output = crate::command(program).arg("cert").args(words.split(' ')).arg("--dir").arg(&folder).output();
            let output =
                output.map_err(|error| io::Error::other(format!("cannot run {}: {error}", program.display())))?;
            if !output.status.success() {
                let reason = String::from_utf8_lossy(&output.stderr);
                return Err(io::Error::other(format!("`corelog cert {words}` failed: {}", reason.trim())));
            }
        }
        Ok(Self(folder))
    }

    /// The CA's certificate.
    pub fn authority(&self) -> PathBuf {
        self.0.join("ca.crt")
    }

    /// Adds the TLS flags of node `id`.
    pub fn configure(&self, id: u32, serve: &mut Command) {
        serve.arg("--tls-ca").arg(self.authority());
        serve.arg("--tls-cert").arg(self.0.join(format!("node{id}.crt")));
        serve.arg("--tls-key").arg(self.0.join(format!("node{id}.key")));
    }
}
