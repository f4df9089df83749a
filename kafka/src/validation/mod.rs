//! Checks every length and count of a request, before the codec takes memory for it.
//!
//! kafka-protocol reserves room for as many items as a list announces. So each request is first walked along its
//! schema, which allocates nothing, and proves that the items are there and not too many.

#[cfg(any(test, feature = "fuzzing"))]
pub(crate) mod samples;
mod schemas;
#[cfg(test)]
mod tests;

pub(crate) use self::schemas::schema;
use crate::ConnectionError;

/// The items of all the lists of one request. It leaves room for every partition of the largest topic.
const ITEMS: usize = 1 << 17;
/// A handler compares or copies a topic's name for each of its partitions. This bounds a string's bytes times the items
/// of the list after it, over a whole request. No legal names reach it.
const REPEATED_BYTES: usize = ITEMS * 512;
/// What one item may come to hold: its decoded form, its part of the native request, its error and its reply.
pub(crate) const ITEM_BYTES: usize = 512;

/// What a field looks like on the wire.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Shape {
    /// A number, a flag or an id of so many bytes.
    Fixed(usize),
    /// A string.
    Text,
    /// Bytes.
    Blob,
    /// A list of numbers or strings.
    List(&'static Shape),
    /// A list of structures.
    Rows(&'static [Shape]),
    /// A structure.
    Fields(&'static [Shape]),
    /// A structure that is there only if the byte before it is 1.
    Nullable(&'static [Shape]),
    /// A field that the versions from this one on have.
    Since(i16, &'static Shape),
    /// A field that the versions up to this one have.
    Until(i16, &'static Shape),
    /// A tagged field that the codec knows. It decodes those in place, whatever size they state.
    Tagged(u32, &'static Shape),
}

impl Shape {
    /// What it is in one version, if it is there.
    fn at(self, version: i16) -> Option<Self> {
        match self {
            Self::Since(first, shape) => shape.at(version).filter(|_| version >= first),
            Self::Until(last, shape) => shape.at(version).filter(|_| version <= last),
            shape => Some(shape),
        }
    }

    /// The one of `fields` that has this tag.
    fn tagged(fields: &[Self], tag: u32, version: i16) -> Option<Self> {
        fields.iter().find_map(|field| match field.at(version)? {
            Self::Tagged(known, shape) if known == tag => Some(*shape),
            _ => None,
        })
    }
}

/// Walks one request along its schema.
pub(crate) struct Validator<'a> {
    rest: &'a [u8],
    version: i16,
    /// Whether lengths are varints, and structures end in tagged fields.
    flexible: bool,
    /// The list items and tagged fields that have been walked.
    pub items: usize,
    /// The bytes in the fields that are neither numbers nor strings.
    pub blob_bytes: usize,
    /// The length of the last string.
    text_bytes: usize,
    repeated_bytes: usize,
}

impl<'a> Validator<'a> {
    pub fn new(bytes: &'a [u8], version: i16, flexible: bool) -> Self {
        Self { rest: bytes, version, flexible, items: 0, blob_bytes: 0, text_bytes: 0, repeated_bytes: 0 }
    }

    /// The bytes that have not been walked.
    pub fn left(&self) -> usize {
        self.rest.len()
    }

    /// Reads the header of a request: its correlation id and its client id. The latter is never compact.
    pub fn header(&mut self) -> Result<(i32, &'a [u8]), ConnectionError> {
        let [_key_and_version @ .., a, b, c, d] = self.array::<8>()?;
        let length = nullable(i16::from_be_bytes(self.array()?).into())?;
        let client_id = self.take(length)?;
        self.fields(&[])?;
        Ok((i32::from_be_bytes([a, b, c, d]), client_id))
    }

    /// Walks a structure.
    pub fn fields(&mut self, fields: &[Shape]) -> Result<(), ConnectionError> {
        fields.iter().try_for_each(|field| self.shape(*field))?;
        if !self.flexible {
            return Ok(());
        }
        let count = self.varint()? as usize;
        for _ in 0..self.count(count)? {
            let (tag, size) = (self.varint()?, self.varint()? as usize);
            let end = self.left().checked_sub(size).ok_or_else(cut_short)?;
            self.shape(Shape::tagged(fields, tag, self.version).unwrap_or(Shape::Fixed(size)))?;
            if self.left() != end {
                return Err(ConnectionError::Malformed("a tagged field does not have the size that it states".into()));
            }
        }
        Ok(())
    }

    fn shape(&mut self, shape: Shape) -> Result<(), ConnectionError> {
        let length = match shape {
            Shape::Fixed(length) => length,
            Shape::Text => return self.text().map(drop),
            Shape::Blob => self.length().inspect(|length| self.blob_bytes += length)?,
            Shape::List(item) => return self.list(*item),
            Shape::Rows(fields) => return self.list(Shape::Fields(fields)),
            Shape::Fields(fields) => return self.fields(fields),
            Shape::Nullable(fields) => return if self.array::<1>()? == [1] { self.fields(fields) } else { Ok(()) },
            Shape::Since(..) | Shape::Until(..) => return shape.at(self.version).map_or(Ok(()), |it| self.shape(it)),
            Shape::Tagged(..) => 0,
        };
        self.take(length).map(drop)
    }

    /// Reads a string's bytes. A null has none.
    pub fn text(&mut self) -> Result<&'a [u8], ConnectionError> {
        let length = if self.flexible { self.length()? } else { nullable(i16::from_be_bytes(self.array()?).into())? };
        if length > i16::MAX as usize {
            return Err(ConnectionError::Malformed(format!(
                "a string has {length} bytes, but at most {} fit",
                i16::MAX
            )));
        }
        self.text_bytes = length;
        self.take(length)
    }

    fn list(&mut self, item: Shape) -> Result<(), ConnectionError> {
        let count = self.length()?;
        self.repeated_bytes += self.count(count)? * self.text_bytes;
        if self.repeated_bytes > REPEATED_BYTES {
            return Err(ConnectionError::Malformed("a name with many partitions is longer than any topic's".into()));
        }
        (0..count).try_for_each(|_| self.shape(item))
    }

    fn count(&mut self, count: usize) -> Result<usize, ConnectionError> {
        self.items = self.items.saturating_add(count);
        if self.items > ITEMS { Err(ConnectionError::TooManyItems(ITEMS)) } else { Ok(count) }
    }

    pub fn length(&mut self) -> Result<usize, ConnectionError> {
        if self.flexible {
            Ok(self.varint()?.saturating_sub(1) as usize)
        } else {
            nullable(i32::from_be_bytes(self.array()?))
        }
    }

    pub fn varint(&mut self) -> Result<u32, ConnectionError> {
        let mut value = 0_u64;
        for shift in [0, 7, 14, 21, 28] {
            let [byte] = self.array()?;
            value |= u64::from(byte & 0x7f) << shift;
            if let (..0x80, Ok(value)) = (byte, u32::try_from(value)) {
                return Ok(value);
            }
        }
        Err(ConnectionError::Malformed("a length has more than 32 bits".into()))
    }

    pub fn array<const N: usize>(&mut self) -> Result<[u8; N], ConnectionError> {
        let (array, rest) = self.rest.split_first_chunk().ok_or_else(cut_short)?;
        self.rest = rest;
        Ok(*array)
    }

    fn take(&mut self, length: usize) -> Result<&'a [u8], ConnectionError> {
        self.rest.split_off(..length).ok_or_else(cut_short)
    }
}

/// A null has no bytes and no items. The codec knows where one is allowed.
fn nullable(length: i32) -> Result<usize, ConnectionError> {
    if length == -1 {
        Ok(0)
    } else {
        length.try_into().map_err(|_| ConnectionError::Malformed("a length is negative".into()))
    }
}

pub(crate) fn cut_short() -> ConnectionError {
    ConnectionError::Malformed("it ends before what it announces".into())
}
