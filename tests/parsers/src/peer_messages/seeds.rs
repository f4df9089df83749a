//! What real replicas say to each other, and the commands and snapshots of real state machines.

use std::mem::take;

use corelog_consensus::Message;
use corelog_metadata::{Metadata, Plan};
use corelog_partition::Command;
use corelog_protocol::batch::Compression;
use corelog_protocol::frame::{Kind, encode_control};
use corelog_protocol::messages::*;
use corelog_protocol::*;

use super::host::{ADD_A_MEMBER, COMPACT, FINISH_WRITES, Host, PROPOSE, SWEEP, TRANSFER, WAIT};
use super::machines::{Machines, bootstrap};
use super::{CHORE, FRAME, PAYLOAD, SEPARATOR};
use crate::{batches, frames};

type Step = Vec<u8>;

pub(crate) fn seeds() -> Vec<Vec<u8>> {
    let (history, mut machines) = (history(), Machines::new());
    history.iter().for_each(|payload| assert!(machines.offer(payload)));
    let snapshots = [machines.metadata.snapshot().to_vec(), machines.partition.snapshot().to_vec()];

    let mut runs = Vec::from(conversation());
    runs.push(link_frames());
    runs.push(history.iter().map(|bytes| payload(bytes)).collect());
    let metadata_operations =
        Operation::ALL.iter().filter(|operation| corelog_metadata::Command::exists_for(**operation));
    for operation in metadata_operations {
        let request = Request::read(frames::parse(&frames::sample(Kind::Request, *operation))).expect("it is a sample");
        runs.push(vec![payload(&snapshots[0]), payload(&snapshots[1]), payload(&command(request).encode())]);
    }
    (0..).zip(runs).map(|(role, steps)| [vec![role], steps.join(&SEPARATOR)].concat()).collect()
}

fn payload(bytes: &[u8]) -> Step {
    [&[PAYLOAD], bytes].concat()
}

fn frame(shape: u8, control: &[u8], payloads: &[u8]) -> Step {
    [&[FRAME, shape, control.len() as u8], control, payloads].concat()
}

fn envelope(from: ReplicaId, to: ReplicaId, message: &Message) -> Step {
    let lengths: Vec<_> = message.payloads().map(|payload| payload.len() as u32).collect();
    let mut control = Vec::new();
    encode_control(&(from, to, message, lengths), &mut control);
    frame(4, &control, &message.payloads().flatten().copied().collect::<Vec<_>>())
}

/// What each of four replicas is fed while they replicate, add a member by snapshot, and change their leader.
fn conversation() -> [Vec<Step>; 4] {
    let (mut hosts, mut heard) = ([0, 1, 2, 3].map(Host::new), [const { Vec::new() }; 4]);
    for chore in [SWEEP, PROPOSE, COMPACT, ADD_A_MEMBER, WAIT, TRANSFER, PROPOSE, 7, WAIT] {
        for chore in [chore, FINISH_WRITES, FINISH_WRITES, FINISH_WRITES, FINISH_WRITES] {
            for at in 0..hosts.len() {
                hosts[at].do_chore(chore);
                heard[at].push(vec![CHORE, chore]);
                let from = ReplicaId(at as u64 + 1);
                for (to, message) in take(&mut hosts[at].sent) {
                    heard[to.0 as usize - 1].push(envelope(from, to, &message));
                    hosts[to.0 as usize - 1].receive(from, message);
                }
            }
        }
    }
    heard[2].extend([payload(&hosts[2].state), vec![CHORE, WAIT, FINISH_WRITES]]);
    heard
}

/// Greetings, standings, a heartbeat, the four messages of a repair, and a survivor's statement.
fn link_frames() -> Vec<Step> {
    let (mut waiting, mut member) = (vec![0], vec![1]);
    encode_control(&(&bootstrap().founders[0], vec![NodeId(1)]), &mut waiting);
    encode_control(&(bootstrap(), [7u8, 8]), &mut member);
    let steps = vec![
        frame(1, &[0], b""),
        frame(1, &[1, 9, 7, 8], b""),
        frame(1, &[2, 9, 7, 8, 2, 1, 3, 2, 1, 6, 4, 5, 3, 1], b""),
        frame(1, &[3, 9, 3], b""),
        frame(2, &waiting, b""),
        frame(2, &member, b""),
        frame(3, &[1, 2, 3, 4, 1, 5], b""),
        frame(5, &[1, 2, 0, 4, 6, 3, 0], b""),
        frame(5, &[1, 2, 1, 4, 1, 2, 6, 16, 1, 3], b"abc"),
        frame(5, &[1, 2, 2, 5, 1, 1], b"s"),
        frame(5, &[1, 2, 3, 4, 5, 0], b""),
        frame(6, &[1, 7, 8, 1, 9], b""),
    ];
    // A run is accepted if any of its steps is, which would hide one whose shape has changed.
    for step in &steps {
        assert!(super::check(&[&[0], &step[..]].concat()), "the seed {step:?} does not parse");
    }
    steps
}

fn command(request: Request) -> corelog_metadata::Command {
    corelog_metadata::Command { principal: Principal::NODE, request }
}

/// What a leader logs for each request in turn.
fn logged(requests: impl IntoIterator<Item = Request>) -> impl Iterator<Item = Vec<u8>> {
    let mut metadata = Metadata::found(&bootstrap());
    requests.into_iter().zip(1..).map(move |(request, revision)| {
        let Ok(Plan::Log(request)) = metadata.plan(Principal::NODE.user, request, NodeId(1)) else {
            panic!("request {revision} of the history is not logged");
        };
        let command = command(request);
        let entry = command.encode().into();
        metadata.apply(Revision(revision), command, &mut Vec::new()).expect("the history is sound");
        entry
    })
}

/// Entries that leave a topic, a consumer group in the middle of a handoff, a producer and a committed offset.
fn history() -> Vec<Vec<u8>> {
    let name = |text: &str| text.parse::<QualifiedName>().expect("the name is good");
    let write = |number| WriteId { client: ClientId(2), number };
    let join = |token| JoinConsumerGroup {
        name: name("g"),
        topics: vec![name("t")],
        token,
        instance: (token == 1).then(|| "i".to_owned()),
        rejoining: None,
        session_timeout_ms: 10_000,
        revocation_timeout_ms: 30_000,
    };
    let requests: [Request; 7] = [
        CreateStream { write: write(1), name: "s".to_owned() }.into(),
        CreateTopic { write: write(2), name: name("t"), partitions: 3, replicas: None, retention: Default::default() }
            .into(),
        join(1).into(),
        join(2).into(),
        AddPartitions { write: write(3), name: name("t"), total: 5 }.into(),
        RemovePartitions { write: write(4), name: name("t"), total: 4 }.into(),
        AllocateProducer {}.into(),
    ];
    let (group, epoch) = (ConsumerGroupId(1), Epoch(1));
    let commands = [
        Command::Claim { consumer_group: group, epoch },
        Command::Commit { consumer_group: group, at: CommitAt { epoch, number: 1, offset: Offset(2) } },
        Command::Trim { start: Offset(1), through: Index(1) },
        Command::Forget { consumer_group: ConsumerGroupId(2) },
    ];
    let batch = batches::sample(Compression::None, Some(batches::PRODUCER));
    logged(requests).chain([batch]).chain(commands.map(|command| command.encode().into())).collect()
}
