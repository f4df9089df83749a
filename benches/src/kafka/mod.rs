//! Any broker that speaks Kafka's protocol, through librdkafka.

mod producer;
mod reader;
mod topics;

use std::ops::Deref;
use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use std::{fmt, io};

use rdkafka::ClientConfig;
use rdkafka::admin::AdminClient;
use rdkafka::client::DefaultClientContext;
use rdkafka::error::KafkaError;

pub(crate) use self::producer::{Producer, Receipt};
pub(crate) use self::reader::Reader;
use crate::{Error, TlsFiles};

/// The longest that librdkafka takes for any of its timeouts.
const LONGEST_TIMEOUT: Duration = Duration::from_secs(300);

/// Where the brokers are, and how to talk to them.
#[derive(Clone)]
pub(crate) struct Brokers {
    servers: String,
    /// The user's own settings, which may hold a password.
    properties: Vec<(String, String)>,
    timeout: Duration,
    admin: Arc<OnceLock<AdminClient<DefaultClientContext>>>,
}

impl Brokers {
    pub fn new(servers: &str, properties: Option<&Path>, timeout: Duration) -> Result<Self, Error> {
        let properties = properties.map(read_properties).transpose()?.unwrap_or_default();
        let timeout = timeout.min(LONGEST_TIMEOUT);
        Ok(Self { servers: servers.to_owned(), properties, timeout, admin: Arc::default() })
    }

    /// Adds the settings for TLS, where the user's own do not have them.
    pub fn use_tls(&mut self, TlsFiles { authority, identity }: &TlsFiles) -> Result<(), Error> {
        let has_login = self.properties.iter().any(|(key, _)| key.starts_with("sasl."));
        let mut settings = vec![
            ("security.protocol", if has_login { "sasl_ssl" } else { "ssl" }.to_owned()),
            ("ssl.ca.location", authority.display().to_string()),
        ];
        if let Some((certificate, key)) = identity {
            settings.push(("ssl.certificate.location", certificate.display().to_string()));
            settings.push(("ssl.key.location", key.display().to_string()));
        }
        self.properties.splice(..0, settings.into_iter().map(|(key, value)| (key.to_owned(), value)));
        if self.has_tls() {
            return Ok(());
        }
        Err(Error::Options(
            "--tls-ca asks for TLS, but the security.protocol of --kafka-config has none; remove one".to_owned(),
        ))
    }

    pub fn has_tls(&self) -> bool {
        let protocol = self.properties.iter().rfind(|(key, _)| key == "security.protocol");
        protocol.is_some_and(|(_, protocol)| protocol.to_ascii_lowercase().ends_with("ssl"))
    }

    fn config(&self, settings: &[(&str, &dyn ToString)]) -> ClientConfig {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", &self.servers).set("client.id", "corelog-bench");
        config.set("socket.nagle.disable", "true").set("allow.auto.create.topics", "false");
        for (key, value) in settings {
            config.set(*key, value.to_string());
        }
        config.extend(self.properties.iter().cloned());
        config
    }
}

impl fmt::Debug for Brokers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Brokers").field("servers", &self.servers).finish_non_exhaustive()
    }
}

/// A line's text is never shown, for it may be a password.
fn read_properties(path: &Path) -> Result<Vec<(String, String)>, Error> {
    let text = crate::text::open(path)
        .and_then(io::read_to_string)
        .map_err(Error::doing(format_args!("read {}", path.display())))?;
    let lines = text.lines().map(str::trim).zip(1..);
    let property = |(line, number): (&str, u32)| match line.split_once('=') {
        Some((key, value)) => Ok((key.trim().to_owned(), value.trim().to_owned())),
        None => Err(Error::Options(format!("line {number} of {} has no `=`; write KEY=VALUE", path.display()))),
    };
    lines.filter(|(line, _)| !line.is_empty() && !line.starts_with('#')).map(property).collect()
}

impl From<KafkaError> for Error {
    fn from(error: KafkaError) -> Self {
        match error {
            // Its own text would show the value.
            KafkaError::ClientConfig(_, why, key, _) => {
                Self::Options(format!("librdkafka refuses the setting `{key}`: {why}"))
            }
            error => {
                let code = error.rdkafka_error_code().map_or_else(|| "Kafka".to_owned(), |code| format!("{code:?}"));
                Self::Kafka { code, text: error.to_string() }
            }
        }
    }
}

/// Runs one of librdkafka's calls that wait for a broker.
async fn blocking<T: Send + 'static>(call: impl FnOnce() -> T + Send + 'static) -> T {
    tokio::task::spawn_blocking(call).await.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
}

/// A client that is closed on another thread. Closing takes a while, which would count as the others' latency.
struct Handle<T: Send + 'static>(Option<T>);

impl<T: Send> Handle<T> {
    fn new(client: T) -> Self {
        Self(Some(client))
    }

    /// Like dropping it, but returns once it is closed.
    async fn close(mut self) {
        let client = self.0.take();
        blocking(move || drop(client)).await;
    }
}

impl<T: Send> Deref for Handle<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0.as_ref().expect("only dropping takes the client")
    }
}

impl<T: Send> Drop for Handle<T> {
    fn drop(&mut self) {
        let client = self.0.take();
        std::thread::spawn(move || drop(client));
    }
}
