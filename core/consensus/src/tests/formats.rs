use corelog_protocol::{Index, Offset, Revision, Term, Timestamp};

use super::script::{append, at, entry, voters};
use super::world::member;
use crate::durability::Durability;
use crate::membership::{History, Logged};
use crate::message::{Body, Install};
use crate::{Doubt, Entry, HardState, Membership, Message, Snapshot, StateError};

const STATE: &[u8] = &[1, 5, 1, 2, 9, 1, 2, 2, 1, 3, 3, 8, 1, 0, 1, 2, 2, 0, 0];

fn with_learner() -> Membership {
    Membership { learners: vec![member(3)], ..voters(&[2]) }
}

#[test]
fn every_message_keeps_its_bytes() {
    let durability = Durability::recovered(Index(6));
    let install = Install {
        base: at(7, 2),
        snapshot: Snapshot { index: Index(9), data: "".into() },
        membership: Logged { index: Index(4), membership: with_learner(), revision: Revision(8) },
    };
    let golden: [(Body, &[u8]); 20] = [
        (append(at(300, 2), 8, &[Entry { logged_at: Timestamp(3), ..entry(5, "") }]), &[0, 172, 2, 2, 8, 1, 5, 6, 16]),
        (Body::Ack(durability.ack(Index(7), Index(4)).unwrap()), &[1, 6, 7, 4]),
        (Body::Reject { previous: Index(9), hint: at(7, 2) }, &[2, 9, 7, 2]),
        (Body::Install(Box::new(install)), &[3, 7, 2, 9, 4, 1, 2, 2, 1, 3, 3, 8]),
        (Body::PreVote { last: at(7, 2) }, &[4, 7, 2]),
        (Body::PreVoteGranted { asked_in: Term(6) }, &[5, 6]),
        (Body::Vote { last: at(7, 2) }, &[6, 7, 2]),
        (Body::VoteGranted(durability.grant().unwrap()), &[7]),
        (Body::Outdated, &[8]),
        (Body::Hello, &[9]),
        (Body::Ask, &[10]),
        (Body::Resigned, &[11]),
        (Body::ResignationNoted, &[12]),
        (Body::TakeOver, &[13]),
        (Body::Declined, &[14]),
        (Body::ConfirmLeader { round: 3 }, &[15, 3]),
        (Body::LeaderConfirmed { round: 3 }, &[16, 3]),
        (Body::PreVoteInDoubt { asked_in: Term(6) }, &[17, 6]),
        (Body::VoteInDoubt(durability.grant().unwrap(), Offset(9)), &[18, 9]),
        (Body::AwaitCommit, &[19]),
    ];
    for (body, bytes) in golden {
        let (message, bytes) = (Message { term: Term(5), body }, [&[5], bytes].concat());
        assert_eq!(postcard::to_stdvec(&message).unwrap(), bytes);
        assert_eq!(postcard::from_bytes(&bytes), Ok(message));
    }
}

#[test]
fn payloads_travel_beside_the_message() {
    let message = Message { term: Term(1), body: append(at(0, 0), 0, &[entry(1, "a"), entry(1, ""), entry(1, "c")]) };
    let received: Message = postcard::from_bytes(&postcard::to_stdvec(&message).unwrap()).unwrap();
    assert_eq!(message.payloads().collect::<Vec<_>>(), ["a", "", "c"]);
    assert_eq!(received.payloads().collect::<Vec<_>>(), [""; 3]);
}

#[test]
fn a_membership_entry_keeps_its_bytes() {
    let bytes = [1, 1, 2, 2, 1, 3, 3, 8];
    assert_eq!(with_learner().encode(Revision(8))[..], bytes);
    assert_eq!(Membership::decode(&bytes), Some((with_learner(), Revision(8))));
}

#[test]
fn the_hard_state_keeps_its_bytes() {
    let mut memberships =
        History::starting_at(Logged { index: Index(0), membership: voters(&[2]), revision: Revision(0) });
    memberships.append(Logged { index: Index(9), membership: with_learner(), revision: Revision(8) });
    let state = HardState::new(Term(5), Some(member(2).replica), memberships);
    assert_eq!(state.encode(), STATE);
    assert_eq!(HardState::decode(STATE), Ok(state));
}

#[test]
fn a_hard_state_that_is_cut_padded_or_from_another_release_is_an_error() {
    assert!((0..STATE.len()).all(|length| HardState::decode(&STATE[..length]).is_err()));
    assert!(HardState::decode(&[STATE, &[0]].concat()).is_err());
    assert_eq!(HardState::decode(&[&[2], &STATE[1..]].concat()), Err(StateError::Version(2)));
}

#[test]
fn a_doubt_and_an_offset_floor_are_sections_of_the_hard_state() {
    let mut state = HardState::decode(STATE).unwrap().with_offset_floor(Offset(11));
    state.add_doubt(Doubt { last: at(12, 4), end_offset: Offset(7) });
    let bytes = [STATE, &[1, 3, 12, 4, 7, 2, 1, 11]].concat();
    assert_eq!(state.encode(), bytes);
    assert_eq!(HardState::decode(&bytes), Ok(state));
    assert_eq!(HardState::decode(&[STATE, &[9, 0]].concat()), Err(StateError::UnknownSection(9)));
}
