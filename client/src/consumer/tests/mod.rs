mod fetching;
mod handoffs;
mod holds;
mod resets;
mod sessions;

use std::ops::Range;

use corelog_protocol::batch::{BatchBuilder, seal, stamp};
use corelog_protocol::frame::Payload;
use corelog_protocol::messages::*;
use corelog_protocol::{ConsumerGroupId, Epoch, MemberId, Offset, Operation, ServerError, Term, Timestamp};

use crate::engine::script::{Script, SeenRequest, Started, take};
use crate::{Compression, Consumer, ConsumerOptions, Event, Result, TopicPartition};

const SESSION: Joined = Joined { group: ConsumerGroupId(3), member: MemberId(5) };
/// The end of every partition when it is claimed.
const END: u64 = 50;

#[derive(Clone, Copy)]
enum Has {
    Owned(u32),
    Revoking(u32),
}
use Has::{Owned, Revoking};

fn orders(partition: u32) -> TopicPartition {
    TopicPartition::new("orders", partition)
}

fn begin_joining(options: ConsumerOptions) -> (Script, Started<Result<Consumer>>) {
    let (mut script, client) = Script::new(2);
    let joining = script.start(async move { client.consumer("billing", &["orders"], options).await });
    let join = take!(script, JoinConsumerGroup);
    script.answer(&join, SESSION);
    (script, joining)
}

/// A member that has claimed its partitions, has seen them assigned, and has a fetch parked.
fn member(options: ConsumerOptions, grants: &[Has]) -> (Script, Consumer) {
    let (mut script, joining) = begin_joining(options);
    if script.has(Operation::DescribeConsumerGroup) {
        describe_group(&mut script, SESSION.member);
    }
    sync(&mut script, grants);
    claim(&mut script, None);
    let mut consumer = joining.result().unwrap();
    assert!(matches!(script.finish(consumer.next_event(1)), Ok(Event::Assigned(_))));
    (script, consumer)
}

/// A member that has fetched the first `fetched` records of its one partition, and has handed out `handed` of them.
fn reading(options: ConsumerOptions, fetched: u64, handed: usize) -> (Script, Consumer) {
    let (mut script, mut consumer) = member(options, &[Owned(0)]);
    feed(&mut script, 0..fetched);
    receive(&mut script, &mut consumer, handed);
    (script, consumer)
}

fn sync(script: &mut Script, grants: &[Has]) {
    let grant = |has: &Has| {
        let (Owned(partition) | Revoking(partition)) = *has;
        Grant {
            partition,
            placement: Script::placement(partition),
            epoch: Epoch(8),
            revoking: matches!(has, Revoking(_)),
        }
    };
    let grants = grants.iter().map(grant).collect();
    let topics = Some(vec![TopicGrants { id: script.topic, name: "orders".parse().unwrap(), grants }]);
    script.revision.0 += 1;
    let asked = take!(script, SyncConsumerGroup);
    script.answer(&asked, Synced { version: script.revision, topics });
}

fn claim(script: &mut Script, committed: Option<u64>) {
    let asked = take!(script, Claim);
    script.answer_each(&asked, Ok(Progress { committed: committed.map(Offset), start: Offset(0), end: Offset(END) }));
}

fn find(script: &mut Script, offset: u64) {
    let asked = take!(script, FindOffsets);
    script.answer_each(&asked, Ok(FoundOffset { offset: Offset(offset), ..FoundOffset::default() }));
}

fn batch(offsets: Range<u64>) -> Payload {
    let mut builder = BatchBuilder::with_capacity(0);
    offsets.clone().for_each(|_| builder.push(Timestamp(0), None, Some(b"paid"), &[]));
    let mut batch = builder.finish(Compression::None);
    seal(&mut batch, None);
    stamp(&mut batch, Offset(offsets.start), Term(1));
    batch.freeze().into()
}

fn fetched(batches: Vec<Payload>) -> Fetched {
    Fetched { batches, ..Fetched::empty(Offset(0), Offset(END)) }
}

/// Answers the oldest fetch with these records for each of its partitions.
fn feed(script: &mut Script, offsets: Range<u64>) {
    answer_fetch(script, Ok(fetched(vec![batch(offsets)])));
}

fn answer_fetch(script: &mut Script, outcome: Result<Fetched, ServerError>) {
    let asked = take!(script, Fetch);
    script.answer_each(&asked, outcome);
}

fn gap_until(offset: u64) -> Fetched {
    Fetched { lost_until: Some(Offset(offset)), ..fetched(Vec::new()) }
}

/// Stores the oldest commit, and returns its offsets.
fn store_commit(script: &mut Script) -> Vec<u64> {
    let asked = take!(script, Commit);
    script.answer_each(&asked, Ok(Done {}));
    offsets(&asked)
}

/// The partition and the offset of each part of a fetch.
fn wanted(asked: &SeenRequest<Fetch>) -> Vec<(u64, u64)> {
    asked.call.partitions.iter().map(|part| (part.group.0 - 100, part.ask.offset.0)).collect()
}

fn offsets(asked: &SeenRequest<Commit>) -> Vec<u64> {
    asked.call.partitions.iter().map(|part| part.ask.offset.0).collect()
}

/// The partition and the offset of the next records.
fn receive(script: &mut Script, consumer: &mut Consumer, max: usize) -> Vec<(u32, u64)> {
    script.finish(consumer.recv_many(max)).unwrap().iter().map(|message| (message.partition, message.offset)).collect()
}

/// Answers that member 1 owns the only partition.
fn describe_group(script: &mut Script, target: MemberId) {
    let asked = take!(script, DescribeConsumerGroup);
    let (id, name) = (SESSION.group, asked.call.name.clone());
    let summary = ConsumerGroupSummary {
        id,
        name,
        generation: 2,
        members: 2,
        topics: Vec::new(),
        protocol: GroupProtocol::Native,
        state: GroupState::Stable,
    };
    let members =
        [MemberId(1), SESSION.member].map(|id| MemberDescription { id, instance: None, kafka: None }).to_vec();
    let ownership = Ownership { placement: Script::placement(0), owner: Some(MemberId(1)), target: Some(target) };
    let (partitions, origins, rebalancing) = (vec![vec![ownership]], Vec::new(), Vec::new());
    script.answer(&asked, ConsumerGroupDescription { summary, members, partitions, origins, rebalancing });
}
