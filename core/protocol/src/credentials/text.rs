//! The parts of SCRAM's messages. Errors never quote them: a confused client may have put a password there.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};

use super::{MESSAGE_BYTES, random_bytes};
use crate::{ErrorCode, ServerError};

/// The comma-separated fields of a message.
pub(super) struct Fields<'a>(std::str::Split<'a, char>);

impl<'a> Fields<'a> {
    pub fn of(message: &'a str) -> Self {
        Self(message.split(','))
    }

    /// The value of the next field, which must be `name=value`.
    pub fn take(&mut self, name: char) -> Result<&'a str, ServerError> {
        let value = self.0.next().and_then(|field| field.strip_prefix(name)?.strip_prefix('='));
        value.filter(|value| !value.is_empty()).ok_or_else(|| malformed(&format!("it lacks the field `{name}`")))
    }

    pub fn take_nonce(&mut self) -> Result<&'a str, ServerError> {
        let nonce = self.take('r')?;
        if nonce.bytes().all(|byte| byte.is_ascii_graphic()) { Ok(nonce) } else { Err(malformed("its nonce is wrong")) }
    }
}

pub(super) fn bounded(message: &str) -> Result<&str, ServerError> {
    if message.len() > MESSAGE_BYTES {
        return Err(malformed(&format!("it is longer than {MESSAGE_BYTES} bytes")));
    }
    Ok(message)
}

pub(super) fn new_nonce() -> String {
    URL_SAFE_NO_PAD.encode(random_bytes::<24>())
}

pub(super) fn encode(bytes: &[u8]) -> String {
    STANDARD.encode(bytes)
}

pub(super) fn decode(value: &str) -> Result<Vec<u8>, ServerError> {
    STANDARD.decode(value).map_err(|_| malformed("a field is not base64"))
}

pub(super) fn escape(user: &str) -> String {
    user.replace('=', "=3D").replace(',', "=2C")
}

pub(super) fn unescape(user: &str) -> String {
    user.replace("=2C", ",").replace("=3D", "=")
}

pub(super) fn malformed(fault: &str) -> ServerError {
    let remedy = "use SCRAM without channel binding";
    ServerError::new(ErrorCode::Malformed, format!("a message of the login is malformed: {fault}; {remedy}"))
}
