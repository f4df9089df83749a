//! The secrets and certificates of a cluster that the suite starts.

use std::fs;
use std::net::Ipv4Addr;
use std::path::Path;
use std::process::Command;

use corelog_client::{ClientOptions, Credentials, TlsOptions};
use corelog_launcher::Certificates;
use corelog_protocol::credentials::new_token;
use corelog_protocol::{ROOT_USER, Secret};

use crate::{Error, Result};

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Protection {
    #[default]
    None,
    Logins,
    LoginsAndTls,
}

pub(super) struct Secrets {
    /// Root's password and the cluster's secret.
    secrets: Option<[Secret; 2]>,
    certificates: Option<Certificates>,
}

impl Secrets {
    /// Has `program` make any certificates, in a folder inside `root`.
    pub fn new(program: &Path, root: &Path, nodes: u32, protection: Protection) -> Result<Self> {
        let create = || Certificates::create(program, root, (0..nodes).map(|_| Ipv4Addr::LOCALHOST));
        let certificates = (protection == Protection::LoginsAndTls).then(create).transpose();
        let certificates = certificates.map_err(Error::doing("make certificates"))?;
        Ok(Self { secrets: (protection != Protection::None).then(|| [new_token(), new_token()]), certificates })
    }

    pub fn configure(&self, id: u32, serve: &mut Command) {
        let secrets = self.secrets.iter().flatten().map(Secret::expose);
        serve.envs(["CORELOG_ROOT_PASSWORD", "CORELOG_CLUSTER_SECRET"].into_iter().zip(secrets));
        if let Some(certificates) = &self.certificates {
            certificates.configure(id, serve);
        }
    }

    pub fn client_options(&self) -> Result<ClientOptions> {
        let mut options = ClientOptions::default();
        if let Some([password, _]) = &self.secrets {
            options = options.credentials(Credentials::password(ROOT_USER, password.expose()));
        }
        if let Some(certificates) = &self.certificates {
            let authority = fs::read(certificates.authority()).map_err(Error::doing("read the CA's certificate"))?;
            options = options.tls(TlsOptions::new(&authority)?);
        }
        Ok(options)
    }
}
