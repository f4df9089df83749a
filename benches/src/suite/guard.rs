//! The secrets and certificates of a cluster that the suite starts.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use corelog_client::{ClientOptions, Credentials, TlsOptions};
use corelog_protocol::credentials::new_token;
use corelog_protocol::{ROOT_USER, Secret};

use crate::Error;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Protection {
    #[default]
    None,
    Logins,
    LoginsAndTls,
}

pub(super) struct Guard {
    /// Root's password and the cluster's secret.
    secrets: Option<[Secret; 2]>,
    certificates: Option<PathBuf>,
}

impl Guard {
    /// Has `program` make any certificates, in a folder inside `root`.
    pub fn new(program: &Path, root: &Path, protection: Protection) -> Result<Self, Error> {
        let certificates = (protection == Protection::LoginsAndTls).then(|| root.join("certificates"));
        if let Some(folder) = &certificates {
            for words in [&["ca"][..], &["node", "node", "--host", "127.0.0.1"]] {
                let made = Command::new(program).arg("cert").args(words).arg("--dir").arg(folder).output();
                let made = made.map_err(Error::doing("make certificates"))?;
                if !made.status.success() {
                    return Err(Error::Stalled(String::from_utf8_lossy(&made.stderr).trim().to_owned()));
                }
            }
        }
        Ok(Self { secrets: (protection != Protection::None).then(|| [new_token(), new_token()]), certificates })
    }

    pub fn configure(&self, serve: &mut Command) {
        let secrets = self.secrets.iter().flatten().map(Secret::expose);
        serve.envs(["CORELOG_ROOT_PASSWORD", "CORELOG_CLUSTER_SECRET"].into_iter().zip(secrets));
        if let Some(folder) = &self.certificates {
            for (flag, file) in [("--tls-cert", "node.crt"), ("--tls-key", "node.key"), ("--tls-ca", "ca.crt")] {
                serve.arg(flag).arg(folder.join(file));
            }
        }
    }

    pub fn client_options(&self) -> Result<ClientOptions, Error> {
        let mut options = ClientOptions::default();
        if let Some([password, _]) = &self.secrets {
            options = options.credentials(Credentials::password(ROOT_USER, password.expose()));
        }
        if let Some(folder) = &self.certificates {
            let authority = fs::read(folder.join("ca.crt")).map_err(Error::doing("read the CA's certificate"))?;
            options = options.tls(TlsOptions::new(&authority)?);
        }
        Ok(options)
    }
}
