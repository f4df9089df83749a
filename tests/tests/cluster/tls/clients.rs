//! TLS on the ports for clients.

use corelog_client::{ProducerOptions, ReaderOptions, Record, TopicOptions};
use corelog_node::KafkaConfig;
use corelog_protocol::ErrorCode;
use corelog_protocol::messages::DescribeCluster;
use corelog_tests::tls::{Authority, Socket};
use corelog_tests::{HELLO, encode, millis, secs};

use super::fixture::{TlsCluster, host, last_error};

fn running(mut cluster: TlsCluster) -> TlsCluster {
    let listen = ([0, 0, 0, 0], 9092).into();
    cluster.world.config_mut(1).kafka = Some(KafkaConfig { listen, advertise: None, create_topics: false });
    cluster.start_all();
    cluster
}

#[track_caller]
fn assert_refused(outcome: Result<Socket, String>, cause: &str) {
    let refusal = outcome.err().expect("the connection is refused");
    assert!(refusal.contains(cause), "{refusal}");
}

#[test]
fn records_of_every_size_cross_shards_and_links_under_tls() {
    let mut cluster = TlsCluster::encrypted(&[2, 1, 2]);
    cluster.world.nodes().for_each(|node| cluster.set_secrets(node, &["the secret"]));
    cluster.open_tunnels();
    cluster.start_all();

    // Around the size of a TLS record, and beyond what is encrypted at once.
    let sizes = [1, 100, 16_200, 16_384, 16_385, 70_000, 2_500_000, 7];
    let mut random = fastrand::Rng::with_seed(1);
    let values = sizes.map(|size| {
        let mut value = vec![0; size];
        random.fill(&mut value);
        value
    });
    let client = cluster.tunnelled_client(Default::default());
    let read: corelog_client::Result<_> = cluster.world.run(async {
        client.create_topic("orders", TopicOptions::default().partitions(2)).await?;
        let producer = client.producer("orders", ProducerOptions::default()).await?;
        for (partition, value) in (0..2).flat_map(|partition| values.iter().map(move |value| (partition, value))) {
            producer.send_batch(Some(partition), [Record::new(value.clone())]).await?.await?;
        }
        let (mut reader, mut read) = (client.reader("orders", ReaderOptions::default().until_end(true)).await?, [0; 2]);
        while let Some(message) = reader.recv().await? {
            assert!(message.value.unwrap() == values[message.offset as usize], "a record has changed");
            read[message.partition as usize] += 1;
        }
        Ok(read)
    });
    assert_eq!(read.unwrap(), [sizes.len(); 2]);
}

#[test]
fn a_client_with_another_ca_is_refused_by_its_own_check() {
    let cluster = running(TlsCluster::encrypted(&[1]));
    assert_refused(cluster.greet(1, Some(Authority::new("theirs").trusted_by(None))), "UnknownIssuer");
    assert!(cluster.greet(1, cluster.trust(1)).is_ok());
}

#[test]
fn a_required_client_certificate_must_be_there_current_and_from_the_ca() {
    let mut cluster = TlsCluster::plain(&[1]);
    cluster.install(1, &cluster.ca.node(&[&host(1)]), true);
    // It gets ready, so the admin port asks for none.
    let cluster = running(cluster);
    let cases = [
        (None, "CertificateRequired", "it has shown no certificate"),
        (Some(cluster.ca.expired_client()), "CertificateExpired", "the certificate has expired"),
        (Some(Authority::new("theirs").client(&[])), "UnknownCA", "the certificate is from another CA"),
    ];
    for (own, alert, warning) in cases {
        assert_refused(cluster.greet(1, Some(cluster.ca.trusted_by(own.as_ref()))), alert);
        cluster.wait_for_warning(warning);
        cluster.world.run_for(secs(1));
    }
    assert!(cluster.greet(1, Some(cluster.ca.trusted_by(Some(&cluster.ca.client(&[]))))).is_ok());

    let io = cluster.world.io();
    let at_kafka = async { Socket::connect(&io, "10.0.0.1:9092", cluster.trust(1)).await?.receive().await };
    assert!(cluster.world.run(at_kafka).unwrap_err().to_string().contains("CertificateRequired"));
}

