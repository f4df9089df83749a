//! Requests made from the schemas, for the tests of the validator and as seeds for fuzzing.

use bytes::{BufMut, BytesMut};

use super::Shape;
use crate::apis::{APIS, Api};
use crate::codec::put_varint;

/// A tag that no request defines.
const STRANGE_TAG: u32 = 99;

/// A well-formed frame for each version of each API. Every string in it is `text`, and all its bytes are `blob`.
pub fn sample_requests(text: &str, blob: &[u8]) -> Vec<Vec<u8>> {
    let versions = |api: &'static Api| api.versions.clone().map(move |version| (api, version));
    let frames = APIS.iter().flat_map(versions).map(|(api, version)| Sample::new(api, version, text, blob).frame());
    frames.map(|frame| [&(frame.len() as u32).to_be_bytes(), &frame[..]].concat()).collect()
}

pub(super) struct Sample<'a> {
    api: &'static Api,
    version: i16,
    text: &'a str,
    blob: &'a [u8],
    /// The items of each list.
    pub items: usize,
    /// The value of each byte of each number.
    pub digit: u8,
    /// What each structure ends with, unless its schema knows that tag.
    pub tag: u32,
}

impl<'a> Sample<'a> {
    pub fn new(api: &'static Api, version: i16, text: &'a str, blob: &'a [u8]) -> Self {
        Self { api, version, text, blob, items: 2, digit: 0, tag: STRANGE_TAG }
    }

    /// Without the length before it.
    pub fn frame(&self) -> BytesMut {
        let mut out = BytesMut::new();
        out.put_i16(self.api.key as i16);
        out.put_i16(self.version);
        out.put_i32(1);
        out.put_i16(-1);
        self.write(Shape::Fields(&[]), &mut out);
        self.write(Shape::Fields(self.api.schema), &mut out);
        out
    }

    fn write(&self, shape: Shape, out: &mut BytesMut) {
        let flexible = self.api.is_flexible(self.version);
        let mut length = |length: usize, width| {
            if flexible { put_varint(out, length as u32 + 1) } else { out.put_uint(length as u64, width) }
        };
        match shape.at(self.version) {
            Some(Shape::Fixed(width)) => out.put_bytes(self.digit, width),
            Some(Shape::Text) => {
                length(self.text.len(), 2);
                out.put_slice(self.text.as_bytes());
            }
            Some(Shape::Blob) => {
                length(self.blob.len(), 4);
                out.put_slice(self.blob);
            }
            Some(Shape::List(item)) => {
                length(self.items, 4);
                (0..self.items).for_each(|_| self.write(*item, out));
            }
            Some(Shape::Rows(fields)) => {
                length(self.items, 4);
                (0..self.items).for_each(|_| self.write(Shape::Fields(fields), out));
            }
            Some(Shape::Nullable(_)) if self.items == 0 => out.put_i8(-1),
            Some(Shape::Nullable(fields)) => {
                out.put_i8(1);
                self.write(Shape::Fields(fields), out);
            }
            Some(Shape::Fields(fields)) => {
                fields.iter().for_each(|field| self.write(*field, out));
                if flexible {
                    let mut value = BytesMut::new();
                    self.write(Shape::tagged(fields, self.tag, self.version).unwrap_or(Shape::Fixed(3)), &mut value);
                    [1, self.tag, value.len() as u32].into_iter().for_each(|number| put_varint(out, number));
                    out.put_slice(&value);
                }
            }
            _ => {}
        }
    }
}
