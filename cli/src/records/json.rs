//! A record as one line of JSON. What `consume --json` writes, `produce --input json` reads without loss.

use std::fmt;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use corelog_client::{Message, RecordHeader};
use serde::de::{IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;

use super::input::InputRecord;
use crate::values;

#[derive(Serialize)]
struct Printed<'a> {
    topic: &'a str,
    partition: u32,
    offset: u64,
    timestamp: i64,
    #[serde(flatten)]
    key: Key<'a>,
    #[serde(flatten)]
    value: Value<'a>,
    headers: Vec<PrintedHeader<'a>>,
}

#[derive(Serialize)]
struct PrintedHeader<'a> {
    key: &'a str,
    #[serde(flatten)]
    value: Value<'a>,
}

#[derive(Serialize)]
enum Key<'a> {
    #[serde(rename = "key")]
    Text(Option<&'a str>),
    #[serde(rename = "key_base64")]
    Binary(String),
}

#[derive(Serialize)]
enum Value<'a> {
    #[serde(rename = "value")]
    Text(Option<&'a str>),
    #[serde(rename = "value_base64")]
    Binary(String),
}

/// The bytes as text, or else as Base64.
fn text(bytes: &Option<Bytes>) -> Result<Option<&str>, String> {
    bytes.as_deref().map(|bytes| str::from_utf8(bytes).map_err(|_| BASE64_STANDARD.encode(bytes))).transpose()
}

/// Appends a message, without a newline.
pub fn write(message: &Message, out: &mut Vec<u8>) {
    let value = |bytes| text(bytes).map_or_else(Value::Binary, Value::Text);
    let printed = Printed {
        topic: &message.topic,
        partition: message.partition,
        offset: message.offset,
        timestamp: match message.timestamp.duration_since(UNIX_EPOCH) {
            Ok(after) => after.as_millis() as i64,
            Err(before) => (before.duration().as_millis() as i64).wrapping_neg(),
        },
        key: text(&message.key).map_or_else(Key::Binary, Key::Text),
        value: value(&message.value),
        headers: message.headers.iter().map(|it| PrintedHeader { key: &it.key, value: value(&it.value) }).collect(),
    };
    serde_json::to_writer(out, &printed).expect("a vector takes any write");
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object such as {\"key\":\"k\",\"value\":\"v\"}")]
struct Given<'a> {
    #[serde(borrow)]
    key: Option<&'a RawValue>,
    key_base64: Option<String>,
    #[serde(borrow, default, deserialize_with = "even_null")]
    value: Option<&'a RawValue>,
    value_base64: Option<String>,
    headers: Option<Headers>,
    timestamp: Option<serde_json::Value>,
    partition: Option<u32>,
    #[serde(rename = "topic")]
    _topic: Option<IgnoredAny>,
    #[serde(rename = "offset")]
    _offset: Option<IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a header such as {\"key\":\"k\",\"value\":\"v\"}")]
struct GivenHeader<'a> {
    key: String,
    #[serde(borrow)]
    value: Option<&'a RawValue>,
    value_base64: Option<String>,
}

/// Tells `"value":null` from no value at all.
fn even_null<'a, D: Deserializer<'a>>(deserializer: D) -> Result<Option<&'a RawValue>, D::Error> {
    Deserialize::deserialize(deserializer).map(Some)
}

/// Reads one line.
pub fn read(line: &[u8]) -> Result<InputRecord, String> {
    if !line.trim_ascii_start().starts_with(b"{") {
        return Err("expected one object a line, in UTF-8, such as {\"key\":\"k\",\"value\":\"v\"}".to_owned());
    }
    let given: Given = serde_json::from_slice(line).map_err(|error| {
        let hint = if error.is_eof() { "; each object must be on one line, as `jq -c` writes them" } else { "" };
        error.to_string().replace(" at line 1 column ", " at column ") + hint
    })?;
    if given.value.is_none() && given.value_base64.is_none() {
        return Err("there is no `value` or `value_base64`; for a record without one, write \"value\":null".to_owned());
    }
    Ok(InputRecord {
        key: bytes("key", given.key, given.key_base64)?,
        value: bytes("value", given.value, given.value_base64)?,
        headers: given.headers.map(|headers| headers.0).unwrap_or_default(),
        timestamp: given.timestamp.as_ref().map(timestamp).transpose()?,
        partition: given.partition,
    })
}

/// A string gives its text, and any other JSON is kept as it was written.
fn bytes(field: &str, plain: Option<&RawValue>, base64: Option<String>) -> Result<Option<Bytes>, String> {
    match (plain.map(RawValue::get).filter(|json| *json != "null"), base64) {
        (None, None) => Ok(None),
        (Some(_), Some(_)) => Err(format!("there are both `{field}` and `{field}_base64`; give one")),
        (Some(json), None) if json.starts_with('"') => match serde_json::from_str::<String>(json) {
            Ok(text) => Ok(Some(text.into())),
            Err(_) => Err(format!("`{field}` is not valid Unicode; give such bytes as `{field}_base64`")),
        },
        (Some(json), None) => Ok(Some(Bytes::copy_from_slice(json.as_bytes()))),
        (None, Some(encoded)) => match BASE64_STANDARD.decode(encoded) {
            Ok(bytes) => Ok(Some(bytes.into())),
            Err(error) => Err(format!("`{field}_base64` is not standard, padded Base64: {error}")),
        },
    }
}

