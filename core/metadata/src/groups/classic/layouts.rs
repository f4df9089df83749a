//! Reading the start of what Kafka's consumers send each other. Later versions of these layouts only append fields.

use std::collections::BTreeSet;

/// The kind of group whose metadata and assignments have these layouts.
pub(super) const CONSUMER: &str = "consumer";

/// The topics that a member's metadata subscribes to: a version, then an array of names.
pub(super) fn subscription(mut bytes: &[u8]) -> Option<BTreeSet<&str>> {
    take::<2>(&mut bytes)?;
    (0..number(&mut bytes)?).map(|_| text(&mut bytes)).collect()
}

/// The partitions that an assignment names: a version, then an array of topics, each with an array of numbers.
pub(super) fn assignment(mut bytes: &[u8]) -> Option<Vec<(&str, Vec<u32>)>> {
    take::<2>(&mut bytes)?;
    let mut topics = Vec::new();
    for _ in 0..number(&mut bytes)? {
        let name = text(&mut bytes)?;
        topics.push((name, (0..number(&mut bytes)?).map(|_| number(&mut bytes)).collect::<Option<_>>()?));
    }
    Some(topics)
}

fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
    bytes.split_off(..N)?.try_into().ok()
}

fn number(bytes: &mut &[u8]) -> Option<u32> {
    take(bytes).map(u32::from_be_bytes)
}

fn text<'a>(bytes: &mut &'a [u8]) -> Option<&'a str> {
    let length = usize::from(u16::from_be_bytes(take(bytes)?));
    str::from_utf8(bytes.split_off(..length)?).ok()
}
