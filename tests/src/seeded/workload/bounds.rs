//! Someone who keeps asking where the partitions start and end, so that a deletion is seen as soon as it is made.

use corelog_protocol::messages::{DescribePartitions, Part};

use super::{Desk, LASTING};
use crate::seeded::plan::millis;
use crate::within;

pub(super) async fn run(mut desk: Desk) {
    let (caller, io) = (desk.app.caller(), desk.app.io());
    let topic = desk.stage.model.borrow().records.find(LASTING).expect("it is never deleted");
    while desk.goes_on() {
        let Ok(placements) = caller.placements(LASTING).await else { continue };
        for (partition, placement) in (0..).zip(placements) {
            desk.rest(millis(300)).await;
            let describe = DescribePartitions { partitions: vec![Part { group: placement.group, ask: () }] };
            if let Some(Ok(report)) = within(&io, millis(200), caller.ask(describe)).await {
                let told = (report.term, report.start.0, report.end.0);
                desk.stage.model.borrow_mut().records.bounded(topic, partition, told, desk.now());
            }
        }
    }
}
