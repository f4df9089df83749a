//! The keys that come from a password.

use std::fmt;
use std::num::NonZeroU32;

use ring::{hmac, pbkdf2};
use serde::{Deserialize, Serialize};
use subtle::ConstantTimeEq;

use super::{MESSAGE_BYTES, Mechanism, random_bytes};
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

/// The salt and iteration count of a password. A node tells them to anyone who names the user.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Salting {
    /// Random, and new with each password.
    pub salt: Vec<u8>,
    /// The rounds of PBKDF2.
    pub iterations: u32,
}

impl Salting {
    pub(super) fn check(&self, mechanism: Mechanism) -> Result<(), ServerError> {
        let Self { salt, iterations } = self;
        if !(MIN_ITERATIONS..=MAX_ITERATIONS).contains(iterations) {
            let remedy = format!("use {MIN_ITERATIONS} to {MAX_ITERATIONS}");
            return Err(invalid(format!("the password is hashed with {iterations} iterations; {remedy}")));
        }
        // The native client refuses a short salt. Kafka's clients, which alone use SHA-256, take any.
        let least = if mechanism == Mechanism::Sha512 { SALT_BYTES } else { 1 };
        if !(least..=MAX_SALT_BYTES).contains(&salt.len()) {
            let remedy = format!("use {least} to {MAX_SALT_BYTES}");
            return Err(invalid(format!("the password's salt has {} bytes; {remedy}", salt.len())));
        }
        Ok(())
    }
}

/// A password after its slow hash. It is as good as the password for as long as the salting stays.
#[derive(Clone)]
pub struct SaltedPassword {
    pub(super) mechanism: Mechanism,
    key: Vec<u8>,
}

impl SaltedPassword {
    /// For SCRAM-SHA-512. Slow: about a tenth of a second at the default iterations.
    pub fn derive(password: &Secret, salting: &Salting) -> Self {
        Self::derive_for(Mechanism::Sha512, password, salting)
    }

    /// The same for any mechanism.
    pub fn derive_for(mechanism: Mechanism, password: &Secret, salting: &Salting) -> Self {
        let rounds = NonZeroU32::new(salting.iterations).unwrap_or(NonZeroU32::MIN);
        let mut key = vec![0; mechanism.key_bytes()];
        pbkdf2::derive(mechanism.pbkdf2(), rounds, &salting.salt, password.expose().as_bytes(), &mut key);
        Self { mechanism, key }
    }

    /// One that a Kafka client has derived.
    pub fn from_bytes(mechanism: Mechanism, key: &[u8]) -> Result<Self, ServerError> {
        if key.len() != mechanism.key_bytes() {
            let fault = format!("the salted password has {} bytes, not {}", key.len(), mechanism.key_bytes());
            return Err(invalid(format!("{fault}; hash it as {mechanism} prescribes")));
        }
        Ok(Self { mechanism, key: key.into() })
    }

    /// PBKDF2 as above, where the key is its first and only block.
    fn derive_in_steps(mechanism: Mechanism, password: &Secret, salting: &Salting, mut pause: impl FnMut()) -> Self {
        let keyed = hmac::Key::new(mechanism.hmac(), password.expose().as_bytes());
        let mut link = hmac::sign(&keyed, &[&salting.salt[..], &1u32.to_be_bytes()].concat());
        let mut key = link.as_ref().to_vec();
        for round in 1..salting.iterations {
            if round.is_multiple_of(STEP_ITERATIONS) {
                pause();
            }
            link = hmac::sign(&keyed, link.as_ref());
            key = xor(key, link.as_ref());
        }
        Self { mechanism, key }
    }

    pub(super) fn client_key(&self) -> Vec<u8> {
        self.mechanism.sign(&self.key, b"Client Key")
    }

    pub(super) fn server_key(&self) -> Vec<u8> {
        self.mechanism.sign(&self.key, b"Server Key")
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
    /// Hashes `password` for SCRAM-SHA-512, with a new salt. It is as slow as [`SaltedPassword::derive`].
    pub fn new(password: &Secret, iterations: u32) -> Result<Self, ServerError> {
        Self::new_for(Mechanism::Sha512, password, iterations)
    }

    /// The same for any mechanism.
    pub fn new_for(mechanism: Mechanism, password: &Secret, iterations: u32) -> Result<Self, ServerError> {
        if !(1..=MESSAGE_BYTES).contains(&password.expose().len()) {
            return Err(invalid(format!("the password is empty or longer than {MESSAGE_BYTES} bytes; choose another")));
        }
        let salting = Salting { salt: random_bytes::<SALT_BYTES>().into(), iterations };
        salting.check(mechanism)?;
        Ok(Self::salted(&SaltedPassword::derive_for(mechanism, password, &salting), salting))
    }

    /// The verifier of a password that was hashed with `salting`.
    pub fn salted(password: &SaltedPassword, salting: Salting) -> Self {
        let stored_key = password.mechanism.hash(&password.client_key());
        Self { salting, stored_key, server_key: password.server_key() }
    }

    /// Stands in for a user who has no password. Nothing matches it, and its salt depends only on the arguments.
    pub fn decoy(mechanism: Mechanism, key: &Secret, user: &str, iterations: u32) -> Self {
        let salt = mechanism.sign(key.expose().as_bytes(), user.as_bytes())[..SALT_BYTES].into();
        let zeros = vec![0; mechanism.key_bytes()];
        Self { salting: Salting { salt, iterations }, stored_key: zeros.clone(), server_key: zeros }
    }

    /// How the password was hashed.
    pub fn salting(&self) -> &Salting {
        &self.salting
    }

    /// Refuses a verifier that is too weak, too slow or not of this mechanism.
    pub fn check(&self, mechanism: Mechanism) -> Result<(), ServerError> {
        if [self.stored_key.len(), self.server_key.len()] != [mechanism.key_bytes(); 2] {
            return Err(invalid(format!("the verifier's keys have the wrong size; make it with {mechanism}")));
        }
        self.salting.check(mechanism)
    }

    /// Whether it was made from `password`. It is as slow as [`SaltedPassword::derive`], and calls `pause` a few times
    /// a millisecond.
    pub fn matches(&self, password: &Secret, pause: impl FnMut()) -> bool {
        self.accepts(&SaltedPassword::derive_in_steps(self.mechanism(), password, &self.salting, pause).client_key())
    }

    /// The size of the keys tells it.
    pub(super) fn mechanism(&self) -> Mechanism {
        if self.stored_key.len() == Mechanism::Sha256.key_bytes() { Mechanism::Sha256 } else { Mechanism::Sha512 }
    }

    pub(super) fn accepts(&self, client_key: &[u8]) -> bool {
        self.mechanism().hash(client_key)[..].ct_eq(&self.stored_key).into()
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

pub(super) fn xor(mut key: Vec<u8>, other: &[u8]) -> Vec<u8> {
    key.iter_mut().zip(other).for_each(|(byte, other)| *byte ^= other);
    key
}

fn invalid(message: String) -> ServerError {
    ServerError::new(ErrorCode::InvalidArgument, message)
}
