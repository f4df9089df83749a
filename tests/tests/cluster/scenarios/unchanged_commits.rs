//! A commit or a claim that changes nothing logs nothing, and still outranks those before it.

use corelog_protocol::{ErrorCode, Offset};

use super::fences::owner;
use super::fixture::*;

#[test]
fn committing_the_same_offset_again_and_again_writes_nothing() {
    let cluster = ScenarioCluster::filled(1, 1, 9);
    let (member, grant) = owner(&cluster, 1);
    let mut wire = cluster.wire_home(0);
    cluster.run_for(secs(2));
    let writes = cluster.sim().stats().disk_writes;
    for number in 1..=3000 {
        cluster.ask_on(&mut wire, member.commit_request(&grant, number, 2)).unwrap();
    }
    assert_eq!(member.claim(&grant).unwrap().committed, Some(Offset(2)));
    assert_refused(member.commit(&grant, 3000, 5), ErrorCode::StaleCommit, "the later one stands");
    assert_refused(member.commit(&grant, 3001, 10), ErrorCode::OffsetAhead, "beyond");
    assert_eq!(cluster.sim().stats().disk_writes, writes);
    member.commit(&grant, 3002, 3).unwrap();
    assert_eq!(cluster.committed(), [Some(3)]);
}

#[test]
fn a_commit_that_an_unchanged_one_has_overtaken_moves_nothing_even_at_the_next_leader() {
    let cluster = ScenarioCluster::filled(2, 1, 9);
    let (member, grant) = owner(&cluster, 1);
    member.commit(&grant, 2, 2).unwrap();
    // Number 3, of offset 1, is on its way all this time.
    member.commit(&grant, 4, 2).unwrap();
    member.commit(&grant, 5, 2).unwrap();
    cluster.cut_power(cluster.home(0).0);
    assert_refused(member.commit(&grant, 3, 1), ErrorCode::StaleCommit, "the later one stands");
    member.commit(&grant, 6, 2).unwrap();
    assert_eq!(cluster.committed(), [Some(2)]);
}

#[test]
fn a_commit_of_the_stored_offset_undoes_one_that_is_not_yet_applied() {
    let cluster = ScenarioCluster::filled(3, 1, 9);
    let (member, grant) = owner(&cluster, 1);
    let mut wire = cluster.wire_home(0);
    let sent =
        [(2, 8), (3, 2)].map(|(number, offset)| cluster.ok(wire.send(member.commit_request(&grant, number, offset))));
    sent.into_iter().for_each(|id| _ = cluster.ok(wire.answer_to(id)).result.unwrap());
    assert_eq!(cluster.committed(), [Some(2)]);
}
