//! Who may change whom, and within which limits.

use corelog_metadata::limits::{ACCESS_BYTES, PRIVILEGES_PER_USER, TOKENS_PER_USER};
use corelog_protocol::ErrorCode::*;

use super::*;

#[test]
fn a_cluster_without_authentication_has_no_users() {
    let create = |write| CreateUser { write, name: "ada".into(), password: None, home: None, sha256: None };
    assert_refused(World::new().send(Principal::NODE, create), InvalidArgument, "root password");
}

#[test]
fn only_a_manager_of_the_cluster_reaches_other_users() {
    let mut world = World::secured();
    let (ada, _) = (world.add_user("ada", &["manage stream:*", "consume cluster"]), world.add_user("bob", &[]));
    let grant = |write| GrantAccess { write, user: "ada".into(), privileges: privileges(&["manage cluster"]) };
    assert_refused(world.send(ada, grant), Denied, "`manage` on the cluster");
    let unlimit = |write| AlterUser { connections: Some(None), ..alteration(write, "ada") };
    assert_refused(world.send(ada, unlimit), Denied, "`manage` on the cluster");
    assert_refused(world.set_password(ada, Some("bob"), "mine"), Denied, "`manage` on the cluster");
    assert_eq!(world.set_password(ada, Some("bob"), "mine"), world.set_password(ada, Some("nobody"), "mine"));

    let mut names = |by| world.send(by, |_| ListUsers { after: None }).unwrap().items.into_iter().map(|it| it.name);
    assert!(names(ada).eq(["ada"]) && names(Principal::NODE).eq(["ada", "bob", "root"]));
}

#[test]
fn nobody_takes_roots_place_or_locks_it_out() {
    let mut world = World::secured();
    let (root, boss) = (world.login(ROOT_USER), world.add_user("boss", &["manage cluster"]));
    assert_refused(world.set_password(boss, Some(ROOT_USER), "mine"), Denied, "only root");
    let token =
        |write| CreateToken { write, user: Some("root".into()), name: "t".into(), hash: hash("t"), expires: LATER };
    assert_refused(world.send(boss, token), Denied, "only root");

    for (by, code) in [(boss, Denied), (root, InvalidArgument)] {
        let revoke = |write| RevokeAccess { write, user: "root".into(), privileges: privileges(&["manage cluster"]) };
        assert_refused(world.send(by, revoke), code, "root");
        assert_refused(world.send(by, |write| DeleteUser { write, name: "root".into() }), code, "root");
        let lock = |write| AlterUser { locked: Some(true), ..alteration(write, "root") };
        assert_refused(world.send(by, lock), code, "root");
        let limit = |write| AlterUser { connections: Some(Some(1)), ..alteration(write, "root") };
        assert_refused(world.send(by, limit), code, "root");
    }
}

#[test]
fn a_token_makes_no_login_that_outlasts_it() {
    let mut world = World::secured();
    let token = world.add_token(world.login(ROOT_USER), "ci").unwrap();
    assert_refused(world.add_token(token, "longer"), Denied, "log in with a password");
    assert_refused(world.set_password(token, None, "mine"), Denied, "log in with a password");
    let create =
        |write| CreateUser { write, name: "spare".into(), password: Some(verifier("mine")), home: None, sha256: None };
    assert_refused(world.send(token, create), Denied, "log in with a password");
    world.send(token, |write| CreateStream { write, name: "shop".into() }).unwrap();
}

#[test]
fn a_late_retry_does_not_bring_back_what_was_taken_away() {
    let mut world = World::secured();
    world.add_user("ada", &[]);
    let (user, reading) = (|| "ada".to_owned(), || privileges(&["consume cluster"]));
    let writes: [Request; 4] = [
        CreateUser { write: world.write(), name: "bob".into(), password: None, home: None, sha256: None }.into(),
        GrantAccess { write: world.write(), user: user(), privileges: reading() }.into(),
        SetPassword { write: world.write(), user: Some(user()), password: verifier("leaked"), sha256: None }.into(),
        CreateToken { write: world.write(), user: Some(user()), name: "t".into(), hash: hash("t"), expires: LATER }
            .into(),
    ];
    let answers = writes.clone().map(|write| world.apply(write).unwrap());
    world.by_root(|write| DeleteUser { write, name: "bob".into() }).unwrap();
    world.by_root(|write| RevokeAccess { write, user: user(), privileges: reading() }).unwrap();
    world.set_password(world.login("ada"), None, "safe").unwrap();
    world.by_root(|write| DeleteToken { write, user: Some(user()), name: "t".into() }).unwrap();
    world.restart();

    let before = world.view().access.revision();
    assert_eq!(writes.map(|write| world.apply(write).unwrap()), answers);
    assert_eq!(world.view().access.revision(), before);
}

