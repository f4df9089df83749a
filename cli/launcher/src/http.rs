//! A blocking client for a node's admin port.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};

const TIMEOUT: Duration = Duration::from_secs(5);

/// The body of the page at `path`, if the status is 200. Uses TLS if given a CA's certificate. Each header ends in CRLF.
pub fn get(admin: SocketAddr, path: &str, headers: &str, authority: Option<&Path>) -> io::Result<String> {
    let socket = TcpStream::connect_timeout(&admin, TIMEOUT)?;
    socket.set_read_timeout(Some(TIMEOUT))?;
    let request = format!("GET {path} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n{headers}\r\n");
    let Some(authority) = authority else { return exchange(socket, &request) };
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(authority).map_err(io::Error::other)?).map_err(io::Error::other)?;
    #[allow(deprecated, reason = "the build has one provider, so there is none to choose")]
    let config = ClientConfig::builder().with_root_certificates(roots).with_no_client_auth();
    let tls = ClientConnection::new(Arc::new(config), admin.ip().into()).map_err(io::Error::other)?;
    exchange(StreamOwned::new(tls, socket), &request)
}

fn exchange(mut stream: impl Read + Write, request: &str) -> io::Result<String> {
    stream.write_all(request.as_bytes())?;
    let mut response = Vec::new();
    // A node closes the connection without TLS's close_notify, which rustls reports as an unexpected end.
    if let Err(error) = stream.read_to_end(&mut response)
        && error.kind() != io::ErrorKind::UnexpectedEof
    {
        return Err(error);
    }
    let response = String::from_utf8(response).map_err(io::Error::other)?;
    match (response.split(' ').nth(1), response.split_once("\r\n\r\n")) {
        (Some("200"), Some((_, body))) => Ok(body.to_owned()),
        (status, _) => Err(io::Error::other(format!("the status is {}", status.unwrap_or("missing")))),
    }
}
