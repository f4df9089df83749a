//! The bytes of commands and snapshots. They lie on disks, so a change needs a new version.

use corelog_metadata::{BootstrapConfig, Command, Metadata};
use corelog_protocol::ErrorCode::*;
use corelog_protocol::frame::encode_control;
use corelog_protocol::messages::*;
use corelog_protocol::{ClusterId, DirectoryId, NodeId, Operation, Principal, Proof, Request, Revision, Timestamp};

use crate::heartbeats::Client;
use crate::world::*;

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

fn record_generation(world: &mut World, kind: &str) {
    let member = ClassicMember {
        id: "m".into(),
        user: USER,
        instance: Some("i".into()),
        client: "c".into(),
        session_timeout_ms: 1000,
        rebalance_timeout_ms: 2000,
        metadata: vec![3],
        assignment: vec![4],
        partitions: vec![(world.topic("orders").id, vec![1])],
    };
    let (kind, assignor, leader) = (kind.into(), "a".into(), "m".into());
    let generation = Some(ClassicGeneration { number: 5, kind, assignor, leader, members: vec![member] });
    world
        .apply(RecordGeneration { name: name("classic"), group: None, generation, hosts: Vec::new(), empty: None })
        .unwrap();
}

/// A state that uses every field of a snapshot in format 1.
pub fn busy_world() -> World {
    let mut world = World::of(vec![Registration { rack: Some("r".into()), ..old_node(1, 2) }, old_node(2, 1)]);
    world.create_stream("shop").unwrap();
    world.create_topic("orders", 4).unwrap();
    world.shrink("orders", 3).unwrap();
    let write = world.write();
    world.call(SetRetention { write, name: name("orders"), age: Some(Some(1000)), bytes: Some(Some(300)) }).unwrap();
    world.call(EnrollNode { node: Registration { directory: DirectoryId(9), ..old_node(2, 1) }, fresh: true }).unwrap();
    world.create_topic("refunds", 1).unwrap();
    world.call(AllocateProducer {}).unwrap();
    world.create_group("shop/audit", &["refunds"]).unwrap();
    world.reset("shop/audit").unwrap();
    for instance in [Some("a"), None, Some("a")] {
        let request = world.join_request(&["orders", "refunds"]);
        world.call(JoinConsumerGroup { instance: instance.map(String::from), ..request }).unwrap();
    }
    Client::new("k", &["orders", "x"]).beat(&mut world).unwrap();
    record_generation(&mut world, "k");
    for id in [3, 4] {
        world.add_node(old_node(id, 1));
    }
    world.set_state(4, NodeState::Removing).unwrap();
    world.apply(ForgetNode { node: NodeId(4) }).unwrap();
    world.step("orders", 0, Step::Start(Move { from: None, to: Some(NodeId(3)) }));
    let write = world.write();
    world.apply(DeleteStream { write, name: "x".into() }).unwrap_err();
    world
}

#[test]
fn a_snapshot_has_its_golden_bytes() {
    let golden: String = include_str!("snapshot.hex").split_whitespace().collect();
    let mut world = busy_world();
    assert_eq!(hex(&world.metadata.snapshot()), golden);
    world.restart();
}

#[test]
fn a_command_has_its_golden_bytes() {
    let mut world = World::with_shards(&[1, 1]);
    let request = world.topic_request("t", 1);
    let principal = Principal { user: USER, proof: Proof::Token { since: Revision(3), expires: Timestamp(4) } };
    let command = Command { principal, request: world.plan(request) };
    let golden = [
        "01 6500 04 07020308",              // version, operation, user and login
        "0101 0764656661756c74 0174",       // write, name
        "818080808080808080dcff870c",       // topic id
        "02 01 0000 01 01 00 02 0103 0204", // replicas, by default, retention, and one assignment
    ];
    assert_eq!(hex(&command.encode()), golden.concat().replace(' ', ""));
    assert_eq!(Command::decode(&command.encode()), Ok(command));
}

