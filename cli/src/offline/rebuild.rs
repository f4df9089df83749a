//! `corelog rebuild`.

use crate::failure::{Failure, Result};

#[derive(clap::Args)]
pub struct Rebuild {}

impl Rebuild {
    pub fn run(self) -> Result {
        Err(Failure::Failed("this command is not built yet".to_owned()))
    }
}
