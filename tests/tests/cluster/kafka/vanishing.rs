//! Clients whose hosts vanish.

use corelog_protocol::messages::MeasureShard;
use corelog_runtime::Io;
use corelog_tests::{Wire, millis};

use super::{PORT, cluster};

#[test]
fn the_connections_of_a_host_that_has_vanished_are_closed_and_those_of_a_quiet_one_stay() {
    let world = cluster(1, &[1], |_| ());
    let (application, mut quiet) = (world.add_application(), world.wire(1, 0));
    let _sockets = world.run(async {
        let (io, kafka) = (application.io(), format!("{}:{PORT}", world.host(1).ip()));
        (Wire::connect(&io, &world.address(1), None).await.unwrap(), io.connect(&kafka, millis(1000)).await.unwrap())
    });
    let mut connections = || world.ok(quiet.call(MeasureShard { rows: 0 })).connections;
    world.run_for(millis(1000));
    assert_eq!(connections(), 3);

    application.host().cut_power();
    world.run_for(millis(150_000));
    assert_eq!(connections(), 1);
}
