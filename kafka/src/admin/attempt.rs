//! The time that an admin request has for reaching the metadata leader.

use std::rc::Rc;
use std::time::Duration;

use corelog_metadata::View;
use corelog_protocol::messages::DescribeCluster;
use corelog_protocol::{Call, ServerError};

use crate::Context;
use crate::context::RETRY_TIMEOUT;

/// A request holds its connection, so it is not retried for longer than this.
const LONGEST: Duration = Duration::from_secs(60);

/// One request that changes the metadata. All its items share one deadline.
pub(super) struct Attempt<'a> {
    pub cx: &'a Context,
    deadline: Duration,
    caught_up: Result<(), ServerError>,
}

impl<'a> Attempt<'a> {
    /// Waits until the view shows the changes that were made through other nodes.
    pub async fn begin(cx: &'a Context, timeout_ms: Option<i32>) -> Self {
        let timeout = timeout_ms.filter(|ms| *ms > 0).map_or(RETRY_TIMEOUT, |ms| Duration::from_millis(ms as u64));
        let deadline = cx.now() + timeout.min(LONGEST);
        Self { cx, deadline, caught_up: cx.call_until(DescribeCluster {}, deadline).await.map(drop) }
    }

    /// The metadata, unless it may be out of date.
    pub fn view(&self) -> Result<Rc<View>, ServerError> {
        self.caught_up.clone().map(|()| self.cx.view())
    }

    pub async fn call<C: Call + Clone>(&self, call: C) -> Result<C::Reply, ServerError> {
        self.cx.call_until(call, self.deadline).await
    }
}