fn timestamp(given: &serde_json::Value) -> Result<SystemTime, String> {
    let time = match given.as_i64() {
        Some(millis @ 0..) => UNIX_EPOCH.checked_add(Duration::from_millis(millis.unsigned_abs())),
        Some(millis) => UNIX_EPOCH.checked_sub(Duration::from_millis(millis.unsigned_abs())),
        None => given.as_str().and_then(values::time),
    };
    time.ok_or_else(|| "`timestamp` is neither whole milliseconds since 1970 nor an RFC 3339 time".to_owned())
}

/// Headers in order and with their repeats, from a list or from a plain object.
struct Headers(Vec<RecordHeader>);

impl<'a> Deserialize<'a> for Headers {
    fn deserialize<D: Deserializer<'a>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self(Vec::new()))
    }
}

impl Headers {
    fn push<E: serde::de::Error>(&mut self, header: GivenHeader<'_>) -> Result<(), E> {
        let value = bytes("value", header.value, header.value_base64).map_err(E::custom)?;
        self.0.push(RecordHeader { key: header.key, value });
        Ok(())
    }
}

impl<'a> Visitor<'a> for Headers {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("headers as [{\"key\":\"k\",\"value\":\"v\"}] or as {\"k\":\"v\"}")
    }

    fn visit_seq<A: SeqAccess<'a>>(mut self, mut list: A) -> Result<Self, A::Error> {
        while let Some(header) = list.next_element()? {
            self.push(header)?;
        }
        Ok(self)
    }

    fn visit_map<A: MapAccess<'a>>(mut self, mut object: A) -> Result<Self, A::Error> {
        while let Some((key, value)) = object.next_entry()? {
            self.push(GivenHeader { key, value, value_base64: None })?;
        }
        Ok(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn header(key: &str, value: Option<&'static [u8]>) -> RecordHeader {
        RecordHeader { key: key.to_owned(), value: value.map(Bytes::from_static) }
    }

    #[test]
    fn headers_keep_their_order_repeats_nulls_and_bytes() {
        let list = br#"{"value":"","headers":[{"key":"b","value":"1"},{"key":"b","value_base64":"/w=="},{"key":"a"}]}"#;
        assert_eq!(
            read(list).unwrap().headers,
            [header("b", Some(b"1")), header("b", Some(b"\xff")), header("a", None)]
        );

        let object = br#"{"value":"","headers":{"b":"1","b":2,"a":null}}"#;
        assert_eq!(
            read(object).unwrap().headers,
            [header("b", Some(b"1")), header("b", Some(b"2")), header("a", None)]
        );
    }

    #[test]
    fn a_value_that_is_not_a_string_is_kept_as_written() {
        let record = read(br#"{"key":17,"value":{"b": 1.10, "a":123456789012345678901234567890}}"#).unwrap();
        assert_eq!(record.key.unwrap(), "17");
        assert_eq!(record.value.unwrap(), r#"{"b": 1.10, "a":123456789012345678901234567890}"#);
    }

    #[test]
    fn a_null_value_must_be_asked_for() {
        assert_eq!(read(br#"{"key":"k","value":null}"#).unwrap().value, None);
        assert!(read(br#"{"key":"k"}"#).unwrap_err().contains("\"value\":null"));
    }

    #[test]
    fn a_timestamp_is_milliseconds_or_a_date() {
        let time = |line: &[u8]| read(line).unwrap().timestamp.unwrap();
        assert_eq!(time(br#"{"value":"","timestamp":1500}"#), UNIX_EPOCH + Duration::from_millis(1500));
        assert_eq!(time(br#"{"value":"","timestamp":"1970-01-01T00:00:02Z"}"#), UNIX_EPOCH + Duration::from_secs(2));
    }

    #[test]
    fn a_wrong_line_is_refused_with_its_cause() {
        for (line, cause) in [
            (r#"{"valeu":"v"}"#, "unknown field `valeu`"),
            (r#"{"value":"v","value_base64":"dg=="}"#, "give one"),
            (r#"{"value_base64":"!"}"#, "Base64"),
            (r#"{"value":"v","timestamp":1.5}"#, "whole milliseconds"),
            (r#"["k",null,"v"]"#, "one object a line"),
            ("{", "on one line"),
        ] {
            let error = read(line.as_bytes()).unwrap_err();
            assert!(error.contains(cause), "{line}: {error}");
        }
    }
}
