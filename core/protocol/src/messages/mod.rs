//! The requests and replies of every operation.
//!
//! Postcard is not self-describing, so these shapes are frozen within a protocol version. An enum may gain variants at
//! its end. A struct that needs another field becomes a new operation.

use serde::{Deserialize, Serialize};

use crate::ClientId;
use crate::frame::Body;

/// Declares messages that hold no batches.
macro_rules! messages {
    ($($(#[$meta:meta])* pub struct $name:ident $body:tt)*) => {$(
        $(#[$meta])*
        #[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
        pub struct $name $body

        impl $crate::frame::Body for $name {}
    )*};
}

mod access;
mod classic;
mod cluster;
mod consumers;
mod groups;
mod login;
mod measures;
mod moves;
mod offsets;
mod partitions;
mod topics;

pub use access::*;
pub use classic::*;
pub use cluster::*;
pub use consumers::*;
pub use groups::*;
pub use login::*;
pub use measures::*;
pub use moves::*;
pub use offsets::*;
pub use partitions::*;
pub use topics::*;

messages! {
    /// The reply of an operation that has nothing to tell.
    pub struct Done {}

    /// Names one metadata write, so that a retry gets the first answer and takes no second effect.
    #[derive(Copy, PartialOrd, Ord)]
    pub struct WriteId {
        /// The client.
        pub client: ClientId,
        /// Rises with each write of that client, and is repeated in its retries.
        pub number: u64,
    }
}

/// One page of a list, in the order of names.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Listing<T> {
    /// The page.
    pub items: Vec<T>,
    /// Whether more follow the last item.
    pub more: bool,
}

impl<T: Body> Body for Listing<T> {}
