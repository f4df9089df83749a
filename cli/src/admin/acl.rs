//! `corelog acl`.

use corelog_client::Acl;
use serde_json::{Value, json};

use crate::connection::Connection;
use crate::failure::Result;
use crate::terminal::{Confirmation, table};

const EVERY_USER: &str = "*";

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the ACLs of all streams
    List,
    /// Delete all ACLs that name a user
    Clear {
        /// The user, or `*` for the ACLs that name every user
        user: String,
        #[command(flatten)]
        confirmation: Confirmation,
    },
}

impl Command {
    pub async fn run(self, connection: &Connection) -> Result {
        let client = connection.open().await?;
        let mut acls = client.list_acls().await?;
        match self {
            Self::List => {
                let row = |acl: &Acl| {
                    [user_of(acl).to_owned(), effect(acl).to_owned(), acl.right.to_string(), acl.scope.to_string()]
                };
                connection.show(acls_json(&acls), table(["USER", "EFFECT", "RIGHT", "SCOPE"], acls.iter().map(row)))
            }
            Self::Clear { user, confirmation } => {
                acls.retain(|acl| user_of(acl) == user);
                let what = format!("the ACLs of user {user}, {} in all", acls.len());
                confirmation.require(&format!("delete {what}"))?;
                client.delete_acls(&acls).await?;
                connection.show(json!({"deleted": acls_json(&acls)}), format!("deleted {what}"))
            }
        }
    }
}

fn user_of(acl: &Acl) -> &str {
    acl.user.as_deref().unwrap_or(EVERY_USER)
}

fn effect(acl: &Acl) -> &'static str {
    if acl.denies { "deny" } else { "allow" }
}

fn acls_json(acls: &[Acl]) -> Value {
    let one = |acl: &Acl| {
        let (right, scope) = (acl.right.to_string(), acl.scope.to_string());
        json!({"user": user_of(acl), "effect": effect(acl), "right": right, "scope": scope})
    };
    acls.iter().map(one).collect()
}
