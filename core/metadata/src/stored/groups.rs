//! The sections of a snapshot that hold what format 2 adds for Kafka's groups.

use std::collections::BTreeMap;
use std::sync::Arc;

use corelog_protocol::QualifiedName;
use corelog_protocol::tagged::{SectionError, Sections, write_section};
use serde::Serialize;

use super::values::Name;
use super::{Stored, state};
use crate::consumer_groups::GroupImage;
use crate::{ConsumerGroups, GroupSettings};

/// By the id of the member.
const CONSUMER_DETAILS: u16 = 13;
/// By the id of the group.
const CLASSIC_HOSTS: u16 = 14;
/// By the id of the group.
const FORMER_GENERATIONS: u16 = 15;
const GROUP_SETTINGS: u16 = 16;

pub(crate) fn write(groups: &ConsumerGroups, out: &mut Vec<u8>) {
    let members = groups.iter().flat_map(|group| group.members());
    let details = members.filter_map(|member| Some((member.id.0, &member.consumer.as_ref()?.details)));
    let details = details.filter(|(_, details)| **details != Default::default());
    write_list(out, CONSUMER_DETAILS, details.map(|(id, details)| (id, state::ConsumerDetails::store(details))));

    let hosts = groups.iter().filter_map(|group| Some((group.id.0, &group.classic.as_ref()?.hosts)));
    write_list(out, CLASSIC_HOSTS, hosts.filter(|(_, hosts)| !hosts.is_empty()));

    let former = groups.iter().filter(|group| group.former != Default::default());
    write_list(out, FORMER_GENERATIONS, former.map(|it| (it.id.0, state::FormerGeneration::store(&it.former))));

    let settings = groups.all_settings().map(|(name, it)| (Name::store(name), state::GroupSettings::store(it)));
    write_list(out, GROUP_SETTINGS, settings);
}

/// Completes the images, and returns the settings of groups.
pub(crate) fn read(
    sections: &mut Sections<'_>,
    groups: &mut [GroupImage],
) -> Result<Vec<(QualifiedName, GroupSettings)>, SectionError> {
    let mut details: BTreeMap<u64, state::ConsumerDetails> = sections.take(CONSUMER_DETAILS)?.unwrap_or_default();
    let mut hosts: BTreeMap<u64, Vec<String>> = sections.take(CLASSIC_HOSTS)?.unwrap_or_default();
    let mut former: BTreeMap<u64, state::FormerGeneration> = sections.take(FORMER_GENERATIONS)?.unwrap_or_default();
    for group in groups {
        for member in &mut group.members {
            if let Some(consumer) = &mut member.consumer
                && let Some(details) = details.remove(&member.id.0)
            {
                Arc::make_mut(consumer).details = details.load();
            }
        }
        if let Some(generation) = &mut group.classic
            && let Some(hosts) = hosts.remove(&group.id.0)
        {
            Arc::make_mut(generation).hosts = hosts;
        }
        group.former = former.remove(&group.id.0).map(Stored::load).unwrap_or_default();
    }
    let unclaimed =
        [(CONSUMER_DETAILS, details.len()), (CLASSIC_HOSTS, hosts.len()), (FORMER_GENERATIONS, former.len())];
    if let Some((tag, _)) = unclaimed.into_iter().find(|(_, left)| *left > 0) {
        return Err(SectionError::BadSection(tag));
    }
    Ok(sections.take::<Vec<(Name, state::GroupSettings)>>(GROUP_SETTINGS)?.unwrap_or_default().load())
}

fn write_list(out: &mut Vec<u8>, tag: u16, items: impl Iterator<Item = impl Serialize>) {
    let items = Vec::from_iter(items);
    if !items.is_empty() {
        write_section(out, tag, &items);
    }
}
