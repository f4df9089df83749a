//! A request from its frame to its reply.

use bytes::{Buf, BufMut, BytesMut};
use corelog_protocol::limits;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::ApiKey;
use kafka_protocol::protocol::StrBytes;

use crate::apis::{APIS, Api, listing};
use crate::codec::{ResponseBody, ResponseFrame};
use crate::names::text;
use crate::validation::{ITEM_BYTES, Validator, cut_short};
use crate::{ConnectionError, Context};

/// A client library. Each has its own way around a partition whose offset cannot be read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Library {
    Java,
    /// Or one of its bindings.
    Librdkafka,
}

/// A request that has passed validation, and is not yet decoded.
pub(crate) struct Request {
    pub api: &'static Api,
    pub version: i16,
    pub body: BytesMut,
    correlation: i32,
    client_id: StrBytes,
    /// The memory that serving it takes.
    pub weight: usize,
}

impl Request {
    /// Reads a frame, without the length before it.
    pub fn read(mut frame: BytesMut) -> Result<Self, ConnectionError> {
        let &[a, b, c, d] = frame.first_chunk().ok_or_else(cut_short)?;
        let (key, version) = (i16::from_be_bytes([a, b]), i16::from_be_bytes([c, d]));
        let serves = |api: &&Api| api.key == ApiKey::ApiVersions || api.versions.contains(&version);
        let api = APIS.iter().find(|api| api.key as i16 == key).filter(serves);
        let api = api.ok_or(ConnectionError::Unserved { key, version })?;

        let is_known = api.versions.contains(&version);
        let mut validator = Validator::new(&frame, version, is_known && api.is_flexible(version));
        let (correlation, client_id) = validator.header()?;
        let client_id = text(String::from_utf8_lossy(&client_id[..client_id.len().min(limits::NAME_LENGTH)]));
        let header = frame.len() - validator.left();
        if is_known {
            validator.fields(api.schema)?;
        }
        // The node counts a produce's batches itself. All else may be copied, into a native request or the reply.
        let own = frame.len() - if api.key == ApiKey::Produce { validator.blob_bytes } else { 0 };
        let weight = (validator.items + 1) * ITEM_BYTES + 2 * own;
        // Kafka ignores what follows a request.
        let end = frame.len() - validator.left();
        frame.truncate(end);
        frame.advance(header);
        Ok(Self { api, version, body: frame, correlation, client_id, weight })
    }

    pub fn is_produce(&self) -> bool {
        self.api.key == ApiKey::Produce
    }

    /// The client's library, if this is the ApiVersions in which one that needs special answers names itself.
    pub fn library(&self) -> Option<Library> {
        let software =
            (self.api.key == ApiKey::ApiVersions).then(|| Validator::new(&self.body, self.version, true).text());
        match software?.ok()? {
            b"apache-kafka-java" => Some(Library::Java),
            name if name.ends_with(b"rdkafka") || name.starts_with(b"confluent-kafka-") => Some(Library::Librdkafka),
            _ => None,
        }
    }

    /// The header of its reply.
    pub fn begin_reply(&self) -> ResponseFrame {
        let mut out = ResponseFrame::begin();
        out.tail.put_i32(self.correlation);
        if self.api.key.response_header_version(self.version) > 0 {
            out.tail.put_u8(0);
        }
        out
    }

    /// Answers ApiVersions, which needs no login. Every client reads version 0, and learns from it what to ask for.
    pub fn list_apis(&self) -> Result<ResponseFrame, ConnectionError> {
        let mut out = self.begin_reply();
        if self.api.versions.contains(&self.version) {
            listing(None).write(self.version, &mut out)?;
        } else {
            listing(Some(ResponseError::UnsupportedVersion)).write(0, &mut out)?;
        }
        Ok(out)
    }

    pub async fn answer(self, cx: &Context) -> Result<ResponseFrame, ConnectionError> {
        if !self.api.versions.contains(&self.version) {
            return self.list_apis();
        }
        let out = self.begin_reply();
        cx.client_id.replace(self.client_id);
        (self.api.serve)(cx, self.body, self.version, out).await
    }
}
