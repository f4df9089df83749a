//! When a login holds, and when it ends.

use corelog_protocol::ErrorCode::*;

use super::*;

#[test]
fn a_token_ends_when_it_expires_or_is_deleted() {
    let mut world = World::secured();
    let ada = world.add_user("ada", &[]);
    let token = world.add_token(ada, "ci").unwrap();
    assert_eq!((token.user, world.view().check_login(token, Timestamp(LATER.0 - 1))), (ada.user, Ok(())));
    assert_refused(world.view().authorize(token, &DescribeCluster {}.into(), LATER), TokenExpired, "has expired");

    world.send(token, |write| DeleteToken { write, user: None, name: "ci".into() }).unwrap();
    assert_eq!(world.view().access.holder_of(&hash("ci")), None);
    world.add_token(ada, "ci").unwrap();
    assert_refused(world.view().check_login(token, NOW), LoginRevoked, "has been deleted");
}

#[test]
fn a_new_password_ends_the_logins_of_the_old_one_only() {
    let mut world = World::secured();
    let old = world.add_user("ada", &[]);
    let (token, behind) = (world.add_token(old, "ci").unwrap(), world.view().clone());
    world.set_password(old, None, "new").unwrap();

    assert!(world.view().access.revision() > behind.access.revision());
    assert_refused(world.view().check_login(old, NOW), LoginRevoked, "has been changed");
    [token, world.login("ada")].into_iter().for_each(|login| world.view().check_login(login, NOW).unwrap());
    assert_refused(behind.check_login(world.login("ada"), NOW), Unavailable, "not yet");
}

#[test]
fn a_deleted_user_leaves_nothing_to_its_namesake() {
    let mut world = World::secured();
    let first = world.add_user("ada", &["manage cluster"]);
    let token = world.add_token(first, "ci").unwrap();
    world.by_root(|write| DeleteUser { write, name: "ada".into() }).unwrap();
    world.restart();
    let second = world.add_user("ada", &[]);

    assert!(second.user != first.user && world.view().access.holder_of(&hash("ci")).is_none());
    [first, token]
        .into_iter()
        .for_each(|it| assert_refused(world.view().check_login(it, NOW), LoginRevoked, "deleted"));
    assert_refused(world.send(second, |_| DescribeNode { node: LEADER }), Denied, "the cluster");
}

#[test]
fn a_name_without_a_password_gets_a_decoy_that_stays() {
    let mut world = World::secured();
    let decoy = world.view().access.verifier_of("ada", None).unwrap();
    assert!(
        decoy.1.is_none()
            && decoy.0.check(Mechanism::Sha512).is_ok()
            && decoy != world.view().access.verifier_of("bob", None).unwrap()
    );

    world.by_root(|write| CreateUser { write, name: "ada".into(), password: None, home: None, sha256: None }).unwrap();
    world.send(Principal::NODE, |_| seed("reset", true)).unwrap();
    world.restart();
    assert_eq!(world.view().access.verifier_of("ada", None).unwrap(), decoy);
}

#[test]
fn a_restart_leaves_roots_password_alone_and_a_reset_replaces_it() {
    let mut world = World::secured();
    world.set_password(world.login(ROOT_USER), None, "chosen").unwrap();
    let root = world.login(ROOT_USER);
    let (token, before) = (world.add_token(root, "ci").unwrap(), world.view().clone());
    world.send(Principal::NODE, |_| seed("root", false)).unwrap();
    assert!(*world.view() == before);

    world.send(Principal::NODE, |_| seed("reset", true)).unwrap();
    assert_eq!(world.view().access.verifier_of(ROOT_USER, None).unwrap().0, verifier("reset"));
    [root, token].into_iter().for_each(|it| assert_refused(world.view().check_login(it, NOW), LoginRevoked, ""));

    let root = world.login(ROOT_USER);
    world.apply(seed("reset", true)).unwrap();
    world.view().check_login(root, NOW).unwrap();
}

#[test]
fn no_secret_of_before_a_rebuild_lets_anyone_in() {
    let mut world = World::secured();
    let (root, ada) = (world.login(ROOT_USER), world.add_user("ada", &["produce topic:orders"]));
    let tokens = [(root, "a"), (ada, "b")].map(|(by, name)| world.add_token(by, name).unwrap());
    let lost = world.clone().add_user("lost", &[]);
    world.metadata.rebuild_from(&[LEADER].into(), 0).unwrap();

    for login in [root, ada].into_iter().chain(tokens) {
        assert_refused(world.view().check_login(login, NOW), LoginRevoked, "");
    }
    assert!(
        world.view().access.requires_login() && world.view().access.verifier_of(ROOT_USER, None).unwrap().1.is_none()
    );

    world.send(Principal::NODE, |_| seed("configured", false)).unwrap();
    assert!(world.add_user("new", &[]).user > lost.user);
    world.by_root(|write| AlterUser { locked: Some(false), ..alteration(write, "ada") }).unwrap();
    world.send(ada, |_| AllocateProducer {}).unwrap();
    assert_eq!(world.view().access.holder_of(&hash("b")), None);
}

#[test]
fn a_write_that_is_logged_behind_the_end_of_its_login_makes_no_new_one() {
    let mut world = World::secured();
    let stolen = [world.add_user("ada", &[]), world.login(ROOT_USER)];
    world.set_password(stolen[1], Some("ada"), "new").unwrap();
    world.send(Principal::NODE, |_| seed("reset", true)).unwrap();

    for principal in stolen {
        let password = SetPassword { write: world.write(), user: None, password: verifier("thief"), sha256: None };
        let token = CreateToken { write: world.write(), user: None, name: "a".into(), hash: hash("a"), expires: LATER };
        for request in [password.into(), token.into()] {
            assert_refused(world.apply_as(principal, request), LoginRevoked, "has been changed");
        }
    }
}
