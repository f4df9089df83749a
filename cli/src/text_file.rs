//! Reading the small files that people write: settings, secrets and PEM.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

/// A wrong path may name a log, or a device that never ends.
const LARGEST_FILE: u64 = 1 << 20;

/// The text of a UTF-8 file, less its byte-order mark.
pub fn read(path: &Path) -> Result<String, String> {
    let name = path.display();
    match File::open(path).and_then(|file| io::read_to_string(file.take(LARGEST_FILE + 1))) {
        Ok(text) if text.len() as u64 > LARGEST_FILE => Err(format!("{name} is over 1 MiB; is it the right file?")),
        Ok(text) => Ok(text.trim_start_matches('\u{feff}').to_owned()),
        Err(error) if error.kind() == io::ErrorKind::InvalidData => {
            Err(format!("{name} is not UTF-8 text; save it as that"))
        }
        Err(error) => Err(format!("cannot read {name}: {error}")),
    }
}
