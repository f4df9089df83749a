//! Requests that name partitions of several shards.

use std::collections::BTreeMap;

use corelog_protocol::frame::Kind;
use corelog_protocol::messages::*;
use corelog_protocol::*;

use crate::operations::sample;
use crate::raw::parse;

fn commit(groups: &[u64]) -> Request {
    let ask = |group| CommitAt { epoch: Epoch(group), number: 1, offset: Offset(group) };
    let partitions = groups.iter().map(|&group| Part { group: ConsensusGroupId(group), ask: ask(group) }).collect();
    Commit { consumer_group: ConsumerGroupId(9), partitions }.into()
}

fn produced(offsets: &[u64]) -> Reply {
    Reply::Produce(Outcomes { partitions: offsets.iter().map(|&at| Ok(Produced::at(Offset(at)))).collect() })
}

#[test]
fn each_shard_gets_its_partitions_in_order_with_the_rest_of_the_request() {
    let request = commit(&[5, 6, 5, 7]);
    assert_eq!(request.groups(), [5, 6, 5, 7].map(ConsensusGroupId));
    let scattered = request.scatter(&[2, 0, 2, 2].map(ShardId));
    assert_eq!(scattered, BTreeMap::from([(ShardId(0), commit(&[6])), (ShardId(2), commit(&[5, 5, 7]))]));
}

#[test]
fn answers_are_gathered_in_the_order_of_the_request() {
    let answers = BTreeMap::from([(ShardId(0), Ok(produced(&[20]))), (ShardId(2), Ok(produced(&[10, 30, 40])))]);
    let gathered = Reply::gather(Operation::Produce, &[2, 0, 2, 2].map(ShardId), answers);
    assert_eq!(gathered, Some(produced(&[10, 20, 30, 40])));
}

#[test]
fn a_shard_that_fails_or_answers_wrongly_costs_only_its_own_partitions() {
    let answers = BTreeMap::from([
        (ShardId(0), Ok(produced(&[10]))),
        (ShardId(1), Err(ServerError::new(ErrorCode::Overloaded, "full"))),
        (ShardId(2), Ok(Reply::DeleteTopic(Done {}))),
    ]);
    let gathered = Reply::gather(Operation::Produce, &[1, 0, 1, 0, 2, 3].map(ShardId), answers).unwrap();

    let outcomes = Produce::unwrap(gathered).unwrap().partitions.into_iter();
    let outcomes: Vec<_> = outcomes.map(|outcome| outcome.map(|ok| ok.offset.0).map_err(|error| error.code)).collect();
    let (full, unknown) = (Err(ErrorCode::Overloaded), Err(ErrorCode::OutcomeUnknown));
    assert_eq!(outcomes, [full, Ok(10), full, unknown, unknown, unknown]);
}

#[test]
fn exactly_the_operations_of_the_partition_plane_scatter_and_gather() {
    for &operation in Operation::ALL {
        let request = Request::read(parse(&sample(Kind::Request, operation))).unwrap();
        let reply = Reply::read(parse(&sample(Kind::Reply, operation))).unwrap().unwrap();
        let owners = vec![ShardId(3); request.groups().len()];

        let scattered = request.clone().scatter(&owners).remove(&ShardId(3));
        let gathered = Reply::gather(operation, &owners, BTreeMap::from([(ShardId(3), Ok(reply.clone()))]));

        let scatters = operation.plane() == Plane::Partition;
        assert_eq!((scattered, gathered), (scatters.then_some(request), scatters.then_some(reply)));
    }
}
