//! The secrets and certificates that a node is started with.

use std::fmt;

use corelog_net::Tls;
use corelog_protocol::messages::SeedRoot;
use ring::hmac;

/// Whom a node lets in. The default lets in everybody, without encryption.
#[derive(Clone, Debug, Default)]
pub struct Security {
    /// Turns authentication on, and gives root its password if it has none.
    pub root: Option<SeedRoot>,
    /// What this node proves its membership with, and what it asks of its peers.
    pub cluster_secret: Option<ClusterSecret>,
    /// Also accepted from peers, while the secret is being changed.
    pub second_secret: Option<ClusterSecret>,
    /// Encrypts every port.
    pub tls: Option<Tls>,
}

/// The secret that the nodes of a cluster share.
#[derive(Clone)]
pub struct ClusterSecret(hmac::Key);

impl ClusterSecret {
    /// `secret` should be long and random: whoever has seen a handshake without TLS can test guesses against it.
    pub fn new(secret: &[u8]) -> Self {
        Self(hmac::Key::new(hmac::HMAC_SHA256, secret))
    }

    pub(crate) fn sign(&self, message: &[u8]) -> [u8; 32] {
        hmac::sign(&self.0, message).as_ref().try_into().expect("SHA-256 has 32 bytes")
    }

    /// Compares in constant time.
    pub(crate) fn has_signed(&self, message: &[u8], signature: &[u8]) -> bool {
        hmac::verify(&self.0, message, signature).is_ok()
    }
}

impl fmt::Debug for ClusterSecret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("ClusterSecret(..)")
    }
}
