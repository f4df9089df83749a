//! The admin port: HTTP for supervisors and load balancers.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use bytes::BytesMut;
use corelog_runtime::Io;

use super::Handshake;
use crate::node::Commons;

const REQUEST_BYTES: usize = 8 << 10;

/// Answers one request and closes the connection.
pub(crate) async fn serve_admin<I: Io>(_io: I, socket: Handshake<I>, commons: Arc<Commons<I>>) {
    let _ = &commons.board;
    let mut received = BytesMut::with_capacity(REQUEST_BYTES);
    let (status, text) = loop {
        let more = socket.receive_bytes(&mut received).await;
        let mut headers = [httparse::EMPTY_HEADER; 64];
        let mut request = httparse::Request::new(&mut headers);
        match request.parse(&received) {
            Ok(httparse::Status::Complete(_)) => break answer(&request, commons.ready.load(Ordering::Acquire)),
            Ok(httparse::Status::Partial) if more => {}
            _ => break ("400 Bad Request", "send one HTTP request of at most 8 KiB\n"),
        }
    };
    let headers = format!("Content-Type: text/plain\r\nContent-Length: {}\r\nConnection: close", text.len());
    let _ = socket.send_bytes(vec![format!("HTTP/1.1 {status}\r\n{headers}\r\n\r\n{text}").into()]).await;
}

fn answer(request: &httparse::Request, ready: bool) -> (&'static str, &'static str) {
    match (request.method, request.path.and_then(|path| path.split('?').next())) {
        (Some("GET"), Some("/ready")) if ready => ("200 OK", "ready\n"),
        (Some("GET"), Some("/ready")) => ("503 Service Unavailable", "recovering, or no metadata leader is known\n"),
        (Some("GET"), Some("/health")) => ("200 OK", "running\n"),
        (Some("GET"), _) => ("404 Not Found", "try /ready or /health\n"),
        _ => ("405 Method Not Allowed", "use GET\n"),
    }
}
