//! A node's certificate, key and CA, which can be replaced while it runs.

mod certificate;
mod expiry;
mod node_verifier;

use std::collections::BTreeSet;
use std::fmt;
use std::sync::{Arc, PoisonError, RwLock};
use std::time::Duration;

use rustls::client::{Resumption, verify_server_name};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::danger::ClientCertVerifier;
use rustls::server::{NoServerSessionStorage, ParsedCertificate, WebPkiClientVerifier};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::version::{TLS12, TLS13};
use rustls::{
    AlertDescription, CertificateError, CipherSuite, ClientConfig, ClientConnection, Connection, Error, InvalidMessage,
    RootCertStore, ServerConfig, ServerConnection, SupportedProtocolVersion,
};

use self::certificate::Certificate;
pub(crate) use self::certificate::check_node_usage;
use self::expiry::CERTIFICATE_NOTICE;
pub use self::expiry::expires_in;
use self::node_verifier::NodeVerifier;

const VERSIONS: &str = "ring has ciphers for both versions of TLS";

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

/// Who connects to a port, which decides the certificate that it must show.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Audience {
    /// Native and Kafka clients.
    Clients,
    /// Other nodes, which must show a node's certificate.
    Peers,
    /// Callers of the admin port. They need no certificate, so that probes work.
    Admin,
}

struct Settings {
    clients: Arc<ServerConfig>,
    peers: Arc<ServerConfig>,
    admin: Arc<ServerConfig>,
    dialling: Arc<ClientConfig>,
    chain: Vec<CertificateDer<'static>>,
    nodes: Arc<NodeVerifier>,
    /// When the first certificate of the chain expires, and the first of the authorities.
    expiries: [Duration; 2],
}

impl Tls {
    /// With `require_client_certificate`, the client and Kafka ports demand one that the CA has signed.
    ///
    /// A certificate that peers would refuse is accepted, since our clock may be wrong. See [`Tls::findings`].
    pub fn new(pem: &Pem, require_client_certificate: bool) -> Result<Self, TlsError> {
        let settings = Settings::read(pem, require_client_certificate)?;
        Ok(Self { require_client_certificate, current: Arc::new(RwLock::new(settings)) })
    }

    /// Whether the first certificate of a PEM file names its usages, and serving is not among them.
    pub fn is_client_certificate(pem: &[u8]) -> bool {
        CertificateDer::from_pem_slice(pem)
            .is_ok_and(|der| Certificate::parse(&der).is_ok_and(|it| it.server_auth == Some(false)))
    }

    /// Uses other files for new connections. Any thread may call it. After an error the old ones stay in use.
    pub fn reload(&self, pem: &Pem) -> Result<(), TlsError> {
        let settings = Settings::read(pem, self.require_client_certificate)?;
        settings.verify(UnixTime::now()).map_err(|error| PemPart::Certificate.fault(explain(&error)))?;
        *self.current.write().unwrap_or_else(PoisonError::into_inner) = settings;
        Ok(())
    }

