//! Every row of the table, every enum variant and every error code keeps its bytes.

use std::fmt::{Debug, Write};

use corelog_protocol::frame::{HEADER_BYTES, Kind, decode_control, encode_control};
use corelog_protocol::messages::Reassignment;
use corelog_protocol::messages::{GroupProtocol, GroupState, LoginReply, LoginStep, Move, NodeState, OffsetSpec, Step};
use corelog_protocol::*;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::raw::*;

/// A frame that fills every field of the operation's request or reply.
///
/// In postcard a byte of 1 is the number 1, `true`, `Some`, or a length of 1, so some run of them fits any shape. It is
/// also `Err`, so the outcomes of partitions start with a 0 for `Ok`.
pub fn sample(kind: Kind, operation: Operation) -> Vec<u8> {
    let start: &[u8] = if kind == Kind::Reply && operation.plane() == Plane::Partition { &[1, 0] } else { &[] };
    let controls = (0..200).map(|ones| [start, &vec![1; ones]].concat());
    let mut frames = controls.flat_map(|control| [&b""[..], b"p"].map(|p| frame(kind, operation as u16, &control, p)));
    let decodes = |frame: &Vec<u8>| match kind {
        Kind::Request => Request::read(parse(frame)).is_ok(),
        _ => Reply::read(parse(frame)).is_ok(),
    };
    frames.find(decodes).unwrap_or_else(|| panic!("no sample for the {kind:?} of {operation:?}"))
}

#[test]
fn every_request_survives_a_decode_and_an_encode() {
    for &operation in Operation::ALL {
        let sample = sample(Kind::Request, operation);
        let request = Request::read(parse(&sample)).unwrap();
        let bytes = written(|out| request.clone().write(5, Revision(6), out));
        let frame = parse(&bytes);

        assert_eq!((request.operation(), &bytes[HEADER_BYTES..]), (operation, &sample[HEADER_BYTES..]));
        let group = ConsensusGroupId((operation.plane() == Plane::Partition).into());
        assert_eq!((frame.header.request, frame.header.revision, frame.header.group), (5, Revision(6), group));
        let mut control = Vec::new();
        request.encode_control(&mut control);
        assert_eq!(control, frame.control());
        assert_eq!(Request::decode_control(operation, &control).unwrap().operation(), operation);
        assert_eq!(Request::read(frame), Ok(request));
    }
}

#[test]
fn every_reply_survives_a_decode_and_an_encode() {
    for &operation in Operation::ALL {
        let sample = sample(Kind::Reply, operation);
        let reply = Reply::read(parse(&sample)).unwrap();
        assert_eq!(reply.as_ref().unwrap().operation(), operation);
        assert_eq!(written(|out| Reply::write(reply, operation as u16, 1, Revision(0), out)), sample);
    }
}

/// A new row adds lines to the golden file. Any other difference breaks the clients and the logs that exist.
#[test]
fn every_operation_has_its_golden_shape() {
    let mut table = String::new();
    for &operation in Operation::ALL {
        let [request, reply] = [Kind::Request, Kind::Reply].map(|kind| sample(kind, operation));
        let (plane, permission) = (operation.plane(), operation.permission());
        writeln!(table, "{} {operation:?} {plane:?} {permission:?}", operation as u16).unwrap();
        let (asked, answered) = (Request::read(parse(&request)).unwrap(), Reply::read(parse(&reply)).unwrap().unwrap());
        writeln!(table, "  > [{}] {asked:?}", hex(&request[HEADER_BYTES..])).unwrap();
        writeln!(table, "  < [{}] {answered:?}", hex(&reply[HEADER_BYTES..])).unwrap();
    }
    let golden = include_str!("golden/operations.txt");
    assert!(table == golden, "golden/operations.txt should read:\n{table}");
}

#[track_caller]
fn assert_golden<T: Serialize + DeserializeOwned + PartialEq + Debug>(value: T, golden: &str) {
    let mut bytes = Vec::new();
    encode_control(&value, &mut bytes);
    assert_eq!(hex(&bytes), golden.replace(' ', ""));
    assert_eq!(decode_control(&bytes), Ok(value));
}

#[test]
fn every_landmark_has_its_golden_bytes() {
    let valued = [OffsetSpec::Time(Timestamp(-2)), OffsetSpec::Offset(Offset(300)), OffsetSpec::AfterTerm(Term(7))];
    for spec in [OffsetSpec::Start, OffsetSpec::End, OffsetSpec::MaxTime].into_iter().chain(valued) {
        let golden = match spec {
            OffsetSpec::Start => "00",
            OffsetSpec::End => "01",
            OffsetSpec::Time(_) => "02 03",
            OffsetSpec::Offset(_) => "03 ac02",
            OffsetSpec::AfterTerm(_) => "04 07",
            OffsetSpec::MaxTime => "05",
        };
        assert_golden(spec, golden);
    }
}

