//! Reading the logs of a stopped node.

use corelog_runtime::Doorbell;
use corelog_runtime::sim::SimIo;
use corelog_store::{Entry, Event, Read, ReadError, ReadFrom, RecoveredLog, Store};

/// Every entry of a log. `bell` is the one that the store was opened with.
pub async fn read_entries(
    store: &mut Store<SimIo>,
    bell: &Doorbell,
    log: &RecoveredLog,
) -> Result<Vec<Entry>, ReadError> {
    let mut entries = Vec::new();
    while let next = log.base.index + 1 + entries.len() as u64
        && next <= log.last_index
    {
        let read = match store.read(log.id, ReadFrom::Index(next), log.last_index, usize::MAX) {
            Read::Ready(read) => read,
            Read::Pending(_) => loop {
                match store.poll() {
                    Some(Event::Read { result, .. }) => break result,
                    Some(_) => {}
                    None => bell.wait().await,
                }
            },
        };
        entries.extend(read?);
    }
    Ok(entries)
}
