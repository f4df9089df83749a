//! `corelog topic accept-loss`.

use std::collections::BTreeSet;

use corelog_client::{Client, LostRecords};
use serde_json::{Value, json};

use crate::connection::Connection;
use crate::failure::Result;
use crate::terminal::{Confirmation, counted, note, or_dash, table};

pub async fn accept(
    client: &Client,
    name: &str,
    partition: Option<u32>,
    confirmation: &Confirmation,
    connection: &Connection,
) -> Result {
    let lost = match partition {
        Some(partition) => client.lost_records_in(name, partition).await?,
        None => client.lost_records(name).await?,
    };
    if lost.is_empty() {
        let place = partition.map_or_else(String::new, |partition| format!("partition {partition} of "));
        let text = format!("nothing is known to be lost in {place}topic {name}, so nothing was changed");
        return connection.show(json(name, &lost), text);
    }
    note(format_args!("No replica has a good copy of these records:\n\n{}\n", rows(&lost)));
    confirmation.require(&format!("give up {} of topic {name} for good", records(&lost)))?;

    // The consent covers no partition whose damage was found while the user was being asked.
    let mut accepted = Vec::new();
    for partition in lost.iter().map(|it| it.partition).collect::<BTreeSet<_>>() {
        accepted.extend(client.accept_loss(name, Some(partition)).await?);
    }
    let text = format!("gave up {} of topic {name}\n\n{}", records(&accepted), rows(&accepted));
    connection.show(json(name, &accepted), text)
}

fn count(lost: &LostRecords) -> u64 {
    lost.offsets.end.saturating_sub(lost.offsets.start)
}

fn records(lost: &[LostRecords]) -> String {
    counted(lost.iter().map(count).fold(0, u64::saturating_add), "record")
}

fn rows(lost: &[LostRecords]) -> String {
    let row = |it: &LostRecords| {
        let (first, last) = (it.offsets.clone().next(), it.offsets.clone().next_back());
        [it.partition.to_string(), or_dash(first), or_dash(last), count(it).to_string()]
    };
    table(["PARTITION", "FIRST OFFSET", "LAST OFFSET", "RECORDS"], lost.iter().map(row))
}

fn json(name: &str, lost: &[LostRecords]) -> Value {
    let range = |it: &LostRecords| {
        let LostRecords { partition, offsets, .. } = it;
        json!({"partition": partition, "start_offset": offsets.start, "end_offset": offsets.end})
    };
    json!({"name": name, "lost": Value::from_iter(lost.iter().map(range))})
}
