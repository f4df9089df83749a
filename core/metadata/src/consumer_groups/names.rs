//! The names of consumer groups and of their instances. They may be any text, but in format 1 only what a topic's may.

use corelog_protocol::limits::NAME_LENGTH;
use corelog_protocol::messages::FORMAT_2;
use corelog_protocol::{QualifiedName, check_name};

use super::Context;
use crate::Result;

/// Checks the name of a group that is to be stored.
pub(super) fn check_new_group(ctx: Context, group: &QualifiedName) -> Result<()> {
    ctx.streams.check_group(group)?;
    check_format(ctx.format, &group.name)
}

pub(super) fn check_instance(format: u16, instance: Option<&str>) -> Result<()> {
    let Some(name) = instance else { return Ok(()) };
    if !(1..=NAME_LENGTH).contains(&name.len()) {
        refuse!(InvalidName, "the instance name is {} bytes long; choose one of 1 to {NAME_LENGTH}", name.len());
    }
    check_format(format, name)
}

fn check_format(format: u16, name: &str) -> Result<()> {
    if format < FORMAT_2
        && let Err(error) = check_name(name)
    {
        refuse!(InvalidName, "{error}, until the upgrade of all nodes is finished");
    }
    Ok(())
}
