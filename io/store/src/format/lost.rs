//! The payload of a placeholder: empty, or the records that it stands for.

use bytes::{BufMut, Bytes};

use super::Reader;
use crate::Records;

const VERSION: u8 = 1;

pub(crate) fn encode(records: Option<Records>) -> Bytes {
    let Some(records) = records else { return Bytes::new() };
    let mut out = vec![VERSION];
    out.put_u64_le(records.first_offset);
    out.put_u32_le(records.count);
    out.put_i64_le(records.max_time);
    out.into()
}

impl Records {
    /// The [`Entry::records`](crate::Entry::records) of a placeholder with this payload.
    pub fn of_placeholder(payload: &[u8]) -> Option<Self> {
        let mut reader = Reader(payload.strip_prefix(&[VERSION])?);
        let records = Records { first_offset: reader.u64()?, count: reader.u32()?, max_time: reader.i64()? };
        let ends = records.first_offset.checked_add(records.count.into()).is_some();
        (reader.0.is_empty() && records.count > 0 && ends).then_some(records)
    }
}
