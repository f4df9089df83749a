//! The exchanges use the user, password, salt and nonces of RFC 7677's example. Their SHA-512 proofs were computed
//! apart from this code, with Python's `hashlib` and `hmac`.

use super::*;
use crate::Secret;

const CLIENT_NONCE: &str = "rOprNGfwEbeRWgbNEkqO";
const SERVER_NONCE: &str = "%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0";
const SALT: &str = "W22ZaJ0SNY7soEsUEjb6gQ==";
const PROOF: &str = "gMGXRcevScNtxZ6/8lQYpGtnsNAc3mGcmNomv+xnoOMw+3R2xNJdMNnzMlTN8PPC6wdp6dybEmDYXYTxwnYPJQ==";
const SIGNATURE: &str = "v=ZQnYEgWQMFmmsM8aQMF0nDDCy/AgCzkwk8CmMZYcMg0vSVlKDanekLtifDSeVGT4+5ZxXnJq199RVG2rR7N7Zw==";

fn salting() -> Salting {
    Salting { salt: text::decode(SALT).unwrap(), iterations: 4_096 }
}

fn salted(password: &str) -> SaltedPassword {
    SaltedPassword::derive(&Secret::new(password), &salting())
}

fn verifier() -> Verifier {
    Verifier::salted(&salted("pencil"), salting())
}

fn first() -> String {
    format!("n,,n=user,r={CLIENT_NONCE}")
}

fn challenge() -> String {
    format!("r={CLIENT_NONCE}{SERVER_NONCE},s={SALT},i=4096")
}

fn last() -> String {
    format!("c=biws,r={CLIENT_NONCE}{SERVER_NONCE},p={PROOF}")
}

fn client() -> ClientStart {
    ClientStart::with_nonce("user", CLIENT_NONCE.into()).0
}

fn serve(verifier: Verifier, first: &str, last: &str) -> Result<String, ServerError> {
    ServerStart::read(first)?.challenge_with(verifier, SERVER_NONCE).0.finish(&Secret::new(last))
}

#[test]
fn both_sides_say_what_the_example_says() {
    assert_eq!(ClientStart::with_nonce("user", CLIENT_NONCE.into()).1, first());
    assert_eq!(ServerStart::read(&first()).unwrap().challenge_with(verifier(), SERVER_NONCE).1, challenge());
    let (proved, message) = client().read_challenge(&challenge()).unwrap().prove(&salted("pencil"));
    assert_eq!(message.expose(), last());
    assert_eq!(serve(verifier(), &first(), &last()).unwrap(), SIGNATURE);
    proved.verify(SIGNATURE).unwrap();
}

#[test]
fn sha_256_says_what_the_rfc_itself_says() {
    let password = Secret::new("pencil");
    let salted = SaltedPassword::derive_for(Mechanism::Sha256, &password, &salting());
    let verifier = Verifier::salted(&salted, salting());
    let (_, message) = client().read_challenge(&challenge()).unwrap().prove(&salted);
    assert!(message.expose().ends_with(",p=dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ="));
    let signature = serve(verifier.clone(), &first(), message.expose());
    assert_eq!(signature.unwrap(), "v=6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=");

    assert!(verifier.matches(&password, || ()) && verifier.check(Mechanism::Sha512).is_err());
    assert!(serve(verifier, &first(), &last()).is_err());
}

#[test]
fn the_variations_of_kafka_clients_are_accepted() {
    let nonce = format!("{CLIENT_NONCE}{SERVER_NONCE}");
    let proof = "vtbZECiigKfwO/Xl2s53kgmV1DoXGPpBHcH1VzBVqY6eJGhxo3BshwJQpzmjBWWseOvfK6u7y4tejsJdXBfdxA==";
    let extended = format!("n,a=user,n=user,r={CLIENT_NONCE},x=1");
    let signature = serve(verifier(), &extended, &format!("c=bixhPXVzZXIs,r={nonce},p={proof}")).unwrap();
    assert!(signature.starts_with("v=EqD4c7kL2g5x"), "{signature}");

    let proof = "QhpjRABNMt/JwkMjU3534EoU/7Xu/ICM0AUok6JahSpHJnA1kauFiw5d99AOjyVoq2zkpVaQRrH7L4BVNJlaTA==";
    let doubled = format!("c=eSws,r={CLIENT_NONCE}{nonce},p={proof}");
    let signature = serve(verifier(), &format!("y,,n=user,r={CLIENT_NONCE}"), &doubled).unwrap();
    assert!(signature.starts_with("v=z4gvKyZOByE6"), "{signature}");

    assert_eq!(ServerStart::read(&ClientStart::new("a=2C,b").1).unwrap().user(), "a=2C,b");
}

