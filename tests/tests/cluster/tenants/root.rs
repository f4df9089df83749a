//! How a cluster comes to require logins, and what a node does before it knows its users.

use corelog_protocol::credentials::MIN_ITERATIONS;
use corelog_protocol::messages::{DescribeCluster, SeedRoot};
use corelog_protocol::{ErrorCode, ROOT_USER, Secret, ServerError};
use corelog_tests::{Wire, World, assert_refused, password_of, secs};

fn log_in(world: &World, node: u32, password: &Secret) -> Result<(), ServerError> {
    world.run(async {
        let (mut wire, welcome) = Wire::connect(&world.io(), &world.address(node), None).await.unwrap();
        assert!(welcome.needs_login);
        wire.log_in(ROOT_USER, password).await.unwrap()
    })
}

fn restart_with(world: &mut World, root: Option<SeedRoot>) {
    world.config_mut(1).security.root = root;
    world.restart(1);
    world.wait_until_ready();
}

#[test]
fn a_node_is_not_ready_before_it_knows_root() {
    let mut world = World::stopped(1, &[2, 1, 1], World::tuning());
    world.secure();
    // A login waits up to a second for root, so seeding it must take longer than that to show.
    world.sim().set_disk_latency(secs(2)..=secs(2));
    world.nodes().for_each(|node| world.start(node));
    while !world.is_ready(1) {
        assert!(world.now() < secs(300), "the node does not get ready");
        world.run_for(secs(1) / 10);
    }
    log_in(&world, 1, &password_of(ROOT_USER)).unwrap();
}

#[test]
fn a_configured_password_replaces_roots_only_when_told_to_and_leaving_it_out_opens_nothing() {
    let mut world = World::secured(2, &[2]);
    let (old, new) = (password_of(ROOT_USER), Secret::new("a new password"));
    restart_with(&mut world, SeedRoot::new(&new, MIN_ITERATIONS, false).ok());
    assert_refused(log_in(&world, 1, &new), ErrorCode::BadCredentials, "");
    log_in(&world, 1, &old).unwrap();

    restart_with(&mut world, SeedRoot::new(&new, MIN_ITERATIONS, true).ok());
    assert_refused(log_in(&world, 1, &old), ErrorCode::BadCredentials, "");
    restart_with(&mut world, None);
    log_in(&world, 1, &new).unwrap();
}

#[test]
fn a_restarted_node_that_cannot_catch_up_lets_nobody_in() {
    let world = World::secured(3, &[1, 1, 1]);
    world.isolate(3);
    world.stop(3);
    world.start(3);
    world.run_for(secs(5));
    assert_refused(log_in(&world, 3, &password_of(ROOT_USER)), ErrorCode::Unavailable, "not yet caught up");
}

#[test]
fn the_first_node_with_a_root_password_ends_the_anonymous_connections_of_all() {
    let mut world = World::stopped(4, &[1, 2, 1], World::tuning());
    world.secure();
    for node in world.nodes() {
        world.config_mut(node).security.root = None;
        world.start(node);
    }
    world.wait_until_ready();
    let mut anonymous = world.wire(2, 1);
    world.ok(anonymous.call(DescribeCluster {}));
    restart_with(&mut world, SeedRoot::new(&password_of(ROOT_USER), MIN_ITERATIONS, false).ok());

    let last = world.run_within(secs(1), anonymous.receive()).expect("it is told in time").unwrap();
    assert_refused(last.result, ErrorCode::LoginRequired, "requires a login");
    log_in(&world, 2, &password_of(ROOT_USER)).unwrap();
}

#[test]
fn a_node_of_a_cluster_with_users_does_not_run_without_the_secret() {
    let mut world = World::secured(5, &[2]);
    let security = std::mem::take(&mut world.config_mut(1).security);
    world.restart(1);
    world.run_for(secs(5));
    assert!(!world.is_running(1), "its peer port is open to anybody");
    let errors = world.take_errors(1);
    assert!(errors[0].to_string().contains("has no cluster secret"), "{errors:?}");

    world.config_mut(1).security = security;
    world.start_and_wait(1);
    log_in(&world, 1, &password_of(ROOT_USER)).unwrap();
}
