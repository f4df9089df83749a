//! Members of a consumer group that come and go, and someone who watches its offsets.

use std::collections::BTreeMap;
use std::time::Duration;

use corelog_client::{Client, Consumer, ConsumerOptions, Event, Message, Position, TopicPartition};
use corelog_protocol::messages::{DescribeConsumerGroup, DescribePartitions, FetchOffsets};
use corelog_protocol::{ConsensusGroupId, ConsumerGroupId, Term};
use corelog_runtime::Io;

use super::{Actor, GROUP, LASTING};
use crate::seeded::model::{Ownership, TopicKey};
use crate::seeded::plan::span;
use crate::{millis, one, sleep, within};

/// Well within the shortest revocation timeout, also with the pauses of a member's loop.
const LONGEST_HOLD: Duration = Duration::from_millis(100);

pub(super) async fn run(mut actor: Actor) {
    let client = actor.connect(actor.run_state.plan.client_timeout).await;
    while actor.goes_on() {
        actor.rest(millis(1000)).await;
        let manual = actor.rng.u8(..3) == 0;
        let options = ConsumerOptions::default()
            .session_timeout(millis(1000))
            .revocation_timeout(actor.pick(&[millis(500), millis(5000)]))
            .commit_interval(actor.pick(&[millis(20), millis(200), millis(5000)]))
            .prefetch_bytes(actor.pick(&[1, 1 << 20]));
        let options = if manual { options.manual_commit() } else { options };
        let session = Session::new(&actor, manual);
        if let Ok(consumer) = actor.ends("joining", client.consumer(GROUP, &[LASTING], options)).await {
            session.run(&mut actor, consumer).await;
        }
    }
}

/// Once every other member is gone, reads what is left, and checks that the group has then committed everything.
pub(crate) async fn drain_group(actor: &Actor, client: &Client) {
    let ends = client.find_offsets(LASTING, Position::Latest).await.expect("a healed cluster answers");
    let mut session = Session::new(actor, false);
    let options = ConsumerOptions::default().until_end(true);
    let mut consumer = client.consumer(GROUP, &[LASTING], options).await.expect("a healed cluster admits a member");
    while consumer.assignment().len() < ends.len() {
        sleep(&actor.app.io(), millis(20)).await;
    }
    loop {
        session.finish(actor);
        match consumer.next_event(1000).await.expect("a healed cluster serves a member") {
            Event::End => break,
            event => session.follow(actor, event),
        }
    }
    consumer.close().await.expect("a healed cluster lets a member go");
    session.keep(None);
    session.end(actor);
    for partition in client.describe_group(GROUP).await.expect("a healed cluster answers").partitions {
        assert_eq!(partition.lag, 0, "the group has not committed all that it has read: {partition:?}");
    }
}

/// One consumer, from joining to leaving.
struct Session {
    topic: TopicKey,
    manual: bool,
    /// What the group had committed before it joined.
    floors: BTreeMap<u32, u64>,
    ownerships: BTreeMap<u32, Ownership>,
    /// Messages that it is still working on while it asks for more, and when each is done.
    held: Vec<(Duration, Message)>,
}

impl Session {
    fn new(actor: &Actor, manual: bool) -> Self {
        let model = actor.run_state.model.borrow();
        let topic = model.records.find(LASTING).expect("it is never deleted");
        Self { topic, manual, floors: model.groups.floors(GROUP), ownerships: BTreeMap::new(), held: Vec::new() }
    }

