//! A node's certificate, key and CA, which can be replaced while it runs.

use std::fmt;
use std::sync::{Arc, PoisonError, RwLock};

use rustls::client::Resumption;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::danger::ClientCertVerifier;
use rustls::server::{NoServerSessionStorage, WebPkiClientVerifier};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::version::{TLS12, TLS13};
use rustls::{
    AlertDescription, CertificateError, CipherSuite, ClientConfig, ClientConnection, Connection, Error, InvalidMessage,
    RootCertStore, ServerConfig, ServerConnection, SupportedProtocolVersion,
};

use super::node_verifier::NodeVerifier;

/// The contents of a node's three PEM files.
#[derive(Clone, PartialEq, Eq)]
pub struct Pem {
    /// The node's certificate, followed by any intermediate ones.
    pub certificate: Vec<u8>,
    /// Its private key, not encrypted.
    pub key: Vec<u8>,
    /// The authorities that sign the certificates of nodes and clients.
    pub ca: Vec<u8>,
}

/// One of the three files.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "they are the fields of `Pem`")]
pub enum PemPart {
    Certificate,
    Key,
    Ca,
}

/// Why a certificate, key or CA cannot be used.
#[derive(Debug, thiserror::Error)]
#[error("{fault}")]
pub struct TlsError {
    /// The file that is at fault.
    pub part: PemPart,
    fault: String,
}

/// A handle on a node's TLS settings. Clones share them.
#[derive(Clone)]
pub struct Tls {
    require_client_certificate: bool,
    current: Arc<RwLock<Settings>>,
}

/// Who comes to a port.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Audience {
    Clients,
    Peers,
    /// They are asked for no certificate, so that probes work.
    Supervisors,
}

struct Settings {
    clients: Arc<ServerConfig>,
    peers: Arc<ServerConfig>,
    supervisors: Arc<ServerConfig>,
    dialling: Arc<ClientConfig>,
}

impl Tls {
    /// With `require_client_certificate`, the client and Kafka ports demand one that the CA has signed.
    ///
    /// It only warns of a certificate that peers would refuse, since the fault may be this machine's clock.
    pub fn new(pem: &Pem, require_client_certificate: bool) -> Result<Self, TlsError> {
        let (settings, validity) = Settings::read(pem, require_client_certificate)?;
        if let Err(error) = validity {
            tracing::warn!("this node's certificate will be refused: {error}");
        }
        Ok(Self { require_client_certificate, current: Arc::new(RwLock::new(settings)) })
    }

    /// Uses other files for new connections. Any thread may call it. After an error the old ones stay in use.
    pub fn reload(&self, pem: &Pem) -> Result<(), TlsError> {
        let (settings, validity) = Settings::read(pem, self.require_client_certificate)?;
        validity?;
        *self.current.write().unwrap_or_else(PoisonError::into_inner) = settings;
        Ok(())
    }

    pub(crate) fn accept(&self, audience: Audience) -> Result<Connection, Error> {
        let settings = self.current.read().unwrap_or_else(PoisonError::into_inner);
        let config = match audience {
            Audience::Clients => &settings.clients,
            Audience::Peers => &settings.peers,
            Audience::Supervisors => &settings.supervisors,
        };
        ServerConnection::new(config.clone()).map(Connection::from)
    }

    pub(crate) fn dial(&self, host: ServerName<'static>) -> Result<Connection, Error> {
        let config = self.current.read().unwrap_or_else(PoisonError::into_inner).dialling.clone();
        ClientConnection::new(config, host).map(Connection::from)
    }
}

