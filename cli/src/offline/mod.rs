//! The commands that change the directory of a stopped node.

mod discard;
mod rebuild;
mod reshard;

use std::os::unix::fs::MetadataExt;
use std::path::Path;

pub use discard::Discard;
pub use rebuild::Rebuild;
pub use reshard::Reshard;

use crate::failure::{Failure, Result};

/// The commands make files that only their owner can read, so under another user they would lock the node out.
fn check_owner(dir: &Path) -> Result {
    // Whatever keeps the file from being looked at is reported when it is opened.
    let Ok(owner) = dir.join("identity").metadata().map(|file| file.uid()) else { return Ok(()) };
    if owner == rustix::process::geteuid().as_raw() {
        return Ok(());
    }
    let fault = format!("the files in {} belong to user {owner}, whose node could not read new ones", dir.display());
    Err(Failure::Failed(format!("{fault}; run this as that user, such as with `sudo -u '#{owner}'`")))
}
