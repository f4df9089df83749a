//! `corelog top`.

use crate::failure::{Failure, Result};

#[derive(clap::Args)]
pub struct Top {}

impl Top {
    pub async fn run(self) -> Result {
        Err(Failure::Failed("this command is not built yet".to_owned()))
    }
}
