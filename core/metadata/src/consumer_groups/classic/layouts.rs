//! The start of Kafka's subscription and assignment layouts. Their later versions only append fields.

use std::collections::BTreeSet;

/// The kind of group whose metadata and assignments have these layouts.
pub(crate) const CONSUMER: &str = "consumer";

/// The topics that a member's metadata subscribes to: a version, then an array of names.
pub(crate) fn subscription(mut bytes: &[u8]) -> Option<BTreeSet<&str>> {
    take::<2>(&mut bytes)?;
    names(&mut bytes)
}

/// The partitions that a member's metadata says it holds. From version 1 they follow the topics and the user data.
pub(super) fn owned(mut bytes: &[u8]) -> Option<Vec<(&str, Vec<u32>)>> {
    take::<2>(&mut bytes)?;
    names(&mut bytes)?;
    user_data(&mut bytes)?;
    partitions(&mut bytes)
}

/// The partitions that an assignment names: a version, then an array of topics, each with an array of numbers.
pub(super) fn assignment(mut bytes: &[u8]) -> Option<Vec<(&str, Vec<u32>)>> {
    take::<2>(&mut bytes)?;
    partitions(&mut bytes)
}

/// An assignment less some partitions. `None` if it has user data, which may have to agree with them, as Streams' does.
pub(super) fn assignment_without(mut bytes: &[u8], removed: &BTreeSet<(&str, u32)>) -> Option<Vec<u8>> {
    take::<2>(&mut bytes)?;
    let rest = partitions(&mut bytes)?.into_iter().map(|(name, mut numbers)| {
        numbers.retain(|number| !removed.contains(&(name, *number)));
        (name, Some(numbers))
    });
    user_data(&mut bytes)?.is_empty().then(|| version_0(rest.collect()))
}

/// A member's metadata with only the topics that are `shown`. All that follows them goes, since it may name others.
pub(crate) fn filter_subscription(bytes: &[u8], shown: impl Fn(&str) -> bool) -> Option<Vec<u8>> {
    Some(version_0(subscription(bytes)?.into_iter().filter(|name| shown(name)).map(|name| (name, None)).collect()))
}

/// The same for an assignment.
pub(crate) fn filter_assignment(bytes: &[u8], shown: impl Fn(&str) -> bool) -> Option<Vec<u8>> {
    let topics = assignment(bytes)?.into_iter().filter(|(name, _)| shown(name));
    Some(version_0(topics.map(|(name, numbers)| (name, Some(numbers))).collect()))
}

fn version_0(topics: Vec<(&str, Option<Vec<u32>>)>) -> Vec<u8> {
    const NO_USER_DATA: i32 = -1;
    let mut bytes = [&[0, 0][..], &(topics.len() as u32).to_be_bytes()].concat();
    for (name, numbers) in topics {
        bytes.extend((name.len() as u16).to_be_bytes().into_iter().chain(name.bytes()));
        if let Some(numbers) = numbers {
            bytes.extend([numbers.len() as u32].into_iter().chain(numbers).flat_map(u32::to_be_bytes));
        }
    }
    bytes.extend(NO_USER_DATA.to_be_bytes());
    bytes
}

fn names<'a>(bytes: &mut &'a [u8]) -> Option<BTreeSet<&'a str>> {
    (0..number(bytes)?).map(|_| text(bytes)).collect()
}

fn partitions<'a>(bytes: &mut &'a [u8]) -> Option<Vec<(&'a str, Vec<u32>)>> {
    let numbers = |bytes: &mut &[u8]| (0..number(bytes)?).map(|_| number(bytes)).collect::<Option<_>>();
    (0..number(bytes)?).map(|_| Some((text(bytes)?, numbers(bytes)?))).collect()
}

fn user_data<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = i32::from_be_bytes(take(bytes)?).max(0);
    bytes.split_off(..length as usize)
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
