//! The handle that everything else is made from.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use corelog_protocol::credentials::DEFAULT_ITERATIONS;

use crate::engine::Handle;
use crate::{Credentials, Result, TlsOptions, driver};

/// The longest span that an option takes, so that adding it to a time never overflows.
pub(crate) const FOREVER: Duration = Duration::from_secs(u32::MAX as u64);

/// How a [`Client`] behaves.
#[derive(Clone, Debug)]
#[must_use]
pub struct ClientOptions {
    pub(crate) timeout: Duration,
    pub(crate) credentials: Option<Credentials>,
    pub(crate) tls: Option<TlsOptions>,
    pub(crate) password_iterations: u32,
    pub(crate) rack: Option<String>,
}

impl Default for ClientOptions {
    fn default() -> Self {
        Self {
            timeout: Duration::from_secs(30),
            credentials: None,
            tls: None,
            password_iterations: DEFAULT_ITERATIONS,
            rack: None,
        }
    }
}

impl ClientOptions {
    /// How long a call is retried before it fails. The default is 30 s.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: timeout.min(FOREVER), ..self }
    }

    /// What every connection logs in with. A cluster that requires no login is not shown them.
    pub fn credentials(self, credentials: Credentials) -> Self {
        Self { credentials: Some(credentials), ..self }
    }

    /// Encrypts every connection. A node that does not speak TLS is then an error.
    pub fn tls(self, tls: TlsOptions) -> Self {
        Self { tls: Some(tls), ..self }
    }

    /// Whether [`ClientOptions::tls`] has been set.
    pub fn has_tls(&self) -> bool {
        self.tls.is_some()
    }

    /// The rack that this client is in, as the nodes' setting `rack` names it. Its consumers and readers then fetch from
    /// a replica in that rack while one keeps up, and otherwise from the leader.
    pub fn rack(self, rack: impl Into<String>) -> Self {
        Self { rack: Some(rack.into()), ..self }
    }

    /// How often the passwords that this client sets are hashed, from 4,096 to 1,000,000. The default is 210,000.
    pub fn password_iterations(self, iterations: u32) -> Self {
        Self { password_iterations: iterations, ..self }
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
    /// If every address refuses connections, it fails within about two seconds. Wrong credentials or certificates
    /// fail it at once.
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
