//! The compacted topic comes down to one record for each key, and every replica holds the same table.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use corelog_client::{Message, Position};
use corelog_partition::Partition;
use corelog_protocol::batch::Records;
use corelog_store::Entry;

use super::expiry::BRIEF;
use super::progress::{RECOVERY, actor};
use crate::seeded::faults::Nemesis;
use crate::seeded::workload::{PATIENT, TABLE, keys, read_table};
use crate::{millis, sleep};

/// Passes drop every superseded record, and brief tombstones. Lookups agree with what is left.
pub(crate) fn check_table_is_compacted(nemesis: &mut Nemesis) {
    let (actor, run_state, io) = (actor(nemesis), nemesis.run_state.clone(), nemesis.world.io());
    let Some(plan) = run_state.plan.table else { return };
    let end = actor.end();
    let compacted = nemesis.run(2 * RECOVERY, async move {
        let client = actor.connect(PATIENT).await;
        let known = run_state.model.borrow().table.known();
        let messages = loop {
            let messages = read_table(&actor, &client).await.expect("a healed cluster serves the table");
            let is_clean = BTreeSet::from_iter(messages.iter().map(|it| &it.key)).len() == messages.len();
            client.compact_topic(TABLE, |_| {}).await.expect("a healed cluster compacts");
            if is_clean && (plan.tombstone_retention > BRIEF || messages.iter().all(|it| it.value.is_some())) {
                break messages;
            }
            sleep(&io, millis(200)).await;
        };
        let row = |message: Message| message.key.zip(message.value);
        let rows = BTreeMap::from_iter(messages.into_iter().filter_map(row));
        let found = client.get_many(TABLE, keys(&plan)).await.expect("a healed cluster looks keys up");
        let found = BTreeMap::from_iter(found.into_iter().flatten().filter_map(row));
        let starts = client.find_offsets(TABLE, Position::Earliest).await.expect("a healed cluster answers");
        let table = &mut run_state.model.borrow_mut().table;
        if plan.retention_size.is_some() {
            (0..).zip(starts).for_each(|(partition, start)| table.may_delete_before(partition, start));
            assert!(found.iter().all(|(key, value)| rows.get(key) == Some(value)), "lookups find more than a reader");
        } else {
            assert!(found == rows, "lookups find {:?}, and a reader {:?}", found.keys(), rows.keys());
        }
        for key in keys(&plan) {
            let number = rows.get(&key).map(|value| table.write_of(&key, value));
            table.found(&known, &key, number, actor.now());
        }
        table.last_rows = Some(rows);
        run_state.count("check: the table is compacted");
    });
    compacted.expect("a healed cluster compacts its table");
    end();
}

/// The entries of a replica's log that its history refers to.
pub(super) fn chunks_in<'a>(state: &Partition, entries: &'a [Entry]) -> Vec<&'a Entry> {
    let chunks = state.history().map_or(&[][..], |history| &history.chunks);
    let find = |index| entries.iter().find(|entry| entry.index == index).expect("a replica has each of its chunks");
    chunks.iter().map(|chunk| find(chunk.index.0)).collect()
}

/// The values that a replica would serve.
pub(super) fn rows_in(state: &Partition, entries: &[Entry]) -> BTreeMap<Bytes, Bytes> {
    let (history, mut rows) = (state.history().cloned().unwrap_or_default(), BTreeMap::new());
    let chunks = history.chunks.iter().zip(chunks_in(state, entries));
    let old = chunks.flat_map(|(chunk, entry)| chunk.read(&entry.payload).expect("a chunk parses")).map(|it| it.bytes);
    let new = entries.iter().filter(|entry| entry.records.is_some_and(|it| it.first_offset >= history.end.0));
    for batch in old.chain(new.map(|entry| entry.payload.clone())) {
        let records = Records::new(batch).expect("a batch parses").map(|record| record.expect("a record parses"));
        for record in records.filter(|record| record.offset >= state.start()) {
            let key = record.key.expect("the table takes no record without a key");
            match record.value {
                Some(value) => rows.insert(key, value),
                None => rows.remove(&key),
            };
        }
    }
    rows
}
