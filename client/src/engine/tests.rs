//! Logging in, and being turned away. No time passes unless a test says so, so an error here has come at once.

use corelog_protocol::credentials::{MIN_ITERATIONS, ServerStart, Verifier, new_token};
use corelog_protocol::messages::{Login, LoginReply, LoginStep};
use corelog_protocol::{ErrorCode, Operation, Revision, Secret};

use super::script::{Script, SeenRequest, Started, refusal, take};
use crate::{
    Client, ClientOptions, Credentials, ErrorKind, Position, Producer, ProducerOptions, ReaderOptions, Record, Result,
};

const PASSWORD: &str = "correct horse";

fn connecting(credentials: Option<Credentials>) -> (Script, Started<Result<Client>>) {
    let options = credentials.into_iter().fold(ClientOptions::default(), ClientOptions::credentials);
    let (mut script, connecting) = Script::with_options(1, options);
    script.needs_login = true;
    let connecting = script.start(connecting);
    (script, connecting)
}

fn token() -> Option<Credentials> {
    Some(Credentials::token(new_token().expose()))
}

fn accepted(signature: Option<String>) -> LoginReply {
    LoginReply::Accepted { user: "ann".to_owned(), home: "default".to_owned(), signature }
}

fn accept_token(script: &mut Script) -> SeenRequest<Login> {
    let login = take!(script, Login);
    script.answer(&login, accepted(None));
    login
}

/// Plays a node up to the client's proof, and gives that with the node's own.
fn challenge(script: &mut Script) -> (SeenRequest<Login>, String) {
    let first = take!(script, Login);
    let LoginStep::ScramFirst(message) = &first.call.step else { panic!("{:?}", first.call) };
    let verifier = Verifier::new(&Secret::new(PASSWORD), MIN_ITERATIONS).unwrap();
    let (server, challenge) = ServerStart::read(message).unwrap().challenge(verifier);
    script.answer(&first, LoginReply::Challenge(challenge));
    let last = take!(script, Login);
    let LoginStep::ScramFinal(proof) = &last.call.step else { panic!("{:?}", last.call) };
    let signature = server.finish(proof).unwrap();
    (last, signature)
}

fn producing() -> (Script, Producer) {
    let (mut script, connecting) = connecting(token());
    accept_token(&mut script);
    let producer = script.finish(connecting.result().unwrap().producer("orders", ProducerOptions::default())).unwrap();
    (script, producer)
}

#[test]
fn no_request_goes_out_before_both_sides_have_proved_the_password() {
    let (mut script, connecting) = connecting(Some(Credentials::password("ann", PASSWORD)));
    let (last, signature) = challenge(&mut script);
    assert_eq!(script.routine, [Operation::Hello]);

    script.answer(&last, accepted(Some(signature)));

    connecting.result().unwrap();
}

#[test]
fn a_node_that_cannot_prove_the_password_gets_no_request() {
    for forged in [None, Some("v=AAAA".to_owned())] {
        let (mut script, connecting) = connecting(Some(Credentials::password("ann", PASSWORD)));
        let (last, _) = challenge(&mut script);

        script.answer(&last, accepted(forged));

        let error = connecting.result().unwrap_err();
        assert!(error.kind() == ErrorKind::Unauthenticated && error.to_string().contains("cannot trust node:1"));
        assert_eq!(script.routine, [Operation::Hello]);
    }
}

#[test]
fn a_missing_or_refused_login_is_not_tried_again() {
    assert_eq!(connecting(None).1.result().unwrap_err().code(), Some(ErrorCode::LoginRequired));
    for code in [ErrorCode::BadCredentials, ErrorCode::TokenExpired] {
        let (mut script, connecting) = connecting(token());
        script.refuse(Operation::Login, code);

        let error = connecting.result().unwrap_err();
        assert_eq!((error.kind(), error.code()), (ErrorKind::Unauthenticated, Some(code)));
        assert!(!script.has(Operation::Login));
    }
}

