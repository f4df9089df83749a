//! Nothing that a peer sends panics a replica or a state machine, lowers a term or undoes a commit.
//!
//! An input is a run of steps with a separator between them, so that a step can grow without a length to keep right.

mod host;
mod machines;
mod seeds;

use corelog_protocol::frame::Kind;
use corelog_shard::peer::fuzzing::{PeerContent, read_peer_frame};

use crate::frames;
use host::Host;
use machines::Machines;
pub(crate) use machines::bootstrap;
pub(crate) use seeds::seeds;

const SEPARATOR: u8 = 0xF5;

/// The first byte of a step. A frame's goes on with its shape, the length of its control body, that body, and payloads.
const FRAME: u8 = 0;
const PAYLOAD: u8 = 1;
const CHORE: u8 = 2;

pub(crate) fn check(input: &[u8]) -> bool {
    let Some((role, steps)) = input.split_first() else { return false };
    let (mut host, mut machines) = (Host::new(*role), Machines::new());
    let mut accepted = false;
    for step in steps.split(|byte| *byte == SEPARATOR) {
        match step {
            [FRAME, shape, length, body @ ..] => {
                let (control, payloads) = body.split_at(body.len().min(usize::from(*length)));
                let frame = frames::parse(&frames::encode(Kind::Peer, u16::from(*shape), control, payloads));
                let Ok(content) = read_peer_frame(frame) else { continue };
                deliver(content, &mut host, &mut machines);
                accepted = true;
            }
            [PAYLOAD, payload @ ..] => accepted |= machines.offer(payload) | host.restart_from(payload),
            [CHORE, chores @ ..] => chores.iter().for_each(|chore| host.do_chore(*chore)),
            _ => {}
        }
    }
    machines.check_snapshots();
    accepted
}

fn deliver(content: PeerContent, host: &mut Host, machines: &mut Machines) {
    if let Some(bootstrap) = content.bootstrap {
        machines.found(&bootstrap);
    }
    for payload in content.payloads {
        machines.offer(&payload);
    }
    if let Some((from, message)) = content.consensus {
        host.receive(from, message);
    }
}
