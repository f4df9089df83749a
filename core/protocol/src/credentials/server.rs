//! The node's side of SCRAM.

use super::text::{Fields, bounded, decode, encode, malformed, new_nonce, unescape};
use super::verifier::xor;
use super::{Verifier, wrong_password};
use crate::{ErrorCode, Secret, ServerError};

/// A client's first message, read.
#[derive(Debug)]
pub struct ServerStart {
    user: String,
    /// What the final message must repeat of the first.
    binding: String,
    client_nonce: String,
    first: String,
}

/// A login that waits for the client's proof.
#[derive(Debug)]
pub struct ServerChallenged {
    start: ServerStart,
    nonce: String,
    challenge: String,
    verifier: Verifier,
}

impl ServerStart {
    /// Reads a client's first message. Optional extensions are passed over.
    pub fn read(message: &str) -> Result<Self, ServerError> {
        let mut parts = bounded(message)?.splitn(3, ',');
        let (Some("n" | "y"), Some(acts_for), Some(first)) = (parts.next(), parts.next(), parts.next()) else {
            return Err(malformed("it does not start with `n,,`"));
        };
        let mut fields = Fields::of(first);
        let (user, client_nonce) = (fields.take('n')?, fields.take_nonce()?.to_owned());
        if !acts_for.is_empty() && acts_for.strip_prefix("a=") != Some(user) {
            return Err(malformed("it asks to act for another user"));
        }
        let binding = encode(&message.as_bytes()[..message.len() - first.len()]);
        Ok(Self { user: unescape(user), binding, client_nonce, first: first.to_owned() })
    }

    /// The user that the client claims to be. It may be any text.
    pub fn user(&self) -> &str {
        &self.user
    }

    /// Gives the challenge, which is new each time.
    pub fn challenge(self, verifier: Verifier) -> (ServerChallenged, String) {
        self.challenge_with(verifier, &new_nonce())
    }

    pub(super) fn challenge_with(self, verifier: Verifier, server_nonce: &str) -> (ServerChallenged, String) {
        let (nonce, salting) = (format!("{}{server_nonce}", self.client_nonce), verifier.salting());
        let challenge = format!("r={nonce},s={},i={}", encode(&salting.salt), salting.iterations);
        (ServerChallenged { start: self, nonce, challenge: challenge.clone(), verifier }, challenge)
    }
}

impl ServerChallenged {
    /// Checks the client's final message, and gives the node's.
    pub fn finish(self, message: &Secret) -> Result<String, ServerError> {
        let Self { start, nonce, challenge, verifier } = self;
        let (unproved, proof) = bounded(message.expose())?.rsplit_once(',').unwrap_or_default();
        let mut fields = Fields::of(unproved);
        if fields.take('c')? != start.binding {
            return Err(malformed("its channel binding differs from that of the first"));
        }
        // Releases of librdkafka before 2.6.1 put their own nonce in front once more.
        let repeated = fields.take_nonce()?.strip_suffix(&nonce);
        if !repeated.is_some_and(|extra| extra.is_empty() || extra == start.client_nonce) {
            let text =
                "the proof answers the challenge of another login; log in anew, since a login cannot be replayed";
            return Err(ServerError::new(ErrorCode::BadCredentials, text));
        }
        let proof = decode(Fields::of(proof).take('p')?)?;
        let mechanism = verifier.mechanism();
        if proof.len() != mechanism.key_bytes() {
            return Err(malformed("its proof has the wrong size"));
        }
        let transcript = format!("{},{challenge},{unproved}", start.first);
        if !verifier.accepts(&xor(proof, &mechanism.sign(&verifier.stored_key, transcript.as_bytes()))) {
            return Err(wrong_password());
        }
        Ok(format!("v={}", encode(&mechanism.sign(&verifier.server_key, transcript.as_bytes()))))
    }
}