#[test]
fn the_tagged_fields_of_partitions_have_their_golden_bytes() {
    use corelog_protocol::messages::{Fetch, FetchFrom, FoundOffset, Outcomes, Part};

    let set = FetchFrom { at_leader: true, term: Some(Term(7)), max_bytes: Some(9), ..FetchFrom::default() };
    let partitions = [FetchFrom::default(), set].map(|ask| Part { group: ConsensusGroupId(5), ask }).into();
    let rack = Some("a".into());
    let fetch = Fetch {
        consumer_group: None,
        max_wait_ms: 0,
        max_bytes: 0,
        max_partition_bytes: 0,
        partitions,
        rack,
        takes_sparse: false,
    };
    let (request, mut control) = (Request::from(fetch), Vec::new());
    request.encode_control(&mut control);
    assert_eq!(control, unhex("00000000 02 050000 050000 0103 010161 030e 0d 01 0b 010101 02020107 03020109"));
    assert_eq!(Request::decode_control(Operation::Fetch, &control), Ok(request));
    // The fields now belong to a partition that the request does not have.
    control[19] = 2;
    assert_eq!(Request::decode_control(Operation::Fetch, &control).unwrap_err().code, ErrorCode::Malformed);

    let found = FoundOffset { term: Some(Term(7)), ..FoundOffset::default() };
    let partitions = vec![Err(ServerError::new(ErrorCode::NotLeader, "")), Ok(found)];
    let (reply, mut control) = (Reply::FindOffsets(Outcomes { partitions }), Vec::new());
    reply.encode_control(&mut control);
    assert_eq!(control, unhex("02 01280000 00000000 0107 06 00 04 01020107"));
    assert_eq!(Reply::decode_control(Operation::FindOffsets, &control), Ok(reply));
}

#[test]
fn the_tagged_fields_of_compaction_have_their_golden_bytes() {
    use corelog_protocol::messages::{Fetched, Outcomes};

    let bytes = unhex("00000000 00 020101");
    let Ok(Request::Fetch(fetch)) = Request::decode_control(Operation::Fetch, &bytes) else { panic!("it is a fetch") };
    assert!(fetch.takes_sparse);

    let fetched = Fetched { tombstone_horizon: Offset(7), ..Fetched::empty(Offset(2), Offset(9)) };
    let (reply, mut control) = (Reply::Fetch(Outcomes { partitions: vec![Ok(fetched)] }), Vec::new());
    reply.encode_control(&mut control);
    assert_eq!(control, unhex("01 0002090000 0106 05 00 03 010107"));
    assert_eq!(Reply::decode_control(Operation::Fetch, &control), Ok(reply));
}

#[test]
fn every_node_state_and_step_has_its_golden_bytes() {
    assert_golden([NodeState::Active, NodeState::Draining, NodeState::Removing], "00 01 02");
    let start = Step::Start(Move { from: None, to: Some(NodeId(4)) });
    assert_golden([start, Step::Divert(NodeId(5)), Step::Prefer(NodeId(6))], "00000104 0105 0206");
    assert_golden([Reassignment::Cancel, Reassignment::To(vec![NodeId(4)]), Reassignment::Unpin], "00 010104 02");
}

#[test]
fn every_right_scope_proof_and_step_of_a_login_has_its_golden_bytes() {
    assert_golden([Right::Produce, Right::Consume, Right::Manage, Right::Describe], "00 01 02 03");
    let scopes = ["cluster", "stream:a", "topic:a/b*", "group:a/b"].map(|text| text.parse::<Scope>().unwrap());
    assert_golden(scopes, "00 01000161 020161010162 030161000162");
    let (since, expires) = (Revision(3), Timestamp(2));
    assert_golden([Proof::Node, Proof::Password { since }, Proof::Token { since, expires }], "00 0103 020304");
    let text = || Secret::new("a");
    let steps = [LoginStep::ScramFirst("a".into()), LoginStep::ScramFinal(text()), LoginStep::Token(text())];
    assert_golden(steps, "000161 010161 020161");
    assert_golden(LoginReply::Challenge("a".into()), "000161");
}

#[test]
fn every_narrow_right_and_mechanism_has_its_golden_bytes() {
    use Right::*;
    assert_golden([Create, Delete, Alter, AlterConfigs, DescribeConfigs, IdempotentWrite], "04 05 06 07 08 09");
    assert_golden(Scope::ClusterOnly, "04");
    assert_golden(credentials::Mechanism::ALL, "01 00");
}

#[test]
fn every_protocol_and_state_of_a_group_has_its_golden_bytes() {
    let classic = GroupProtocol::Classic { kind: "k".into(), assignor: "a".into() };
    assert_golden([GroupProtocol::Native, GroupProtocol::Consumer, classic], "00 01 02016b0161");
    use GroupState::*;
    assert_golden([Empty, Stable, Reconciling, Joining, Syncing], "00 01 02 03 04");
}

#[test]
fn every_rule_of_a_stored_offset_has_its_golden_bytes() {
    use messages::StoreRule::*;
    assert_golden([UpToEnd(3), Anywhere(4), Forward], "0003 0104 02");
}

#[test]
fn an_error_has_its_golden_bytes() {
    let mut error = ServerError::new(ErrorCode::NotLeader, "go");
    assert_golden(error.clone(), "28 02676f 00");
    error.leader = Some(Box::new(LeaderHint { node: NodeId(2), shard: ShardId(3), address: "h:1".into() }));
    assert_golden(Err::<(), _>(error.clone()), "01 28 02676f 01 02 03 03683a31");

    let bytes = written(|out| Reply::write(Err(error.clone()), 999, 1, Revision(0), out));
    assert_eq!(bytes, frame(Kind::Error, 999, &unhex("28 02676f 01 02 03 03683a31"), b""));
    assert_eq!(Reply::read(parse(&bytes)), Ok(Err(error)));
}

#[test]
fn every_error_code_keeps_its_number_and_class() {
    let mut table = String::new();
    for number in 0..=u16::MAX {
        let code = ErrorCode::from(number);
        assert_eq!(u16::from(code), number);
        if code != ErrorCode::Other(number) {
            writeln!(table, "{number} {code:?} {}", if code.is_retriable() { "retry" } else { "final" }).unwrap();
        }
    }
    assert_eq!(table, include_str!("golden/errors.txt"));
}

#[test]
fn an_error_code_of_a_later_release_is_carried_and_final() {
    assert_golden(ErrorCode::Other(300), "ac02");
    assert!(!ErrorCode::Other(300).is_retriable());
}
