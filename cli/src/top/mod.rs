//! `corelog top`: nodes, shards, topics and consumer lag, live on a terminal or as one frame.

mod frame;
mod live;
mod sampler;
mod screen;
mod tables;

use std::env;
use std::io::{self, IsTerminal};
use std::time::Duration;

use self::sampler::Sampler;
use crate::connection::Connection;
use crate::failure::Result;
use crate::values;

const SHORTEST_INTERVAL: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
#[command(after_help = "Keys: 1 to 4 show one table and 0 all, Tab the next; arrows and Page keys scroll; q quits.")]
pub struct Top {
    /// The time between two samples, over which rates are taken
    #[arg(long, value_name = "TIME", default_value = "2s", value_parser = interval)]
    interval: Duration,
    /// Print one frame and exit, as it does when not on a terminal
    #[arg(long)]
    once: bool,
    #[command(flatten)]
    connection: Connection,
}

impl Top {
    pub async fn run(self) -> Result {
        let mut sampler = Sampler::new(self.connection.open().await?);
        let on_terminal = io::stdin().is_terminal() && io::stdout().is_terminal();
        if on_terminal && env::var_os("TERM").is_none_or(|term| term != "dumb") && !self.once && !self.connection.json {
            return live::run(sampler, self.interval).await;
        }
        sampler.next().await?;
        tokio::time::sleep(self.interval).await;
        let frame = sampler.next().await?;
        self.connection.show(&frame, tables::whole(&frame))
    }
}

fn interval(text: &str) -> Result<Duration, String> {
    match values::timeout(text)? {
        interval if interval < SHORTEST_INTERVAL => Err(format!("give {SHORTEST_INTERVAL:?} or more")),
        interval => Ok(interval),
    }
}