    /// When the first certificate in the node's file expires, and the first in the authorities' file.
    pub fn expiries(&self) -> [(&'static str, Duration); 2] {
        let [node, authority] = self.current.read().unwrap_or_else(PoisonError::into_inner).expiries;
        [("node", node), ("authority", authority)]
    }

    /// Why others would refuse the certificate at `now`, or soon, if they reach the node at `hosts`.
    pub fn findings(&self, hosts: &BTreeSet<&str>, now: Duration) -> Vec<String> {
        let settings = self.current.read().unwrap_or_else(PoisonError::into_inner);
        let for_host = |host: &&str| {
            let (own, host) =
                (ParsedCertificate::try_from(&settings.chain[0]).ok()?, ServerName::try_from(*host).ok()?);
            verify_server_name(&own, &host).err()
        };
        let faults =
            settings.verify(UnixTime::since_unix_epoch(now)).err().into_iter().chain(hosts.iter().filter_map(for_host));
        let mut findings: Vec<_> =
            faults.map(|fault| format!("this node's certificate will be refused: {}", explain(&fault))).collect();
        let [node, authority] = settings.expiries;
        if (now..now + CERTIFICATE_NOTICE).contains(&node) {
            findings.push(format!("this node's certificate {}; renew it", expires_in(node, now)));
        }
        if authority < now + CERTIFICATE_NOTICE {
            findings.push(format!(
                "an authority in --tls-ca {}; change the CA, and take it out",
                expires_in(authority, now)
            ));
        }
        findings
    }

    /// The server's side of a new session.
    pub fn accept(&self, audience: Audience) -> Result<Connection, Error> {
        let settings = self.current.read().unwrap_or_else(PoisonError::into_inner);
        let config = match audience {
            Audience::Clients => &settings.clients,
            Audience::Peers => &settings.peers,
            Audience::Admin => &settings.admin,
        };
        ServerConnection::new(config.clone()).map(Connection::from)
    }

    /// The client's side of a new session with the node at `host`.
    pub(crate) fn dial(&self, host: ServerName<'static>) -> Result<Connection, Error> {
        let config = self.current.read().unwrap_or_else(PoisonError::into_inner).dialling.clone();
        ClientConnection::new(config, host).map(Connection::from)
    }
}

impl Settings {
    /// Whether a peer would take the certificate at `now`.
    fn verify(&self, now: UnixTime) -> Result<(), Error> {
        self.nodes.verify_client_cert(&self.chain[0], &self.chain[1..], now).map(drop)
    }

    fn read(pem: &Pem, require_client_certificate: bool) -> Result<Self, TlsError> {
        #[allow(deprecated, reason = "ring has no post-quantum key exchange, and the build has no other provider")]
        let mut provider = rustls::crypto::ring::default_provider();
        provider.cipher_suites.sort_by_key(|suite| suite.suite() != CipherSuite::TLS13_AES_128_GCM_SHA256);
        let provider = Arc::new(provider);

        let chain = certificates(&pem.certificate, PemPart::Certificate)?;
        let mut roots = RootCertStore::empty();
        let authorities = certificates(&pem.ca, PemPart::Ca)?;
        let expiries = [first_expiry(&chain, PemPart::Certificate)?, first_expiry(&authorities, PemPart::Ca)?];
        for root in authorities {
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
        let own = CertifiedKey::new(chain.clone(), key);
        own.keys_match().map_err(|error| match error {
            Error::InconsistentKeys(_) => PemPart::Key
                .fault("the key is not that of the file's first certificate; give the two that belong together"),
            other => PemPart::Certificate.unusable(&other),
        })?;

        let nodes =
            Arc::new(NodeVerifier { roots: roots.clone(), algorithms: provider.signature_verification_algorithms });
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
        Ok(Self {
            clients: server(&[&TLS13, &TLS12], clients),
            peers: server(&[&TLS13], nodes.clone()),
            admin: server(&[&TLS13, &TLS12], WebPkiClientVerifier::no_client_auth()),
            dialling: Arc::new(dialling),
            chain,
            nodes,
            expiries,
        })
    }
}

fn certificates(pem: &[u8], part: PemPart) -> Result<Vec<CertificateDer<'static>>, TlsError> {
    match CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>() {
        Ok(found) if found.is_empty() => Err(part.fault("the file holds no certificate; give one in PEM")),
        Ok(found) => Ok(found),
        Err(_) => Err(part.fault("the file is damaged or cut short; give whole certificates in PEM")),
    }
}

fn first_expiry(certificates: &[CertificateDer<'_>], part: PemPart) -> Result<Duration, TlsError> {
    let earlier = |first: Duration, der: &CertificateDer<'_>| Ok(first.min(Certificate::parse(der)?.not_after));
    certificates.iter().try_fold(Duration::MAX, earlier).map_err(|error: Error| part.unusable(&error))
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
pub fn explain(error: &Error) -> String {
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
                "the certificate is not for this use; nodes need the usage serverAuth, as from `corelog cert node`, and clients one from `corelog cert client`".into()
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
