//! What a client logs in with, and the slow hashing of passwords.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use corelog_protocol::Secret;
use corelog_protocol::credentials::{MESSAGE_BYTES, SaltedPassword, Salting, is_token};
use tokio::sync::OnceCell;

use crate::engine::lock;
use crate::{Error, ErrorKind, Result};

/// A user has one salt, but a node that has not heard of its latest password names another.
const REMEMBERED_SALTS: usize = 4;

/// Who a [`Client`](crate::Client) is. Clones share the hash of a password, which is slow to make.
#[derive(Clone, Debug)]
pub struct Credentials(pub(crate) Proof);

#[derive(Clone, Debug)]
pub(crate) enum Proof {
    Password(Arc<Password>),
    Token(Secret),
}

#[derive(Debug)]
pub(crate) struct Password {
    pub user: String,
    text: Secret,
    hashes: Mutex<VecDeque<(Salting, Arc<OnceCell<SaltedPassword>>)>>,
}

impl Credentials {
    /// A user's password. It is proved by SCRAM-SHA-512, and never sent.
    pub fn password(user: impl Into<String>, password: impl Into<String>) -> Self {
        let password = Password { user: user.into(), text: Secret::new(password), hashes: Mutex::default() };
        Self(Proof::Password(Arc::new(password)))
    }

    /// An access token. It is sent as it is, so use TLS on a network.
    pub fn token(token: impl Into<String>) -> Self {
        Self(Proof::Token(Secret::new(token)))
    }

    /// Refuses what no cluster can accept. The text is not quoted, as a secret may be in the wrong place.
    pub(crate) fn check(&self) -> Result<()> {
        let fault = match &self.0 {
            Proof::Password(it) if corelog_protocol::check_name(&it.user).is_err() => {
                "the user's name is not 1 to 249 of A-Z a-z 0-9 . _ -; correct it"
            }
            Proof::Password(it) if !(1..=MESSAGE_BYTES).contains(&it.text.expose().len()) => {
                "the password is empty or over 1 KiB; give the user's own"
            }
            Proof::Token(token) if !is_token(token) => {
                "the token is not one that `corelog token create` prints; copy it whole, from `corelog_` on"
            }
            _ => return Ok(()),
        };
        Err(Error::new(ErrorKind::InvalidInput, fault))
    }
}

impl Password {
    /// Connections that ask at the same time wait for one hash.
    pub async fn hashed(&self, salting: &Salting) -> Result<SaltedPassword> {
        let hash = || {
            let (text, salting) = (self.text.clone(), salting.clone());
            off_the_loop(move || SaltedPassword::derive(&text, &salting))
        };
        self.place_for(salting).get_or_try_init(hash).await.cloned()
    }

    fn place_for(&self, salting: &Salting) -> Arc<OnceCell<SaltedPassword>> {
        let mut hashes = lock(&self.hashes);
        if let Some((_, place)) = hashes.iter().find(|(known, _)| known == salting) {
            return place.clone();
        }
        let place = Arc::new(OnceCell::new());
        hashes.push_front((salting.clone(), place.clone()));
        hashes.truncate(REMEMBERED_SALTS);
        place
    }
}

/// Runs a slow job on Tokio's blocking threads. Under another driver, such as a simulator, it runs in place.
pub(crate) async fn off_the_loop<T: Send + 'static>(job: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    match tokio::runtime::Handle::try_current() {
        Ok(runtime) => runtime.spawn_blocking(job).await.map_err(|_| Error::closed()),
        Err(_) => Ok(job()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neither_debug_output_nor_an_error_shows_a_secret() {
        for credentials in [Credentials::password("a b", "hunter22"), Credentials::token("hunter22")] {
            let shown = format!("{credentials:?} {}", credentials.check().unwrap_err());
            assert!(!shown.contains("hunter22"), "{shown}");
        }
    }

    #[test]
    fn a_password_has_one_hash_for_each_of_its_last_salts() {
        let Proof::Password(password) = Credentials::password("ann", "hunter22").0 else { unreachable!() };
        let place = |salt| password.place_for(&Salting { salt: vec![salt; 16], iterations: 4096 });
        let first = place(0);

        assert!(!Arc::ptr_eq(&first, &place(1)) && Arc::ptr_eq(&first, &place(0)));
        (2..100).for_each(|salt| drop(place(salt)));
        assert_eq!(lock(&password.hashes).len(), REMEMBERED_SALTS);
    }
}
