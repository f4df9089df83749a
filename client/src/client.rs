//! The handle that everything else is made from.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::engine::Handle;
use crate::{Result, driver};

/// The longest span that an option takes, so that adding it to a time never overflows.
pub(crate) const FOREVER: Duration = Duration::from_secs(u32::MAX as u64);

/// How a [`Client`] behaves.
#[derive(Clone, Debug)]
#[must_use]
pub struct ClientOptions {
    pub(crate) timeout: Duration,
}

impl Default for ClientOptions {
    fn default() -> Self {
        Self { timeout: Duration::from_secs(30) }
    }
}

impl ClientOptions {
    /// How long a call is retried before it fails. The default is 30 s.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout.min(FOREVER);
        self
    }
}

/// The way to a cluster. Clones are cheap and share their connections.
///
/// A topic or a consumer group is named `name` in the default stream, and `stream/name` in any other.
#[derive(Clone)]
pub struct Client {
    pub(crate) engine: Arc<Handle>,
}

impl Client {
    /// Connects through any of `servers`, written `host:port[,host:port…]`, and learns the other nodes from it.
    ///
    /// If every address refuses connections, it fails within about two seconds.
    ///
    /// # Panics
    ///
    /// Outside a Tokio runtime that has I/O and timers enabled.
    pub async fn connect(servers: &str) -> Result<Self> {
        Self::connect_with(servers, ClientOptions::default()).await
    }

    /// Like [`Client::connect`], with options.
    pub async fn connect_with(servers: &str, options: ClientOptions) -> Result<Self> {
        driver::start(servers, options)?.await
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").finish_non_exhaustive()
    }
}
