//! A rebuild goes back to what its survivors know, which may be from before a secret was withdrawn.

use std::path::Path;

use corelog_client::UserChanges;
use corelog_node::Survivor;
use corelog_protocol::ErrorCode::BadCredentials;
use corelog_protocol::NodeId;
use corelog_protocol::messages::{DeleteToken, DeleteUser};
use corelog_tests::{DATA_DIR, World, assert_refused, password_of, secs};

#[test]
fn what_was_withdrawn_in_lost_entries_stays_withdrawn() {
    let world = World::secured(1, &[1, 1, 1]);
    ["ada", "bob"].into_iter().for_each(|user| world.add_user(user, &["manage cluster"]));
    let token = world.add_token("root", "leaked", secs(5_000));
    world.run_for(secs(1));
    world.cut_power(1);
    world.write(|write| DeleteUser { write, name: "bob".into() }).unwrap();
    world.write(|write| DeleteToken { write, user: None, name: "leaked".into() }).unwrap();
    [2, 3].into_iter().for_each(|node| world.cut_power(node));

    let (io, survivors, tuning) = (world.host(1).io(), [(NodeId(1), None)].into(), World::tuning());
    let survivor = world.ok(Survivor::examine(&io, Path::new(DATA_DIR), &survivors, &tuning));
    assert!(survivor.forecast().losses.logins_reset);
    world.ok(survivor.prepare());
    world.kill(1);
    world.start_and_wait(1);

    let (mut by_token, mut by_password) = (world.stranger(1, 0), world.stranger(1, 0));
    assert_refused(world.ok(by_token.show_token(&token)), BadCredentials, "has been deleted");
    assert_refused(world.ok(by_password.log_in("bob", &password_of("bob"))), BadCredentials, "is locked");
    world.ok(world.client().alter_user("ada", UserChanges::default().locked(false)));
    world.wire_as("ada", 1, 0);
}
