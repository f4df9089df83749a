//! The secrets and certificates of a run, which has the settings of a cluster on a network.

use std::fs::{self, File};
use std::io::Read;
use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use corelog_client::{Client, ClientOptions, Credentials, Privilege, Right, Scope, TlsOptions};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use crate::Result;

const USER: &str = "load";

pub(crate) struct Security {
    certificates: PathBuf,
    root_password: String,
    cluster_secret: String,
}

impl Security {
    /// Has `binary` make a CA in `root`, and a certificate for each node and its address.
    pub fn create(binary: &Path, root: &Path, nodes: impl Iterator<Item = (u16, IpAddr)>) -> Result<Self> {
        let certificates = root.join("certificates");
        for words in ["ca".to_owned()].into_iter().chain(nodes.map(|(id, host)| format!("node node{id} --host {host}")))
        {
            let made = Command::new(binary).arg("cert").args(words.split(' ')).arg("--dir").arg(&certificates).output();
            let made = made.or_else(|error| fail!("cannot run {}: {error}", binary.display()))?;
            if !made.status.success() {
                fail!("`corelog cert {words}` failed: {}", String::from_utf8_lossy(&made.stderr).trim());
            }
        }
        Ok(Self { certificates, root_password: secret()?, cluster_secret: secret()? })
    }

    pub fn configure(&self, id: u16, serve: &mut Command) {
        serve.env("CORELOG_ROOT_PASSWORD", &self.root_password).env("CORELOG_CLUSTER_SECRET", &self.cluster_secret);
        serve.arg("--tls-ca").arg(self.authority());
        serve.arg("--tls-cert").arg(self.certificates.join(format!("node{id}.crt")));
        serve.arg("--tls-key").arg(self.certificates.join(format!("node{id}.key")));
    }

    pub fn as_root(&self) -> Result<ClientOptions> {
        let tls = TlsOptions::new(&fs::read(self.authority())?)?;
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
    pub async fn is_ready(&self, admin: SocketAddr) -> Result<bool> {
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_file(self.authority())?)?;
        #[allow(deprecated, reason = "the build has no other provider")]
        let builder = ClientConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()));
        let config = builder.with_safe_default_protocol_versions()?.with_root_certificates(roots).with_no_client_auth();
        let socket = TcpStream::connect(admin).await?;
        let mut stream = TlsConnector::from(Arc::new(config)).connect(admin.ip().into(), socket).await?;
        stream.write_all(b"GET /ready HTTP/1.1\r\nHost: localhost\r\n\r\n").await?;
        let mut status = [0; 12];
        stream.read_exact(&mut status).await?;
        Ok(status.ends_with(b" 200"))
    }

    fn authority(&self) -> PathBuf {
        self.certificates.join("ca.crt")
    }
}

fn secret() -> Result<String> {
    let mut bytes = [0; 16];
    File::open("/dev/urandom")?.read_exact(&mut bytes)?;
    Ok(format!("{:032x}", u128::from_le_bytes(bytes)))
}
