//! Reading the text that people give: settings, secrets, PEM and the lines of standard input.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;

/// A wrong path may name a log, or a device that never ends.
const LARGEST_FILE: u64 = 1 << 20;

/// Drops a byte-order mark, and turns UTF-16 that starts with one into UTF-8. Other bytes pass as they are.
pub fn decode(source: impl Read) -> impl Read {
    DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(source)
}

/// The text of a file.
pub fn read(path: &Path) -> Result<String, String> {
    let name = path.display();
    match File::open(path).and_then(|file| io::read_to_string(decode(file).take(LARGEST_FILE + 1))) {
        Ok(text) if text.len() as u64 > LARGEST_FILE => Err(format!("{name} is over 1 MiB; is it the right file?")),
        Ok(text) => Ok(text),
        Err(error) if error.kind() == io::ErrorKind::InvalidData => {
            Err(format!("{name} is not UTF-8 text; save it as that"))
        }
        Err(error) => Err(format!("cannot read {name}: {error}")),
    }
}