#[test]
fn a_node_that_is_behind_or_silent_is_passed_over_and_a_slow_refusal_is_awaited() {
    let (mut script, behind) = connecting(token());
    script.refuse(Operation::Login, ErrorCode::Unavailable);
    script.wait_ms(10);
    assert_eq!(accept_token(&mut script).node, 2);
    behind.result().unwrap();

    let (mut script, silent) = connecting(token());
    script.wait_ms(2900);
    assert_eq!(take!(script, Login).node, 1);
    script.wait_ms(300);
    assert_eq!(accept_token(&mut script).node, 2);
    silent.result().unwrap();
}

#[test]
fn connecting_outlasts_nodes_that_all_put_the_login_off() {
    let (mut script, connecting) = connecting(token());
    for _ in 0..20 {
        while script.has(Operation::Login) {
            script.refuse(Operation::Login, ErrorCode::Unavailable);
        }
        script.wait_ms(250);
    }

    accept_token(&mut script);
    script.wait_ms(500);

    connecting.result().unwrap();
}

#[test]
fn a_later_login_names_the_revision_at_which_the_first_was_accepted() {
    let (mut script, connecting) = connecting(token());
    script.revision = Revision(9);
    accept_token(&mut script);
    let client = connecting.result().unwrap();

    script.start(async move { client.find_offsets("orders", Position::Latest).await });

    assert_eq!(take!(script, Login).seen, Revision(9));
}

#[test]
fn a_wrong_certificate_ends_a_call_only_if_no_node_has_a_right_one() {
    let (mut script, one_wrong) = connecting(token());
    let first = take!(script, Login);
    script.distrust(&first);
    assert_eq!(accept_token(&mut script).node, 2);
    one_wrong.result().unwrap();

    let (mut script, none_right) = connecting(token());
    script.dead.insert(2);
    let first = take!(script, Login);
    script.distrust(&first);
    assert_eq!(none_right.result().unwrap_err().kind(), ErrorKind::Tls);
}

#[test]
fn a_denied_record_fails_as_not_written_and_the_producer_lives() {
    let (mut script, producer) = producing();
    let denied = script.finish(producer.send(Record::new("one"))).unwrap();
    accept_token(&mut script);
    let produce = take!(script, Produce);

    script.answer_each(&produce, Err(refusal(ErrorCode::Denied)));

    let error = script.finish(denied).unwrap_err();
    assert_eq!((error.kind(), error.outcome_unknown()), (ErrorKind::Denied, false));
    drop(script.finish(producer.send(Record::new("two"))).unwrap());
    script.wait_ms(10);
    assert!(script.has(Operation::Produce));
}

#[test]
fn a_revoked_producer_fails_its_records_and_logs_in_once_a_second_at_most() {
    let (mut script, producer) = producing();
    let flying = script.finish(producer.send(Record::new("one"))).unwrap();
    accept_token(&mut script);
    let produce = take!(script, Produce);

    script.dismiss(&produce, ErrorCode::LoginRevoked);

    let error = script.finish(flying).unwrap_err();
    assert_eq!((error.kind(), error.outcome_unknown()), (ErrorKind::Unauthenticated, true));
    script.wait_ms(500);
    let later = script.finish(producer.send(Record::new("two"))).unwrap();
    assert!(!script.finish(later).unwrap_err().outcome_unknown() && !script.has(Operation::Login));
    script.wait_ms(600);
    drop(script.finish(producer.send(Record::new("three"))).unwrap());
    assert!(script.has(Operation::Login));
}

#[test]
fn a_denial_reaches_a_reader_and_makes_no_node_look_dead() {
    let (mut script, client) = Script::new(1);
    let opening = script.start({
        let client = client.clone();
        async move { client.reader("orders", ReaderOptions::default()).await }
    });
    let find = take!(script, FindOffsets);
    script.answer_each(&find, Err(refusal(ErrorCode::Denied)));
    assert_eq!(opening.result().unwrap_err().kind(), ErrorKind::Denied);

    let measuring = script.start(async move { client.measure_shard(1, 0, 1, std::time::Duration::from_secs(1)).await });
    script.refuse(Operation::MeasureShard, ErrorCode::Denied);
    assert_eq!(measuring.result().unwrap_err().kind(), ErrorKind::Denied);
}
