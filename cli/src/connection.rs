//! The flags and variables that every client command takes.

use std::env;
use std::ffi::OsString;
use std::fmt::Display;
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::time::Duration;

use corelog_bench::TlsFiles;
use corelog_client::{Client, ClientOptions, Credentials, TlsOptions};
use corelog_protocol::Secret;
use serde::Serialize;

use crate::failure::{Failure, Result};
use crate::secrets::{self, Source};
use crate::{terminal, text_file, values};

const CA: &str = "--tls-ca (CORELOG_TLS_CA)";
const CERTIFICATE: &str = "--tls-cert (CORELOG_TLS_CERT)";
const KEY: &str = "--tls-key (CORELOG_TLS_KEY)";

#[derive(clap::Args)]
#[command(next_help_heading = "Client options (to log in, set CORELOG_USER and CORELOG_PASSWORD, or CORELOG_TOKEN)")]
pub struct Connection {
    /// Any nodes of the cluster
    #[arg(long, global = true, env = "CORELOG_SERVER", value_name = "HOST:PORT[,HOST:PORT…]")]
    #[arg(default_value = "127.0.0.1:7400", value_parser = values::servers)]
    pub server: String,
    /// The deadline of each call to the cluster
    #[arg(long, global = true, value_name = "TIME", default_value = "30s", value_parser = values::timeout)]
    pub timeout: Duration,
    /// Use TLS, and trust the authorities in this PEM file and no others [env: CORELOG_TLS_CA]
    #[arg(long, global = true, value_name = "FILE")]
    tls_ca: Option<PathBuf>,
    /// A client certificate, for nodes that require one [env: CORELOG_TLS_CERT]
    #[arg(long, global = true, value_name = "FILE")]
    tls_cert: Option<PathBuf>,
    /// Its private key [env: CORELOG_TLS_KEY]
    #[arg(long, global = true, value_name = "FILE")]
    tls_key: Option<PathBuf>,
    /// Print JSON
    #[arg(long, global = true)]
    pub json: bool,
}

impl Connection {
    pub async fn open(&self) -> Result<Client> {
        Ok(Client::connect_with(&self.server, self.options()?).await?)
    }

    /// The timeout, TLS and credentials. It may ask for a password, so call it once.
    pub fn options(&self) -> Result<ClientOptions> {
        let options = self.tls()?.into_iter().fold(ClientOptions::default(), ClientOptions::tls);
        Ok(credentials()?.into_iter().fold(options, ClientOptions::credentials).timeout(self.timeout))
    }

    /// The files for TLS, if it is asked for.
    pub fn tls_files(&self) -> Result<Option<TlsFiles>> {
        let identity = match (given(&self.tls_cert, "CORELOG_TLS_CERT"), given(&self.tls_key, "CORELOG_TLS_KEY")) {
            (Some(_), None) | (None, Some(_)) => {
                return Err(usage(format_args!("{CERTIFICATE} and {KEY} go together; give both")));
            }
            (certificate, key) => certificate.zip(key),
        };
        match given(&self.tls_ca, "CORELOG_TLS_CA") {
            None if identity.is_some() => {
                Err(usage(format_args!("{CERTIFICATE} needs TLS; give the cluster's CA as {CA}")))
            }
            authority => Ok(authority.map(|authority| TlsFiles { authority, identity })),
        }
    }

    fn tls(&self) -> Result<Option<TlsOptions>> {
        let read = |path: &Path, setting: &str| {
            text_file::read(path).map(String::into_bytes).map_err(|error| usage(format_args!("{setting}: {error}")))
        };
        let Some(TlsFiles { authority: ca, identity }) = self.tls_files()? else { return Ok(None) };
        let tls = TlsOptions::new(&read(&ca, CA)?).map_err(|error| usage(format_args!("{}: {error}", ca.display())))?;
        let Some((certificate, key)) = identity else { return Ok(Some(tls)) };
        let wrong = |error| usage(format_args!("{} and {}: {error}", certificate.display(), key.display()));
        tls.identity(&read(&certificate, CERTIFICATE)?, &read(&key, KEY)?).map(Some).map_err(wrong)
    }

    /// Prints a result in the form that was asked for.
    pub fn show(&self, json: impl Serialize, text: impl Display) -> Result {
        if self.json {
            terminal::print(serde_json::to_string(&json).expect("results have only text keys"))
        } else {
            terminal::print(text)
        }
    }
}

fn credentials() -> Result<Option<Credentials>> {
    let user = variable("CORELOG_USER").map(|user| user.to_string_lossy().into_owned());
    Ok(Some(match (user, SecretVariable::find("CORELOG_PASSWORD")?, SecretVariable::find("CORELOG_TOKEN")?) {
        (None, None, None) => return Ok(None),
        (None, None, Some(token)) => Credentials::token(token.read()?.expose()),
        (Some(user), Some(password), None) => Credentials::password(user, password.read()?.expose()),
        (Some(user), None, None) if io::stdin().is_terminal() => {
            let password = secrets::ask(&format!("Password of {}", user.escape_debug()))?;
            Credentials::password(user, password.expose())
        }
        (Some(_), None, None) => {
            return Err(usage("CORELOG_USER has no password; set CORELOG_PASSWORD or CORELOG_PASSWORD_FILE"));
        }
        (None, Some(password), None) => {
            return Err(usage(format_args!("{} has no user; set CORELOG_USER", password.name)));
        }
        (user, password, Some(token)) => {
            let others: Vec<_> =
                user.map(|_| "CORELOG_USER".to_owned()).into_iter().chain(password.map(|it| it.name)).collect();
            return Err(usage(format_args!("{} is a whole login; unset it, or {}", token.name, others.join(" and "))));
        }
    }))
}

/// A variable that holds a secret or names its file.
struct SecretVariable {
    name: String,
    source: Source,
}

impl SecretVariable {
    /// Whichever of `name` and `name` with `_FILE` is set.
    fn find(name: &'static str) -> Result<Option<Self>> {
        let with_file = format!("{name}_FILE");
        Ok(match (variable(name), variable(&with_file)) {
            (None, None) => None,
            (Some(value), None) => {
                Some(Self { name: name.to_owned(), source: Source::variable(name, value).map_err(Failure::Usage)? })
            }
            (None, Some(path)) => Some(Self { name: with_file, source: Source::File(path.into()) }),
            (Some(_), Some(_)) => return Err(usage(format_args!("{name} and {with_file} are both set; unset one"))),
        })
    }

    fn read(&self) -> Result<Secret> {
        self.source.read(1).map_err(|error| match self.source.file() {
            Some(_) => usage(format_args!("{}: {error}", self.name)),
            None => usage(error),
        })
    }
}

fn given(flag: &Option<PathBuf>, name: &str) -> Option<PathBuf> {
    flag.clone().or_else(|| variable(name).map(PathBuf::from))
}

/// An empty variable counts as unset.
fn variable(name: &str) -> Option<OsString> {
    env::var_os(name).filter(|value| !value.is_empty())
}

fn usage(text: impl Display) -> Failure {
    Failure::Usage(text.to_string())
}
