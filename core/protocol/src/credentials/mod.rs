//! Passwords and tokens: what is stored of them, and how they are proved.
//!
//! Passwords use SCRAM in the text messages of RFC 5802, without channel binding. Like Kafka, it hashes a
//! password's UTF-8 bytes as they are.

mod client;
mod mechanism;
mod server;
#[cfg(test)]
mod tests;
mod text;
mod token;
mod verifier;

pub use client::{ClientChallenged, ClientProved, ClientStart};
pub use mechanism::Mechanism;
use ring::rand::{SecureRandom, SystemRandom};
pub use server::{ServerChallenged, ServerStart};
pub use token::{TokenHash, is_token, new_token};
pub use verifier::{DEFAULT_ITERATIONS, MAX_ITERATIONS, MIN_ITERATIONS, SaltedPassword, Salting, Verifier};

use crate::{ErrorCode, ServerError};

/// The bytes of one message of a login, and of a password.
pub const MESSAGE_BYTES: usize = 1_024;

/// Bytes from the system's secure generator.
pub fn random_bytes<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    SystemRandom::new().fill(&mut bytes).expect("the system has a secure generator");
    bytes
}

/// The one answer to a wrong password and to an unknown user, so that it does not tell which users exist.
pub fn wrong_password() -> ServerError {
    ServerError::new(ErrorCode::BadCredentials, "the user or the password is wrong; check both")
}
