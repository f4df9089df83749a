//! Watches every entry that any replica applies. A crash can erase all other trace of one that was wrongly committed.

use std::cell::RefCell;
use std::collections::HashMap;
use std::fmt;

use tracing::Event;
use tracing::field::{Field, Visit};

/// The target of the events that a shard emits for this.
pub(crate) const TARGET: &str = "applied";

#[derive(Default)]
struct Applied {
    terms: HashMap<(u64, u64), u64>,
    highest: HashMap<u64, u64>,
    conflict: Option<String>,
}

thread_local! {
    static APPLIED: RefCell<Applied> = RefCell::default();
}

pub(crate) fn forget() {
    APPLIED.take();
}

pub(crate) fn note(event: &Event<'_>) {
    let mut entry = Entry::default();
    event.record(&mut entry);
    let Entry { group, index, term } = entry;
    APPLIED.with_borrow_mut(|applied| {
        let highest = applied.highest.entry(group).or_default();
        *highest = index.max(*highest);
        let first = *applied.terms.entry((group, index)).or_insert(term);
        if first != term {
            let text = || format!("group {group} has applied entries of terms {first} and {term} at index {index}");
            applied.conflict.get_or_insert_with(text);
        }
    });
}

/// The highest index that any replica of the group has applied.
pub(crate) fn highest(group: u64) -> Option<u64> {
    APPLIED.with_borrow(|applied| applied.highest.get(&group).copied())
}

/// Fails if two replicas, or one before and after a restart, have applied different entries at one index.
pub(crate) fn check_one_entry_at_each_index() {
    APPLIED.with_borrow(|applied| {
        assert!(!applied.terms.is_empty(), "no replica has reported an entry");
        assert_eq!(applied.conflict, None);
    });
}

#[derive(Default)]
struct Entry {
    group: u64,
    index: u64,
    term: u64,
}

impl Visit for Entry {
    fn record_u64(&mut self, field: &Field, value: u64) {
        match field.name() {
            "group" => self.group = value,
            "index" => self.index = value,
            "term" => self.term = value,
            _ => {}
        }
    }

    fn record_debug(&mut self, _: &Field, _: &dyn fmt::Debug) {}
}
