//! `corelog get`.

use std::ffi::OsString;
use std::io::{self, Write};
use std::os::unix::ffi::OsStringExt;

use corelog_client::KeyReader;

use super::json;
use crate::connection::Connection;
use crate::failure::{Failure, Result};
use crate::values;

#[derive(clap::Args)]
pub struct Get {
    /// The topic, as `topic` or `stream/topic`
    #[arg(value_parser = values::name)]
    topic: String,
    /// The key
    #[arg(allow_negative_numbers = true)]
    key: OsString,
    /// Look in this partition [default: the one that a producer chooses for the key]
    #[arg(long, value_name = "N")]
    partition: Option<u32>,
    #[command(flatten)]
    connection: Connection,
}

impl Get {
    pub async fn run(self) -> Result {
        let reader = self.connection.open().await?.key_reader(&self.topic).await?;
        let found = self.partition.into_iter().fold(reader, KeyReader::partition).get(self.key.into_vec()).await?;
        let (message, mut line) = (found.ok_or(Failure::NoMatch)?, Vec::new());
        match self.connection.json {
            true => json::write(&message, &mut line),
            false => line.extend_from_slice(message.value.as_deref().unwrap_or_default()),
        }
        line.push(b'\n');
        io::stdout().write_all(&line).map_err(Failure::of_output)
    }
}
