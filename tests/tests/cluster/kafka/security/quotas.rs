//! Users' rates as client quotas, and the throttle times that they cause.

use corelog_protocol::messages::ListUsers;
use corelog_tests::millis;
use kafka_protocol::messages::alter_client_quotas_request::{EntityData, EntryData, OpData};
use kafka_protocol::messages::describe_client_quotas_request::ComponentData;
use kafka_protocol::messages::{AlterClientQuotasRequest, DescribeClientQuotasRequest};

use super::*;

const PRODUCE: &str = "producer_byte_rate";
const CONSUME: &str = "consumer_byte_rate";

fn entry(kind: &str, name: Option<&str>, key: &str, value: Option<f64>) -> EntryData {
    let entity = EntityData::default().with_entity_type(text(kind)).with_entity_name(name.map(text));
    let op = OpData::default().with_key(text(key)).with_value(value.unwrap_or_default()).with_remove(value.is_none());
    EntryData::default().with_entity(vec![entity]).with_ops(vec![op])
}

fn rate(user: &str, key: &str, value: f64) -> EntryData {
    entry("user", Some(user), key, Some(value))
}

impl Connection<'_> {
    fn alter_quota(&mut self, entry: EntryData, validate_only: bool) -> i16 {
        let request = AlterClientQuotasRequest::default().with_entries(vec![entry]).with_validate_only(validate_only);
        self.call(request, 1).entries[0].error_code
    }

    fn quotas(&mut self, filter: &[(&str, i8, Option<&str>)]) -> Result<Vec<String>, i16> {
        let component = |&(kind, how, name): &(&str, i8, Option<&str>)| {
            ComponentData::default().with_entity_type(text(kind)).with_match_type(how).with_match(name.map(text))
        };
        let request = DescribeClientQuotasRequest::default().with_components(filter.iter().map(component).collect());
        let (response, mut lines) = (self.call(request, 0), Vec::new());
        for entry in response.entries.ok_or(response.error_code)? {
            let user = entry.entity[0].entity_name.as_deref().unwrap();
            lines.extend(entry.values.iter().map(|it| format!("{user} {} {}", it.key.as_str(), it.value)));
        }
        Ok(lines)
    }
}

#[test]
fn a_client_quota_is_a_users_rate_and_any_other_is_refused() {
    let world = secured(21);
    let mut root = Connection::of(&world, "root");
    assert_eq!(root.alter_quota(rate("ada", PRODUCE, 5000.0), false), 0);
    assert_eq!(root.alter_quota(rate("ada", CONSUME, 6000.0), false), 0);
    assert_eq!(root.alter_quota(rate("bob", CONSUME, 7000.0), false), 0);
    assert_eq!(root.alter_quota(entry("user", Some("ada"), CONSUME, None), false), 0);
    assert_eq!(root.alter_quota(rate("eve", PRODUCE, 8000.0), true), 0);
    let inexact = [
        entry("user", None, PRODUCE, Some(5000.0)),
        entry("client-id", Some("app"), PRODUCE, Some(5000.0)),
        rate("eve", "request_percentage", 5000.0),
        rate("root", PRODUCE, 5000.0),
    ];
    for refused in inexact.into_iter().chain([999.0, 5000.5, -1.0, f64::NAN, 1e300].map(|it| rate("eve", PRODUCE, it)))
    {
        assert_eq!(
            [true, false].map(|only| root.alter_quota(refused.clone(), only)),
            [Kafka::InvalidRequest.code(); 2]
        );
    }
    let users = world.write(|_| ListUsers { after: None }).unwrap().items;
    assert_eq!((users.len(), users[0].quotas.produce_rate), (3, Some(5000)));

    let all = ["ada producer_byte_rate 5000", "bob consumer_byte_rate 7000"];
    assert_eq!(root.quotas(&[]).unwrap(), all);
    assert_eq!(root.quotas(&[("user", 2, None)]).unwrap(), all);
    assert_eq!(root.quotas(&[("user", 0, Some("bob"))]).unwrap(), all[1..]);
    assert_eq!([root.quotas(&[("user", 1, None)]), root.quotas(&[("client-id", 2, None)])], [Ok(vec![]), Ok(vec![])]);
    assert_eq!(root.quotas(&[("user", 0, None)]), Err(Kafka::InvalidRequest.code()));
}

#[test]
fn quotas_take_the_cluster_acls_for_configs() {
    let world = secured(22);
    let mut ada = Connection::of(&world, "ada");
    assert_eq!([true, false].map(|only| ada.alter_quota(entry("user", Some("ada"), PRODUCE, None), only)), [DENIED; 2]);
    assert_eq!(ada.quotas(&[]), Err(DENIED));
    Connection::of(&world, "root").allow(&["ada alter-configs cluster kafka-cluster"]);
    assert_eq!(ada.alter_quota(rate("ada", PRODUCE, 5000.0), false), 0);
    assert_eq!(ada.quotas(&[]).unwrap().len(), 1);
}

#[test]
fn a_client_that_pauses_for_its_throttle_time_gets_its_rate_and_is_not_delayed() {
    let world = secured(23);
    world.grant("ada", &["manage topic:orders"]);
    let (mut root, mut ada) = (Connection::of(&world, "root"), Connection::of(&world, "ada"));
    assert_eq!((ada.produce(TOPIC, "a").throttle_time_ms, ada.fetch(TOPIC, 0).throttle_time_ms), (0, 0));
    let value = "x".repeat(50_000);
    for key in [PRODUCE, CONSUME] {
        assert_eq!(root.alter_quota(rate("ada", key, 100_000.0), false), 0);
        let began = world.now();
        for offset in 1..=10 {
            let asked = world.now();
            let pause = if key == PRODUCE {
                ada.produce(TOPIC, &value).throttle_time_ms
            } else {
                ada.fetch(TOPIC, offset).throttle_time_ms
            };
            assert!(world.now() - asked < millis(100), "{key}");
            assert!(offset < 4 || (400..=510).contains(&pause), "{key}: {pause} ms");
            world.run_for(millis(pause as u64));
        }
        assert!((millis(3900)..millis(4200)).contains(&(world.now() - began)), "{key}: {:?}", world.now() - began);
    }
}
