//! `corelog node`.

use crate::connection::Connection;
use crate::failure::{Failure, Result};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Move leaders and replicas off a node
    Drain,
}

impl Command {
    pub async fn run(self, _connection: &Connection) -> Result {
        Err(Failure::Failed("this command is not built yet".to_owned()))
    }
}
