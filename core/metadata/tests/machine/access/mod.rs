//! Users, logins and permissions.

mod acls;
mod logins;
mod privacy;
mod rights;
mod users;

use corelog_protocol::credentials::{MIN_ITERATIONS, Mechanism, TokenHash, Verifier};
use corelog_protocol::messages::*;
use corelog_protocol::*;

use crate::world::*;

const NOW: Timestamp = Timestamp(1_000);
const LATER: Timestamp = Timestamp(2_000);

/// A sound verifier that takes no time to make, and is the same for the same text.
fn verifier(text: &str) -> Verifier {
    Verifier::decoy(Mechanism::Sha512, &Secret::new(text), "", MIN_ITERATIONS)
}

fn hash(token: &str) -> TokenHash {
    TokenHash::of(&Secret::new(token))
}

fn seed(password: &str, overwrite: bool) -> SeedRoot {
    SeedRoot {
        password: verifier(password),
        overwrite,
        decoy_key: Secret::new(format!("key of {password}")),
        sha256: None,
    }
}

fn privileges(texts: &[&str]) -> Vec<Privilege> {
    let parse =
        |(right, scope): (&str, &str)| Privilege { right: right.parse().unwrap(), scope: scope.parse().unwrap() };
    texts.iter().map(|text| parse(text.split_once(' ').unwrap())).collect()
}

fn alteration(write: WriteId, user: &str) -> AlterUser {
    let name = user.into();
    AlterUser { write, name, home: None, locked: None, produce_rate: None, consume_rate: None, connections: None }
}

impl World {
    fn secured() -> Self {
        let mut world = Self::new();
        world.send(Principal::NODE, |_| seed("root", false)).unwrap();
        world
    }

    /// Checks, plans and applies a request, as the leader does.
    fn send<C: Call>(&mut self, by: Principal, make: impl FnOnce(WriteId) -> C) -> Outcome<C::Reply> {
        let request = make(self.write()).into();
        self.view().authorize(by, &request, NOW)?;
        self.call_as::<C>(by, request)
    }

    fn by_root<C: Call>(&mut self, make: impl FnOnce(WriteId) -> C) -> Outcome<C::Reply> {
        self.send(self.login(ROOT_USER), make)
    }

    fn login(&self, user: &str) -> Principal {
        self.view().access.verifier_of(user, None).unwrap().1.unwrap()
    }

    fn add_user(&mut self, user: &str, grants: &[&str]) -> Principal {
        self.by_root(|write| CreateUser {
            write,
            name: user.into(),
            password: Some(verifier(user)),
            home: None,
            sha256: None,
        })
        .unwrap();
        if !grants.is_empty() {
            self.by_root(|write| GrantAccess { write, user: user.into(), privileges: privileges(grants) }).unwrap();
        }
        self.login(user)
    }

    fn add_token(&mut self, by: Principal, name: &str) -> Outcome<Principal> {
        self.send(by, |write| CreateToken { write, user: None, name: name.into(), hash: hash(name), expires: LATER })?;
        Ok(self.view().access.holder_of(&hash(name)).unwrap())
    }

    fn set_password(&mut self, by: Principal, user: Option<&str>, password: &str) -> Outcome<Done> {
        self.send(by, |write| SetPassword {
            write,
            user: user.map(String::from),
            password: verifier(password),
            sha256: None,
        })
    }
}
