//! Man pages and shell completions.

use std::fs;
use std::path::PathBuf;

use clap_complete::Shell;

use crate::failure::{Context, Result};
use crate::terminal;

#[derive(clap::Args)]
#[command(after_help = "For example: corelog completions bash > ~/.local/share/bash-completion/completions/corelog")]
pub struct Completions {
    /// The shell that will read them
    shell: Shell,
}

impl Completions {
    pub fn run(self, mut line: clap::Command) -> Result {
        // The generator panics when a write fails, as one to a closed pipe does.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut line, "corelog", &mut script);
        terminal::print(String::from_utf8_lossy(&script).trim_end())
    }
}

#[derive(clap::Args)]
pub struct Manual {
    /// Where to write a page for each command
    dir: PathBuf,
}

impl Manual {
    pub fn run(self, line: clap::Command) -> Result {
        let written = fs::create_dir_all(&self.dir).and_then(|()| clap_mangen::generate_to(line, &self.dir));
        written.context(format_args!("cannot write the man pages to {}", self.dir.display()))
    }
}
