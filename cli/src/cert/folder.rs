//! The folder of certificates. Nothing in it is ever replaced.

use std::fmt;
use std::fs::{self, DirBuilder, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use super::authority::Pair;
use crate::failure::{Context, Failure, Result};
use crate::text_file;

pub struct Folder(pub PathBuf);

impl Folder {
    pub fn read(&self, name: &str) -> Result<Pair> {
        let [certificate, key] = self.paths(name).map(|path| {
            let remedy = "make an authority with `corelog cert ca`, or name its folder with --dir";
            text_file::read(&path).map_err(|error| Failure::Failed(format!("{error}; {remedy}")))
        });
        Ok(Pair { certificate: certificate?, key: key? })
    }

    /// Writes both files or neither, and gives their paths.
    pub fn write(&self, name: &str, pair: &Pair) -> Result<[PathBuf; 2]> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.0).context(format_args!("cannot create {self}"))?;
        let [certificate, key] = self.paths(name);
        create(&key, &pair.key, 0o600)?;
        create(&certificate, &pair.certificate, 0o644).inspect_err(|_| drop(fs::remove_file(&key)))?;
        Ok([certificate, key])
    }

    fn paths(&self, name: &str) -> [PathBuf; 2] {
        ["crt", "key"].map(|ending| self.0.join(format!("{name}.{ending}")))
    }
}

impl fmt::Display for Folder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.display().fmt(f)
    }
}

fn create(path: &Path, text: &str, mode: u32) -> Result {
    let name = path.display();
    let mut file = match OpenOptions::new().write(true).create_new(true).mode(mode).open(path) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
            return Err(Failure::Failed(format!("{name} exists, and is left as it is; move it away first")));
        }
        opened => opened.context(format_args!("cannot create {name}"))?,
    };
    let written = file.write_all(text.as_bytes()).and_then(|()| file.sync_all());
    written.inspect_err(|_| drop(fs::remove_file(path))).context(format_args!("cannot write {name}"))
}
