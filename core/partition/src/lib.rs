//! The state machine of one Corelog partition: offsets, producer sequences, consumer offsets and their fences.
//!
//! Every replica applies committed entries to a [`Partition`]. The leader also keeps a [`Tail`], which knows the
//! batches that it has logged but not yet committed.

mod command;
mod cursors;
mod producers;
mod state;
mod tail;

pub use command::{Command, KIND_COMMAND, KIND_RECORDS};
pub use state::Partition;
pub use tail::{Admission, Tail};

/// A committed entry or a snapshot that this replica cannot use. Going on would make it differ from the others.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Unusable(String);

/// The first byte of every stored command and snapshot.
const FORMAT: u8 = 1;

fn encode(value: &impl serde::Serialize) -> bytes::Bytes {
    postcard::to_extend(value, vec![FORMAT]).expect("a vector takes any length").into()
}

fn decode<T: serde::de::DeserializeOwned>(what: &str, bytes: &[u8]) -> Result<T, Unusable> {
    match bytes.split_first() {
        Some((&FORMAT, body)) => {
            postcard::from_bytes(body).map_err(|error| Unusable(format!("a {what} does not parse ({error})")))
        }
        Some((format, _)) => Err(Unusable(format!("a {what} has format {format}, which needs a newer release"))),
        None => Err(Unusable(format!("a {what} is empty"))),
    }
}
