//! Two nodes proving to each other that they belong to one cluster, before either reads anything else.
//!
//! The dialer proves first, so an outsider who connects gets nothing to test guesses of the secret against.

use corelog_net::{Handshake, explain};
use corelog_protocol::frame::{Frame, Kind, decode_control};
use corelog_protocol::{ErrorCode, Reply, ServerError};
use corelog_runtime::Io;
use ring::rand::{SecureRandom, SystemRandom};
use rustls::client::verify_server_name;
use rustls::pki_types::ServerName;
use rustls::server::ParsedCertificate;
use serde::{Deserialize, Serialize};

use super::{dial, wire};
use crate::config::Security;

pub(super) const PROOF: u16 = 7;

const LABEL: &[u8] = b"corelog peer proof 1";
const EXPORTER_LABEL: &[u8] = b"EXPERIMENTAL corelog peer proof";
const SAME_SECRET: &str = "give every node the same CORELOG_CLUSTER_SECRET";

type Nonce = [u8; 32];

/// Releases that share no format must still read it, so it only ever gains variants.
#[derive(Serialize, Deserialize)]
pub(super) enum ProofStep {
    /// The dialer's host, which its certificate must name, and its nonce if it has a secret.
    Open { host: String, nonce: Option<Nonce> },
    /// The nonce of the side that was dialled, if it has a secret.
    Challenge(Option<Nonce>),
    /// One side's signature of the [`Transcript`].
    Signature([u8; 32]),
}

#[derive(Clone, Copy)]
enum Side {
    Dialer = 1,
    Acceptor = 2,
}

/// What both sides sign. Each part has a fixed length, but for the last.
struct Transcript {
    nonces: [Nonce; 2],
    /// Ties a signature to one TLS session, so that nobody can pass it on into another.
    binding: Option<[u8; 32]>,
}

/// The dialer's side. `host` is that of its own peer address.
pub(super) async fn initiate<I: Io>(
    handshake: &mut Handshake<I>,
    security: &Security,
    host: &str,
) -> Result<(), ServerError> {
    if !is_needed(security) {
        return Ok(());
    }
    let ours = security.cluster_secret.as_ref().map(|_| nonce());
    send(handshake, &ProofStep::Open { host: host.into(), nonce: ours }).await?;
    let ProofStep::Challenge(theirs) = ProofStep::read(dial::receive(handshake).await?)? else {
        return Err(out_of_turn());
    };
    let Some((secret, ours)) = security.cluster_secret.as_ref().zip(ours) else { return Ok(()) };
    let theirs = theirs.ok_or_else(|| refusal(format!("it has no cluster secret; {SAME_SECRET}")))?;
    let transcript = Transcript::new(handshake, [ours, theirs])?;
    send(handshake, &ProofStep::Signature(secret.sign(&transcript.of(Side::Dialer)))).await?;
    transcript.check(security, Side::Acceptor, dial::receive(handshake).await?)
}

/// The side that was dialled. Yields the first frame after the proof, or `None` if the socket ends first.
pub async fn respond<I: Io>(handshake: &mut Handshake<I>, security: &Security) -> Result<Option<Frame>, ServerError> {
    let Some(first) = handshake.receive().await? else { return Ok(None) };
    let (host, theirs) = match (first.header.kind, first.header.operation) {
        (Kind::Peer, PROOF) => match ProofStep::read(first)? {
            ProofStep::Open { host, nonce } => (host, nonce),
            _ => return Err(out_of_turn()),
        },
        _ if !is_needed(security) => return Ok(Some(first)),
        (Kind::Peer, _) if security.cluster_secret.is_some() => return Err(unproved()),
        _ => return Err(wire::malformed("this port is for nodes, and the frame is not one of theirs")),
    };
    check_host(handshake, &host)?;
    match (&security.cluster_secret, theirs) {
        (None, None) => send(handshake, &ProofStep::Challenge(None)).await?,
        (Some(_), None) => return Err(unproved()),
        (None, Some(_)) => {
            return Err(refusal(format!(
                "the node that dials has a cluster secret, and the other has none; {SAME_SECRET}"
            )));
        }
        (Some(secret), Some(theirs)) => {
            let ours = nonce();
            let transcript = Transcript::new(handshake, [theirs, ours])?;
            send(handshake, &ProofStep::Challenge(Some(ours))).await?;
            let Some(signature) = handshake.receive().await? else { return Ok(None) };
            transcript.check(security, Side::Dialer, signature)?;
            send(handshake, &ProofStep::Signature(secret.sign(&transcript.of(Side::Acceptor)))).await?;
        }
    }
    handshake.receive().await
}

