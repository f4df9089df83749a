//! SASL on the logins of the native port.

use std::time::Duration;

use corelog_kafka::{Authenticator, SaslStep};
use corelog_protocol::credentials::Mechanism;
use corelog_protocol::messages::LoginStep;
use corelog_protocol::{ErrorCode, Principal, Secret, ServerError, UserId};
use corelog_runtime::Io;

use super::KafkaHost;
use crate::auth::{LoginAttempt, LoginStatus};
use crate::connections::local::LocalConnection;

/// One login of a Kafka connection.
pub(super) struct SaslLogin<'a, I: Io> {
    pub host: &'a KafkaHost<I>,
    pub attempt: LoginAttempt<I>,
    /// The connection and its user, if it has logged in before.
    pub renews: Option<(&'a LocalConnection, UserId)>,
}

impl<I: Io> Authenticator for SaslLogin<'_, I> {
    type Identity = Principal;

    async fn scram(&mut self, mechanism: Mechanism, step: LoginStep) -> Result<SaslStep<Principal>, ServerError> {
        self.attempt.use_mechanism(mechanism);
        Ok(match self.attempt.step(step).await? {
            LoginStatus::Challenge(message) => SaslStep { message, identity: None },
            LoginStatus::Accepted(login) => {
                SaslStep { message: login.signature.unwrap_or_default(), identity: Some(login.principal) }
            }
        })
    }

    async fn plain(&mut self, user: &str, password: Secret) -> Result<Principal, ServerError> {
        self.attempt.plain(user, password).await.map(|login| login.principal)
    }

    fn begin_session(&mut self, principal: &Principal) -> Result<Option<Duration>, ServerError> {
        match self.renews {
            Some((_, user)) if user != principal.user => {
                let text = "the connection belongs to another user; open a new one for this user";
                return Err(ServerError::new(ErrorCode::BadCredentials, text));
            }
            // The loop has not run since the login was checked, so it cannot have passed over a revocation.
            Some((local, _)) => self.host.registry.renew(local, *principal),
            None => {}
        }
        let now = self.host.logins.shared.cluster_time(&self.host.io);
        let left = principal.expires().map(|at| Duration::from_millis(at.0.saturating_sub(now.0).max(0) as u64));
        Ok(left.into_iter().chain(self.host.config().tuning.kafka_session_lifetime).min())
    }
}
