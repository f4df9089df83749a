//! A node's three PEM files: reading them at the start, when they change, and at SIGHUP.

use std::io::{self, Read};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::Duration;

use corelog_node::{Pem, PemPart, Tls, TlsError};
use signal_hook::consts::SIGHUP;

use super::settings::Settings;
use crate::text_file;

/// The pause between two readings. Contents are compared, since a file may be replaced, or be behind a link that is.
const PERIOD: Duration = Duration::from_secs(1);

#[derive(Clone, Debug)]
pub struct Files {
    pub certificate: PathBuf,
    pub key: PathBuf,
    pub ca: PathBuf,
}

impl Files {
    fn read(&self) -> Result<Pem, String> {
        let read = |path: &Path| text_file::read(path).map(String::into_bytes);
        Ok(Pem { certificate: read(&self.certificate)?, key: read(&self.key)?, ca: read(&self.ca)? })
    }

    fn blame(&self, error: &TlsError) -> String {
        let path = match error.part {
            PemPart::Certificate => &self.certificate,
            PemPart::Key => &self.key,
            PemPart::Ca => &self.ca,
        };
        format!("{}: {error}", path.display())
    }
}

pub struct Certificates {
    files: Files,
    tls: Tls,
    in_use: Pem,
    /// What was wrong at the last reading, and at how many in a row.
    fault: Option<(String, u64)>,
}

impl Certificates {
    pub fn load(files: Files, require_client_certificate: bool) -> Result<Self, String> {
        let in_use = files.read()?;
        let tls = Tls::new(&in_use, require_client_certificate).map_err(|error| files.blame(&error))?;
        Ok(Self { files, tls, in_use, fault: None })
    }

    pub fn tls(&self) -> Tls {
        self.tls.clone()
    }

    fn check(&mut self, asked: bool) {
        let before = self.fault.take();
        let Err(fault) = self.reload(asked) else { return };
        let times = before.filter(|(last, _)| *last == fault).map_or(1, |(_, times)| times + 1);
        // A reading between the new certificate and its key finds a fault that mends itself.
        if asked || times == 2 {
            tracing::error!("cannot reload the certificates, so the old ones stay in use: {fault}");
        }
        self.fault = Some((fault, times));
    }

    fn reload(&mut self, asked: bool) -> Result<(), String> {
        let pem = self.files.read()?;
        if asked || pem != self.in_use {
            self.tls.reload(&pem).map_err(|error| self.files.blame(&error))?;
            self.in_use = pem;
            tracing::info!("reloaded the certificates");
        }
        Ok(())
    }
}

/// Takes out the three `CORELOG_TLS_*` variables that clients read too.
pub fn take_variables(variables: &mut Settings) -> Settings {
    let (tls_cert, tls_key, tls_ca) = (variables.tls_cert.take(), variables.tls_key.take(), variables.tls_ca.take());
    Settings { tls_cert, tls_key, tls_ca, ..Settings::default() }
}

/// Fills the gaps in a node's own settings with those variables, unless they were exported for a client: an authority
/// alone, or with a client's certificate.
pub fn complete(own: Settings, variables: Settings) -> Settings {
    let is_clients = |path: &Path| text_file::read(path).is_ok_and(|pem| Tls::is_client_certificate(pem.as_bytes()));
    let are_for_clients = match &variables.tls_cert {
        Some(certificate) => is_clients(certificate),
        None => own.tls_cert.is_none() && variables.tls_key.is_none(),
    };
    if are_for_clients { own } else { own.over(variables) }
}

/// Keeps the certificates up to date. A node without any catches SIGHUP too, or a reload would end it.
pub fn watch(mut certificates: Option<Certificates>) -> io::Result<()> {
    let (mut signals, handler) = UnixStream::pair()?;
    signals.set_read_timeout(certificates.is_some().then_some(PERIOD))?;
    signal_hook::low_level::pipe::register(SIGHUP, handler)?;
    let watching = move || {
        loop {
            let asked = signals.read(&mut [0; 64]).is_ok();
            match &mut certificates {
                Some(certificates) => certificates.check(asked),
                None if asked => tracing::info!("SIGHUP reloads certificates, and this node has none"),
                None => {}
            }
        }
    };
    thread::Builder::new().name("certificates".to_owned()).spawn::<_, ()>(watching).map(drop)
}
