//! Batches that are stored only where their producer expects them.

use std::rc::Rc;

use corelog_client::{ClientOptions, Producer, ProducerOptions};

use super::fixture::*;

async fn send_at(producer: &Producer, offset: u64, words: &str) -> corelog_client::Result<u64> {
    let mut batch = producer.batch(0);
    words.split(' ').try_for_each(|word| batch.push_record(&record(word)))?;
    batch.send_at(0, offset).await.map(|ack| ack.offset)
}

#[test]
fn a_batch_is_stored_only_at_the_end_and_a_refusal_does_not_stop_its_producer() {
    let cluster = TableCluster::new(1, compacted());
    let send = |offset, words| cluster.run(send_at(&cluster.producer, offset, words));
    assert_eq!(send(0, "a=1 b=1").unwrap(), 0);
    for offset in [0, 1, 3, u64::MAX] {
        let refusal = send(offset, "a=1 b=1");
        assert!(refusal.as_ref().is_err_and(|error| !error.outcome_unknown()), "{refusal:?}");
        assert_fails(refusal, ErrorCode::OffsetMismatch, "ends at offset 2");
    }
    cluster.write("a=2");
    cluster.compact();
    assert_eq!(send(3, "c=1").unwrap(), 3);
    assert_eq!(cluster.held(), "1:b=1 2:a=2 3:c=1");
}

#[test]
fn one_of_several_that_race_for_an_offset_wins() {
    let cluster = TableCluster::new(2, TopicOptions::default());
    let shared = Rc::new(cluster.producer(TOPIC));
    for offset in 0..4 {
        let producers =
            [shared.clone(), shared.clone(), cluster.producer(TOPIC).into(), cluster.producer(TOPIC).into()];
        let race = |(key, producer): (u32, Rc<Producer>)| {
            cluster.spawn(async move { send_at(&producer, offset, &format!("k{key}=1")).await.map_err(|it| it.code()) })
        };
        let outcomes =
            Vec::from_iter(Vec::from_iter((0..).zip(producers).map(race)).into_iter().map(|it| cluster.join(it)));
        let winner = outcomes.iter().position(|it| *it == Ok(offset)).unwrap();
        assert_eq!(outcomes.iter().filter(|it| **it == Err(Some(ErrorCode::OffsetMismatch))).count(), 3);
        assert!(cluster.held().ends_with(&format!("{offset}:k{winner}=1")));
    }
}

#[test]
fn a_retry_after_a_failover_is_recognised_even_if_its_batch_is_compacted_away() {
    let cluster = TableCluster::new(3, compacted());
    let (app, leader) = (cluster.add_application(), cluster.leader());
    let producer =
        cluster.ok(cluster.ok(app.connect(ClientOptions::default())).producer(TOPIC, ProducerOptions::default()));
    cluster.ok(send_at(&producer, 0, "a=1"));
    cluster.sim().block(cluster.host(leader), app.host());
    let send = app.spawn(async move { send_at(&producer, 1, "a=2").await });
    cluster.run_for(millis(100));
    cluster.write("a=3");
    cluster.compact();
    assert!(!send.is_done());

    cluster.cut_power(leader);

    assert_eq!(cluster.join(send).unwrap(), 1);
    assert_eq!(cluster.held(), "2:a=3");
}
