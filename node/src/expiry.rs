//! Warning of certificates and tokens that are about to expire.

use std::rc::Rc;
use std::time::Duration;

use corelog_metadata::View;
use corelog_net::expires_in;
use corelog_protocol::Timestamp;
use corelog_runtime::Io;

use crate::inner::LocalNode;

const DAY: Duration = Duration::from_secs(24 * 3600);
/// How long before its end a token is warned of. The alert rules use the same span.
const TOKEN_NOTICE: Duration = DAY.saturating_mul(7);
/// How often the node checks. It repeats a warning only once a day.
const CHECK_INTERVAL: Duration = Duration::from_secs(60);

pub(crate) fn since_epoch(time: Timestamp) -> Duration {
    Duration::from_millis(time.0.try_into().unwrap_or(0))
}

/// Runs on shard 0. Whoever starts the node has already warned about the certificates once.
pub(crate) async fn warn_daily<I: Io>(local: Rc<LocalNode<I>>) {
    let io = &local.io;
    let (mut certificates_due, mut tokens_due) = (io.now() + DAY, io.now());
    loop {
        io.sleep_until(io.now() + CHECK_INTERVAL).await;
        if io.now() >= certificates_due {
            certificates_due = io.now() + DAY;
            local.config.certificate_findings(io.wall_clock()).iter().for_each(|finding| tracing::warn!("{finding}"));
        }
        if io.now() >= tokens_due
            && let Some(view) = local.cluster.current()
            && let Some(finding) = token_finding(&view, local.shared.cluster_time(io))
        {
            tokens_due = io.now() + DAY;
            tracing::warn!("{finding}");
        }
    }
}

fn token_finding(view: &View, now: Timestamp) -> Option<String> {
    let ending =
        || view.access.valid_tokens(now).filter(|(end, ..)| since_epoch(*end) < since_epoch(now) + TOKEN_NOTICE);
    let (end, user, token) = ending().min()?;
    let first = format!("token `{token}` of user `{user}` {}", expires_in(since_epoch(end), since_epoch(now)));
    Some(match ending().count() - 1 {
        0 => format!("{first}; replace it, and delete it"),
        more => format!("{first}, and {more} more within a week; replace them, and delete them"),
    })
}
