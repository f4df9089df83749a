//! SASL on the logins of the native port.

use corelog_kafka::{Doorkeeper, Verdict};
use corelog_protocol::messages::LoginStep;
use corelog_protocol::{Principal, Secret, ServerError};
use corelog_runtime::Io;

use crate::login::{Attempt, Progress};

impl<I: Io> Doorkeeper for Attempt<I> {
    type Pass = Principal;

    async fn scram(&mut self, step: LoginStep) -> Result<Verdict<Principal>, ServerError> {
        Ok(match self.step(step).await? {
            Progress::Challenge(message) => Verdict { message, pass: None },
            Progress::Accepted(login) => {
                Verdict { message: login.signature.unwrap_or_default(), pass: Some(login.principal) }
            }
        })
    }

    async fn plain(&mut self, user: &str, password: Secret) -> Result<Principal, ServerError> {
        Attempt::plain(self, user, password).await.map(|login| login.principal)
    }
}
