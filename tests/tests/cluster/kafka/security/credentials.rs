//! Both SCRAM mechanisms, and Kafka's APIs for their credentials.

use corelog_protocol::credentials::Mechanism::{self, Sha256, Sha512};
use corelog_protocol::credentials::{ClientStart, SaltedPassword};
use corelog_tests::secs;
use kafka_protocol::messages::alter_user_scram_credentials_request::{
    ScramCredentialDeletion, ScramCredentialUpsertion,
};
use kafka_protocol::messages::describe_user_scram_credentials_request::UserName;
use kafka_protocol::messages::*;
use ring::pbkdf2;

use super::*;

fn number(mechanism: Mechanism) -> i8 {
    if mechanism == Sha256 { 1 } else { 2 }
}

fn upsertion(user: &str, mechanism: Mechanism, password: &str) -> ScramCredentialUpsertion {
    let (algorithm, bytes) =
        if mechanism == Sha256 { (pbkdf2::PBKDF2_HMAC_SHA256, 32) } else { (pbkdf2::PBKDF2_HMAC_SHA512, 64) };
    let (salt, mut salted) = (vec![b's'; 26], vec![0; bytes]);
    pbkdf2::derive(algorithm, 5000.try_into().unwrap(), &salt, password.as_bytes(), &mut salted);
    let upsertion = ScramCredentialUpsertion::default().with_name(text(user)).with_mechanism(number(mechanism));
    upsertion.with_iterations(5000).with_salt(salt.into()).with_salted_password(salted.into())
}

impl Connection<'_> {
    /// Logs in, and returns the session's lifetime or the refusal's text.
    pub(super) fn scram(&mut self, mechanism: Mechanism, user: &str, password: &Secret) -> Result<i64, String> {
        assert_eq!(self.call(SaslHandshakeRequest::default().with_mechanism(text(mechanism.name())), 1).error_code, 0);
        let mut step = |message: &str| {
            let response = self.call(SaslAuthenticateRequest::default().with_auth_bytes(message.to_owned().into()), 2);
            let answer = (String::from_utf8(response.auth_bytes.into()).unwrap(), response.session_lifetime_ms);
            response.error_message.map_or(Ok(answer), |refusal| Err(refusal.to_string()))
        };
        let (start, first) = ClientStart::new(user);
        let challenged = start.read_challenge(&step(&first)?.0).unwrap();
        let salted = SaltedPassword::derive_for(mechanism, password, challenged.salting());
        let (proved, last) = challenged.prove(&salted);
        let (signature, lifetime) = step(last.expose())?;
        proved.verify(&signature).unwrap();
        Ok(lifetime)
    }

    fn upsert(&mut self, upsertions: Vec<ScramCredentialUpsertion>) -> Vec<i16> {
        let results = self.call(AlterUserScramCredentialsRequest::default().with_upsertions(upsertions), 0).results;
        results.iter().map(|result| result.error_code).collect()
    }

    fn delete_credential(&mut self, user: &str, mechanism: Mechanism) -> i16 {
        let deletion = ScramCredentialDeletion::default().with_name(text(user)).with_mechanism(number(mechanism));
        self.call(AlterUserScramCredentialsRequest::default().with_deletions(vec![deletion]), 0).results[0].error_code
    }

    /// For each user, its name, its error, and its mechanisms with their iterations.
    fn credentials(&mut self, users: &[&str]) -> Result<Vec<String>, i16> {
        let users = users.iter().map(|user| UserName::default().with_name(text(user))).collect();
        let response = self.call(DescribeUserScramCredentialsRequest::default().with_users(Some(users)), 0);
        let lines = response.results.iter().map(|result| {
            let infos = Vec::from_iter(result.credential_infos.iter().map(|it| (it.mechanism, it.iterations)));
            format!("{} {} {infos:?}", result.user.as_str(), result.error_code)
        });
        if response.error_code == 0 { Ok(lines.collect()) } else { Err(response.error_code) }
    }
}

/// Whether the password works by SHA-256, by SHA-512 and by PLAIN.
fn works(world: &World, user: &str, password: &str) -> [bool; 3] {
    let password = Secret::new(password);
    let scram = |mechanism| Connection::open(world, 1).scram(mechanism, user, &password).is_ok();
    [scram(Sha256), scram(Sha512), Connection::plain(world, 1, user, &password).is_some()]
}

fn set_natively(world: &World, user: &str, password: &str) {
    world.ok(world.client().set_password(Some(user), password));
    assert_eq!(works(world, user, password), [true; 3]);
}

#[test]
fn a_password_without_sha_256_is_told_the_way_and_a_stranger_is_told_the_same() {
    let world = secured(11);
    let refusal = |user| Connection::open(&world, 1).scram(Sha256, user, &password_of(user)).unwrap_err();
    assert!(refusal("ada").contains("corelog user passwd"));
    assert_eq!(refusal("ada"), refusal("nobody"));

    set_natively(&world, "ada", "new");
    assert_eq!(works(&world, "ada", "wrong"), [false; 3]);
}