#[test]
fn a_recorded_login_does_not_pass_again() {
    let (exchange, _) = ServerStart::read(&first()).unwrap().challenge(verifier());
    let error = exchange.finish(&Secret::new(last())).unwrap_err();
    assert!(error.code == ErrorCode::BadCredentials && error.message.contains("replayed"), "{error}");

    let (exchange, challenge) = ServerStart::read(&first()).unwrap().challenge(verifier());
    let nonce = challenge.split(',').next().unwrap();
    assert_eq!(exchange.finish(&Secret::new(format!("c=biws,{nonce},p={PROOF}"))), Err(wrong_password()));
}

#[test]
fn a_wrong_password_and_a_decoy_fail_alike() {
    let (_, message) = client().read_challenge(&challenge()).unwrap().prove(&salted("pen"));
    assert_eq!(serve(verifier(), &first(), message.expose()), Err(wrong_password()));
    let decoy = Verifier::decoy(Mechanism::Sha512, &Secret::new("key"), "user", 4_096);
    assert_eq!(serve(decoy.clone(), &first(), &last()), Err(wrong_password()));

    let password = Secret::new("pencil");
    let mut pauses = 0;
    assert!(verifier().matches(&password, || pauses += 1));
    assert!(!verifier().matches(&Secret::new("pen"), || ()) && !decoy.matches(&password, || ()));
    assert_eq!(pauses, 7);
}

#[test]
fn a_client_refuses_a_node_that_cheats() {
    let weak = [challenge().replace("4096", "1"), challenge().replace(SALT, "AA==")];
    let wrong = [challenge().replace("4096", "4000000000"), challenge().replace(SERVER_NONCE, "")];
    for challenge in weak.into_iter().chain(wrong).chain([challenge().replace(CLIENT_NONCE, "other")]) {
        assert!(client().read_challenge(&challenge).is_err(), "{challenge}");
    }
    let (proved, _) = client().read_challenge(&challenge()).unwrap().prove(&salted("pencil"));
    assert_eq!(proved.verify(&format!("v={PROOF}")).unwrap_err().code, ErrorCode::BadCredentials);
}

#[test]
fn a_message_that_is_cut_short_or_strange_is_refused_and_not_quoted() {
    let (verifier, long) = (verifier(), format!("n,,n=user,r={}", "hunter2".repeat(200)));
    let strange = ["hunter2", "p=tls-unique,,n=u,r=x", "n,a=root,n=u,r=x", "n,,m=x,n=u,r=x", "n,,n=u,r=\u{e9}", &long];
    for first in strange {
        let error = ServerStart::read(first).unwrap_err();
        assert!(error.code == ErrorCode::Malformed && !error.message.contains("hunter2"), "{error}");
    }
    for end in 0..first().len() {
        assert!(serve(verifier.clone(), &first()[..end], &last()).is_err());
    }
    for end in 0..last().len() {
        assert!(serve(verifier.clone(), &first(), &last()[..end]).is_err());
    }
}

#[test]
fn nothing_secret_is_shown_or_repeats() {
    let (token, password) = (new_token(), Secret::new("pencil"));
    assert!(is_token(&token) && !is_token(&password) && TokenHash::of(&token) != TokenHash::of(&new_token()));
    assert_ne!(Verifier::new(&password, 4_096).unwrap().salting(), Verifier::new(&password, 4_096).unwrap().salting());
    let shown = format!("{token:?} {:?} {:?} {:?}", TokenHash::of(&token), verifier(), salted("pencil"));
    assert_eq!(shown, "Secret(..) TokenHash(..) Verifier(..) SaltedPassword(..)");
}