#[test]
fn a_bootstrap_config_has_its_golden_bytes() {
    let mut bytes = Vec::new();
    encode_control(&BootstrapConfig { cluster: ClusterId(9), founders: vec![old_node(1, 2)] }, &mut bytes);
    assert_eq!(bytes, b"\x09\x01\x01\x01\x02\x07n1:7400\x07n1:7401\x00\x00\x01\x01");
}

#[test]
fn an_entry_or_a_snapshot_that_cannot_be_read_is_refused() {
    let entry = Command { principal: SENDER, request: ForgetNode { node: NodeId(300) }.into() }.encode();
    (0..entry.len()).for_each(|length| assert_refused(Command::decode(&entry[..length]), Malformed, ""));
    assert_refused(Command::decode(&[2]), UnsupportedVersion, "version 2");
    assert_refused(Command::decode(&[1, 255, 255, 0, 0, 0, 0]), UnknownOperation, "65535");
    assert_refused(Command::decode(&[1, 50, 0, 0, 0, 0, 0, 0]), Malformed, "Produce");
    assert_refused(Metadata::restore(&[2]), UnsupportedVersion, "version 2");
    assert_refused(Metadata::restore(&[1]), Damaged, "does not parse");
}

#[test]
fn a_section_of_a_later_release_is_refused_in_an_entry_and_in_a_snapshot() {
    let entry = Command { principal: SENDER, request: AllocateProducer {}.into() }.encode();
    let with_section = |bytes: &[u8]| [bytes, &[99, 1, 0]].concat();
    assert_refused(Command::decode(&with_section(&entry)), UnsupportedVersion, "section 99");
    let snapshot = World::new().metadata.snapshot();
    assert_refused(Metadata::restore(&with_section(&snapshot)), UnsupportedVersion, "section 99");
}

#[test]
fn an_entry_of_format_2_cannot_be_logged_in_format_1() {
    let mut world = World::with_orders(1);
    let alter = AlterTopic { write: world.write(), name: name("orders"), replace: false, changes: Vec::new() };
    let command = Command { principal: SENDER, request: world.plan(alter) };
    assert_refused(command.encode_in(1), UnsupportedVersion, "finish the upgrade");
    assert_eq!(Command::decode(&command.encode_in(2).unwrap()), Ok(command));
}

/// Format 1 logged the requests themselves, and `golden/operations.txt` has their bytes.
#[test]
fn every_entry_has_the_bytes_that_its_request_had_in_format_1() {
    let golden: Vec<_> = include_str!("../../../protocol/tests/wire/golden/operations.txt").lines().collect();
    let mut entries = 0;
    for row in golden.chunks(3) {
        let operation = Operation::from_code(row[0].split(' ').next().unwrap().parse().unwrap()).unwrap();
        if operation.format() == 1 && Command::exists_for(operation) {
            let body = vec![1; row[1].split(['[', ']']).nth(1).unwrap().len() / 2];
            let entry = [&[1, operation as u8, 0, 2, 7, 0], &body[..]].concat();
            let command = Command { principal: SENDER, request: Request::decode_control(operation, &body).unwrap() };
            assert_eq!((command.encode_in(1).unwrap().to_vec(), Command::decode(&entry)), (entry, Ok(command)));
            entries += 1;
        }
    }
    assert_eq!(entries, 36);
}

#[test]
fn a_heartbeat_with_an_illegal_topic_is_refused_in_format_1_as_older_replicas_refuse_it() {
    let mut world = World::of(vec![old_node(1, 1)]);
    world.create_topic("orders", 1).unwrap();
    assert_eq!(Client::new("k", &["orders", "bad name"]).beat(&mut world).unwrap_err().code, InvalidName);
}

#[test]
fn a_rebuild_in_format_1_keeps_nothing_of_a_generation_since_that_would_need_a_new_section() {
    let mut world = World::of(vec![old_node(1, 1)]);
    world.create_topic("orders", 2).unwrap();
    record_generation(&mut world, "protocol type");
    let holds_it = |world: &World| hex(&world.metadata.snapshot()).contains(&hex(b"protocol type"));
    assert!(holds_it(&world));
    world.metadata.rebuild_from(&[NodeId(1)].into(), 0).unwrap();
    assert!(!holds_it(&world));
}
