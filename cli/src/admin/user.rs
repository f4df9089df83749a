//! `corelog user`.

use std::path::PathBuf;

use bytesize::ByteSize;
use corelog_client::{Privilege, Right, Scope, UserChanges, UserInfo};
use serde_json::{Value, json};

use crate::connection::Connection;
use crate::failure::{Context, Failure, Result};
use crate::secrets;
use crate::terminal::{Confirmation, or_dash, table};
use crate::values::{self, Limit, Parsed};

/// A smaller rate is most likely a number without its unit.
const LEAST_RATE: ByteSize = ByteSize::kib(1);

#[derive(clap::Subcommand)]
pub enum Command {
    /// Create a user, without permissions
    Create {
        #[command(flatten)]
        user: User,
        #[command(flatten)]
        password: Password,
        /// Let it log in with tokens only
        #[arg(long, conflicts_with = "password_file")]
        no_password: bool,
        #[command(flatten)]
        settings: Settings,
    },
    /// List the users, with their permissions and quotas
    List,
    /// Delete a user with its permissions, tokens and ACLs, and end its connections
    Delete {
        #[command(flatten)]
        user: User,
        #[command(flatten)]
        confirmation: Confirmation,
    },
    /// Change a password, and end the connections that logged in with the old one
    Passwd {
        /// The user [default: the one who is logged in]
        #[arg(value_parser = values::stream_name)]
        name: Option<String>,
        #[command(flatten)]
        password: Password,
    },
    /// Give a user permissions
    Grant(Permissions),
    /// Take permissions away, each as it was granted
    Revoke(Permissions),
    /// Change a user's home stream or quotas, or lock it out
    Alter {
        #[command(flatten)]
        user: User,
        #[command(flatten)]
        settings: Settings,
        /// End its connections, and refuse its logins
        #[arg(long)]
        lock: bool,
        /// Let it log in again
        #[arg(long, conflicts_with = "lock")]
        unlock: bool,
    },
}

#[derive(clap::Args)]
pub struct User {
    /// The user
    #[arg(value_parser = values::stream_name)]
    name: String,
}

#[derive(clap::Args)]
pub struct Password {
    /// A file that holds the password [default: a prompt, or the first line of standard input]
    #[arg(long, value_name = "FILE")]
    password_file: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct Settings {
    /// Its home stream, which its Kafka clients work in
    #[arg(long, value_name = "NAME", value_parser = values::stream_name)]
    stream: Option<String>,
    /// What it may produce to each node in a second, or `unlimited`
    #[arg(long, value_name = "SIZE", value_parser = rate)]
    produce_rate: Option<Limit<u64>>,
    /// What it may fetch from each node in a second, or `unlimited`
    #[arg(long, value_name = "SIZE", value_parser = rate)]
    consume_rate: Option<Limit<u64>>,
    /// The connections that it may have to each node, or `unlimited`
    #[arg(long, value_name = "N", value_parser = connections)]
    connections: Option<Limit<u32>>,
}

#[derive(clap::Args)]
#[command(
    after_help = "A final * makes a name a prefix, as in --topic 'shop/orders-*'. What is named need not exist.\n\
    Consuming in a group needs `consume` on both the topic and the group."
)]
pub struct Permissions {
    #[command(flatten)]
    user: User,
    /// describe, produce, consume, or manage, which includes the others; several with commas. Parts of manage: create, delete, alter, alter-configs, describe-configs, idempotent-write
    #[arg(value_name = "RIGHT", required = true, value_delimiter = ',', value_parser = right)]
    rights: Vec<Right>,
    #[command(flatten)]
    scopes: Scopes,
}

#[derive(clap::Args)]
#[group(required = true, multiple = true)]
struct Scopes {
    /// On everything. With `manage`, on users and nodes too
    #[arg(long)]
    cluster: bool,
    /// On users, nodes and creating topics, but on no topic or group: the cluster of Kafka's ACLs
    #[arg(long)]
    cluster_only: bool,
    /// On a stream, with its topics and consumer groups
    #[arg(long, value_name = "NAME", value_parser = |name: &str| scope("stream", name))]
    stream: Vec<Scope>,
    /// On a topic, as `topic` or `stream/topic`
    #[arg(long, value_name = "NAME", value_parser = |name: &str| scope("topic", name))]
    topic: Vec<Scope>,
    /// On a consumer group, as `group` or `stream/group`
    #[arg(long, value_name = "NAME", value_parser = |name: &str| scope("group", name))]
    group: Vec<Scope>,
}

