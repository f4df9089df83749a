//! The client's side of SCRAM.

use std::fmt;

use subtle::ConstantTimeEq;

use super::text::{Fields, bounded, decode, encode, escape, malformed, new_nonce};
use super::verifier::xor;
use super::{Mechanism, SaltedPassword, Salting};
use crate::{ErrorCode, Secret, ServerError};

/// No channel binding, and no other user to act for.
const HEADER: &str = "n,,";

/// A client that has named its user.
#[derive(Debug)]
pub struct ClientStart {
    nonce: String,
    first: String,
}

/// A client that knows how to hash its password.
#[derive(Debug)]
pub struct ClientChallenged {
    salting: Salting,
    transcript: String,
    unproved: String,
}

/// A client that waits for the node's proof.
pub struct ClientProved(Vec<u8>);

impl ClientStart {
    /// Begins a login, and gives the first message.
    pub fn new(user: &str) -> (Self, String) {
        Self::with_nonce(user, new_nonce())
    }

    pub(super) fn with_nonce(user: &str, nonce: String) -> (Self, String) {
        let first = format!("n={},r={nonce}", escape(user));
        let message = format!("{HEADER}{first}");
        (Self { nonce, first }, message)
    }

    /// Reads the node's first message. A challenge that asks for a weak or an endless hash is refused.
    pub fn read_challenge(self, challenge: &str) -> Result<ClientChallenged, ServerError> {
        let mut fields = Fields::of(bounded(challenge)?);
        let nonce = fields.take_nonce()?;
        if nonce.strip_prefix(&self.nonce).is_none_or(str::is_empty) {
            return Err(malformed("the challenge belongs to another login"));
        }
        let salt = decode(fields.take('s')?)?;
        let iterations = fields.take('i')?.parse().map_err(|_| malformed("its iterations are not a number"))?;
        let salting = Salting { salt, iterations };
        salting.check(Mechanism::Sha512)?;
        let unproved = format!("c={},r={nonce}", encode(HEADER.as_bytes()));
        Ok(ClientChallenged { salting, transcript: format!("{},{challenge},{unproved}", self.first), unproved })
    }
}

impl ClientChallenged {
    /// What [`SaltedPassword::derive`] needs.
    pub fn salting(&self) -> &Salting {
        &self.salting
    }

    /// Gives the final message.
    pub fn prove(self, password: &SaltedPassword) -> (ClientProved, Secret) {
        let (mechanism, key, transcript) = (password.mechanism, password.client_key(), self.transcript.as_bytes());
        let proof = xor(mechanism.sign(&mechanism.hash(&key), transcript), &key);
        let message = Secret::new(format!("{},p={}", self.unproved, encode(&proof)));
        (ClientProved(mechanism.sign(&password.server_key(), transcript)), message)
    }
}

impl ClientProved {
    /// Checks the node's final message, which only a holder of the user's verifier can have made.
    pub fn verify(self, signature: &str) -> Result<(), ServerError> {
        let signature = decode(Fields::of(bounded(signature)?).take('v')?)?;
        if self.0[..].ct_eq(&signature).into() {
            return Ok(());
        }
        let text = "the node has not proved that it knows the password; check that the address is your cluster's";
        Err(ServerError::new(ErrorCode::BadCredentials, text))
    }
}

impl fmt::Debug for ClientProved {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("ClientProved(..)")
    }
}