#[test]
fn a_plain_client_is_told_in_its_own_protocol_that_the_port_speaks_tls() {
    let cluster = running(TlsCluster::encrypted(&[1]));
    let answer = |port: u16, request: &[u8]| cluster.answer_to(&format!("10.0.0.1:{port}"), request);
    let began = cluster.world.now();
    let error = last_error(&answer(7400, &encode(1, HELLO))).unwrap();
    assert!(error.code == ErrorCode::TlsRequired && error.message.contains("--tls-ca"), "{error}");
    let page = String::from_utf8(answer(7402, b"GET /ready HTTP/1.1\r\n\r\n")).unwrap();
    assert!(page.starts_with("HTTP/1.1 400") && page.contains("use https"), "{page}");
    assert_eq!(answer(9092, &[0, 0, 0, 10, 0, 18, 0, 0, 0, 0, 0, 1, 0, 0])[..2], [21, 3], "a TLS alert");
    assert!(cluster.world.now() - began < millis(100));
}

#[test]
fn a_tls_client_hears_at_once_that_a_port_is_plain() {
    let cluster = running(TlsCluster::plain(&[1]));
    for port in [7400, 7401, 7402] {
        let (io, address) = (cluster.world.io(), format!("10.0.0.1:{port}"));
        let connect = Socket::connect(&io, &address, Some(cluster.ca.trusted_by(None)));
        let outcome = cluster.world.run_within(millis(100), connect).expect("it does not hang");
        assert_refused(outcome.map_err(|error| error.to_string()), "InvalidContentType");
    }
}

#[test]
fn a_reload_serves_new_connections_and_leaves_open_ones_alone() {
    let mut cluster = TlsCluster::plain(&[1]);
    let tls = cluster.install(1, &cluster.ca.node(&[&host(1)]), false);
    let cluster = running(cluster);
    let open = cluster.greet(1, cluster.trust(1)).unwrap();

    let next = Authority::new("next");
    assert!(tls.reload(&next.expired_node(&[&host(1)]).0).is_err());
    assert!(cluster.greet(1, cluster.trust(1)).is_ok());

    tls.reload(&next.node(&[&host(1)]).0).unwrap();
    assert_refused(cluster.greet(1, cluster.trust(1)), "UnknownIssuer");
    assert!(cluster.greet(1, Some(next.trusted_by(None))).is_ok());
    cluster.world.ok(open.send(&encode(1, DescribeCluster {})));
    let description = cluster.world.ok(open.receive());
    assert!(String::from_utf8_lossy(&description).contains("10.0.0.1:9092"), "it names the Kafka address");
}

#[test]
fn a_record_that_was_tampered_with_ends_the_connection() {
    let cluster = running(TlsCluster::encrypted(&[1]));
    let socket = cluster.greet(1, cluster.trust(1)).unwrap();
    cluster.world.ok(socket.send_raw([&[23, 3, 3, 0, 60][..], &[7; 60]].concat()));
    assert!(cluster.world.run(socket.receive_all()).is_empty());
    assert!(cluster.greet(1, cluster.trust(1)).is_ok());
}

#[test]
fn the_metrics_tell_when_the_certificates_expire() {
    let cluster = TlsCluster::encrypted(&[1]);
    cluster.start_all();
    let page = cluster.get(1, "/metrics", "");
    // The first days of the years 4000 and 4096.
    for (certificate, time) in [("node", 64_060_588_800_u64), ("authority", 67_090_118_400)] {
        let series = format!("\ncorelog_certificate_expiry_timestamp_seconds{{certificate=\"{certificate}\"}} {time}");
        assert!(page.contains(&series), "{page}");
    }
}
