//! Groups and instances whose names no topic could have.

use corelog_client::ConsumerOptions;
use corelog_tests::tls::Socket;
use corelog_tests::{World, millis, secs};
use kafka_protocol::ResponseError::*;

use super::fixture::*;

const NAMES: [&str; 7] = ["$Default", "shop::reader", "team/app", "Order Service", "größe", "line\n\"", "(other)"];

#[test]
fn any_text_names_a_group_or_an_instance_in_both_protocols_and_for_the_native_client() {
    let (world, long) = (with_orders(1, 1), "g".repeat(1_000));
    world.produce(TOPIC, 0, &["paid"]);
    let client = world.client();
    for name in NAMES.into_iter().chain([long.as_str()]) {
        let instance = Some(text(&name[..name.len().min(200)]));
        let mut classic = Classic { instance: instance.clone(), ..Classic::new(Connection::open(&world, 1, name)) };
        assert_eq!((classic.take(&[TOPIC]), classic.commit(TOPIC)), (Ok(()), 0), "{name}");
        classic.leave();

        let mut consumer = Consumer::new(classic.connection, "a", &[TOPIC]).with(|it| it.instance_id = instance);
        assert_eq!(settle([&mut consumer]), [1]);
        assert_eq!(consumer.connection.list(&[], &[]), [format!("{name} consumer Stable consumer")]);
        let status = world.ok(client.describe_group(name));
        assert_eq!((status.members.len(), status.partitions[0].committed), (1, Some(0)));
        assert_eq!(world.ok(client.describe_group(&status.info.name)).info.id, status.info.id);
        consumer.leave(-1).unwrap();

        let mut native = world.ok(client.consumer(name, &[TOPIC], ConsumerOptions::default().instance("pod 1")));
        assert_eq!(world.ok(native.recv()).unwrap().offset, 0);
        world.ok(native.close());
        world.restart(1);
        world.wait_until_ready();
        world.ok(client.delete_group(name));
    }
}

#[test]
fn permissions_and_metrics_name_such_groups() {
    let world = cluster(2, &[1], World::secure);
    world.create_topic(TOPIC, 1);
    world.produce(TOPIC, 0, &["paid"]);
    let grants = ["$Default", "shop::*", "default/team/app", "Order*", "größe", "line*", "(other)"];
    let grants = grants.map(|name| format!("consume group:{name}"));
    world.add_user("ada", &Vec::from_iter(grants.iter().map(String::as_str).chain(["consume topic:orders"])));
    world.run_for(millis(100));
    for name in NAMES {
        assert_eq!(Connection::of(&world, "ada", name).commit(&text(""), -1, TOPIC), 0, "{name}");
    }
    let refused = Connection::of(&world, "ada", "team/other").commit(&text(""), -1, TOPIC);
    assert_eq!(refused, GroupAuthorizationFailed.code());

    let token = world.add_token("root", "scrape", secs(3600));
    world.run_for(secs(5));
    let (io, address) = (world.io(), world.config(1).admin_listen.unwrap().to_string());
    let request = format!("GET /metrics HTTP/1.1\r\nAuthorization: Bearer {}\r\n\r\n", token.expose());
    let page = String::from_utf8(world.ok(Socket::exchange(&io, &address, None, request.as_bytes()))).unwrap();
    for label in ["$Default", "default/team/app", "Order Service", "größe", r#"line\n\""#, "default/(other)"] {
        let series = format!("corelog_group_lag_records{{group=\"{label}\"}} 1");
        assert!(page.lines().any(|line| line == series), "`{series}` is not in {page}");
    }
}
