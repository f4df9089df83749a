//! Late and false requests move neither a fence nor an offset.

use corelog_protocol::messages::Grant;
use corelog_protocol::{Epoch, ErrorCode, Offset, Reply};
use corelog_tests::Wire;

use super::fixture::*;
use super::member::Member;

/// The only member, which has claimed the only partition and committed 2 of its 9 records.
pub fn owner(cluster: &ScenarioCluster, token: u128) -> (Member<'_>, Grant) {
    let member = Member::join(cluster, token);
    let grant = member.grants().remove(0);
    member.claim(&grant).unwrap();
    member.commit(&grant, 1, 2).unwrap();
    (member, grant)
}

/// A connection to the partition's leader whose requests are held until the network heals.
fn slow_wire(cluster: &ScenarioCluster) -> Wire {
    let (app, (leader, _)) = (cluster.add_application(), cluster.home(0));
    let (wire, _) = cluster.ok(Wire::connect(&app.io(), &cluster.address(leader), None));
    cluster.sim().block(app.host(), cluster.host(leader));
    wire
}

#[test]
fn a_delayed_claim_and_commit_of_a_former_owner_move_nothing() {
    let cluster = ScenarioCluster::filled(1, 1, 9);
    let ((former, old), mut wire) = (owner(&cluster, 1), slow_wire(&cluster));
    let claim = cluster.ok(wire.send(former.claim_request(&old)));
    let commit = cluster.ok(wire.send(former.commit_request(&old, 2, 8)));
    former.leave(1).unwrap();
    let (present, grant) = owner(&cluster, 2);
    assert!(grant.epoch > old.epoch);
    cluster.sim().heal();

    let Ok(Reply::Claim(mut claimed)) = cluster.ok(wire.answer_to(claim)).result else { panic!("no outcomes") };
    let Ok(Reply::Commit(mut committed)) = cluster.ok(wire.answer_to(commit)).result else { panic!("no outcomes") };
    assert_refused(claimed.partitions.remove(0), ErrorCode::Fenced, "epoch");
    assert_refused(committed.partitions.remove(0), ErrorCode::Fenced, "epoch");
    assert_eq!(cluster.committed(), [Some(2)]);
    present.commit(&grant, 2, 3).unwrap();
}

#[test]
fn a_claim_with_an_invented_epoch_moves_nothing() {
    let cluster = ScenarioCluster::filled(2, 1, 9);
    let (member, grant) = owner(&cluster, 1);
    for epoch in [0, grant.epoch.0 + 1, u64::MAX] {
        let invented = Grant { epoch: Epoch(epoch), ..grant.clone() };
        assert_refused(member.claim(&invented), ErrorCode::Fenced, &format!("not {epoch}"));
        assert_refused(member.commit(&invented, 9, 9), ErrorCode::Fenced, "");
    }
    assert_eq!(cluster.committed(), [Some(2)]);
    member.commit(&grant, 2, 3).unwrap();
    member.leave(1).unwrap();
    let successor = Member::join(&cluster, 2);
    assert_eq!(successor.claim(&successor.grants()[0]).unwrap().committed, Some(Offset(3)));
}

#[test]
fn a_delayed_older_commit_of_the_same_member_moves_nothing() {
    let cluster = ScenarioCluster::filled(3, 1, 9);
    let ((member, grant), mut wire) = (owner(&cluster, 1), slow_wire(&cluster));
    let older = cluster.ok(wire.send(member.commit_request(&grant, 2, 4)));
    member.commit(&grant, 3, 7).unwrap();
    member.claim(&grant).unwrap();
    cluster.sim().heal();

    let Ok(Reply::Commit(mut committed)) = cluster.ok(wire.answer_to(older)).result else { panic!("no outcomes") };
    assert_refused(committed.partitions.remove(0), ErrorCode::StaleCommit, "the later one stands");
    cluster.kill(cluster.home(0).0);
    assert_refused(member.commit(&grant, 2, 4), ErrorCode::StaleCommit, "");
    assert_eq!(cluster.committed(), [Some(7)]);
}
