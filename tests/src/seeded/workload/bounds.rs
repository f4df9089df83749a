//! Someone who keeps asking where the partitions start and end, so that a deletion is seen as soon as it is made.

use corelog_protocol::messages::DescribePartitions;

use super::{Actor, LASTING};
use crate::{millis, one, within};

pub(super) async fn run(mut actor: Actor) {
    let (caller, io) = (actor.app.caller(), actor.app.io());
    let topic = actor.run_state.model.borrow().records.find(LASTING).expect("it is never deleted");
    while actor.goes_on() {
        let Ok(placements) = caller.placements(LASTING).await else { continue };
        for (partition, placement) in (0..).zip(placements) {
            actor.rest(millis(300)).await;
            let describe = DescribePartitions { partitions: one(placement.group, ()) };
            if let Some(Ok(report)) = within(&io, millis(200), caller.ask(describe)).await {
                let told = (report.term, report.start.0, report.end.0);
                actor.run_state.model.borrow_mut().records.bounded(topic, partition, told, actor.now());
            }
        }
    }
}