fn is_needed(security: &Security) -> bool {
    security.cluster_secret.is_some() || security.tls.is_some()
}

/// TLS has checked that the dialer's certificate is a node's, and from the CA.
fn check_host<I: Io>(handshake: &Handshake<I>, host: &str) -> Result<(), ServerError> {
    let check = |tls: &rustls::Connection| {
        let host = ServerName::try_from(host).map_err(|_| "no certificate can name its host; check its address")?;
        let own = tls.peer_certificates().and_then(<[_]>::first).ok_or("it has shown no certificate")?;
        ParsedCertificate::try_from(own)
            .and_then(|own| verify_server_name(&own, &host))
            .map_err(|error| explain(&error))
    };
    let outcome: Result<(), String> = handshake.stream().with_tls(check).unwrap_or(Ok(()));
    outcome.map_err(|cause| refusal(format!("the node that dials is refused: {cause}")))
}

impl Transcript {
    fn new<I: Io>(handshake: &Handshake<I>, nonces: [Nonce; 2]) -> Result<Self, ServerError> {
        let binding = handshake.stream().with_tls(|tls| tls.export_keying_material([0; 32], EXPORTER_LABEL, None));
        Ok(Self { nonces, binding: binding.transpose().map_err(|error| refusal(explain(&error)))? })
    }

    fn of(&self, side: Side) -> Vec<u8> {
        let binding = self.binding.as_ref().map_or(&[][..], |binding| binding);
        [LABEL, &[side as u8], self.nonces.as_flattened(), binding].concat()
    }

    fn check(&self, security: &Security, side: Side, frame: Frame) -> Result<(), ServerError> {
        let ProofStep::Signature(signature) = ProofStep::read(frame)? else { return Err(out_of_turn()) };
        let (message, mut accepted) = (self.of(side), security.cluster_secret.iter().chain(&security.second_secret));
        if accepted.any(|secret| secret.has_signed(&message, &signature)) {
            return Ok(());
        }
        let who = match side {
            Side::Dialer => "the node that dials",
            Side::Acceptor => "the node that was dialled",
        };
        Err(refusal(format!(
            "{who} has another cluster secret, or its proof is from another connection; {SAME_SECRET}"
        )))
    }
}

impl ProofStep {
    pub fn read(frame: Frame) -> Result<Self, ServerError> {
        match (frame.header.kind, frame.header.operation) {
            (Kind::Peer, PROOF) => decode_control(frame.control()),
            // Its sender has proved nothing, so it must not pass for one of the errors that make a node stop.
            (Kind::Error, _) => {
                Err(Reply::read(frame)?.map_or_else(|it| refusal(it.message.escape_debug()), |_| out_of_turn()))
            }
            _ => Err(out_of_turn()),
        }
    }
}

async fn send<I: Io>(handshake: &Handshake<I>, step: &ProofStep) -> Result<(), ServerError> {
    handshake.send(|out| out.parts(wire::header(PROOF), step, Vec::new())).await.map_err(dial::unreachable)
}

fn nonce() -> Nonce {
    let mut nonce = Nonce::default();
    SystemRandom::new().fill(&mut nonce).expect("the kernel always has random bytes");
    nonce
}

fn unproved() -> ServerError {
    refusal(format!("the node that was dialled has a cluster secret, and the other has none; {SAME_SECRET}"))
}

fn out_of_turn() -> ServerError {
    wire::malformed("a frame has come out of turn in the proof of membership")
}

fn refusal(text: impl std::fmt::Display) -> ServerError {
    ServerError::new(ErrorCode::InvalidArgument, text)
}

#[cfg(test)]
mod tests {
    use corelog_protocol::frame::encode_control;

    use super::*;
    use crate::config::ClusterSecret;

    #[test]
    fn the_proof_keeps_its_bytes() {
        let steps = [
            (ProofStep::Open { host: "h".into(), nonce: Some([7; 32]) }, &[0, 1, b'h', 1][..]),
            (ProofStep::Challenge(Some([7; 32])), &[1, 1]),
            (ProofStep::Signature([7; 32]), &[2]),
        ];
        for (step, head) in steps {
            let mut bytes = Vec::new();
            encode_control(&step, &mut bytes);
            assert_eq!(bytes, [head, &[7; 32]].concat());
        }

        let sign = |side, binding| {
            ClusterSecret::new(b"secret").sign(&Transcript { nonces: [[1; 32], [2; 32]], binding }.of(side))
        };
        assert_eq!(sign(Side::Dialer, None)[..8], [165, 43, 65, 86, 49, 178, 74, 152]);
        assert_eq!(sign(Side::Acceptor, Some([3; 32]))[..8], [66, 213, 53, 137, 13, 217, 208, 17]);
    }
}
