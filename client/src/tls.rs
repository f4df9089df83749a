//! Whom a client trusts, what it shows of itself, and what a failed TLS handshake means.

use std::sync::Arc;
use std::{fmt, io};

use rustls::client::Resumption;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::{AlertDescription, CertificateError, ClientConfig, RootCertStore};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use crate::{Error, ErrorKind, Result};

/// How a [`Client`](crate::Client) encrypts its connections.
///
/// Each node's certificate must be signed by a given authority, and name the host at which the node is dialled.
#[derive(Clone)]
#[must_use]
pub struct TlsOptions {
    roots: Arc<RootCertStore>,
    config: Arc<ClientConfig>,
}

impl TlsOptions {
    /// Trusts the authorities whose certificates `ca_pem` holds, and no others: not the system's either.
    pub fn new(ca_pem: &[u8]) -> Result<Self> {
        let mut roots = RootCertStore::empty();
        let (usable, _) = roots.add_parsable_certificates(certificates(ca_pem, "the CA")?);
        if usable == 0 {
            return Err(invalid("the CA's certificate is damaged; copy it again"));
        }
        Self::build(Arc::new(roots), None)
    }

    /// Shows this certificate, followed by any that lie between it and its authority, to nodes that ask for one.
    pub fn identity(self, certificate_pem: &[u8], key_pem: &[u8]) -> Result<Self> {
        let chain = certificates(certificate_pem, "the client's certificate")?;
        // The parser's own errors quote the text.
        let key = PrivateKeyDer::from_pem_slice(unmarked(key_pem))
            .map_err(|_| invalid("the client's key is no private key in PEM; give one that is not encrypted"))?;
        Self::build(self.roots, Some((chain, key)))
    }

    fn build(
        roots: Arc<RootCertStore>,
        identity: Option<(Vec<CertificateDer<'static>>, PrivateKeyDer<'static>)>,
    ) -> Result<Self> {
        #[allow(deprecated, reason = "ring has no post-quantum key exchange, and the build has no other provider")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let builder = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .expect("ring has the default versions")
            .with_root_certificates(roots.clone());
        let mut config = match identity {
            None => builder.with_no_client_auth(),
            Some((chain, key)) => builder.with_client_auth_cert(chain, key).map_err(|error| match error {
                rustls::Error::InconsistentKeys(_) => {
                    invalid("the client's key is not that of its certificate; give the two that were made together")
                }
                other => invalid(format_args!("the client's certificate or key cannot be used: {other}")),
            })?,
        };
        // A resumed session shows no certificate, so one that has expired since would pass.
        config.resumption = Resumption::disabled();
        Ok(Self { roots, config: Arc::new(config) })
    }

    pub(crate) async fn connect(&self, address: &str, socket: TcpStream) -> io::Result<TlsStream<TcpStream>> {
        let name = ServerName::try_from(host(address).to_owned())
            .map_err(|_| io::Error::other(rustls::Error::from(CertificateError::NotValidForName)))?;
        TlsConnector::from(self.config.clone()).connect(name, socket).await
    }
}

impl fmt::Debug for TlsOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TlsOptions").field("authorities", &self.roots.len()).finish_non_exhaustive()
    }
}

fn certificates(pem: &[u8], what: &str) -> Result<Vec<CertificateDer<'static>>> {
    let found: Option<Vec<_>> = CertificateDer::pem_slice_iter(unmarked(pem)).map(Result::ok).collect();
    found.filter(|found| !found.is_empty()).ok_or_else(|| {
        invalid(format_args!(
            "{what} is no certificate in PEM; give the text from -----BEGIN CERTIFICATE----- to its end"
        ))
    })
}

/// Without a byte-order mark, which would hide the first line.
fn unmarked(pem: &[u8]) -> &[u8] {
    pem.strip_prefix("\u{feff}".as_bytes()).unwrap_or(pem)
}

fn invalid(message: impl fmt::Display) -> Error {
    Error::new(ErrorKind::InvalidInput, message)
}

/// The host of `host:port`, without the brackets and the scope of an IPv6 address.
fn host(address: &str) -> &str {
    let host = address.rsplit_once(':').map_or(address, |(host, _)| host);
    host.trim_start_matches('[').split(['%', ']']).next().unwrap_or(host)
}

/// What ended a connection, if it is a fault of the set-up that another try would meet again.
pub(crate) fn refusal(address: &str, error: &io::Error) -> Option<Error> {
    use AlertDescription as Alert;
    use CertificateError::*;
    // A node's peer port ends the handshake in just these ways, before it can say what it is.
    const PEER_PORT: &str = "or use the port of --listen if this is that of --peer-listen, which takes only nodes";
    let cause = match error.get_ref()?.downcast_ref()? {
        rustls::Error::InvalidCertificate(fault) => match fault {
            UnknownIssuer | BadSignature => {
                "its certificate is not signed by the CA that this client trusts; give the cluster's own CA".to_owned()
            }
            NotValidForName | NotValidForNameContext { .. } => format!(
                "its certificate is not for the host name {}; dial a name that it has, or give the node one for this",
                host(address)
            ),
            Expired | ExpiredContext { .. } => {
                "its certificate has expired; give the node a new one, or correct this machine's clock".to_owned()
            }
            NotValidYet | NotValidYetContext { .. } => {
                "its certificate is not valid yet; correct this machine's clock".to_owned()
            }
            other => format!("its certificate is not acceptable ({other}); give the node another"),
        },
        rustls::Error::AlertReceived(Alert::CertificateRequired) => {
            format!("it requires a client certificate; give one and its key (--tls-cert, --tls-key), {PEER_PORT}")
        }
        rustls::Error::AlertReceived(Alert::CertificateExpired) => {
            "it finds the client's certificate expired; get a new one".to_owned()
        }
        rustls::Error::AlertReceived(
            Alert::UnknownCA
            | Alert::BadCertificate
            | Alert::CertificateUnknown
            | Alert::UnsupportedCertificate
            | Alert::DecryptError,
        ) => format!(
            "it refuses the client's certificate; get one that the cluster's CA has signed for a client, {PEER_PORT}"
        ),
        rustls::Error::InvalidMessage(rustls::InvalidMessage::InvalidContentType) => {
            "it does not speak TLS; check the port, or connect without a CA".to_owned()
        }
        _ => return None,
    };
    Some(Error::new(ErrorKind::Tls, format!("TLS with {address} failed: {cause}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_name_to_verify_is_the_host_that_was_dialled() {
        for (address, name) in
            [("one:1", "one"), ("10.0.0.1:1", "10.0.0.1"), ("[::1]:1", "::1"), ("[fe80::1%2]:1", "fe80::1")]
        {
            assert_eq!(host(address), name);
        }
    }

    #[test]
    fn what_is_no_certificate_is_refused_and_not_quoted() {
        let damaged = "-----BEGIN CERTIFICATE-----\nc2VjcmV0\n-----END CERTIFICATE-----\n";
        for pem in ["", "c2VjcmV0", "-----BEGIN CERTIFICATE-----\nc2VjcmV0\n", damaged] {
            let error = TlsOptions::new(pem.as_bytes()).unwrap_err();
            assert!(error.kind() == ErrorKind::InvalidInput && !error.to_string().contains("c2VjcmV0"), "{error}");
        }
    }
}
