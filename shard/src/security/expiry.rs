//! Warning of certificates and tokens that are about to expire.

use std::rc::Rc;
use std::time::Duration;

use corelog_metadata::View;
use corelog_protocol::Timestamp;
use corelog_runtime::Io;

use crate::net::Door;

const DAY: Duration = Duration::from_secs(24 * 3600);
/// How long before its end a certificate is warned of, and a token. The alert rules use the same spans.
pub(super) const CERTIFICATE_NOTICE: Duration = DAY.saturating_mul(30);
const TOKEN_NOTICE: Duration = DAY.saturating_mul(7);
/// How often the node looks. It says the same thing only once a day.
const LOOK_INTERVAL: Duration = Duration::from_secs(60);

pub(crate) fn since_epoch(time: Timestamp) -> Duration {
    Duration::from_millis(time.0.try_into().unwrap_or(0))
}

/// Ends a sentence about something that expires at `end`.
pub(super) fn expires_in(end: Duration, now: Duration) -> String {
    match end.checked_sub(now).map(|left| left.as_secs() / DAY.as_secs()) {
        None => "has expired".to_owned(),
        Some(0) => "expires within a day".to_owned(),
        Some(1) => "expires in 1 day".to_owned(),
        Some(days) => format!("expires in {days} days"),
    }
}

/// Runs on shard 0. Whoever starts the node has told what was wrong with the certificates then.
pub(crate) async fn warn_daily<I: Io>(door: Rc<Door<I>>) {
    let io = &door.io;
    let (mut certificates_due, mut tokens_due) = (io.now() + DAY, io.now());
    loop {
        io.sleep_until(io.now() + LOOK_INTERVAL).await;
        if io.now() >= certificates_due {
            certificates_due = io.now() + DAY;
            door.config.certificate_findings(io.wall_clock()).iter().for_each(|finding| tracing::warn!("{finding}"));
        }
        if io.now() >= tokens_due
            && let Some(view) = door.current_view()
            && let Some(finding) = token_finding(&view, door.commons.sentry.cluster_time(io))
        {
            tokens_due = io.now() + DAY;
            tracing::warn!("{finding}");
        }
    }
}

fn token_finding(view: &View, now: Timestamp) -> Option<String> {
    let ending = || view.valid_tokens(now).filter(|(end, ..)| since_epoch(*end) < since_epoch(now) + TOKEN_NOTICE);
    let (end, user, token) = ending().min()?;
    let first = format!("token `{token}` of user `{user}` {}", expires_in(since_epoch(end), since_epoch(now)));
    Some(match ending().count() - 1 {
        0 => format!("{first}; replace it, and delete it"),
        more => format!("{first}, and {more} more within a week; replace them, and delete them"),
    })
}
