//! Logging in at the client port, rightly and wrongly.

use std::time::Duration;

use corelog_protocol::ErrorCode::*;
use corelog_protocol::credentials::{ClientStart, MIN_ITERATIONS, SaltedPassword, TokenHash, Verifier, new_token};
use corelog_protocol::messages::{AlterUser, CreateToken, CreateUser, DescribeCluster, Login, LoginReply, LoginStep};
use corelog_protocol::{ErrorCode, Revision, Secret, ServerError, Timestamp};
use corelog_runtime::Io;
use corelog_tests::{
    Application, Job, Wire, World, assert_refused, millis, password_of, secs, take_audit_lines, unaltered,
};

fn with_ada(seed: u64, shards: &[u16]) -> World {
    let world = World::secured(seed, shards);
    world.add_user("ada", &[]);
    world
}

fn log_in(world: &World, user: &str, password: &Secret) -> Result<(), ServerError> {
    let mut wire = world.stranger(1, 0);
    world.ok(wire.log_in(user, password))
}

fn show(world: &World, token: &Secret) -> Result<LoginReply, ServerError> {
    let mut wire = world.stranger(1, 0);
    world.ok(wire.show_token(token))
}

fn step(world: &World, wire: &mut Wire, step: LoginStep) -> Result<LoginReply, ServerError> {
    world.run(wire.call(Login { step }))
}

/// Answers one challenge after another with a wrong proof, which costs no hash. Gives the code of each refusal.
fn guess(world: &World, from: &Application, user: &'static str, until: Duration) -> Job<Vec<ErrorCode>> {
    let (io, address) = (from.io(), world.address(1));
    from.spawn(async move {
        let mut codes = Vec::new();
        while io.now() < until {
            let (mut wire, _) = Wire::connect(&io, &address, None).await.unwrap();
            let first = wire.call(Login { step: LoginStep::ScramFirst(ClientStart::new(user).1) }).await;
            let Ok(LoginReply::Challenge(challenge)) = first else { panic!("{first:?}") };
            let last = format!("c=biws,{},p={}==", challenge.split(',').next().unwrap(), "A".repeat(86));
            codes.push(wire.call(Login { step: LoginStep::ScramFinal(Secret::new(last)) }).await.unwrap_err().code);
        }
        codes
    })
}

#[test]
fn a_wrong_password_and_an_unknown_user_get_the_same_answer() {
    let world = with_ada(1, &[1]);
    let wrong = log_in(&world, "ada", &password_of("bob"));
    assert_eq!(wrong, log_in(&world, "bob", &password_of("bob")));
    assert_refused(wrong, BadCredentials, "the user or the password is wrong");
    log_in(&world, "ada", &password_of("ada")).unwrap();
}

#[test]
fn a_recorded_login_is_refused_and_ends_its_connection() {
    let world = with_ada(2, &[1]);
    let (mut wire, (start, first)) = (world.stranger(1, 0), ClientStart::new("ada"));
    let first = LoginStep::ScramFirst(first);
    let Ok(LoginReply::Challenge(challenge)) = step(&world, &mut wire, first.clone()) else { panic!("no challenge") };
    let challenged = start.read_challenge(&challenge).unwrap();
    let salted = SaltedPassword::derive(&password_of("ada"), challenged.salting());
    let last = LoginStep::ScramFinal(challenged.prove(&salted).1);
    step(&world, &mut wire, last.clone()).unwrap();

    let mut replay = world.stranger(1, 0);
    step(&world, &mut replay, first).unwrap();
    assert_refused(step(&world, &mut replay, last.clone()), BadCredentials, "cannot be replayed");
    assert!(world.run(replay.try_call(DescribeCluster {})).is_err());
    assert_refused(step(&world, &mut world.stranger(1, 0), last), Malformed, "out of order");
}

#[test]
fn a_token_that_is_expired_unknown_or_a_locked_users_is_refused_with_its_reason() {
    let world = with_ada(3, &[1]);
    let [brief, lasting] =
        [("brief", 5), ("lasting", 500)].map(|(name, life)| world.add_token("ada", name, secs(life)));
    assert!(matches!(show(&world, &brief), Ok(LoginReply::Accepted { user, .. }) if user == "ada"));
    world.run_for(secs(5));
    assert_refused(show(&world, &brief), TokenExpired, "has expired; create a new one");
    assert_refused(show(&world, &new_token()), BadCredentials, "the token is wrong");

    world.write(|write| AlterUser { locked: Some(true), ..unaltered(write, "ada") }).unwrap();
    assert_refused(show(&world, &lasting), BadCredentials, "is locked");
    assert_refused(log_in(&world, "ada", &password_of("ada")), BadCredentials, "is locked");
    assert_refused(log_in(&world, "ada", &password_of("bob")), BadCredentials, "the password is wrong");
}

