//! Clusters that require logins, and their users. There the world's own steps are root's.

use std::time::Duration;

use corelog_node::ClusterSecret;
use corelog_protocol::credentials::{MIN_ITERATIONS, SaltedPassword, Salting, TokenHash, Verifier, new_token};
use corelog_protocol::messages::{
    CreateToken, CreateUser, DescribeCluster, GrantAccess, RevokeAccess, SeedRoot, WriteId,
};
use corelog_protocol::{Call, ClientId, Privilege, ROOT_USER, Secret, ServerError, ShardId, Timestamp};
use corelog_runtime::Io;

use super::World;
use crate::Wire;

/// The password that a world gives a user, root included.
pub fn password_of(user: &str) -> Secret {
    Secret::new(format!("the password of {user}"))
}

/// Reads privileges such as `produce topic:orders` and `manage cluster`.
#[track_caller]
pub fn privileges(texts: &[&str]) -> Vec<Privilege> {
    let parse = |text: &&str| {
        let (right, scope) = text.split_once(' ').expect("a privilege is a right and a scope");
        Privilege { right: right.parse().expect("it is a right"), scope: scope.parse().expect("it is a scope") }
    };
    texts.iter().map(parse).collect()
}

impl World {
    /// A ready cluster that requires logins, with one node for each shard count.
    pub fn secured(seed: u64, shards: &[u16]) -> Self {
        let mut world = Self::stopped(seed, shards, Self::tuning());
        world.secure();
        world.start_all();
        world
    }

    /// Gives every node a root password and the cluster's secret, from its next start.
    pub fn secure(&mut self) {
        // A random salt would change the length of the log's checksum on the wire, and so the course of a seed.
        let salting = Salting { salt: vec![7; 16], iterations: MIN_ITERATIONS };
        let password = Verifier::salted(&SaltedPassword::derive(&password_of(ROOT_USER), &salting), salting);
        let root = SeedRoot { password, overwrite: false, decoy_key: Secret::new("k".repeat(44)), sha256: None };
        for node in self.nodes() {
            let security = &mut self.config_mut(node).security;
            security.root = Some(root.clone());
            security.cluster_secret = Some(ClusterSecret::new(b"the secret of this cluster"));
        }
    }

    /// Creates a user with its [`password_of`], and grants it [`privileges`].
    #[track_caller]
    pub fn add_user(&self, user: &str, grants: &[&str]) {
        let password = Verifier::new(&password_of(user), MIN_ITERATIONS).ok();
        self.write(|write| CreateUser { write, name: user.into(), password, home: None, sha256: None })
            .expect("the user is created");
        if !grants.is_empty() {
            self.grant(user, grants);
        }
    }

    /// Grants a user [`privileges`].
    #[track_caller]
    pub fn grant(&self, user: &str, grants: &[&str]) {
        let privileges = privileges(grants);
        self.write(|write| GrantAccess { write, user: user.into(), privileges }).expect("they are granted");
    }

    /// Revokes them.
    #[track_caller]
    pub fn revoke(&self, user: &str, grants: &[&str]) {
        let privileges = privileges(grants);
        self.write(|write| RevokeAccess { write, user: user.into(), privileges }).expect("they are revoked");
    }

    /// Creates a token that expires after `life`.
    #[track_caller]
    pub fn add_token(&self, user: &str, name: &str, life: Duration) -> Secret {
        let (token, expires) = (new_token(), Timestamp((self.io().wall_clock() + life).as_millis() as i64));
        let (user, name, hash) = (Some(user.into()), name.into(), TokenHash::of(&token));
        self.write(|write| CreateToken { write, user, name, hash, expires }).expect("the token is created");
        token
    }

    /// Sends a metadata write as root, under a new [`WriteId`].
    #[track_caller]
    pub fn write<C: Call + Clone>(&self, request: impl FnOnce(WriteId) -> C) -> Result<C::Reply, ServerError> {
        self.run(self.caller().call(request(self.write_id())))
    }

    /// One that nobody has used.
    pub fn write_id(&self) -> WriteId {
        WriteId { client: ClientId(self.io().random().into()), number: 1 }
    }

    /// A raw connection to one shard that has been welcomed, has seen the latest revision, and has not logged in.
    #[track_caller]
    pub fn stranger(&self, node: u32, shard: u16) -> Wire {
        let caller = self.caller();
        self.run(caller.call(DescribeCluster {})).expect("the cluster describes itself");
        let greeted = self.run(Wire::connect(&self.io(), &self.address(node), Some(ShardId(shard))));
        let (mut wire, _) = greeted.expect("the node greets");
        wire.seen = caller.seen();
        wire
    }

    /// The same, logged in with the user's password.
    #[track_caller]
    pub fn wire_as(&self, user: &str, node: u32, shard: u16) -> Wire {
        let mut wire = self.stranger(node, shard);
        self.run(wire.log_in(user, &password_of(user))).expect("the connection lasts").expect("the user logs in");
        wire
    }
}