impl Command {
    pub async fn run(self, connection: &Connection) -> Result {
        let client = connection.open().await?;
        match self {
            Self::Create { user: User { name }, password, no_password, settings } => {
                let password = (!no_password).then(|| secrets::new_password(password.password_file)).transpose()?;
                client.create_user(&name, password.as_ref().map(|password| password.expose())).await?;
                // The user has no permission yet, so it cannot use the time before its quotas hold.
                let changes = settings.changes();
                if changes != UserChanges::default() {
                    let remedy = "`corelog user alter` gives it its settings";
                    client
                        .alter_user(&name, changes)
                        .await
                        .context(format!("user {name} was created ({remedy}), but"))?;
                }
                connection.show(json!({"name": name}), format!("created user {name}"))
            }
            Self::List => {
                let users = client.list_users().await?;
                connection.show(Value::from_iter(users.iter().map(user_json)), users_text(&users))
            }
            Self::Delete { user: User { name }, confirmation } => {
                confirmation.require(&format!("delete user {name} with its permissions and tokens"))?;
                client.delete_user(&name).await?;
                connection.show(json!({"name": name, "deleted": true}), format!("deleted user {name}"))
            }
            Self::Passwd { name, password } => {
                client.set_password(name.as_deref(), secrets::new_password(password.password_file)?.expose()).await?;
                connection.show(json!({"name": name, "changed": true}), "changed the password")
            }
            Self::Grant(permissions) => {
                let (name, privileges) = (&permissions.user.name, permissions.privileges());
                client.grant(name, privileges.clone()).await?;
                let text = format!("user {name} now has {}", privileges_text(&privileges));
                connection.show(json!({"name": name, "granted": privileges_json(&privileges)}), text)
            }
            Self::Revoke(permissions) => {
                let (name, privileges) = (&permissions.user.name, permissions.privileges());
                client.revoke(name, privileges.clone()).await?;
                let text = format!("revoked {} from user {name}", privileges_text(&privileges));
                connection.show(json!({"name": name, "revoked": privileges_json(&privileges)}), text)
            }
            Self::Alter { user: User { name }, settings, lock, unlock } => {
                let changes =
                    (lock || unlock).then_some(lock).into_iter().fold(settings.changes(), UserChanges::locked);
                if changes == UserChanges::default() {
                    return Err(Failure::Usage("nothing is to be changed; see `corelog user alter --help`".to_owned()));
                }
                client.alter_user(&name, changes).await?;
                connection.show(json!({"name": name, "changed": true}), format!("changed user {name}"))
            }
        }
    }
}

impl Settings {
    fn changes(self) -> UserChanges {
        let changes = self.stream.into_iter().fold(UserChanges::default(), UserChanges::home_stream);
        let changes = self.produce_rate.into_iter().fold(changes, |changes, limit| changes.produce_rate(limit.0));
        let changes = self.consume_rate.into_iter().fold(changes, |changes, limit| changes.consume_rate(limit.0));
        self.connections.into_iter().fold(changes, |changes, limit| changes.connections(limit.0))
    }
}

impl Permissions {
    /// Each right on each scope.
    fn privileges(&self) -> Vec<Privilege> {
        let Scopes { cluster, cluster_only, stream, topic, group } = &self.scopes;
        let scopes = cluster.then_some(&Scope::Cluster).into_iter().chain(cluster_only.then_some(&Scope::ClusterOnly));
        let scopes = scopes.chain(stream).chain(topic).chain(group);
        let on =
            |scope: &Scope| Vec::from_iter(self.rights.iter().map(|&right| Privilege { right, scope: scope.clone() }));
        let mut privileges: Vec<_> = scopes.flat_map(on).collect();
        privileges.sort();
        privileges.dedup();
        privileges
    }
}

fn right(text: &str) -> Parsed<Right> {
    text.trim().to_lowercase().parse::<Right>().map_err(|error| error.message)
}

fn scope(kind: &str, name: &str) -> Parsed<Scope> {
    format!("{kind}:{name}").parse::<Scope>().map_err(|error| error.message)
}

fn rate(text: &str) -> Parsed<Limit<u64>> {
    if text == "unlimited" {
        return Ok(Limit(None));
    }
    match values::size(text.trim().trim_end_matches("/s"))? {
        rate if rate < LEAST_RATE => {
            Err(format!("{rate} is less than {LEAST_RATE}; give a unit, as in 10MiB, or `unlimited`"))
        }
        rate => Ok(Limit(Some(rate.0))),
    }
}

fn connections(text: &str) -> Parsed<Limit<u32>> {
    match (text, text.trim().parse()) {
        ("unlimited", _) => Ok(Limit(None)),
        (_, Ok(most @ 1..)) => Ok(Limit(Some(most))),
        _ => Err("expected a number above zero, or `unlimited`".to_owned()),
    }
}

fn privileges_json(privileges: &[Privilege]) -> Value {
    privileges.iter().map(|it| json!({"right": it.right.to_string(), "scope": it.scope.to_string()})).collect()
}

fn privileges_text(privileges: &[Privilege]) -> String {
    or_dash(
        (!privileges.is_empty()).then(|| privileges.iter().map(Privilege::to_string).collect::<Vec<_>>().join(", ")),
    )
}

fn user_json(user: &UserInfo) -> Value {
    json!({
        "name": user.name,
        "id": user.id,
        "stream": user.home_stream,
        "has_password": user.has_password,
        "locked": user.locked,
        "produce_rate": user.produce_rate,
        "consume_rate": user.consume_rate,
        "connections": user.connections,
        "permissions": privileges_json(&user.privileges),
    })
}

fn users_text(users: &[UserInfo]) -> String {
    let rate = |bytes: Option<u64>| or_dash(bytes.map(|bytes| format!("{}/s", ByteSize(bytes))));
    let row = |user: &UserInfo| {
        let login = match user {
            UserInfo { locked: true, .. } => "locked",
            UserInfo { has_password: true, .. } => "password",
            _ => "tokens only",
        };
        [
            user.name.clone(),
            login.to_owned(),
            user.home_stream.clone(),
            rate(user.produce_rate),
            rate(user.consume_rate),
            or_dash(user.connections),
            privileges_text(&user.privileges),
        ]
    };
    table(["USER", "LOGIN", "STREAM", "PRODUCE", "CONSUME", "CONNECTIONS", "PERMISSIONS"], users.iter().map(row))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quota_is_a_positive_amount_or_unlimited() {
        assert_eq!([rate("10MiB"), rate("10 MiB/s")], [Ok(Limit(Some(10 << 20))), Ok(Limit(Some(10 << 20)))]);
        assert_eq!((rate("unlimited"), connections("unlimited")), (Ok(Limit(None)), Ok(Limit(None))));
        assert!(rate("10").is_err() && rate("0").is_err() && connections("0").is_err() && connections("-1").is_err());
    }
}
