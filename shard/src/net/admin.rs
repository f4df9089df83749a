//! The admin port: HTTP for supervisors, load balancers and Prometheus.

use std::sync::atomic::Ordering;

use bytes::{Bytes, BytesMut};
use corelog_runtime::Io;

use super::{Door, Handshake};
use crate::metrics;

const REQUEST_BYTES: usize = 8 << 10;
const TEXT: &str = "text/plain";
const METRICS: &str = "text/plain; version=0.0.4; charset=utf-8";

/// Answers one request and closes the connection.
pub(super) async fn serve<I: Io>(door: &Door<I>, socket: Handshake<I>) {
    let (io, commons) = (&door.io, &door.commons);
    let (method, path) = receive(&socket).await.unwrap_or_default();
    let plain = |status, text| (status, TEXT, Bytes::from(text));
    let (status, kind, body) = match (method.as_str(), path.as_str()) {
        ("", _) => plain("400 Bad Request", "send one HTTP request of at most 8 KiB\n"),
        ("GET" | "HEAD", "/metrics") => ("200 OK", METRICS, metrics::scrape(io, commons).await),
        ("GET" | "HEAD", "/ready") if commons.ready.load(Ordering::Acquire) => plain("200 OK", "ready\n"),
        ("GET" | "HEAD", "/ready") => plain("503 Service Unavailable", "recovering, or no metadata leader is known\n"),
        ("GET" | "HEAD", "/health") => plain("200 OK", "running\n"),
        ("GET" | "HEAD", _) => plain("404 Not Found", "try /metrics, /ready or /health\n"),
        _ => plain("405 Method Not Allowed", "use GET\n"),
    };
    respond(&socket, (status, kind, body), method != "HEAD").await;
}

/// Answers a request that has come without TLS.
pub(super) async fn demand_tls<I: Io>(socket: &Handshake<I>) {
    respond(socket, ("400 Bad Request", TEXT, "this port speaks TLS; use https\n".into()), true).await;
}

async fn respond<I: Io>(socket: &Handshake<I>, (status, kind, body): (&str, &str, Bytes), with_body: bool) {
    let headers = format!("Allow: GET, HEAD\r\nContent-Type: {kind}\r\nContent-Length: {}", body.len());
    let mut chunks = vec![format!("HTTP/1.1 {status}\r\n{headers}\r\nConnection: close\r\n\r\n").into()];
    chunks.extend(with_body.then_some(body));
    if socket.send_bytes(chunks).await.is_ok() {
        socket.channel().send_end().await;
    }
}

/// The method, and the path without its query.
async fn receive<I: Io>(socket: &Handshake<I>) -> Option<(String, String)> {
    let mut received = BytesMut::with_capacity(REQUEST_BYTES);
    loop {
        let more = socket.receive_bytes(&mut received).await;
        let mut headers = [httparse::EMPTY_HEADER; 64];
        let mut request = httparse::Request::new(&mut headers);
        match request.parse(&received).ok()? {
            httparse::Status::Complete(_) => {
                return Some((request.method?.to_owned(), request.path?.split('?').next()?.to_owned()));
            }
            httparse::Status::Partial if more => {}
            httparse::Status::Partial => return None,
        }
    }
}
