//! Log files without live entries that are kept to be written over.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;

use crate::Config;
use crate::format::checkpoint::LiveFile;

#[derive(Default)]
pub(crate) struct Spares {
    files: RefCell<Vec<LiveFile>>,
    /// The live files in which the disk has refused a read. They are not used again.
    unsound: RefCell<BTreeSet<u32>>,
    /// None are kept during an erasure, since they are full of deleted entries.
    pub barred: Cell<bool>,
}

impl Spares {
    pub fn bytes(&self) -> u64 {
        self.files.borrow().iter().map(|file| file.len).sum()
    }

    pub fn rule_out(&self, number: u32) {
        self.unsound.borrow_mut().insert(number);
    }

    /// Whether the disk has refused a read of a file that is being released.
    pub fn take_refusal(&self, number: u32) -> bool {
        self.unsound.borrow_mut().remove(&number)
    }

    pub fn wants_more(&self, config: &Config) -> bool {
        self.files.borrow().len() < config.spare_files && !self.barred.get()
    }

    pub fn add(&self, file: LiveFile) {
        self.files.borrow_mut().push(file);
    }

    pub fn take(&self) -> Option<LiveFile> {
        self.files.borrow_mut().pop()
    }
}
