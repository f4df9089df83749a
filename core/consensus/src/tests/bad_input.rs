use std::time::Duration;

use corelog_protocol::{Index, NodeId, Revision, Term, Timestamp};
use fastrand::Rng;

use super::script::{append, at, entry, voters};
use super::world::{World, member};
use crate::durability::Durability;
use crate::membership::Logged;
use crate::message::{Body, Install};
use crate::{Context, Effect, Entry, Message, Replica, Restored, Snapshot, Timing, Want};

fn with_context<T>(now: Duration, out: &mut Vec<Effect>, call: impl FnOnce(&mut Context) -> T) -> T {
    let timing = &Timing::default();
    call(&mut Context { now, wall: Timestamp(0), timing, linked: &|_| true, random: 0, has_format_2: true, out })
}

#[test]
fn impossible_messages_change_nothing() {
    let mut world = World::asleep(3);
    let change = |payload| Entry { kind: Entry::MEMBERSHIP, payload, ..entry(2, "") };
    for (term, body) in [
        (u32::MAX, Body::Outdated),
        (2, append(at(u64::MAX, 1), 0, &[entry(2, "a")])),
        (2, append(at(1, 1), 0, &[entry(3, "from the future")])),
        (2, append(at(1, 1), 0, &[entry(2, "a"), entry(1, "backwards")])),
        (2, append(at(1, 1), 0, &[Entry { kind: 9, ..entry(2, "unknown") }])),
        (2, append(at(1, 1), 0, &[change("garbage".into())])),
        (2, append(at(1, 1), 0, &[change(voters(&[]).encode(Revision(0)))])),
        (2, append(at(1, 1), 0, &[change(voters(&[1, 1, 2]).encode(Revision(0)))])),
    ] {
        world.tell(1, 2, term, body);
    }
    assert!(world.sent.is_empty() && world.hosts[1].disk_queue.is_empty());
}

#[test]
fn a_request_to_truncate_a_committed_entry_is_ignored() {
    let mut world = World::asleep(3);
    world.tell(1, 2, 2, append(at(0, 0), 0, &[entry(2, "usurper")]));
    assert_eq!(world.replica(1).term_at(Index(1)), Some(Term(1)));
}

#[test]
fn an_acknowledgement_past_the_end_of_the_log_commits_nothing() {
    let mut world = World::asleep(3);
    world.propose(0, "a").unwrap();
    let ack = Durability::recovered(Index(9)).ack(Index(9), Index(9)).unwrap();
    (1..3).for_each(|from| world.tell(0, from, 1, Body::Ack(ack)));
    assert_eq!(world.replica(0).commit(), Index(1));
}

#[test]
fn a_stored_log_that_contradicts_itself_is_an_error() {
    let sound = World::asleep(3).hosts[1].disk.restored().unwrap();
    let restore =
        |restored| with_context(Duration::ZERO, &mut Vec::new(), |cx| Replica::restore(member(1), restored, cx));
    assert!(restore(sound.clone()).is_ok());
    for damaged in [
        Restored { base: at(2, 1), snapshot_index: Index(2), ..sound.clone() },
        Restored { base: at(1, 1), snapshot_index: Index(0), ..sound.clone() },
        Restored { last: Index(u64::MAX), ..sound.clone() },
        Restored { terms: Vec::new(), ..sound.clone() },
        Restored { terms: vec![(Index(1), Term(2))], ..sound.clone() },
        Restored { terms: vec![(Index(1), Term(1)), (Index(5), Term(1))], ..sound.clone() },
        Restored { terms: vec![(Index(1), Term(1)), (Index(1), Term(1))], ..sound.clone() },
    ] {
        assert!(restore(damaged.clone()).is_err(), "{damaged:?}");
    }
}

