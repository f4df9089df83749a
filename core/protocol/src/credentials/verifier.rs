//! The keys that come from a password.

use std::fmt;
use std::num::NonZeroU32;

use ring::{digest, hmac, pbkdf2};
use serde::{Deserialize, Serialize};
use subtle::ConstantTimeEq;

use super::{MESSAGE_BYTES, random_bytes};
use crate::{ErrorCode, Secret, ServerError};

/// The iterations of a new verifier.
pub const DEFAULT_ITERATIONS: u32 = 210_000;
/// The fewest PBKDF2 iterations that a node or a client accepts.
pub const MIN_ITERATIONS: u32 = 4_096;
/// The most.
pub const MAX_ITERATIONS: u32 = 1_000_000;

const STEP_ITERATIONS: u32 = 512;
const SALT_BYTES: usize = 16;
const MAX_SALT_BYTES: usize = 64;
const KEY_BYTES: usize = digest::SHA512_OUTPUT_LEN;

pub(super) type Key = [u8; KEY_BYTES];

/// The salt and iteration count of a password. A node tells them to anyone who names the user.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Salting {
    /// Random, and new with each password.
    pub salt: Vec<u8>,
    /// The rounds of PBKDF2.
    pub iterations: u32,
}

impl Salting {
    pub(super) fn check(&self) -> Result<(), ServerError> {
        let Self { salt, iterations } = self;
        if !(MIN_ITERATIONS..=MAX_ITERATIONS).contains(iterations) {
            let remedy = format!("use {MIN_ITERATIONS} to {MAX_ITERATIONS}");
            return Err(invalid(format!("the password is hashed with {iterations} iterations; {remedy}")));
        }
        if !(SALT_BYTES..=MAX_SALT_BYTES).contains(&salt.len()) {
            let remedy = format!("use {SALT_BYTES} to {MAX_SALT_BYTES}");
            return Err(invalid(format!("the password's salt has {} bytes; {remedy}", salt.len())));
        }
        Ok(())
    }
}

/// A password after its slow hash. It is as good as the password for as long as the salting stays.
#[derive(Clone)]
pub struct SaltedPassword(Key);

impl SaltedPassword {
    /// Slow: about a tenth of a second at the default iterations.
    pub fn derive(password: &Secret, salting: &Salting) -> Self {
        let (mut key, rounds) = ([0; KEY_BYTES], NonZeroU32::new(salting.iterations).unwrap_or(NonZeroU32::MIN));
        pbkdf2::derive(pbkdf2::PBKDF2_HMAC_SHA512, rounds, &salting.salt, password.expose().as_bytes(), &mut key);
        Self(key)
    }

    /// PBKDF2 as above, where the key is its first and only block.
    fn derive_in_steps(password: &Secret, salting: &Salting, mut pause: impl FnMut()) -> Self {
        let keyed = hmac::Key::new(hmac::HMAC_SHA512, password.expose().as_bytes());
        let mut link = sign_with(&keyed, &[&salting.salt[..], &1u32.to_be_bytes()].concat());
        let mut key = link;
        for round in 1..salting.iterations {
            if round.is_multiple_of(STEP_ITERATIONS) {
                pause();
            }
            link = sign_with(&keyed, &link);
            key = xor(&key, &link);
        }
        Self(key)
    }

    pub(super) fn client_key(&self) -> Key {
        sign(&self.0, b"Client Key")
    }

    pub(super) fn server_key(&self) -> Key {
        sign(&self.0, b"Server Key")
    }
}

impl fmt::Debug for SaltedPassword {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("SaltedPassword(..)")
    }
}

/// What a cluster keeps of a password. It checks a login, but cannot make one.
///
/// A verifier from a socket is unchecked until [`Verifier::check`] has passed.
#[derive(Clone, Serialize, Deserialize)]
pub struct Verifier {
    salting: Salting,
    pub(super) stored_key: Vec<u8>,
    pub(super) server_key: Vec<u8>,
}

impl Verifier {
    /// Hashes `password` with a new salt. It is as slow as [`SaltedPassword::derive`].
    pub fn new(password: &Secret, iterations: u32) -> Result<Self, ServerError> {
        if !(1..=MESSAGE_BYTES).contains(&password.expose().len()) {
            return Err(invalid(format!("the password is empty or longer than {MESSAGE_BYTES} bytes; choose another")));
        }
        let salting = Salting { salt: random_bytes::<SALT_BYTES>().into(), iterations };
        salting.check()?;
        Ok(Self::salted(&SaltedPassword::derive(password, &salting), salting))
    }

    /// The verifier of a password that was hashed with `salting`.
    pub fn salted(password: &SaltedPassword, salting: Salting) -> Self {
        Self { salting, stored_key: hash(&password.client_key()).into(), server_key: password.server_key().into() }
    }

    /// Stands in for a user who has no password. Nothing matches it, and its salt depends only on `key` and `user`.
    pub fn decoy(key: &Secret, user: &str, iterations: u32) -> Self {
        let salt = sign(key.expose().as_bytes(), user.as_bytes())[..SALT_BYTES].into();
        Self { salting: Salting { salt, iterations }, stored_key: vec![0; KEY_BYTES], server_key: vec![0; KEY_BYTES] }
    }

    /// How the password was hashed.
    pub fn salting(&self) -> &Salting {
        &self.salting
    }

    /// Refuses a verifier that is too weak, too slow or of the wrong size.
    pub fn check(&self) -> Result<(), ServerError> {
        if self.stored_key.len() != KEY_BYTES || self.server_key.len() != KEY_BYTES {
            return Err(invalid("the verifier's keys have the wrong size; make it with SCRAM-SHA-512".to_owned()));
        }
        self.salting.check()
    }

    /// Whether it was made from `password`. It is as slow as [`SaltedPassword::derive`], and calls `pause` a few times
    /// a millisecond.
    pub fn matches(&self, password: &Secret, pause: impl FnMut()) -> bool {
        self.accepts(&SaltedPassword::derive_in_steps(password, &self.salting, pause).client_key())
    }

    pub(super) fn accepts(&self, client_key: &Key) -> bool {
        hash(client_key)[..].ct_eq(&self.stored_key).into()
    }
}

impl fmt::Debug for Verifier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Verifier(..)")
    }
}

impl PartialEq for Verifier {
    fn eq(&self, other: &Self) -> bool {
        let keys = self.stored_key[..].ct_eq(&other.stored_key) & self.server_key[..].ct_eq(&other.server_key);
        self.salting == other.salting && keys.into()
    }
}

impl Eq for Verifier {}

pub(super) fn sign(key: &[u8], text: &[u8]) -> Key {
    sign_with(&hmac::Key::new(hmac::HMAC_SHA512, key), text)
}

fn sign_with(key: &hmac::Key, text: &[u8]) -> Key {
    hmac::sign(key, text).as_ref().try_into().expect("SHA-512 fills a key")
}

pub(super) fn hash(key: &Key) -> Key {
    digest::digest(&digest::SHA512, key).as_ref().try_into().expect("SHA-512 fills a key")
}

pub(super) fn xor(a: &Key, b: &Key) -> Key {
    std::array::from_fn(|at| a[at] ^ b[at])
}

fn invalid(message: String) -> ServerError {
    ServerError::new(ErrorCode::InvalidArgument, message)
}
