//! Late and false requests move neither a fence nor an offset.

use corelog_protocol::messages::{Claim, Grant};
use corelog_protocol::{Epoch, ErrorCode, Offset, Reply};
use corelog_tests::Wire;

use super::member::Member;
use super::stage::*;

/// The only member, which has claimed the only partition and committed 2 of its 9 records.
pub fn owner(stage: &Stage, token: u128) -> (Member<'_>, Grant) {
    let member = Member::join(stage, token);
    let grant = member.grants().remove(0);
    member.claim(&grant).unwrap();
    member.commit(&grant, 1, 2).unwrap();
    (member, grant)
}

pub fn stage(seed: u64) -> Stage {
    let stage = Stage::new(seed, 1);
    stage.fill(TOPIC, 9);
    stage
}

/// A connection to the partition's leader whose requests are held until the network heals.
fn slow_wire(stage: &Stage) -> Wire {
    let (app, (leader, _)) = (stage.add_application(), stage.home(0));
    let (wire, _) = stage.ok(Wire::connect(&app.io(), &stage.address(leader), None));
    stage.sim().block(app.host(), stage.host(leader));
    wire
}

#[test]
fn a_delayed_claim_and_commit_of_a_former_owner_move_nothing() {
    let stage = stage(1);
    let ((former, old), mut wire) = (owner(&stage, 1), slow_wire(&stage));
    let (consumer_group, member) = (former.session.group, Some(former.session.member));
    let claim = stage.ok(wire.send(Claim { consumer_group, member, partitions: one(old.placement.group, old.epoch) }));
    let commit = stage.ok(wire.send(former.commit_request(&old, 2, 8)));
    former.leave(1).unwrap();
    let (present, grant) = owner(&stage, 2);
    assert!(grant.epoch > old.epoch);
    stage.sim().heal();

    let Ok(Reply::Claim(mut claimed)) = stage.ok(wire.answer_to(claim)).result else { panic!("no outcomes") };
    let Ok(Reply::Commit(mut committed)) = stage.ok(wire.answer_to(commit)).result else { panic!("no outcomes") };
    assert_refused(claimed.partitions.remove(0), ErrorCode::Fenced, "epoch");
    assert_refused(committed.partitions.remove(0), ErrorCode::Fenced, "epoch");
    assert_eq!(stage.committed(), [Some(2)]);
    present.commit(&grant, 2, 3).unwrap();
}

#[test]
fn a_claim_with_an_invented_epoch_moves_nothing() {
    let stage = stage(2);
    let (member, grant) = owner(&stage, 1);
    for epoch in [0, grant.epoch.0 + 1, u64::MAX] {
        let invented = Grant { epoch: Epoch(epoch), ..grant.clone() };
        assert_refused(member.claim(&invented), ErrorCode::Fenced, &format!("not {epoch}"));
        assert_refused(member.commit(&invented, 9, 9), ErrorCode::Fenced, "");
    }
    assert_eq!(stage.committed(), [Some(2)]);
    member.commit(&grant, 2, 3).unwrap();
    member.leave(1).unwrap();
    let successor = Member::join(&stage, 2);
    assert_eq!(successor.claim(&successor.grants()[0]).unwrap().committed, Some(Offset(3)));
}

#[test]
fn a_delayed_older_commit_of_the_same_member_moves_nothing() {
    let stage = stage(3);
    let ((member, grant), mut wire) = (owner(&stage, 1), slow_wire(&stage));
    let older = stage.ok(wire.send(member.commit_request(&grant, 2, 4)));
    member.commit(&grant, 3, 7).unwrap();
    member.claim(&grant).unwrap();
    stage.sim().heal();

    let Ok(Reply::Commit(mut committed)) = stage.ok(wire.answer_to(older)).result else { panic!("no outcomes") };
    assert_refused(committed.partitions.remove(0), ErrorCode::StaleCommit, "the later one stands");
    stage.kill(stage.home(0).0);
    assert_refused(member.commit(&grant, 2, 4), ErrorCode::StaleCommit, "");
    assert_eq!(stage.committed(), [Some(7)]);
}
