//! Access tokens. They hold 256 random bits, so a fast hash is enough.

use std::fmt;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use ring::digest;
use serde::{Deserialize, Serialize};
use subtle::ConstantTimeEq;

use super::random_bytes;
use crate::Secret;

/// Lets a scanner find a leaked token, and a node tell one from a password.
const PREFIX: &str = "corelog_";
const RANDOM_CHARACTERS: usize = 43;

/// A token that nobody has had.
pub fn new_token() -> Secret {
    Secret::new(format!("{PREFIX}{}", URL_SAFE_NO_PAD.encode(random_bytes::<32>())))
}

/// Whether `secret` has the form of a token.
pub fn is_token(secret: &Secret) -> bool {
    secret.expose().strip_prefix(PREFIX).is_some_and(|rest| rest.len() == RANDOM_CHARACTERS)
}

/// What a cluster keeps of a token: its SHA-256. It compares in constant time.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct TokenHash([u8; digest::SHA256_OUTPUT_LEN]);

impl TokenHash {
    /// Hashes a token.
    pub fn of(token: &Secret) -> Self {
        let digest = digest::digest(&digest::SHA256, token.expose().as_bytes());
        Self(digest.as_ref().try_into().expect("SHA-256 has this size"))
    }

    /// A quarter of it, to look it up by.
    pub fn key(&self) -> u64 {
        u64::from_le_bytes(*self.0.first_chunk().expect("a hash is longer than its key"))
    }
}

impl fmt::Debug for TokenHash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("TokenHash(..)")
    }
}

impl PartialEq for TokenHash {
    fn eq(&self, other: &Self) -> bool {
        self.0[..].ct_eq(&other.0).into()
    }
}

impl Eq for TokenHash {}
