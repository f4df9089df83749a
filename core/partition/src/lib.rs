//! The state machine of one Corelog partition: offsets, producer sequences, consumer offsets and their fences.
//!
//! Every replica applies committed entries to a [`Partition`]. The leader also keeps [`UncommittedBatches`] for the
//! batches that it has logged but not yet committed, and [`UncommittedOffsets`] for claims and commits. Its
//! [`Cleaner`] compacts old records into a [`History`].

mod chunk;
mod command;
mod compaction;
mod cursors;
mod gaps;
mod history;
pub mod keys;
mod producers;
mod state;
mod uncommitted_batches;
mod uncommitted_offsets;

use corelog_protocol::tagged::{SectionError, Sections};

pub use chunk::{Chunk, ChunkBatch};
pub use command::{Command, KIND_CHUNK, KIND_COMMAND, KIND_RECORDS};
pub use compaction::{Cleaner, PassOptions, Source};
pub use history::{History, KeptTombstones, Switch};
pub use state::Partition;
pub use uncommitted_batches::{Admission, UncommittedBatches};
pub use uncommitted_offsets::UncommittedOffsets;

/// A committed entry or a snapshot that this replica cannot use. Going on would make it differ from the others.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Unusable(String);

/// The first byte of every stored command and snapshot.
const FORMAT: u8 = 1;

fn encode(value: &impl serde::Serialize) -> Vec<u8> {
    postcard::to_extend(value, vec![FORMAT]).expect("a vector takes any length")
}

/// Reads a value, and has `extend` take the tagged sections that follow it.
fn decode<T: serde::de::DeserializeOwned>(
    what: &str,
    bytes: &[u8],
    extend: impl FnOnce(&mut T, &mut Sections) -> Result<(), SectionError>,
) -> Result<T, Unusable> {
    let read = |body| {
        let (mut value, mut sections) = Sections::after(body)?;
        extend(&mut value, &mut sections)?;
        sections.finish().map(|()| value)
    };
    match bytes.split_first() {
        Some((&FORMAT, body)) => read(body).map_err(|error| Unusable(format!("a {what} cannot be read: {error}"))),
        Some((format, _)) => Err(Unusable(format!("a {what} has format {format}, which needs a newer release"))),
        None => Err(Unusable(format!("a {what} is empty"))),
    }
}
