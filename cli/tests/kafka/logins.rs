//! SASL PLAIN, with the users, permissions and home streams of the native port.

use rdkafka::Message;
use rdkafka::admin::{AdminOptions, NewTopic, TopicReplication};
use rdkafka::consumer::Consumer;
use rdkafka::error::RDKafkaErrorCode as Code;

use crate::clients::{KafkaFixture, TIMEOUT, block_on, next, refusal, send};
use crate::process::{Ended, Process};

const ROOT_PASSWORD: &str = "the root of it all";

fn as_root(fixture: &KafkaFixture, line: &str, input: &str) -> Ended {
    let mut command = fixture.cluster.command(line);
    Process::start(command.env("CORELOG_USER", "root").env("CORELOG_PASSWORD", ROOT_PASSWORD)).feed(input)
}

#[test]
fn a_user_sees_one_stream_and_does_only_what_is_granted() {
    let secrets = &[("CORELOG_ROOT_PASSWORD", ROOT_PASSWORD), ("CORELOG_CLUSTER_SECRET", "known to the nodes alone")];
    let mut fixture = KafkaFixture::start_with(1, secrets);
    let setup = [
        "stream create shop",
        "topic create orders",
        "topic create shop/orders",
        "topic create shop/prices",
        "topic create shop/wages",
        "user create ann --stream shop",
        "user grant ann produce,consume --topic shop/orders",
        "user grant ann consume --topic shop/prices",
        "user grant ann consume --group shop/tills-*",
    ];
    for line in setup {
        as_root(&fixture, line, "the password of ann\n").ok();
    }
    fixture.settings.set("security.protocol", "sasl_plaintext").set("sasl.mechanism", "PLAIN");
    fixture.settings.set("sasl.username", "ann").set("sasl.password", "the password of ann");

    assert_eq!(refusal(&fixture.consumer("tills-0", &[("sasl.password", "a guess")])), Code::Authentication);

    let producer = fixture.producer(&[("enable.idempotence", "true")]);
    assert_eq!(send(&producer, "orders", "paid"), Ok(0));
    assert_eq!(as_root(&fixture, "consume shop/orders --until-end", "").ok(), "paid\n");
    assert_eq!(as_root(&fixture, "consume orders --until-end", "").ok(), "");
    let producer = fixture.producer(&[]);
    assert_eq!(["prices", "wages"].map(|topic| send(&producer, topic, "0")), [Err(Code::TopicAuthorizationFailed); 2]);

    for protocol in ["classic", "consumer"] {
        let join = |group: &str, topic| {
            let consumer = fixture.consumer(group, &[("group.protocol", protocol)]);
            consumer.subscribe(&[topic]).unwrap();
            consumer
        };
        let (own, other) = (format!("tills-{protocol}"), format!("audit-{protocol}"));
        assert_eq!(next(&join(&own, "orders")).unwrap().payload(), Some(&b"paid"[..]));
        assert_eq!(refusal(&join(&own, "wages")), Code::TopicAuthorizationFailed, "{protocol}");
        assert_eq!(refusal(&join(&other, "orders")), Code::GroupAuthorizationFailed, "{protocol}");
    }

    let admin = fixture.admin();
    let metadata = admin.inner().fetch_metadata(None, TIMEOUT).unwrap();
    assert_eq!(metadata.topics().iter().map(|topic| topic.name()).collect::<Vec<_>>(), ["orders", "prices"]);
    let options = AdminOptions::new().request_timeout(Some(TIMEOUT));
    let created = block_on(admin.create_topics([&NewTopic::new("more", 1, TopicReplication::Fixed(1))], &options));
    let deleted = block_on(admin.delete_topics(&["orders"], &options));
    for mut results in [created.unwrap(), deleted.unwrap()] {
        assert_eq!(results.remove(0).unwrap_err().1, Code::TopicAuthorizationFailed);
    }
}
