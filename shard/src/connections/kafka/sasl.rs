//! SASL on the logins of the native port.

use corelog_kafka::{Authenticator, SaslStep};
use corelog_protocol::messages::LoginStep;
use corelog_protocol::{Principal, Secret, ServerError};
use corelog_runtime::Io;

use crate::auth::{LoginAttempt, LoginStatus};

impl<I: Io> Authenticator for LoginAttempt<I> {
    type Identity = Principal;

    async fn scram(&mut self, step: LoginStep) -> Result<SaslStep<Principal>, ServerError> {
        Ok(match self.step(step).await? {
            LoginStatus::Challenge(message) => SaslStep { message, identity: None },
            LoginStatus::Accepted(login) => {
                SaslStep { message: login.signature.unwrap_or_default(), identity: Some(login.principal) }
            }
        })
    }

    async fn plain(&mut self, user: &str, password: Secret) -> Result<Principal, ServerError> {
        LoginAttempt::plain(self, user, password).await.map(|login| login.principal)
    }
}
