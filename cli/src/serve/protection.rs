//! A node's secrets and certificates, and the rule that a port beyond loopback needs both.

use std::fs;
use std::net::SocketAddr;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use corelog_node::{ClusterSecret, Security};
use corelog_protocol::Secret;
use corelog_protocol::credentials::DEFAULT_ITERATIONS;
use corelog_protocol::messages::SeedRoot;

use super::certificates::{Certificates, Files};
use super::settings::Settings;
use crate::secrets::{SHORTEST_PASSWORD, Source};

type Checked<T = ()> = Result<T, String>;

/// Whoever has seen a handshake without TLS can test guesses at a cluster secret at full speed.
const SHORTEST_SECRET: usize = 16;

/// The settings for logins and TLS. The files that they name have not been read yet.
#[derive(Debug)]
pub struct Protection {
    insecure: bool,
    tls: Option<Files>,
    require_client_certificate: bool,
    root_password: Option<Source>,
    cluster_secret: Option<Source>,
    second_secret: Option<Source>,
}

impl Protection {
    pub fn new(settings: &Settings) -> Checked<Self> {
        let tls = match (settings.tls_cert.clone(), settings.tls_key.clone(), settings.tls_ca.clone()) {
            (None, None, None) => None,
            (Some(certificate), Some(key), Some(ca)) => Some(Files { certificate, key, ca }),
            _ => return Err("--tls-cert, --tls-key and --tls-ca go together; give all three".to_owned()),
        };
        let given = &settings.secrets;
        let protection = Self {
            insecure: settings.insecure == Some(true),
            tls,
            require_client_certificate: settings.tls_require_client_cert == Some(true),
            root_password: one_of(&given.root_password, &settings.root_password_file)?,
            cluster_secret: one_of(&given.cluster_secret, &settings.cluster_secret_file)?,
            second_secret: one_of(&given.second_cluster_secret, &settings.second_cluster_secret_file)?,
        };
        let fault = match &protection {
            Self { tls: None, require_client_certificate: true, .. } => {
                "--tls-require-client-cert needs TLS; give --tls-cert, --tls-key and --tls-ca"
            }
            Self { root_password: Some(_), cluster_secret: None, .. } => {
                "there is a root password but no cluster secret, so anybody could come in as a node; \
                set CORELOG_CLUSTER_SECRET or --cluster-secret-file, the same on every node"
            }
            Self { root_password: None, cluster_secret: Some(_), .. } => {
                "there is a cluster secret but no root password, so anybody could come in as a client; \
                set CORELOG_ROOT_PASSWORD or --root-password-file"
            }
            Self { cluster_secret: None, second_secret: Some(_), .. } => {
                "there is a second cluster secret but no first; set CORELOG_CLUSTER_SECRET or --cluster-secret-file"
            }
            _ => return Ok(protection),
        };
        Err(fault.to_owned())
    }

    /// Refuses a port that other hosts can reach, unless it has both logins and TLS, or the operator has said so.
    pub fn check_exposure(&self, ports: &[(&str, SocketAddr)]) -> Checked {
        const LOGINS: &str = "set CORELOG_ROOT_PASSWORD and CORELOG_CLUSTER_SECRET";
        const TLS: &str = "give --tls-cert, --tls-key and --tls-ca (`corelog cert` makes them)";
        let exposed = ports.iter().find(|(_, address)| !address.ip().to_canonical().is_loopback());
        let Some((flag, address)) = exposed else { return Ok(()) };
        let (lacking, remedy) = match (self.root_password.is_some(), self.tls.is_some()) {
            (true, true) => return Ok(()),
            (true, false) => ("TLS", TLS.to_owned()),
            (false, true) => ("authentication", LOGINS.to_owned()),
            (false, false) => ("authentication or TLS", format!("{LOGINS}, and {TLS}")),
        };
        let fault = format!("{flag} {address} is beyond loopback, and this node has no {lacking}");
        if !self.insecure {
            return Err(format!("{fault}; {remedy}, or accept the risk with --insecure"));
        }
        tracing::warn!("{fault}; it runs only because of --insecure");
        Ok(())
    }