impl Settings {
    /// The settings, and whether the certificate is valid now under the CA.
    fn read(pem: &Pem, require_client_certificate: bool) -> Result<(Self, Result<(), TlsError>), TlsError> {
        #[allow(deprecated, reason = "ring has no post-quantum key exchange, and the build has no other provider")]
        let mut provider = rustls::crypto::ring::default_provider();
        provider.cipher_suites.sort_by_key(|suite| suite.suite() != CipherSuite::TLS13_AES_128_GCM_SHA256);
        let provider = Arc::new(provider);

        let chain = certificates(&pem.certificate, PemPart::Certificate)?;
        let mut roots = RootCertStore::empty();
        for root in certificates(&pem.ca, PemPart::Ca)? {
            roots.add(root).map_err(|error| PemPart::Ca.unusable(&error))?;
        }
        let roots = Arc::new(roots);
        // The parser's error could quote the file.
        let key = PrivateKeyDer::from_pem_slice(&pem.key)
            .map_err(|_| PemPart::Key.fault("the file holds no private key; give one in PEM, without a passphrase"))?;
        let key = provider.key_provider.load_private_key(key).map_err(|_| {
            PemPart::Key
                .fault("the key cannot be used; give an ECDSA, Ed25519 or RSA key, the last of 2,048 bits or more")
        })?;
        let own = CertifiedKey::new(chain, key);
        own.keys_match().map_err(|error| match error {
            Error::InconsistentKeys(_) => PemPart::Key
                .fault("the key is not that of the file's first certificate; give the two that belong together"),
            other => PemPart::Certificate.unusable(&other),
        })?;

        let nodes = NodeVerifier { roots: roots.clone(), algorithms: provider.signature_verification_algorithms };
        let validity = nodes.verify_client_cert(&own.cert[0], &own.cert[1..], UnixTime::now());
        let validity = validity.map(drop).map_err(|error| PemPart::Certificate.fault(explain(&error)));
        let clients = if require_client_certificate {
            let verifier = WebPkiClientVerifier::builder_with_provider(roots.clone(), provider.clone());
            verifier.build().map_err(|error| PemPart::Ca.unusable(&error))?
        } else {
            WebPkiClientVerifier::no_client_auth()
        };

        // No session is resumed, so every connection is checked against the files in use and today's date.
        let own = Arc::new(SingleCertAndKey::from(own));
        let server = |versions: &[&'static SupportedProtocolVersion], verifier: Arc<dyn ClientCertVerifier>| {
            let builder = ServerConfig::builder_with_provider(provider.clone()).with_protocol_versions(versions);
            let mut config =
                builder.expect(VERSIONS).with_client_cert_verifier(verifier).with_cert_resolver(own.clone());
            (config.session_storage, config.send_tls13_tickets) = (Arc::new(NoServerSessionStorage {}), 0);
            Arc::new(config)
        };
        let builder = ClientConfig::builder_with_provider(provider.clone()).with_protocol_versions(&[&TLS13]);
        let mut dialling =
            builder.expect(VERSIONS).with_root_certificates(roots).with_client_cert_resolver(own.clone());
        dialling.resumption = Resumption::disabled();
        let settings = Self {
            clients: server(&[&TLS13, &TLS12], clients),
            peers: server(&[&TLS13], Arc::new(nodes)),
            supervisors: server(&[&TLS13, &TLS12], WebPkiClientVerifier::no_client_auth()),
            dialling: Arc::new(dialling),
        };
        Ok((settings, validity))
    }
}

const VERSIONS: &str = "ring has ciphers for both versions of TLS";

fn certificates(pem: &[u8], part: PemPart) -> Result<Vec<CertificateDer<'static>>, TlsError> {
    match CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>() {
        Ok(found) if found.is_empty() => Err(part.fault("the file holds no certificate; give one in PEM")),
        Ok(found) => Ok(found),
        Err(_) => Err(part.fault("the file is damaged or cut short; give whole certificates in PEM")),
    }
}

impl PemPart {
    fn fault(self, fault: impl Into<String>) -> TlsError {
        TlsError { part: self, fault: fault.into() }
    }

    fn unusable(self, cause: &dyn fmt::Display) -> TlsError {
        self.fault(format!("a certificate in the file cannot be used ({cause}); make one with `corelog cert`"))
    }
}

/// The cause of a failed handshake, and its remedy.
pub(crate) fn explain(error: &Error) -> String {
    use {AlertDescription as Alert, CertificateError as Fault};
    const SAME_CA: &str = "give every node a certificate from the CA of --tls-ca";
    match error {
        Error::InvalidCertificate(fault) => match fault {
            Fault::UnknownIssuer | Fault::BadSignature => format!("the certificate is from another CA; {SAME_CA}"),
            Fault::Expired | Fault::ExpiredContext { .. } => "the certificate has expired; renew it".into(),
            Fault::NotValidYet | Fault::NotValidYetContext { .. } => {
                "the certificate is not valid yet; check the clocks".into()
            }
            Fault::NotValidForNameContext { expected, .. } => {
                format!("the certificate is not for the host {}; issue one that names it", expected.to_str())
            }
            Fault::InvalidPurpose | Fault::InvalidPurposeContext { .. } => {
                "the certificate is not for this use; nodes need one from `corelog cert node`, clients from `corelog cert client`".into()
            }
            other => format!("the certificate is not valid ({other}); issue another"),
        },
        Error::NoCertificatesPresented => "it has shown no certificate; give it one from the CA of --tls-ca".into(),
        Error::AlertReceived(Alert::UnknownCA | Alert::DecryptError) => {
            format!("it does not trust the CA of our certificate; {SAME_CA}")
        }
        Error::AlertReceived(Alert::CertificateExpired) => {
            "it finds that our certificate has expired; renew it, or check the clocks".into()
        }
        Error::AlertReceived(Alert::BadCertificate | Alert::UnsupportedCertificate | Alert::CertificateUnknown) => {
            "it refuses our certificate; use one from `corelog cert node` that names this host".into()
        }
        Error::InvalidMessage(InvalidMessage::InvalidContentType) => {
            "it does not speak TLS; turn TLS on at both ends, or at neither".into()
        }
        other => format!("{other}; check the TLS settings at both ends"),
    }
}

impl fmt::Debug for Pem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pem").finish_non_exhaustive()
    }
}

impl fmt::Debug for Tls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tls")
            .field("require_client_certificate", &self.require_client_certificate)
            .finish_non_exhaustive()
    }
}
