//! The fuzz targets, under a fixed run of mutations of their seeds.

use std::panic::catch_unwind;

use corelog_parsers::{BATCHES, FRAMES, KAFKA_REQUESTS, PEER_MESSAGES, STORE_FILES, Target};
use fastrand::Rng;

/// The largest number in postcard.
const HUGE: [u8; 10] = [0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 1];

fn mutate(input: &mut Vec<u8>, rng: &mut Rng) {
    let at = rng.usize(..input.len());
    match rng.u8(..10) {
        0..3 => input[at] ^= 1 << rng.u8(..8),
        3..5 => input[at] = rng.u8(..),
        5..7 => input[at] = rng.u8(..5),
        7 => input.insert(at, rng.u8(..)),
        8 => drop(input.splice(at..=at, HUGE)),
        _ => drop(input.remove(at)),
    }
}

fn survives(target: Target, cases: u64) {
    let seeds = (target.seeds)();
    assert!(seeds.iter().all(|seed| (target.check)(seed)), "a seed is refused");
    let mut accepted = 0;
    for case in 0..cases {
        let mut rng = Rng::with_seed(case);
        let mut input = rng.choice(&seeds).unwrap().clone();
        (0..rng.u8(1..4)).for_each(|_| mutate(&mut input, &mut rng));
        let outcome = catch_unwind(|| (target.check)(&input));
        accepted += u64::from(outcome.unwrap_or_else(|_| panic!("case {case} fails: {input:?}")));
    }
    assert!(accepted > cases / 20, "only {accepted} of {cases} inputs got past the first checks");
}

#[test]
fn mutated_frames_are_refused_or_stable_however_they_are_split() {
    survives(FRAMES, 10_000);
}

#[test]
fn mutated_batches_are_refused_or_decode_in_full() {
    survives(BATCHES, 10_000);
}

#[test]
fn a_native_hello_after_a_kafka_request_is_not_answered_beside_its_reply() {
    for request in (KAFKA_REQUESTS.seeds)() {
        assert!((KAFKA_REQUESTS.check)(&[&request[..], &[1, 0, 1, 0]].concat()));
    }
}

#[test]
fn mutated_kafka_requests_are_answered_or_refused_however_they_are_split() {
    survives(KAFKA_REQUESTS, 5_000);
}

#[test]
fn mutated_peer_messages_panic_no_replica_and_no_state_machine() {
    survives(PEER_MESSAGES, 2_000);
}

#[test]
fn a_store_with_mutated_files_is_refused_or_serves_what_was_written() {
    survives(STORE_FILES, 150);
}