/// Mostly close to what the replica holds, so that it gets past the first checks.
fn arbitrary_message(rng: &mut Rng, replica: &Replica) -> Message {
    let index = |rng: &mut Rng| match rng.u8(..20) {
        0 => Index([u64::MAX, 1 << 62][rng.usize(..2)]),
        1..4 => Index(rng.u64(..4)),
        _ => Index((replica.last().0 + 1).saturating_sub(rng.u64(..4))),
    };
    let term = |rng: &mut Rng| match rng.u16(..2000) {
        0 => Term([u32::MAX, i32::MAX as u32][rng.usize(..2)]),
        1..400 => Term((replica.term().0 + 1).saturating_sub(rng.u32(..4))),
        _ => replica.term(),
    };
    let position = |rng: &mut Rng| {
        let index = index(rng);
        at(index.0, replica.term_at(index).filter(|_| rng.u8(..4) > 0).unwrap_or_else(|| term(rng)).0)
    };
    let membership = |rng: &mut Rng| voters(&(0..4).filter(|_| rng.u8(..4) > 0).collect::<Vec<_>>());
    let entry = |rng: &mut Rng| Entry {
        kind: rng.u8(..2),
        payload: membership(rng).encode(Revision(0)),
        ..entry(term(rng).0, "")
    };
    let body = match rng.u8(..16) {
        0..3 => append(position(rng), index(rng).0, &[entry(rng), entry(rng)][..rng.usize(..3)]),
        3..7 => Body::Ack(Durability::recovered(index(rng)).ack(index(rng), index(rng)).unwrap()),
        7..9 => Body::Reject { previous: index(rng), hint: position(rng) },
        9 => Body::Install(Box::new(Install {
            base: position(rng),
            snapshot: Snapshot { index: index(rng), data: "".into() },
            membership: Logged { index: index(rng), membership: membership(rng), revision: Revision(0) },
        })),
        10 => Body::PreVote { last: position(rng) },
        11 => Body::PreVoteGranted { asked_in: term(rng) },
        12 => Body::Vote { last: position(rng) },
        13 | 14 => Body::VoteGranted(Durability::default().grant().unwrap()),
        _ => rng.choice([Body::Hello, Body::Ask, Body::Resigned, Body::ResignationNoted, Body::TakeOver]).unwrap(),
    };
    Message { term: term(rng), body }
}

fn do_arbitrary_hosting(rng: &mut Rng, replica: &mut Replica, cx: &mut Context) {
    match rng.u8(..8) {
        0 => replica.handle_timeout(cx),
        1 => replica.handle_link_reset(NodeId(rng.u32(..4)), cx),
        2 => replica.compact(replica.commit()),
        3 => _ = replica.propose(Entry::FIRST_HOST_KIND, "a".into(), cx),
        4 => replica.reconfigure(&voters(&[0, 1, 3]).voters, &[], cx),
        _ => {}
    }
    for want in replica.wants().collect::<Vec<_>>() {
        match want {
            Want::Entries { to, from, .. } => {
                replica.send_entries(to, from, vec![entry(replica.term_at(from).unwrap().0, "a")], cx);
            }
            Want::Snapshot { to } => {
                replica.send_snapshot(to, Snapshot { index: replica.commit(), data: "".into() }, cx)
            }
        }
    }
    replica.flush(cx);
}

#[test]
fn arbitrary_messages_never_cause_a_panic_or_undo_a_commit() {
    for seed in 0..1000 {
        let (mut rng, mut out) = (Rng::with_seed(seed), Vec::new());
        let first_leader = Some(member(seed as usize % 2).replica);
        let found = |cx: &mut Context| Replica::found(member(0), voters(&[0, 1, 2]), first_leader, cx);
        let mut replica = with_context(Duration::ZERO, &mut out, found);
        for turn in 0..200 {
            let (term, commit) = (replica.term(), replica.commit());
            let (from, message) = (member(rng.usize(..4)), arbitrary_message(&mut rng, &replica));
            let finished = if rng.bool() { std::mem::take(&mut out) } else { Vec::new() };
            with_context(Duration::from_millis(50) * turn, &mut out, |cx| {
                for effect in finished {
                    if let Effect::Write { ticket, .. } = effect {
                        replica.handle_durable(ticket, cx);
                    }
                }
                replica.handle_message(from, message, cx);
                do_arbitrary_hosting(&mut rng, &mut replica, cx);
            });
            assert!(replica.term() >= term && (commit..=replica.last()).contains(&replica.commit()), "seed {seed}");
        }
    }
}
