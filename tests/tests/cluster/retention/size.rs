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
    let stage = stage_with(1, TopicOptions::default().retention_size(LIMIT));
    store(&stage, records(10, VALUE));
    stage.run_for(secs(2));
    assert_eq!(held(&stage), 0..10);
    store(&stage, records(1, VALUE));
    stage.run_for(secs(2));
    assert_eq!(held(&stage), 1..11);
    store(&stage, records(300, VALUE));
    assert!(held(&stage).count() <= 13, "a busy partition does not wait for a deadline");
    stage.run_for(secs(60));
    assert_eq!(held(&stage), 301..311);
    let writes = stage.sim().stats().disk_writes;
    stage.run_for(secs(20));
    assert_eq!(stage.sim().stats().disk_writes, writes);
}

#[test]
fn the_newest_batch_stays_even_if_it_alone_passes_the_size() {
    let stage = stage_with(2, TopicOptions::default().retention_size(LIMIT));
    store(&stage, records(2, VALUE).chain(records(1, 2 * LIMIT as usize)));
    stage.run_for(secs(2));
    assert_eq!(held(&stage), 2..3);
}

#[test]
fn a_size_set_after_a_restart_applies_to_old_files_and_leaves_the_age_alone() {
    let stage = stage_with(3, TopicOptions::default().retention(secs(20)));
    store(&stage, records(300, VALUE));
    stage.restart_all();
    stage.ok(stage.admin.set_retention_size(TOPIC, Some(20 * LIMIT)));
    stage.run_for(secs(2));
    assert_eq!(held(&stage), 92..300);
    stage.ok(stage.admin.set_retention_size(TOPIC, Some(LIMIT)));
    stage.run_for(secs(2));
    assert_eq!(held(&stage), 290..300);
    stage.run_for(secs(20));
    assert_eq!(held(&stage), 300..300);
}
