//! Man pages and shell completions.

use crate::failure::{Failure, Result};

#[derive(clap::Args)]
pub struct Completions {}

impl Completions {
    pub fn run(self, _line: clap::Command) -> Result {
        Err(Failure::Failed("this command is not built yet".to_owned()))
    }
}

#[derive(clap::Args)]
pub struct Manual {}

impl Manual {
    pub fn run(self, _line: clap::Command) -> Result {
        Err(Failure::Failed("this command is not built yet".to_owned()))
    }
}
