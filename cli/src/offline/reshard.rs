//! `corelog reshard`.

use crate::failure::{Failure, Result};

#[derive(clap::Args)]
pub struct Reshard {}

impl Reshard {
    pub fn run(self) -> Result {
        Err(Failure::Failed("this command is not built yet".to_owned()))
    }
}
