//! The wording of warnings about a certificate or a token that is about to expire.

use std::time::Duration;

/// How long before its end a certificate is warned of. The alert rules use the same span.
pub(super) const CERTIFICATE_NOTICE: Duration = Duration::from_secs(30 * DAY_SECONDS);
const DAY_SECONDS: u64 = 24 * 3600;

/// Ends a sentence about something that expires at `end`.
pub fn expires_in(end: Duration, now: Duration) -> String {
    match end.checked_sub(now).map(|left| left.as_secs() / DAY_SECONDS) {
        None => "has expired".to_owned(),
        Some(0) => "expires within a day".to_owned(),
        Some(1) => "expires in 1 day".to_owned(),
        Some(days) => format!("expires in {days} days"),
    }
}
