//! The log's lines about logins. Every success has one. Failures have a few at a time, and the rest are counted.

use std::mem;
use std::net::IpAddr;
use std::time::Duration;

use corelog_protocol::ServerError;
use corelog_runtime::Io;

use super::{LoginLimiter, Logins};

const WINDOW: Duration = Duration::from_secs(10);
const LINES_PER_WINDOW: u64 = 10;

/// Where a login comes from.
#[derive(Clone, Copy)]
pub(super) struct LoginSource {
    pub address: Option<IpAddr>,
    pub port: &'static str,
}

/// The failures of the current window.
#[derive(Default)]
pub(super) struct Failures(u64);

impl LoginSource {
    fn source(self) -> String {
        self.address.map_or_else(|| "unknown".to_owned(), |address| address.to_string())
    }

    pub fn log_success(self, limiter: &LoginLimiter, user: &str, method: &str) {
        limiter.records().accepted += 1;
        tracing::info!(target: "corelog::audit", user, method, source = self.source(), port = self.port, "logged in");
    }

    /// `user` is given only if it exists. Any other name may be a password in the wrong field.
    pub fn log_failure<I: Io>(self, logins: &Logins<I>, user: Option<&str>, error: &ServerError) {
        let before = {
            let records = &mut *logins.limiter.records();
            records.refused += 1;
            let Failures(count) = &mut records.failures;
            mem::replace(count, *count + 1)
        };
        if before == 0 {
            let (io, limiter) = (logins.io.clone(), logins.limiter.clone());
            logins.io.spawn(async move {
                io.sleep_until(io.now() + WINDOW).await;
                let Failures(count) = mem::take(&mut limiter.records().failures);
                if let more @ 1.. = count.saturating_sub(LINES_PER_WINDOW) {
                    tracing::warn!(target: "corelog::audit", more, "more logins were refused in the last {WINDOW:?}");
                }
            });
        }
        if before < LINES_PER_WINDOW {
            let (source, port) = (self.source(), self.port);
            tracing::warn!(target: "corelog::audit", user, source, port, "a login was refused: {error}");
        }
    }
}
