//! What the metrics tell of logins, refusals and quotas.

use bytes::BytesMut;
use corelog_protocol::Secret;
use corelog_protocol::messages::{DeleteUser, Quotas};
use corelog_runtime::{Io, Stream};

use super::fixture::*;
use crate::scenarios::fixture::{produce, secs};

pub fn scrape(cluster: &TenantCluster, node: u32, token: &Secret) -> String {
    cluster.run(async {
        let socket =
            cluster.io().connect(&cluster.config(node).admin_listen.unwrap().to_string(), secs(1)).await.unwrap();
        let request = format!("GET /metrics HTTP/1.1\r\nAuthorization: Bearer {}\r\n\r\n", token.expose());
        socket.write_all(vec![request.into()]).await.0.unwrap();
        let (mut page, mut read) = (BytesMut::new(), Ok(1));
        while matches!(read, Ok(1..)) {
            page.reserve(1 << 16);
            (read, page) = socket.read(page, 1 << 16).await;
        }
        String::from_utf8(page.into()).unwrap()
    })
}

#[test]
fn refusals_logins_and_throttling_are_counted_without_naming_a_user() {
    let cluster = TenantCluster::new(1, &[2]);
    let token = cluster.add_token("root", "scrape", secs(3600));
    cluster.add_user("mallory", &["produce topic:orders"]);
    cluster.set_quotas("mallory", Quotas { produce_rate: Some(1000), ..Quotas::default() });
    cluster.run(cluster.stranger(1, 0).log_in("mallory", &Secret::new("not the password"))).unwrap().unwrap_err();
    let mut wire = cluster.at_home("mallory", "orders", 0);
    cluster.ask(&mut wire, produce(cluster.group("orders", 0), filler(5000))).unwrap();
    cluster.ask(&mut wire, produce(cluster.group("wages", 0), filler(1))).unwrap_err();
    cluster.write(|write| DeleteUser { write, name: "mallory".into() }).unwrap();
    cluster.run_for(secs(1));

    let page = scrape(&cluster, 1, &token);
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