    /// Reads the files. With `reset_root`, the root password replaces the one that the cluster has.
    pub fn load(&self, reset_root: bool) -> Checked<(Security, Option<Certificates>)> {
        if reset_root && self.root_password.is_none() {
            return Err("--reset-root-password needs the new one; set CORELOG_ROOT_PASSWORD".to_owned());
        }
        let read = |source: &Option<Source>, shortest| source.as_ref().map(|it| it.read(shortest)).transpose();
        let password = read(&self.root_password, SHORTEST_PASSWORD)?;
        let (first, second) =
            (read(&self.cluster_secret, SHORTEST_SECRET)?, read(&self.second_secret, SHORTEST_SECRET)?);
        let certificates = self.tls.clone().map(|files| Certificates::load(files, self.require_client_certificate));
        let certificates = certificates.transpose()?;

        let sources = [&self.root_password, &self.cluster_secret, &self.second_secret];
        let files = sources.into_iter().flatten().filter_map(Source::file);
        files.chain(self.tls.as_ref().map(|files| &*files.key)).for_each(warn_if_public);

        let root = password.map(|password| SeedRoot::new(&password, DEFAULT_ITERATIONS, reset_root)).transpose();
        let key = |secret: Secret| ClusterSecret::new(secret.expose().as_bytes());
        let security = Security {
            root: root.map_err(|error| error.message)?,
            cluster_secret: first.map(key),
            second_secret: second.map(key),
            tls: certificates.as_ref().map(Certificates::tls),
        };
        Ok((security, certificates))
    }

    /// Its keys in a configuration file. A secret that is in a variable has none.
    pub fn entries(&self) -> [(&'static str, Option<toml::Value>); 8] {
        let path = |path: &Path| toml::Value::from(path.display().to_string());
        let file = |source: &Option<Source>| source.as_ref().and_then(Source::file).map(path);
        let tls = self.tls.as_ref();
        [
            ("insecure", Some(self.insecure.into())),
            ("tls_cert", tls.map(|files| path(&files.certificate))),
            ("tls_key", tls.map(|files| path(&files.key))),
            ("tls_ca", tls.map(|files| path(&files.ca))),
            ("tls_require_client_cert", Some(self.require_client_certificate.into())),
            ("root_password_file", file(&self.root_password)),
            ("cluster_secret_file", file(&self.cluster_secret)),
            ("second_cluster_secret_file", file(&self.second_secret)),
        ]
    }
}

fn one_of(variable: &Option<Source>, file: &Option<PathBuf>) -> Checked<Option<Source>> {
    match (variable, file) {
        (Some(variable), Some(_)) => Err(format!("{variable} and {variable}_FILE are both set; unset one")),
        _ => Ok(variable.clone().or(file.clone().map(Source::File))),
    }
}

fn warn_if_public(path: &Path) {
    if fs::metadata(path).is_ok_and(|file| file.permissions().mode() & 0o004 != 0) {
        tracing::warn!(
            "{} holds a secret, and its mode lets every user read it; run `chmod o-r` on it",
            path.display()
        );
    }
}

#[cfg(test)]
mod tests {
    use super::super::settings::tests::given;
    use super::*;

    const LOGINS: [(&str, &str); 2] = [("root_password_file", "root"), ("cluster_secret_file", "secret")];
    const TLS: [(&str, &str); 3] = [("tls_cert", "one.crt"), ("tls_key", "one.key"), ("tls_ca", "ca.crt")];

    fn exposing(address: &str, pairs: &[(&str, &str)]) -> Checked {
        let ports = [("--listen", "127.0.0.1:1".parse().unwrap()), ("--admin-listen", address.parse().unwrap())];
        Protection::new(&given(pairs))?.check_exposure(&ports)
    }

    #[test]
    fn a_port_beyond_loopback_needs_logins_and_tls_or_else_insecure() {
        for address in ["0.0.0.0:1", "[::]:1", "192.0.2.1:1", "[::ffff:192.0.2.1]:1"] {
            for (pairs, lacking) in
                [(&[][..], "no authentication or TLS;"), (&LOGINS, "no TLS;"), (&TLS, "no authentication;")]
            {
                let error = exposing(address, pairs).unwrap_err();
                assert!(error.starts_with("--admin-listen") && error.contains(lacking), "{error}");
            }
            assert_eq!(exposing(address, &[&LOGINS[..], &TLS].concat()), Ok(()));
            assert_eq!(exposing(address, &[("insecure", "true")]), Ok(()));
        }
        for address in ["127.0.0.2:1", "[::1]:1", "[::ffff:127.0.0.1]:1"] {
            assert_eq!(exposing(address, &[]), Ok(()));
        }
    }

    #[test]
    fn half_a_protection_is_refused() {
        for (pairs, cause) in [
            (&LOGINS[..1], "no cluster secret"),
            (&LOGINS[1..], "no root password"),
            (&[("second_cluster_secret_file", "old")], "no first"),
            (&TLS[..2], "all three"),
            (&[("tls_require_client_cert", "true")], "needs TLS"),
        ] {
            let error = Protection::new(&given(pairs)).unwrap_err();
            assert!(error.contains(cause), "{error}");
        }
    }
}
