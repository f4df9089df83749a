//! `corelog token`.

use std::time::{Duration, SystemTime};

use corelog_client::TokenInfo;
use serde_json::{Value, json};

use crate::connection::Connection;
use crate::failure::Result;
use crate::terminal::{self, table};
use crate::values;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Make a token, and print it. It cannot be shown again
    Create {
        /// A name for it, such as that of the program which will use it
        #[arg(value_parser = values::stream_name)]
        name: String,
        /// How long it is valid
        #[arg(long, value_name = "TIME", default_value = "90d", value_parser = values::lifetime)]
        expires: Duration,
        #[command(flatten)]
        owner: Owner,
    },
    /// List a user's tokens
    List(Owner),
    /// Delete a token, and end the connections that use it
    Delete {
        /// The token's name
        #[arg(value_parser = values::stream_name)]
        name: String,
        /// Accepted as on every `delete`. A token holds nothing to lose, so nothing is asked
        #[arg(long, short)]
        yes: bool,
        #[command(flatten)]
        owner: Owner,
    },
}

#[derive(clap::Args)]
pub struct Owner {
    /// The user that it logs in as [default: the one who is logged in]
    #[arg(long, value_name = "NAME", value_parser = values::stream_name)]
    user: Option<String>,
}

impl Command {
    pub async fn run(self, connection: &Connection) -> Result {
        let client = connection.open().await?;
        match self {
            Self::Create { name, expires, owner: Owner { user } } => {
                let expires = SystemTime::now() + expires;
                let token = client.create_token(user.as_deref(), &name, expires).await?;
                let (token, expires) = (token.expose(), date(expires));
                connection.show(json!({"name": name, "user": user, "token": token, "expires": expires}), token)?;
                terminal::note(format_args!("token {name} is valid until {expires}, and cannot be shown again"));
                Ok(())
            }
            Self::List(Owner { user }) => {
                let (tokens, now) = (client.list_tokens(user.as_deref()).await?, SystemTime::now());
                let json = |it: &TokenInfo| json!({"name": it.name, "expires": date(it.expires), "expired": it.expires <= now});
                let row = |it: &TokenInfo| {
                    [it.name.clone(), date(it.expires), if it.expires <= now { "expired" } else { "valid" }.to_owned()]
                };
                let text = table(["TOKEN", "EXPIRES", "STATE"], tokens.iter().map(row));
                connection.show(Value::from_iter(tokens.iter().map(json)), text)
            }
            Self::Delete { name, owner: Owner { user }, .. } => {
                client.delete_token(user.as_deref(), &name).await?;
                connection.show(json!({"name": name, "deleted": true}), format!("deleted token {name}"))
            }
        }
    }
}

/// Another client may have given any time, and RFC 3339 ends with the year 9999.
fn date(time: SystemTime) -> String {
    let last = SystemTime::UNIX_EPOCH + Duration::from_secs(253_402_300_799);
    humantime::format_rfc3339_seconds(time.clamp(SystemTime::UNIX_EPOCH, last)).to_string()
}