    async fn run(mut self, actor: &mut Actor, mut consumer: Consumer) {
        let io = actor.app.io();
        let (leave_at, mut member) = (io.now() + millis(actor.rng.u64(..2500)), None);
        while actor.goes_on() && io.now() < leave_at {
            if let Some(id) = consumer.member_id().filter(|id| member.replace(*id) != Some(*id)) {
                actor.run_state.model.borrow_mut().issued("member", id);
            }
            self.held.retain(|(done_at, _)| *done_at > io.now());
            self.finish(actor);
            let max = actor.pick(&[1, 3, 100]);
            let Some(Ok(event)) = within(&io, millis(100), consumer.next_event(max)).await else { continue };
            if self.manual && matches!(event, Event::Revoked(_)) {
                self.commit(actor, &consumer).await;
            }
            if let Event::Records(messages) = &event
                && !self.manual
                && actor.rng.bool()
            {
                let slow = messages[actor.rng.usize(..messages.len())].clone();
                self.held.push((io.now() + span(&mut actor.rng, LONGEST_HOLD), slow));
            }
            self.follow(actor, event);
            if self.manual && actor.rng.u8(..4) == 0 {
                self.commit(actor, &consumer).await;
            }
            sleep(&io, span(&mut actor.rng, millis(20))).await;
        }
        self.leave(actor, consumer).await;
        self.end(actor);
    }

    async fn commit(&mut self, actor: &Actor, consumer: &Consumer) {
        self.finish(actor);
        if actor.ends("a commit", consumer.commit()).await.is_ok() {
            self.keep(None);
        }
    }

    async fn leave(&mut self, actor: &mut Actor, consumer: Consumer) {
        match actor.rng.u8(..8) {
            0 => drop(consumer),
            1 => drop(actor.ends("abandoning", consumer.abandon()).await),
            _ => {
                self.finish(actor);
                if actor.ends("closing", consumer.close()).await.is_ok() && !self.manual {
                    self.keep(None);
                }
            }
        }
    }

    fn follow(&mut self, actor: &Actor, event: Event) {
        if !matches!(event, Event::Records(_)) {
            tracing::debug!("{event:?}");
        }
        match event {
            Event::Records(messages) => messages.iter().for_each(|message| self.handed(actor, message)),
            Event::Assigned(partitions) => {
                for TopicPartition { partition, .. } in partitions {
                    let former = self.ownerships.insert(partition, Ownership { handed: None, kept: 0 });
                    assert!(former.is_none(), "partition {partition} was assigned to the member that has it");
                }
            }
            Event::Revoked(partitions) => {
                actor.run_state.count("client: partitions are handed over");
                if !self.manual {
                    let held = partitions.iter().find(|it| first_held(&self.held, it.partition) < u64::MAX);
                    assert_eq!(held, None, "a partition was handed over while a message of it was held");
                    self.keep(Some(&partitions));
                }
                self.give_up(actor, &partitions);
            }
            Event::Lost(mut partitions) => {
                assert!(actor.run_state.is_disturbed(), "with no fault, a member has lost {partitions:?}");
                actor.run_state.count("client: partitions are lost");
                // With manual commits a partition is revoked before it is released, and can be lost in between.
                partitions.retain(|it| !self.manual || self.ownerships.contains_key(&it.partition));
                self.give_up(actor, &partitions);
            }
            Event::Reset { partition: TopicPartition { partition, .. }, from, to } => {
                let model = &mut *actor.run_state.model.borrow_mut();
                model.records.skipped(self.topic, partition, from, to, actor.now());
                actor.run_state.count("client: a member is told of deleted records");
                model.groups.finish(GROUP, partition, to);
                self.ownerships.entry(partition).and_modify(|it| it.handed.iter_mut().for_each(|it| it.end = to));
            }
            _ => {}
        }
    }

    fn handed(&mut self, actor: &Actor, message: &Message) {
        let (model, &Message { partition, offset, .. }) = (&mut *actor.run_state.model.borrow_mut(), message);
        model.records.seen(self.topic, message);
        let ownership = self.ownerships.get_mut(&partition).expect("a member gets records only of its own partitions");
        let handed = ownership.handed.get_or_insert_with(|| {
            let floor = self.floors.get(&partition).copied().unwrap_or(0);
            assert!(offset >= floor, "a member starts at {partition}@{offset}, but {floor} was committed before");
            let finished = model.groups.finished(GROUP, partition);
            if offset > finished {
                assert_eq!(floor, 0, "a member is not told that {partition}@{finished}..{offset} are deleted");
                model.records.skipped(self.topic, partition, finished, offset, actor.now());
            }
            offset..offset
        });
        assert_eq!(offset, handed.end, "a member is astray in partition {partition}");
        handed.end += 1;
    }

