//! What the metrics tell of logins, refusals and quotas.

use corelog_protocol::Secret;
use corelog_protocol::messages::{DeleteUser, Quotas};
use corelog_tests::tls::Socket;
use corelog_tests::{World, produce, secs};

use super::fixture::*;

pub fn scrape(world: &World, node: u32, token: &Secret) -> String {
    let (io, address) = (world.io(), world.config(node).admin_listen.unwrap().to_string());
    let request = format!("GET /metrics HTTP/1.1\r\nAuthorization: Bearer {}\r\n\r\n", token.expose());
    String::from_utf8(world.ok(Socket::exchange(&io, &address, None, request.as_bytes()))).unwrap()
}

#[test]
fn refusals_logins_and_throttling_are_counted_without_naming_a_user() {
    let world = with_topics(1, &[2]);
    let token = world.add_token("root", "scrape", secs(3600));
    world.add_user("mallory", &["produce topic:orders"]);
    set_quotas(&world, "mallory", Quotas { produce_rate: Some(1000), ..Quotas::default() });
    world.ok(world.stranger(1, 0).log_in("mallory", &Secret::new("not the password"))).unwrap_err();
    let mut wire = at_leader(&world, "mallory", "orders", 0);
    world.ask_on(&mut wire, produce(world.placement("orders", 0).group, filler(5000))).unwrap();
    world.ask_on(&mut wire, produce(world.placement("wages", 0).group, filler(1))).unwrap_err();
    world.write(|write| DeleteUser { write, name: "mallory".into() }).unwrap();
    world.run_for(secs(1));

    let page = scrape(&world, 1, &token);
    for series in [
        r#"corelog_logins_total{outcome="refused"} 1"#,
        "corelog_logins_ended_total 1",
        r#"corelog_request_errors_total{operation="Produce",code="Denied"} 1"#,
        r#"corelog_throttled_requests_total{operation="Produce"} 1"#,
        r#"corelog_throttled_requests_total{operation="Fetch"} 0"#,
    ] {
        assert!(page.lines().any(|line| line == series), "`{series}` is not in {page}");
    }
    assert!(page.contains(r#"corelog_throttled_seconds_total{operation="Produce"} 4."#) && !page.contains("mallory"));
}
