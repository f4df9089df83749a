//! Sessions with a lifetime, and logging in again on an open connection.

use corelog_protocol::credentials::Mechanism::Sha512;
use corelog_protocol::messages::DeleteToken;
use corelog_tests::secs;
use kafka_protocol::messages::{MetadataRequest, SaslAuthenticateRequest, SaslHandshakeRequest};

use super::*;

impl Connection<'_> {
    /// Logs in, and returns the session's lifetime in whole seconds.
    fn show(&mut self, user: &str, secret: &Secret) -> Result<i64, i16> {
        assert_eq!(self.call(SaslHandshakeRequest::default().with_mechanism(text("PLAIN")), 1).error_code, 0);
        let message = format!("\0{user}\0{}", secret.expose());
        let response = self.call(SaslAuthenticateRequest::default().with_auth_bytes(message.into()), 1);
        if response.error_code == 0 {
            Ok((response.session_lifetime_ms + 500) / 1000)
        } else {
            Err(response.error_code)
        }
    }

    fn is_open(&mut self) -> bool {
        self.try_call(MetadataRequest::default(), 9).is_some()
    }
}

#[test]
fn a_session_lasts_as_long_as_the_token_that_it_was_last_shown() {
    let world = secured(31);
    world.grant("ada", &["produce topic:orders"]);
    let [short, long, other] =
        [("short", 10), ("long", 20), ("other", 600)].map(|(name, life)| world.add_token("ada", name, secs(life)));
    let [mut idle, mut renewed, mut revoked] = [(); 3].map(|()| Connection::open(&world, 1));
    assert_eq!([&mut idle, &mut renewed, &mut revoked].map(|it| it.show("ada", &short)), [Ok(10); 3]);
    world.run_for(secs(8));
    assert_eq!([renewed.show("ada", &long), revoked.show("ada", &other)], [Ok(12), Ok(592)]);
    world.run_for(secs(4));
    assert!(!idle.is_open() && renewed.may_produce(TOPIC) && revoked.may_produce(TOPIC));

    world.write(|write| DeleteToken { write, user: Some("ada".into()), name: "other".into() }).unwrap();
    world.run_for(secs(1));
    assert!(!revoked.is_open() && renewed.is_open());
    world.run_for(secs(8));
    assert!(!renewed.is_open());
}

#[test]
fn the_nodes_lifetime_makes_a_client_log_in_again_as_the_same_user() {
    let world = cluster(32, &[1], |world| {
        world.secure();
        world.config_mut(1).tuning.kafka_session_lifetime = Some(secs(5));
    });
    world.add_user("ada", &[]);
    let [mut late, mut renewed, mut swapped, mut wrong, mut halfway] = [(); 5].map(|()| Connection::open(&world, 1));
    for connection in [&mut late, &mut renewed, &mut swapped, &mut wrong, &mut halfway] {
        assert_eq!(connection.scram(Sha512, "ada", &password_of("ada")), Ok(5000));
    }
    assert!(swapped.scram(Sha512, "root", &password_of("root")).unwrap_err().contains("another user"));
    assert_eq!(wrong.show("ada", &password_of("eve")), Err(Kafka::SaslAuthenticationFailed.code()));
    halfway.call(SaslHandshakeRequest::default().with_mechanism(text("PLAIN")), 1);
    assert!(!swapped.is_open() && !wrong.is_open() && !halfway.is_open());

    world.run_for(secs(7));
    assert_eq!(renewed.scram(Sha512, "ada", &password_of("ada")), Ok(5000));
    assert!(renewed.is_open() && !late.is_open());
}
