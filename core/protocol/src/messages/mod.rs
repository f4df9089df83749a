//! The requests and replies of every operation.
//!
//! Postcard is not self-describing, so the fields of these shapes are frozen. An enum may gain variants at its end, and
//! a request or a reply may gain tagged fields. Those are left out on the way to or through an older release, so what
//! must not be lost takes a new operation.

use serde::{Deserialize, Serialize};

use crate::ClientId;
use crate::frame::Body;

/// Declares messages that hold no batches. A request or a reply may be followed by `tagged { 1 => pub name: Type, }`.
/// After that, `parts 2` gives a tag to the tagged fields of what the request asks of its `partitions`.
macro_rules! messages {
    ($($(#[$meta:meta])* pub struct $name:ident $body:tt $(tagged $tagged:tt $(parts $parts:literal)?)?)*) => {
        $(messages!(@one $(#[$meta])* $name $body $($tagged $($parts)?)?);)*
    };

    (@one $(#[$meta:meta])* $name:ident $body:tt) => {
        $(#[$meta])*
        #[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
        pub struct $name $body

        impl $crate::frame::Body for $name {}
    };

    (@one $(#[$meta:meta])* $name:ident
        { $($(#[$doc:meta])* pub $field:ident: $type:ty,)* }
        { $($(#[$tagged_doc:meta])* $tag:literal => pub $tagged:ident: $tagged_type:ty,)* }
        $($parts:literal)?
    ) => {
        $(#[$meta])*
        #[derive(Clone, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
        pub struct $name {
            $($(#[$doc])* pub $field: $type,)*
            $($(#[$tagged_doc])* #[serde(skip)] pub $tagged: $tagged_type,)*
        }

        impl $crate::frame::Body for $name {
            fn write_tagged(&self, out: &mut Vec<u8>) {
                $($crate::tagged::write_unless_default(out, $tag, &self.$tagged);)*
                $($crate::tagged::write_items(out, $parts, self.partitions.iter().map(|part| &part.ask));)?
            }

            fn read_tagged(
                &mut self,
                sections: &mut $crate::tagged::Sections<'_>,
            ) -> Result<(), $crate::tagged::SectionError> {
                $(self.$tagged = sections.take($tag)?.unwrap_or_default();)*
                $(sections.take_items($parts, self.partitions.iter_mut().map(|part| &mut part.ask))?;)?
                Ok(())
            }
        }

        /// Shows what is sent, so a tagged field only if it is set.
        impl std::fmt::Debug for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                let mut shown = f.debug_struct(stringify!($name));
                $(shown.field(stringify!($field), &self.$field);)*
                $(if self.$tagged != <$tagged_type>::default() {
                    shown.field(stringify!($tagged), &self.$tagged);
                })*
                shown.finish()
            }
        }
    };
}

mod access;
mod acls;
mod classic;
mod cluster;
mod commits;
mod consumers;
mod groups;
mod login;
mod measures;
mod moves;
mod offsets;
mod partitions;
mod placement;
mod settings;
mod tables;
mod topics;

pub use access::*;
pub use acls::*;
pub use classic::*;
pub use cluster::*;
pub use commits::*;
pub use consumers::*;
pub use groups::*;
pub use login::*;
pub use measures::*;
pub use moves::*;
pub use offsets::*;
pub use partitions::*;
pub use placement::*;
pub use settings::*;
pub use tables::*;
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

#[cfg(test)]
mod tests {
    use crate::Revision;
    use crate::frame::{Frame, FrameReader, FrameWriter, Header, Kind};

    messages! {
        pub struct Before {
            pub number: u8,
        }

        pub struct After {
            pub number: u8,
        } tagged {
            3 => pub note: Option<String>,
        }
    }

    fn sent(note: Option<&str>, tagged_fields: bool) -> Frame {
        let (mut out, mut chunks, mut reader) = (FrameWriter::default(), Vec::new(), FrameReader::new(1 << 10));
        out.set_tagged_fields(tagged_fields);
        out.body(Header::new(Kind::Request, 1, 1, Revision(0)), After { number: 7, note: note.map(String::from) });
        out.take(&mut chunks);
        reader.push(&chunks.concat());
        reader.next_frame().unwrap().unwrap()
    }

    #[test]
    fn a_tagged_field_is_sent_only_if_it_is_set_and_the_other_side_reads_such_fields() {
        assert_eq!(sent(Some("a"), true).control(), [7, 3, 3, 1, 1, b'a']);
        assert_eq!(sent(Some("a"), false).control(), [7]);
        assert_eq!(sent(None, true).control(), [7]);
    }

    #[test]
    fn a_tagged_field_reaches_a_reader_that_knows_it_and_is_passed_over_by_another() {
        assert_eq!(sent(Some("a"), true).decode(), Ok(After { number: 7, note: Some("a".into()) }));
        assert_eq!(sent(Some("a"), false).decode(), Ok(After { number: 7, note: None }));
        assert_eq!(sent(Some("a"), true).decode(), Ok(Before { number: 7 }));
    }
}
