//! Who a client is and what it may do: logins, authorization, the audit log and quotas.

mod audit;
mod authorizer;
mod lease;
mod login;
mod quotas;

pub(crate) use self::audit::Audit;
pub(crate) use self::authorizer::Authorizer;
pub use self::login::{Accepted, LoginAttempt, LoginLimiter, LoginStatus, Logins};
pub(crate) use self::quotas::{CountedConnection, QuotaTable, RateLimiter, UserQuota};