#[test]
fn each_mechanism_has_its_own_credential_which_survives_a_restart() {
    let world = secured(12);
    assert_eq!(Connection::of(&world, "root").upsert(vec![upsertion("bob", Sha256, "one")]), [0]);
    assert_eq!(works(&world, "bob", "one"), [true, false, true]);
    assert_eq!(Connection::of(&world, "root").upsert(vec![upsertion("bob", Sha512, "two")]), [0]);
    world.stop(1);
    world.start_all();
    assert_eq!([works(&world, "bob", "one"), works(&world, "bob", "two")], [[true, false, false], [false, true, true]]);

    let (mut root, mut bob) = (Connection::of(&world, "root"), Connection::open(&world, 1));
    assert_eq!(
        root.credentials(&[]).unwrap(),
        ["root 0 [(2, 4096)]", "ada 0 [(2, 4096)]", "bob 0 [(1, 5000), (2, 5000)]"]
    );
    assert_eq!(root.credentials(&["eve", "ada", "ada"]).unwrap(), ["eve 91 []", "ada 92 []"]);
    bob.scram(Sha256, "bob", &Secret::new("one")).unwrap();
    assert_eq!([(); 2].map(|()| root.delete_credential("bob", Sha256)), [0, Kafka::ResourceNotFound.code()]);
    assert!(bob.try_call(ApiVersionsRequest::default(), 0).is_none(), "the login has ended with its credential");
    assert_eq!([works(&world, "bob", "one"), works(&world, "bob", "two")], [[false; 3], [false, true, true]]);
}

#[test]
fn a_new_sha_512_credential_ends_a_native_password_for_both_mechanisms() {
    let world = secured(13);
    set_natively(&world, "ada", "leaked");
    assert_eq!(Connection::of(&world, "root").upsert(vec![upsertion("ada", Sha512, "new")]), [0]);
    assert_eq!([works(&world, "ada", "leaked"), works(&world, "ada", "new")], [[false; 3], [false, true, true]]);
}

#[test]
fn a_user_hears_that_its_own_password_has_changed_and_then_nothing_more() {
    let world = secured(14);
    let mut ada = Connection::of(&world, "ada");
    changes();
    let own_first =
        vec![upsertion("ada", Sha512, "new"), upsertion("root", Sha512, "new"), upsertion("eve", Sha512, "a")];
    let request = AlterUserScramCredentialsRequest::default().with_upsertions(own_first);
    world.ok(ada.wire.send(&request, 0));
    world.ok(ada.wire.send(&MetadataRequest::default(), 9));
    let results = world.ok(ada.wire.receive::<AlterUserScramCredentialsRequest>(0)).results;
    let results = Vec::from_iter(results.iter().map(|it| (it.user.as_str(), it.error_code)));
    assert_eq!(results, [("root", DENIED), ("eve", DENIED), ("ada", 0)]);
    assert!(world.run(ada.wire.receive::<MetadataRequest>(9)).is_err());
    assert!(changes()[2].contains("operation=SetVerifier what=\"user ada: SCRAM-SHA-512 set\""));
    assert_eq!(works(&world, "ada", "new"), [false, true, true]);
}

#[test]
fn a_bad_or_forbidden_change_is_refused_and_makes_no_user() {
    let world = secured(15);
    let mut root = Connection::of(&world, "root");
    let bad = vec![
        upsertion("a", Sha256, "p").with_iterations(4095),
        upsertion("b", Sha512, "p").with_iterations(-1),
        upsertion("c", Sha512, "p").with_mechanism(1),
        upsertion("d", Sha512, "p").with_salt("salt".into()),
        upsertion("", Sha512, "p"),
        upsertion("e", Sha512, "p").with_mechanism(3),
        upsertion("f", Sha512, "p"),
        upsertion("f", Sha512, "q"),
    ];
    assert_eq!(root.upsert(bad), [93, 93, 93, 93, 93, 33, 92]);
    assert_eq!(root.delete_credential("root", Sha512), Kafka::InvalidRequest.code());
    assert_eq!(root.delete_credential("g", Sha512), Kafka::ResourceNotFound.code());
    assert_eq!(world.write(|_| corelog_protocol::messages::ListUsers { after: None }).unwrap().items.len(), 2);

    let token = world.add_token("ada", "ci", secs(3600));
    let mut by_token = Connection::plain(&world, 1, "ada", &token).unwrap();
    assert_eq!(by_token.upsert(vec![upsertion("ada", Sha256, "lasting")]), [DENIED]);
    assert_eq!(by_token.credentials(&[]), Err(DENIED));
}
