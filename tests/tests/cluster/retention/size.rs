//! Retention by size.

use super::*;

/// Ten of these batches fit the limit, and eleven do not.
const VALUE: usize = 10_000;
const LIMIT: u64 = 105_000;

fn records(count: usize, bytes: usize) -> impl Iterator<Item = Record> {
    (0..count).map(move |_| Record::new(vec![7; bytes]))
}

#[test]
fn a_partition_keeps_the_newest_batches_that_fit_and_then_rests() {
    let cluster = cluster_with(1, TopicOptions::default().retention_size(LIMIT));
    store(&cluster, records(10, VALUE));
    assert_held_after(&cluster, secs(2), 0..10);
    store(&cluster, records(1, VALUE));
    assert_held_after(&cluster, secs(2), 1..11);
    store(&cluster, records(300, VALUE));
    assert!(held(&cluster).count() <= 13, "a busy partition does not wait for a deadline");
    assert_held_after(&cluster, secs(60), 301..311);
    cluster.assert_idle_for(secs(20));
}

#[test]
fn the_newest_batch_stays_even_if_it_alone_passes_the_size() {
    let cluster = cluster_with(2, TopicOptions::default().retention_size(LIMIT));
    store(&cluster, records(2, VALUE).chain(records(1, 2 * LIMIT as usize)));
    assert_held_after(&cluster, secs(2), 2..3);
}

#[test]
fn a_size_set_after_a_restart_applies_to_old_files_and_leaves_the_age_alone() {
    let cluster = cluster_with(3, TopicOptions::default().retention(secs(20)));
    store(&cluster, records(300, VALUE));
    cluster.restart_all();
    cluster.ok(cluster.admin.set_retention_size(TOPIC, Some(20 * LIMIT)));
    assert_held_after(&cluster, secs(2), 92..300);
    cluster.ok(cluster.admin.set_retention_size(TOPIC, Some(LIMIT)));
    assert_held_after(&cluster, secs(2), 290..300);
    assert_held_after(&cluster, secs(20), 300..300);
}
