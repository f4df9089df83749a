//! The flags that every client command takes.

use std::fmt::Display;
use std::time::Duration;

use corelog_client::{Client, ClientOptions};
use serde::Serialize;

use crate::failure::Result;
use crate::{terminal, values};

#[derive(clap::Args)]
#[command(next_help_heading = "Client options")]
pub struct Connection {
    /// Any nodes of the cluster
    #[arg(long, global = true, env = "CORELOG_SERVER", value_name = "HOST:PORT[,HOST:PORT…]")]
    #[arg(default_value = "127.0.0.1:7400", value_parser = values::servers)]
    pub server: String,
    /// The deadline of each call to the cluster
    #[arg(long, global = true, value_name = "TIME", default_value = "30s", value_parser = values::timeout)]
    pub timeout: Duration,
    /// Print JSON
    #[arg(long, global = true)]
    pub json: bool,
}

impl Connection {
    pub async fn open(&self) -> Result<Client> {
        Ok(Client::connect_with(&self.server, ClientOptions::default().timeout(self.timeout)).await?)
    }

    /// Prints a result in the form that was asked for.
    pub fn show(&self, json: impl Serialize, text: impl Display) -> Result {
        if self.json {
            terminal::print(serde_json::to_string(&json).expect("results have only text keys"))
        } else {
            terminal::print(text)
        }
    }
}