#[test]
fn a_node_that_is_behind_does_not_call_a_new_secret_wrong() {
    let world = with_ada(4, &[1, 1, 1]);
    let behind = world.metadata_leader() % 3 + 1;
    let (mut by_token, mut by_password) = (world.stranger(behind, 0), world.stranger(behind, 0));
    (by_token.seen, by_password.seen) = (Revision(0), Revision(0));
    let (mut root, token) = (world.wire(world.metadata_leader(), 0), new_token());
    let password = Verifier::new(&password_of("bob"), MIN_ITERATIONS).ok();
    world.isolate(behind);
    world.ok(root.call(CreateUser { write: world.write_id(), name: "bob".into(), password, home: None, sha256: None }));
    let (hash, expires) = (TokenHash::of(&token), Timestamp(i64::MAX));
    world.ok(root.call(CreateToken { write: world.write_id(), user: None, name: "ci".into(), hash, expires }));

    let by_token = world.spawn(async move { by_token.show_token(&token).await.unwrap() });
    let by_password = world.spawn(async move { by_password.log_in("bob", &password_of("bob")).await.unwrap() });
    world.run_for(millis(20));
    world.sim().heal();
    world.join(by_token).unwrap();
    assert_refused(world.join(by_password), Unavailable, "log in again");
}

#[test]
fn a_node_that_stays_behind_a_client_accepts_the_users_that_it_knows_and_calls_no_other_wrong() {
    let world = with_ada(4, &[1, 1, 1]);
    let behind = world.metadata_leader() % 3 + 1;
    world.run_for(millis(100));
    world.isolate(behind);
    let log_in = |user| {
        let mut wire = world.stranger(behind, 0);
        wire.seen = Revision(u64::MAX);
        world.ok(wire.log_in(user, &password_of(user)))
    };
    log_in("ada").unwrap();
    assert_refused(log_in("bob"), Unavailable, "not yet caught up");
}

#[test]
fn a_node_that_knows_no_users_yet_says_so_after_a_second() {
    let world = with_ada(4, &[1, 1, 1]);
    let token = world.add_token("ada", "ci", secs(60));
    world.nodes().for_each(|node| world.kill(node));
    world.start(1);
    world.run_for(secs(1));

    let (mut wire, _) = world.ok(Wire::connect(&world.io(), &world.address(1), None));
    let started = world.now();
    assert_refused(world.ok(wire.show_token(&token)), Unavailable, "not yet caught up");
    assert!(world.now() - started < millis(1500));
}

#[test]
fn guesses_are_slowed_however_many_come_at_once_and_lock_nobody_out() {
    let world = with_ada(5, &[1]);
    let (token, guesser) = (world.add_token("ada", "ci", secs(500)), world.add_application());
    let jobs: Vec<_> = (0..40).map(|_| guess(&world, &guesser, "ada", world.now() + secs(8))).collect();
    world.run_for(secs(3));

    let began = world.now();
    log_in(&world, "ada", &password_of("ada")).unwrap();
    let (mut beside, _) = world.ok(Wire::connect(&guesser.io(), &world.address(1), None));
    world.ok(beside.show_token(&token)).unwrap();
    assert!(world.now() - began < millis(100), "neither is held back");

    let codes: Vec<_> = jobs.into_iter().flat_map(|job| world.join(job)).collect();
    let count = |code| codes.iter().filter(|it| **it == code).count();
    assert!((10..=20).contains(&count(BadCredentials)), "{codes:?}");
    assert!(count(BadCredentials) + count(Overloaded) == codes.len() && codes.len() < 40 * 8, "{codes:?}");
}

#[test]
fn guesses_that_came_one_by_one_are_not_refused_all_at_once() {
    let world = with_ada(5, &[1]);
    let (guesser, once) = (world.add_application(), millis(1));
    let burst: Vec<_> = (0..10).map(|_| guess(&world, &guesser, "ada", world.now() + once)).collect();
    burst.into_iter().for_each(|job| _ = world.join(job));
    let mut jobs = Vec::new();
    for _ in 0..30 {
        jobs.push(guess(&world, &guesser, "ada", world.now() + once));
        world.run_for(millis(20));
    }

    let done = || jobs.iter().filter(|job| job.is_done()).count();
    while done() < jobs.len() {
        let before = done();
        world.run_for(millis(20));
        assert!(done() - before <= 3, "{} were refused together", done() - before);
    }
}

#[test]
fn the_log_has_every_success_a_few_failures_and_no_secret() {
    let world = with_ada(6, &[1]);
    let (token, guesser) = (world.add_token("ada", "ci", secs(500)), world.add_application());
    let mut wires: Vec<_> = (0..30).map(|_| world.stranger(1, 0)).collect();
    take_audit_lines();
    let jobs: Vec<_> = (0..30).map(|_| guess(&world, &guesser, "hunter2", world.now() + secs(2))).collect();
    wires.iter_mut().for_each(|wire| _ = world.ok(wire.show_token(&token)).unwrap());
    let failures: usize = jobs.into_iter().map(|job| world.join(job).len()).sum();
    world.run_for(secs(10));

    let lines = take_audit_lines();
    let count = |words: &str| lines.iter().filter(|line| line.contains(words)).count();
    assert_eq!([count("logged in"), count("ada"), count("a login was refused")], [30, 30, 10], "{lines:#?}");
    assert_eq!(count(&format!("more={}", failures - 10)), 1, "{lines:#?}");
    assert_eq!(count("hunter2") + count(token.expose()), 0, "{lines:#?}");
}
