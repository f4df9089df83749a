//! A CA that issues good and bad certificates.

use std::sync::Arc;

use corelog_node::Pem;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair, date_time_ymd,
};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore, ServerConfig};

/// A CA. Certificates go by the real date, not by virtual time.
pub struct Authority(CertifiedIssuer<'static, KeyPair>);

/// A certificate with its key, and the CA that issued it.
#[derive(Clone)]
pub struct Certificate(pub Pem);

impl Authority {
    /// A new CA of that name.
    pub fn new(name: &str) -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, name);
        Self(CertifiedIssuer::self_signed(params, new_key()).expect("a CA is made"))
    }

    /// A node's certificate for these hosts.
    pub fn node(&self, hosts: &[&str]) -> Certificate {
        self.issue(hosts, ExtendedKeyUsagePurpose::ServerAuth, 4000)
    }

    /// The same, but expired.
    pub fn expired_node(&self, hosts: &[&str]) -> Certificate {
        self.issue(hosts, ExtendedKeyUsagePurpose::ServerAuth, 2001)
    }

    /// A client's certificate, which names these hosts.
    pub fn client(&self, hosts: &[&str]) -> Certificate {
        self.issue(hosts, ExtendedKeyUsagePurpose::ClientAuth, 4000)
    }

    /// The same, but expired.
    pub fn expired_client(&self) -> Certificate {
        self.issue(&[], ExtendedKeyUsagePurpose::ClientAuth, 2001)
    }

    /// A certificate for these hosts that names no extended key usage, as some CAs issue to clients.
    pub fn without_usage(&self, hosts: &[&str]) -> Certificate {
        self.issue(hosts, None, 4000)
    }

    /// The CA's own certificate.
    pub fn pem(&self) -> Vec<u8> {
        self.0.pem().into()
    }

    /// The settings of a client that trusts this CA, and shows `own` when it is asked for a certificate.
    pub fn trusted_by(&self, own: Option<&Certificate>) -> Arc<ClientConfig> {
        let mut roots = RootCertStore::empty();
        roots.add(self.0.der().clone()).expect("the CA parses");
        let builder = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
        let builder = builder.expect("ring has the ciphers").with_root_certificates(roots);
        Arc::new(match own.map(Certificate::der) {
            Some((chain, key)) => builder.with_client_auth_cert(chain, key).expect("the key fits"),
            None => builder.with_no_client_auth(),
        })
    }

    fn issue(
        &self,
        hosts: &[&str],
        purpose: impl Into<Option<ExtendedKeyUsagePurpose>>,
        last_year: i32,
    ) -> Certificate {
        let hosts: Vec<_> = hosts.iter().map(ToString::to_string).collect();
        let (mut params, key) = (CertificateParams::new(hosts).expect("the hosts are names"), new_key());
        params.extended_key_usages = purpose.into().into_iter().collect();
        params.not_after = date_time_ymd(last_year, 1, 1);
        let certificate = params.signed_by(&key, &self.0).expect("the CA signs").pem().into();
        Certificate(Pem { certificate, key: key.serialize_pem().into(), ca: self.pem() })
    }
}

impl Certificate {
    /// The settings of a server that shows it.
    pub fn served(&self) -> Arc<ServerConfig> {
        let (chain, key) = self.der();
        let builder = ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
        let builder = builder.expect("ring has the ciphers").with_no_client_auth();
        Arc::new(builder.with_single_cert(chain, key).expect("the key fits"))
    }

    fn der(&self) -> (Vec<CertificateDer<'static>>, PrivateKeyDer<'static>) {
        let certificate = CertificateDer::from_pem_slice(&self.0.certificate).expect("the certificate parses");
        (vec![certificate], PrivateKeyDer::from_pem_slice(&self.0.key).expect("the key parses"))
    }
}

/// Its signatures have a fixed length, so a run moves the same number of bytes each time.
fn new_key() -> KeyPair {
    KeyPair::generate_for(&rcgen::PKCS_ED25519).expect("a key is made")
}

#[allow(deprecated, reason = "ring has no post-quantum key exchange, and the build has no other provider")]
fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}
