//! `corelog cert`: a certificate authority for a first cluster, and the certificates that it signs.

mod authority;
mod folder;

use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use rustls::pki_types::ServerName;
use serde_json::json;

use self::authority::{Authority, Subject};
use self::folder::Folder;
use crate::failure::{Failure, Result};
use crate::{terminal, values};

/// The name of the authority's own two files.
const AUTHORITY: &str = "ca";

#[derive(clap::Args)]
pub struct Cert {
    #[command(subcommand)]
    command: Command,
    /// The folder of the authority, and of what it signs
    #[arg(long, global = true, value_name = "DIR", default_value = "./corelog-certs")]
    dir: PathBuf,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Make a certificate authority: ca.crt for every node and client, and ca.key to keep away from them
    Ca {
        /// How long it is valid
        #[arg(long, value_name = "TIME", default_value = "3650d", value_parser = values::lifetime)]
        valid: Duration,
    },
    /// Make a node's certificate and key
    Node {
        #[command(flatten)]
        leaf: Leaf,
        /// Each host name and IP address at which clients, other nodes or Prometheus reach the node
        #[arg(long = "host", value_name = "HOST[,HOST…]", required = true, value_delimiter = ',', value_parser = host)]
        hosts: Vec<String>,
    },
    /// Make a client's certificate and key, for nodes that run with --tls-require-client-cert
    Client(Leaf),
}

#[derive(clap::Args)]
struct Leaf {
    /// Its name. The files are NAME.crt and NAME.key
    #[arg(value_parser = name)]
    name: String,
    /// How long it is valid
    #[arg(long, value_name = "TIME", default_value = "825d", value_parser = values::lifetime)]
    valid: Duration,
}

impl Cert {
    pub fn run(self) -> Result {
        let (folder, now) = (Folder(self.dir), SystemTime::now());
        let issue = |leaf: &Leaf, subject| {
            let authority = Authority::new(&folder.read(AUTHORITY)?);
            let issued = authority.and_then(|authority| authority.issue(&leaf.name, subject, now, leaf.valid));
            issued.map_err(|cause| Failure::Failed(format!("cannot sign with the authority in {folder}: {cause}")))
        };
        let (name, valid, pair) = match &self.command {
            Command::Ca { valid } => (AUTHORITY, *valid, Authority::found(now, *valid).map_err(Failure::Failed)?),
            Command::Node { leaf, hosts } => (&*leaf.name, leaf.valid, issue(leaf, Subject::Node(hosts))?),
            Command::Client(leaf) => (&*leaf.name, leaf.valid, issue(leaf, Subject::Client)?),
        };
        let [certificate, key] = folder.write(name, &pair)?.map(|path| path.display().to_string());
        let expires = humantime::format_rfc3339_seconds(now + valid).to_string();
        if self.json {
            return terminal::print(json!({"certificate": certificate, "key": key, "expires": expires}));
        }
        terminal::print(format_args!("wrote {certificate} and {key}, valid until {expires}"))
    }
}

fn name(text: &str) -> Result<String, String> {
    match text {
        AUTHORITY => Err("that is the name of the authority; choose another".to_owned()),
        _ => values::stream_name(text),
    }
}

fn host(text: &str) -> Result<String, String> {
    let text = text.trim();
    let host = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(text);
    match ServerName::try_from(host) {
        Ok(_) => Ok(host.trim_end_matches('.').to_lowercase()),
        Err(_) => Err("expected a host name or an IP address without a port, such as node1 or 192.0.2.1".to_owned()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_is_a_name_or_an_address_without_a_port() {
        for (text, read) in [(" Node1.Example.com.", "node1.example.com"), ("[::1]", "::1"), ("10.0.0.1", "10.0.0.1")] {
            assert_eq!(host(text).as_deref(), Ok(read));
        }
        for wrong in ["", "node1:7400", "10.0.0.1:7400", "[::1]:7400", "https://node1", "a b"] {
            assert!(host(wrong).unwrap_err().contains("without a port"), "{wrong}");
        }
    }

    #[test]
    fn a_name_stays_in_the_folder_and_spares_the_authority() {
        for wrong in ["ca", "../one", "/one", "..", ""] {
            assert!(name(wrong).is_err(), "{wrong}");
        }
    }
}
