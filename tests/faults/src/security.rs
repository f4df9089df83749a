//! The secrets and certificates of a run, which has the settings of a cluster on a network.

use std::fs::{self, File};
use std::io::Read;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::process::Command;

use corelog_client::{Client, ClientOptions, Credentials, Privilege, Right, Scope, TlsOptions};
use corelog_launcher::Certificates;
use tokio::task::spawn_blocking;

use crate::Result;

const USER: &str = "load";

pub(crate) struct Security {
    certificates: Certificates,
    root_password: String,
    cluster_secret: String,
}

impl Security {
    /// Has `binary` make a CA in `root`, and a certificate for each node and its address.
    pub fn create(binary: &Path, root: &Path, hosts: impl Iterator<Item = Ipv4Addr>) -> Result<Self> {
        let certificates = Certificates::create(binary, root, hosts)?;
        Ok(Self { certificates, root_password: secret()?, cluster_secret: secret()? })
    }

    pub fn configure(&self, id: u16, serve: &mut Command) {
        serve.env("CORELOG_ROOT_PASSWORD", &self.root_password).env("CORELOG_CLUSTER_SECRET", &self.cluster_secret);
        self.certificates.configure(id.into(), serve);
    }

    pub fn as_root(&self) -> Result<ClientOptions> {
        let tls = TlsOptions::new(&fs::read(self.certificates.authority())?)?;
        Ok(ClientOptions::default().tls(tls).credentials(Credentials::password("root", &self.root_password)))
    }

    /// Has `root` create a user who may only produce and consume, and returns its login.
    pub async fn add_user(&self, root: &Client) -> Result<ClientOptions> {
        let password = secret()?;
        root.create_user(USER, Some(&password)).await?;
        root.grant(USER, [Right::Produce, Right::Consume].map(|right| Privilege { right, scope: Scope::Cluster }))
            .await?;
        Ok(self.as_root()?.credentials(Credentials::password(USER, password)))
    }

    /// Whether `/ready` answers 200.
    pub async fn is_ready(&self, admin: SocketAddr) -> bool {
        let authority = self.certificates.authority();
        matches!(spawn_blocking(move || corelog_launcher::get(admin, "/ready", "", Some(&authority))).await, Ok(Ok(_)))
    }
}

fn secret() -> Result<String> {
    let mut bytes = [0; 16];
    File::open("/dev/urandom")?.read_exact(&mut bytes)?;
    Ok(format!("{:032x}", u128::from_le_bytes(bytes)))
}
