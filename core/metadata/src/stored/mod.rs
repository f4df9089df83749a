//! The on-disk schema of entries and snapshots.
//!
//! Each stored type mirrors a message or an in-memory type. A change to the original does not compile until it is
//! handled here, and so cannot change a stored byte unnoticed. The fields here are frozen. An entry grows by tagged
//! fields, and a snapshot by sections.

use std::collections::BTreeMap;
use std::sync::Arc;

use corelog_protocol::frame::Body;

/// The stored form of an `L`.
pub(crate) trait Stored<L>: Sized {
    fn store(live: &L) -> Self;
    fn load(self) -> L;
}

/// Declares stored structs.
///
/// The fields under `+ tagged` follow an entry as sections. Those under `+ without` are not stored here, and are loaded
/// with their defaults.
macro_rules! stored_structs {
    ($($name:ident for $live:ty { $($field:ident: $type:ty),* $(,)? }
        $(+ tagged { $($tag:literal => $tagged:ident: $tagged_type:ty),* $(,)? })?
        $(+ without { $($omitted:ident),* })?
    )*) => {$(
        #[derive(Clone, serde::Serialize, serde::Deserialize)]
        pub(crate) struct $name {
            $(pub $field: $type,)*
            $($(#[serde(skip)] pub $tagged: $tagged_type,)*)?
        }

        #[allow(unused_variables, reason = "a struct may have no fields")]
        impl Stored<$live> for $name {
            fn store(live: &$live) -> Self {
                type Live = $live;
                let Live { $($field,)* $($($tagged,)*)? $($($omitted: _,)*)? } = live;
                Self { $($field: Stored::store($field),)* $($($tagged: Stored::store($tagged),)*)? }
            }

            fn load(self) -> $live {
                type Live = $live;
                Live {
                    $($field: self.$field.load(),)*
                    $($($tagged: self.$tagged.load(),)*)?
                    $($($omitted: Default::default(),)*)?
                }
            }
        }

        impl super::Body for $name {$(
            fn write_tagged(&self, out: &mut Vec<u8>) {
                $(corelog_protocol::tagged::write_unless_default(out, $tag, &self.$tagged);)*
            }

            fn read_tagged(
                &mut self,
                sections: &mut corelog_protocol::tagged::Sections<'_>,
            ) -> Result<(), corelog_protocol::tagged::SectionError> {
                $(self.$tagged = sections.take($tag)?.unwrap_or_default();)*
                Ok(())
            }
        )?}
    )*};
}

/// Declares stored enums. They grow by variants at their ends.
macro_rules! stored_enums {
    ($($name:ident for $live:ty {
        $($variant:ident $(($value:ident: $value_type:ty))? $({ $($field:ident: $type:ty),* })?),* $(,)?
    })*) => {$(
        #[derive(Clone, serde::Serialize, serde::Deserialize)]
        pub(crate) enum $name {
            $($variant $(($value_type))? $({ $($field: $type),* })?,)*
        }

        impl Stored<$live> for $name {
            fn store(live: &$live) -> Self {
                type Live = $live;
                match live {$(
                    Live::$variant $(($value))? $({ $($field),* })? =>
                        Self::$variant $((Stored::store($value)))? $({ $($field: Stored::store($field)),* })?,
                )*}
            }

            fn load(self) -> $live {
                type Live = $live;
                match self {$(
                    Self::$variant $(($value))? $({ $($field),* })? =>
                        Live::$variant $(($value.load()))? $({ $($field: $field.load()),* })?,
                )*}
            }
        }
    )*};
}

pub(crate) mod entries;
pub(crate) mod groups;
pub(crate) mod replies;
pub(crate) mod state;
pub(crate) mod values;

impl<L, S: Stored<L>> Stored<Arc<L>> for S {
    fn store(live: &Arc<L>) -> Self {
        <S as Stored<L>>::store(live)
    }

    fn load(self) -> Arc<L> {
        Arc::new(<S as Stored<L>>::load(self))
    }
}

impl<L, S: Stored<L>> Stored<Option<L>> for Option<S> {
    fn store(live: &Option<L>) -> Self {
        live.as_ref().map(S::store)
    }

    fn load(self) -> Option<L> {
        self.map(S::load)
    }
}

impl<L, S: Stored<L>> Stored<Vec<L>> for Vec<S> {
    fn store(live: &Vec<L>) -> Self {
        live.iter().map(S::store).collect()
    }

    fn load(self) -> Vec<L> {
        self.into_iter().map(S::load).collect()
    }
}

impl<L, S: Stored<L>> Stored<Box<[L]>> for Vec<S> {
    fn store(live: &Box<[L]>) -> Self {
        live.iter().map(S::store).collect()
    }

    fn load(self) -> Box<[L]> {
        self.into_iter().map(S::load).collect()
    }
}

impl<L, S: Stored<L>> Stored<BTreeMap<u64, L>> for Vec<(u64, S)> {
    fn store(live: &BTreeMap<u64, L>) -> Self {
        live.iter().map(|(key, value)| (*key, S::store(value))).collect()
    }

    fn load(self) -> BTreeMap<u64, L> {
        self.into_iter().map(|(key, value)| (key, value.load())).collect()
    }
}

impl<A, B, S: Stored<A>, T: Stored<B>> Stored<(A, B)> for (S, T) {
    fn store((first, second): &(A, B)) -> Self {
        (S::store(first), T::store(second))
    }

    fn load(self) -> (A, B) {
        (self.0.load(), self.1.load())
    }
}
