//! The sessions of members that speak the consumer protocol.

use corelog_protocol::ErrorCode;
use corelog_protocol::messages::ConsumerHeartbeat;
use corelog_tests::{World, millis};

use super::TOPIC;

#[test]
fn heartbeats_keep_a_session_through_a_failover_and_silence_ends_it() {
    let world = World::three_nodes(1);
    world.create_topic(TOPIC, 2);
    let caller = world.caller();
    let beat = |member: &str, epoch| {
        world.run(caller.call(ConsumerHeartbeat {
            name: "billing".parse().unwrap(),
            member: member.to_owned(),
            epoch,
            session_timeout_ms: 5_000,
            revocation_timeout_ms: 300_000,
            topics: Some(vec![TOPIC.to_owned()]),
            ..Default::default()
        }))
    };
    let silent = beat("silent", ConsumerHeartbeat::JOIN).unwrap();
    let mut steady = beat("steady", ConsumerHeartbeat::JOIN).unwrap();
    assert_eq!(steady.partitions, Some(Vec::new()));

    for second in 0..15 {
        if second == 2 {
            world.kill(world.metadata_leader());
        }
        world.run_for(millis(1_000));
        steady = beat("steady", steady.epoch).unwrap();
    }

    assert_eq!(steady.partitions, silent.partitions);
    assert_eq!(beat("silent", silent.epoch).unwrap_err().code, ErrorCode::NotAMember);
}
