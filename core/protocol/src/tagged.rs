//! Tagged sections: how a message or stored type of format 1 is extended.
//!
//! They follow the type's own bytes to the end of the input. Each is a tag and a length as varints, then a value in
//! postcard, and the tags rise. A section is left out when it has its default value, so state that uses no addition
//! keeps the bytes of format 1.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::frame::{Body, encode_control};

/// Why bytes with tagged sections cannot be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SectionError {
    /// The bytes before the sections, or the sections' tags and lengths, are wrong.
    #[error("it does not parse")]
    Malformed,
    /// A section's value is wrong.
    #[error("its section {0} does not parse")]
    BadSection(u16),
    /// No reader has asked for a section.
    #[error("its section {0} is unknown to this release")]
    UnknownTag(u16),
}

/// Appends a section. Call it in the order of the tags.
pub fn write_section(out: &mut Vec<u8>, tag: u16, value: &impl Serialize) {
    let mut bytes = Vec::new();
    encode_control(value, &mut bytes);
    encode_control(&(tag, bytes.len()), out);
    out.extend_from_slice(&bytes);
}

/// Appends a section, unless its value is the default.
pub fn write_unless_default<T: Serialize + Default + PartialEq>(out: &mut Vec<u8>, tag: u16, value: &T) {
    if *value != T::default() {
        write_section(out, tag, value);
    }
}

/// Appends the tagged fields of a list's items as one section. For each item that has any, it holds how many items were
/// passed over since the last, and the item's own sections.
pub(crate) fn write_items<'a, T: Body + 'a>(out: &mut Vec<u8>, tag: u16, items: impl Iterator<Item = &'a T>) {
    let (mut all, mut own, mut passed) = (Vec::new(), Vec::new(), 0usize);
    for item in items {
        item.write_tagged(&mut own);
        if own.is_empty() {
            passed += 1;
        } else {
            encode_control(&(std::mem::take(&mut passed), &own), &mut all);
            own.clear();
        }
    }
    write_unless_default(out, tag, &all);
}

/// The sections that are yet to be read. Take them in the order of their tags.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sections<'a> {
    rest: &'a [u8],
    /// The first tag that was passed over.
    skipped: Option<u16>,
}

impl<'a> Sections<'a> {
    /// Reads a value in postcard, and the sections that follow it.
    pub fn after<T: DeserializeOwned>(bytes: &'a [u8]) -> Result<(T, Self), SectionError> {
        let (value, rest) = postcard::take_from_bytes(bytes).map_err(|_| SectionError::Malformed)?;
        let (mut unchecked, mut previous) = (rest, None);
        while let Some((tag, _, after)) = first_section(unchecked)? {
            if previous.replace(tag) >= Some(tag) {
                return Err(SectionError::Malformed);
            }
            unchecked = after;
        }
        Ok((value, Self { rest, skipped: None }))
    }

    /// The value of the section with this tag, if there is one.
    pub fn take<T: DeserializeOwned>(&mut self, tag: u16) -> Result<Option<T>, SectionError> {
        while let Some((found, bytes, rest)) = first_section(self.rest)?.filter(|(found, ..)| *found <= tag) {
            self.rest = rest;
            if found == tag {
                let Ok((value, [])) = postcard::take_from_bytes(bytes) else {
                    return Err(SectionError::BadSection(tag));
                };
                return Ok(Some(value));
            }
            self.skipped.get_or_insert(found);
        }
        Ok(None)
    }

    /// Reads what [`write_items`] wrote into the same items.
    pub(crate) fn take_items<'b, T: Body + 'b>(
        &mut self,
        tag: u16,
        mut items: impl Iterator<Item = &'b mut T>,
    ) -> Result<(), SectionError> {
        let (all, bad) = (self.take::<Vec<u8>>(tag)?.unwrap_or_default(), SectionError::BadSection(tag));
        let mut rest = &all[..];
        while !rest.is_empty() {
            let ((passed, own), after) = postcard::take_from_bytes::<(usize, &[u8])>(rest).map_err(|_| bad)?;
            items.nth(passed).ok_or(bad)?.read_tagged(&mut Sections::after::<()>(own)?.1)?;
            rest = after;
        }
        Ok(())
    }

    /// Fails if a section was not taken. Stored state needs this check, since a replica that ignored a section would
    /// differ from the others.
    pub fn finish(self) -> Result<(), SectionError> {
        let left = first_section(self.rest)?.map(|(tag, ..)| tag);
        self.skipped.or(left).map_or(Ok(()), |tag| Err(SectionError::UnknownTag(tag)))
    }
}

/// A tag, its value's bytes, and all that follows them.
type Section<'a> = (u16, &'a [u8], &'a [u8]);

fn first_section(bytes: &[u8]) -> Result<Option<Section<'_>>, SectionError> {
    if bytes.is_empty() {
        return Ok(None);
    }
    let ((tag, value), rest) = postcard::take_from_bytes(bytes).map_err(|_| SectionError::Malformed)?;
    Ok(Some((tag, value, rest)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample() -> Vec<u8> {
        let mut bytes = vec![7];
        write_section(&mut bytes, 1, &300u32);
        write_section(&mut bytes, 4, &"ab");
        bytes
    }

    #[test]
    fn sections_keep_their_bytes_and_absent_ones_read_as_none() {
        let bytes = sample();
        assert_eq!(bytes, [7, 1, 2, 0xac, 2, 4, 3, 2, b'a', b'b']);
        let (head, mut sections) = Sections::after::<u8>(&bytes).unwrap();
        assert_eq!((head, sections.take(1), sections.take::<u8>(2)), (7, Ok(Some(300u32)), Ok(None)));
        assert_eq!((sections.take(4), sections.finish()), (Ok(Some("ab".to_owned())), Ok(())));
    }

    #[test]
    fn a_section_that_nobody_takes_is_an_error() {
        let bytes = sample();
        let (_, all) = Sections::after::<u8>(&bytes).unwrap();
        let (mut first, mut last) = (all, all);
        first.take::<u32>(1).unwrap();
        last.take::<String>(4).unwrap();
        assert_eq!(first.finish(), Err(SectionError::UnknownTag(4)));
        assert_eq!(last.finish(), Err(SectionError::UnknownTag(1)));
    }

    #[test]
    fn sections_that_are_cut_repeated_or_too_long_are_refused() {
        for bytes in [&[7, 1][..], &[7, 1, 2, 0], &[7, 1, 1, 0, 1, 1, 0], &[7, 2, 1, 0, 1, 1, 0]] {
            assert_eq!(Sections::after::<u8>(bytes).unwrap_err(), SectionError::Malformed);
        }
        let (_, mut sections) = Sections::after::<u8>(&[7, 1, 2, 0, 0]).unwrap();
        assert_eq!(sections.take::<u8>(1), Err(SectionError::BadSection(1)));
    }
}
