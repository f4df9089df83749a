//! The admin port: HTTP for supervisors, load balancers and Prometheus.

use std::sync::atomic::Ordering;

use bytes::{Bytes, BytesMut};
use corelog_metadata::{Need, Resource};
use corelog_net::Handshake;
use corelog_protocol::credentials::TokenHash;
use corelog_protocol::messages::LoginStep;
use corelog_protocol::{Principal, Secret, ServerError};
use corelog_runtime::{Io, Stream};
use corelog_shard::auth::LoginStatus;

use super::handshaker::Handshaker;

const REQUEST_BYTES: usize = 8 << 10;
/// Most requests fit.
const READ_BYTES: usize = 1 << 10;
const TEXT: &str = "text/plain";
const METRICS: &str = "text/plain; version=0.0.4; charset=utf-8";
const UNAUTHORIZED: &str = "401 Unauthorized";
const UNAVAILABLE: &str = "503 Service Unavailable";

#[derive(Default)]
struct HttpRequest {
    method: String,
    /// Without its query.
    path: String,
    token: Option<Secret>,
}

struct HttpResponse {
    status: &'static str,
    kind: &'static str,
    body: Bytes,
}

/// Answers one request and closes the connection.
pub(super) async fn serve<I: Io>(handshaker: &Handshaker<I>, socket: Handshake<I>) {
    let HttpRequest { method, path, token } = receive(&socket).await.unwrap_or_default();
    let response = match (method.as_str(), path.as_str()) {
        ("", _) => plain("400 Bad Request", "send one HTTP request of at most 8 KiB"),
        ("GET" | "HEAD", "/metrics") => {
            match socket.unless_closed(Box::pin(authorize(handshaker, &socket, token))).await {
                Some(Ok(())) => HttpResponse {
                    status: "200 OK",
                    kind: METRICS,
                    body: handshaker.exporter.scrape(&handshaker.node.io, &handshaker.node.shared).await,
                },
                Some(Err(refusal)) => refusal,
                None => return,
            }
        }
        ("GET" | "HEAD", "/ready") if handshaker.node.shared.ready.load(Ordering::Acquire) => plain("200 OK", "ready"),
        ("GET" | "HEAD", "/ready") => plain(UNAVAILABLE, "recovering, or no metadata leader is known"),
        ("GET" | "HEAD", "/health") => plain("200 OK", "running"),
        ("GET" | "HEAD", _) => plain("404 Not Found", "try /metrics, /ready or /health"),
        _ => plain("405 Method Not Allowed", "use GET"),
    };
    respond(&socket, response, method != "HEAD").await;
}

/// The metrics name every topic and group, so they are for those who may see the whole cluster.
async fn authorize<I: Io>(
    handshaker: &Handshaker<I>,
    socket: &Handshake<I>,
    token: Option<Secret>,
) -> Result<(), HttpResponse> {
    let refuse = |error: ServerError| plain(if error.code.is_retriable() { UNAVAILABLE } else { UNAUTHORIZED }, error);
    if !handshaker.needs_login().map_err(refuse)? {
        return Ok(());
    }
    let remedy = "send `Authorization: Bearer TOKEN`, with one from `corelog token create`";
    let token = token.ok_or_else(|| plain(UNAUTHORIZED, format_args!("the metrics need a token; {remedy}")))?;
    let user = holder(handshaker, socket, token).await.map_err(refuse)?.user;
    if handshaker.node.cluster.current().is_some_and(|view| view.access.allows(user, Need::Any, Resource::Cluster)) {
        return Ok(());
    }
    Err(plain("403 Forbidden", "the metrics need a permission on the cluster; see `corelog user grant --cluster`"))
}

/// A valid token is no login, or scrapes would fill the audit log. An invalid one counts as a failed login.
///
/// It needs no lease, since the alerts depend on the scrapes of nodes that are cut off. Their pages hold no names.
async fn holder<I: Io>(
    handshaker: &Handshaker<I>,
    socket: &Handshake<I>,
    token: Secret,
) -> Result<Principal, ServerError> {
    let (hash, now) = (TokenHash::of(&token), handshaker.node.shared.cluster_time(&handshaker.node.io));
    let view = handshaker.node.cluster.current();
    if let Some(holder) =
        view.and_then(|view| view.access.holder_of(&hash).filter(|it| view.check_login(*it, now).is_ok()))
    {
        return Ok(holder);
    }
    match handshaker.logins.begin(socket.stream().peer_ip(), "admin").step(LoginStep::Token(token)).await? {
        LoginStatus::Accepted(login) => Ok(login.principal),
        LoginStatus::Challenge(_) => unreachable!("a token is a whole login"),
    }
}

/// Answers a request that has come without TLS.
pub(super) async fn demand_tls<I: Io>(socket: &Handshake<I>) {
    respond(socket, plain("400 Bad Request", "this port speaks TLS; use https"), true).await;
}

async fn respond<I: Io>(socket: &Handshake<I>, HttpResponse { status, kind, body }: HttpResponse, with_body: bool) {
    let challenge = if status == UNAUTHORIZED { "WWW-Authenticate: Bearer\r\n" } else { "" };
    let headers = format!("{challenge}Allow: GET, HEAD\r\nContent-Type: {kind}\r\nContent-Length: {}", body.len());
    let mut chunks = vec![format!("HTTP/1.1 {status}\r\n{headers}\r\nConnection: close\r\n\r\n").into()];
    chunks.extend(with_body.then_some(body));
    if socket.send_bytes(chunks).await.is_ok() {
        socket.stream().send_close_notify().await;
    }
}

async fn receive<I: Io>(socket: &Handshake<I>) -> Option<HttpRequest> {
    let mut received = BytesMut::with_capacity(READ_BYTES);
    loop {
        if received.len() == READ_BYTES {
            received.reserve(REQUEST_BYTES - READ_BYTES);
        }
        let more = socket.receive_bytes(&mut received).await;
        let mut headers = [httparse::EMPTY_HEADER; 64];
        let mut request = httparse::Request::new(&mut headers);
        match request.parse(&received).ok()? {
            httparse::Status::Complete(_) => {
                let (method, path) = (request.method?.to_owned(), request.path?.split('?').next()?.to_owned());
                return Some(HttpRequest { method, path, token: request.headers.iter().find_map(bearer_token) });
            }
            httparse::Status::Partial if more => {}
            httparse::Status::Partial => return None,
        }
    }
}

fn bearer_token(header: &httparse::Header) -> Option<Secret> {
    let (scheme, token) = str::from_utf8(header.value).ok()?.split_once(' ')?;
    let is_bearer = header.name.eq_ignore_ascii_case("authorization") && scheme.eq_ignore_ascii_case("bearer");
    is_bearer.then(|| Secret::new(token.trim()))
}

fn plain(status: &'static str, text: impl std::fmt::Display) -> HttpResponse {
    HttpResponse { status, kind: TEXT, body: format!("{text}\n").into() }
}