    /// The application is done with all that it was handed, up to what it holds.
    fn finish(&self, actor: &Actor) {
        let groups = &mut actor.run_state.model.borrow_mut().groups;
        for (&partition, ownership) in &self.ownerships {
            let held = first_held(&self.held, partition);
            ownership.handed.iter().for_each(|handed| groups.finish(GROUP, partition, handed.end.min(held)));
        }
    }

    /// All that is finished in these partitions, or in all, is said to be committed.
    fn keep(&mut self, only: Option<&[TopicPartition]>) {
        for (partition, ownership) in &mut self.ownerships {
            if only.is_none_or(|only| only.iter().any(|it| it.partition == *partition)) {
                ownership.kept =
                    ownership.handed.as_ref().map_or(0, |handed| handed.end.min(first_held(&self.held, *partition)));
            }
        }
    }

    fn give_up(&mut self, actor: &Actor, partitions: &[TopicPartition]) {
        for TopicPartition { partition, .. } in partitions {
            self.held.retain(|(_, message)| message.partition != *partition);
            let ownership = self.ownerships.remove(partition).expect("a member gives up only its own partitions");
            actor.run_state.model.borrow_mut().groups.ended(GROUP, *partition, ownership);
        }
    }

    fn end(self, actor: &Actor) {
        let groups = &mut actor.run_state.model.borrow_mut().groups;
        self.ownerships.into_iter().for_each(|(partition, ownership)| groups.ended(GROUP, partition, ownership));
    }
}

fn first_held(held: &[(Duration, Message)], partition: u32) -> u64 {
    held.iter().filter(|(_, it)| it.partition == partition).map(|(_, it)| it.offset).min().unwrap_or(u64::MAX)
}

/// Reads the group's committed offsets from whichever node serves them.
pub(super) async fn watch_offsets(mut actor: Actor) {
    let caller = actor.app.caller();
    while actor.goes_on() {
        actor.rest(millis(600)).await;
        let name = GROUP.parse().expect("the name is valid");
        let Ok(mut group) = caller.call(DescribeConsumerGroup { name }).await else { continue };
        let partitions = group.partitions.swap_remove(0);
        for (partition, placement) in (0..).zip(partitions.into_iter().map(|it| it.placement)) {
            let node = actor.pick(&placement.replicas);
            let read = read_offset(&actor, node.0, group.summary.id, placement.group);
            if let Some(Some((term, offset))) = within(&actor.app.io(), millis(100), read).await {
                actor.run_state.model.borrow_mut().groups.read(GROUP, partition, term, offset);
            }
        }
    }
}

/// The committed offset, and the term of the leader that told it.
async fn read_offset(
    actor: &Actor,
    node: u32,
    consumer_group: ConsumerGroupId,
    group: ConsensusGroupId,
) -> Option<(Term, u64)> {
    let mut wire = actor.wire(node).await?;
    let partitions = one(group, ());
    let describe = DescribePartitions { partitions: partitions.clone() };
    let before = wire.try_call(describe.clone()).await.ok()?.ok()?.partitions.pop()?.ok()?;
    let progress =
        wire.try_call(FetchOffsets { consumer_group, partitions }).await.ok()?.ok()?.partitions.pop()?.ok()?;
    let after = wire.try_call(describe).await.ok()?.ok()?.partitions.pop()?.ok()?;
    (before.term == after.term).then_some((after.term, progress.committed.unwrap_or_default().0))
}