#[test]
fn a_change_that_makes_no_sense_is_refused() {
    let mut world = World::secured();
    let (ada, bob) = (world.add_user("ada", &["consume topic:order*"]), world.add_user("bob", &[]));
    let create = |name: &str, password| {
        let name = name.to_owned();
        move |write| CreateUser { write, name, password, home: None, sha256: None }
    };
    assert_refused(world.by_root(create("ada", None)), AlreadyExists, "`ada`");
    assert_refused(world.by_root(create("a\nb", None)), InvalidName, "\\n");
    let weak = Verifier::decoy(Mechanism::Sha512, &Secret::new(""), "", 1);
    assert_refused(world.by_root(create("eve", Some(weak))), InvalidArgument, "4096");
    let revoke = |write| RevokeAccess { write, user: "ada".into(), privileges: privileges(&["consume topic:orders"]) };
    assert_refused(world.by_root(revoke), InvalidArgument, "was not granted consume on topic:orders");
    let stall = |write| AlterUser { produce_rate: Some(Some(0)), ..alteration(write, "ada") };
    assert_refused(world.by_root(stall), InvalidArgument, "below 1000 bytes");
    world.add_token(ada, "ci").unwrap();
    assert_refused(world.add_token(ada, "ci"), AlreadyExists, "`ci`");
    assert_refused(world.add_token(bob, "ci"), Conflict, "in use");
}

#[test]
fn passwords_for_sha_256_and_narrow_rights_survive_a_snapshot_and_stay_out_of_format_1() {
    let mut world = World::secured();
    let ada = world.add_user("ada", &["create topic:orders", "alter cluster-only"]);
    let sha256 = Verifier::decoy(Mechanism::Sha256, &Secret::new("other"), "", MIN_ITERATIONS);
    let set = |mechanism| {
        let verifier = Some(sha256.clone());
        move |write| SetVerifier { write, user: "ada".into(), mechanism, verifier }
    };
    assert_refused(world.send(ada, set(Mechanism::Sha512)), InvalidArgument, "wrong size");
    world.send(ada, set(Mechanism::Sha256)).unwrap();
    world.restart();
    assert_eq!(world.view().access.verifier_of("ada", Some(Mechanism::Sha256)).unwrap().0, sha256);

    for narrow in ["create topic:orders", "describe cluster-only"] {
        let request =
            GrantAccess { write: world.write(), user: "ada".into(), privileges: privileges(&[narrow]) }.into();
        let command = corelog_metadata::Command { principal: ada, request };
        assert_refused(command.encode_in(1), UnsupportedVersion, "finish the upgrade");
    }
}

#[test]
fn users_take_no_more_of_a_snapshot_than_their_share() {
    let mut world = World::secured();
    let ada = world.add_user("ada", &[]);
    (0..TOKENS_PER_USER).for_each(|number| _ = world.add_token(ada, &number.to_string()).unwrap());
    assert_refused(world.add_token(ada, "more"), LimitExceeded, "64 tokens");

    let long = |number: usize| format!("{number:0249}");
    let scope = |number| Scope::Topic { stream: long(0), name: Pattern::Prefix(long(number)) };
    let most: Vec<_> =
        (0..PRIVILEGES_PER_USER).map(|it| Privilege { right: Right::Manage, scope: scope(it) }).collect();
    let full = (0..100).find_map(|number| {
        world.add_user(&long(number), &[]);
        world.by_root(|write| GrantAccess { write, user: long(number), privileges: most.clone() }).err()
    });
    assert_refused(full.map_or(Ok(()), Err), LimitExceeded, "5 MiB");
    let more = |write| GrantAccess { write, user: long(0), privileges: privileges(&["consume cluster"]) };
    assert_refused(world.by_root(more), LimitExceeded, "500 permissions");
    assert!((ACCESS_BYTES * 9 / 10..=ACCESS_BYTES).contains(&world.metadata.snapshot().len()));
    world.restart();
}

#[test]
fn users_have_their_golden_bytes_in_a_snapshot() {
    let mut world = World::secured();
    let ada = world.add_user("ada", &["consume topic:a*"]);
    world.add_token(ada, "ci").unwrap();
    let (home, locked, produce_rate, connections) = (Some("shop".into()), Some(true), Some(Some(1_000)), Some(Some(3)));
    world.by_root(|write| AlterUser { home, locked, produce_rate, connections, ..alteration(write, "ada") }).unwrap();

    // The salt, the iterations, and two keys.
    let password =
        |user| [&[16], &verifier(user).salting().salt[..], &[0x80, 0x20, 64], &[0; 64], &[64], &[0; 64]].concat();
    let golden = [
        &b"\x05\x02\x01\x0bkey of root\x02"[..],
        b"\x01\x04root\x07default\x00\x00\x00\x00\x01",
        &password("root"),
        b"\x01\x01\x02\x00\x00",
        b"\x02\x03ada\x04shop\x01\xe8\x07\x00\x01\x03\x01\x01",
        &password("ada"),
        b"\x02\x01\x01\x02\x07default\x01\x01a\x01\x02ci",
        // The SHA-256 of `ci`.
        b"\x1b\x15\x88\x39\xf8\xaa\x33\x9e\x89\xbb\x50\xb1\x60\x3e\x90\xec",
        b"\x68\xe0\xfd\x55\x65\xfe\x10\xa7\xcb\x32\x72\x9f\xdd\xf7\x07\x0a",
        b"\x04\xa0\x1f",
    ]
    .concat();
    assert!(world.metadata.snapshot().windows(golden.len()).any(|bytes| bytes == golden));
}
