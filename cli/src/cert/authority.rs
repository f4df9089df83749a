//! Making and signing certificates. Keys are ECDSA on P-256, which every TLS client takes.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};
use rustls::RootCertStore;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, UnixTime};
use rustls::server::WebPkiClientVerifier;

type CertResult<T> = Result<T, String>;

/// A new certificate is valid from this long ago, so that a host whose clock is behind takes it.
const BACKDATED: Duration = Duration::from_secs(24 * 3600);

/// A certificate and its key, in PEM.
pub struct Pair {
    pub certificate: String,
    pub key: String,
}

/// Whom a certificate is for.
pub enum Subject<'a> {
    /// A node at these hosts. It is a client too, of the other nodes.
    Node(&'a [String]),
    Client,
}

pub struct Authority {
    issuer: Issuer<'static, KeyPair>,
    roots: Arc<RootCertStore>,
}

impl Authority {
    /// Makes a new one.
    pub fn found(now: SystemTime, valid: Duration) -> CertResult<Pair> {
        let key = new_key()?;
        let certificate = dated(own_params(&key), now, valid).self_signed(&key).map_err(|error| error.to_string())?;
        Ok(Pair { certificate: certificate.pem(), key: key.serialize_pem() })
    }

    pub fn new(pair: &Pair) -> CertResult<Self> {
        let key = PrivateKeyDer::from_pem_slice(pair.key.as_bytes()).ok().and_then(|key| KeyPair::try_from(&key).ok());
        let key = key.ok_or("ca.key holds no private key in PEM; restore it, or start afresh in another --dir")?;
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(CertificateDer::pem_slice_iter(pair.certificate.as_bytes()).flatten());
        if roots.is_empty() {
            return Err("ca.crt holds no certificate in PEM; copy it back from a node".to_owned());
        }
        Ok(Self { issuer: Issuer::new(own_params(&key), key), roots: Arc::new(roots) })
    }

    pub fn issue(&self, name: &str, subject: Subject<'_>, now: SystemTime, valid: Duration) -> CertResult<Pair> {
        use ExtendedKeyUsagePurpose::{ClientAuth, ServerAuth};
        let (hosts, usages) = match subject {
            Subject::Node(hosts) => (hosts, vec![ServerAuth, ClientAuth]),
            Subject::Client => (&[][..], vec![ClientAuth]),
        };
        let mut params = dated(CertificateParams::new(hosts).map_err(|error| error.to_string())?, now, valid);
        params.distinguished_name = named(name);
        params.is_ca = IsCa::ExplicitNoCa;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = usages;
        params.use_authority_key_identifier_extension = true;
        let key = new_key()?;
        let certificate = params.signed_by(&key, &self.issuer).map_err(|error| error.to_string())?;
        self.verify(certificate.der(), now)?;
        Ok(Pair { certificate: certificate.pem(), key: key.serialize_pem() })
    }

    /// The issuer's name comes from its key and not from its certificate, so only this shows that the two agree.
    fn verify(&self, certificate: &CertificateDer<'_>, now: SystemTime) -> CertResult<()> {
        #[allow(deprecated, reason = "ring has no post-quantum key exchange, and the build has no other provider")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let verifier = WebPkiClientVerifier::builder_with_provider(self.roots.clone(), provider).build();
        let now = UnixTime::since_unix_epoch(since_1970(now));
        match verifier.map_err(|error| error.to_string())?.verify_client_cert(certificate, &[], now) {
            Ok(_) => Ok(()),
            Err(_) => Err("ca.crt and ca.key are not a pair that `corelog cert ca` made; \
                with another authority, use its own tools"
                .to_owned()),
        }
    }
}

fn new_key() -> CertResult<KeyPair> {
    KeyPair::generate().map_err(|error| format!("cannot make a key: {error}"))
}

/// Each authority has a name of its own, so that a file can hold an old one and a new one.
fn own_params(key: &KeyPair) -> CertificateParams {
    let mut params = CertificateParams::default();
    let id: String = params.key_identifier(key).iter().take(4).map(|byte| format!("{byte:02x}")).collect();
    params.distinguished_name = named(&format!("Corelog CA {id}"));
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    params
}

fn named(common_name: &str) -> DistinguishedName {
    let mut name = DistinguishedName::new();
    name.push(DnType::CommonName, common_name);
    name
}

fn dated(mut params: CertificateParams, now: SystemTime, valid: Duration) -> CertificateParams {
    let now = rcgen::date_time_ymd(1970, 1, 1) + since_1970(now);
    (params.not_before, params.not_after) = (now - BACKDATED, now + valid);
    params
}

fn since_1970(time: SystemTime) -> Duration {
    time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_authority_signs_only_with_the_key_of_its_own_certificate() {
        let (now, valid) = (SystemTime::now(), Duration::from_secs(60));
        let [one, other] = [(); 2].map(|()| Authority::found(now, valid).unwrap());
        let issue = |pair: &Pair| Authority::new(pair)?.issue("app", Subject::Client, now, valid).map(drop);

        assert_eq!(issue(&one), Ok(()));
        assert!(issue(&Pair { key: other.key, ..one }).unwrap_err().contains("not a pair"));
    }
}
