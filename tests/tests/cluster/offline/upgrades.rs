//! Rolling upgrades from format 1 to format 2.

use corelog_node::Tuning;
use corelog_protocol::messages::Formats;

use super::site::*;

const OLD: Formats = Formats { oldest: 1, newest: 1 };
const NEW: Formats = Formats::CURRENT;
/// A release that has dropped format 1.
const LATER: Formats = Formats { oldest: NEW.newest, ..NEW };

impl Site {
    /// A cluster that was founded in format 1.
    pub fn of_format_1(seed: u64, shards: &[u16]) -> Self {
        Self::tuned(seed, shards, Tuning { formats: OLD, ..tuning() })
    }

    /// Restarts a node with another release, and does not wait for it.
    fn install(&mut self, node: u32, formats: Formats) {
        self.stop(node);
        self.config_mut(node).tuning.formats = formats;
        self.start(node);
    }

    fn roll(&mut self, node: u32, formats: Formats) {
        self.install(node, formats);
        self.wait_until_ready();
        self.await_in_sync(3);
        self.run_for(millis(200));
    }

    /// The format in the head of a node's identity file.
    fn format(&self, node: u32) -> u16 {
        u16::from_le_bytes(self.host(node).read_file_at("/data/identity", 8, 2).unwrap().try_into().unwrap())
    }

    fn formats(&self) -> Vec<u16> {
        self.nodes().map(|node| self.format(node)).collect()
    }
}

#[test]
fn the_cluster_switches_under_load_once_the_last_node_has_the_format() {
    let mut site = Site::of_format_1(1, &[2, 1, 3]);
    let load = Load::start(&site);
    for (node, formats) in [(1, NEW), (2, NEW), (1, OLD), (3, NEW)] {
        site.roll(node, formats);
        assert_eq!(site.formats(), [OLD.newest; 3]);
    }
    site.roll(1, NEW);
    assert_eq!(site.formats(), [NEW.newest; 3]);
    site.roll(2, LATER);
    load.finish(&site);

    site.install(3, OLD);
    let files = site.back_up(3);
    assert!(site.failure(3).contains("run a newer release"));
    assert!(site.back_up(3) == files, "the refused directory has changed");
    site.roll(3, NEW);
    site.fill(1);
}

#[test]
fn a_node_takes_nothing_in_the_new_format_until_its_directory_names_it() {
    let mut site = Site::of_format_1(2, &[2, 2, 2]);
    [1, 2].into_iter().for_each(|node| site.roll(node, NEW));
    // Its log files have room, but a new identity file cannot be made.
    site.host(1).exhaust_descriptors(true);
    site.install(3, NEW);
    site.eventually(|| site.formats() == [OLD.newest, NEW.newest, NEW.newest]);
    site.run_for(secs(8));
    site.fill(1);
    let holds_records = |site: &Site| site.back_up(1).values().any(|file| file.windows(7).any(|it| it == b"record-"));
    assert!(!holds_records(&site));

    site.host(1).exhaust_descriptors(false);
    site.await_in_sync(3);
    assert!(site.format(1) == NEW.newest && holds_records(&site));
}

#[test]
fn a_node_that_has_missed_the_switch_needs_the_format_to_come_back() {
    let mut site = Site::of_format_1(3, &[2, 1, 3]);
    [1, 2].into_iter().for_each(|node| site.roll(node, NEW));
    site.stop(1);
    site.install(3, NEW);
    site.eventually(|| site.formats() == [OLD.newest, NEW.newest, NEW.newest]);
    site.fill(2);

    site.install(1, OLD);
    let error = site.failure(1);
    assert!(error.contains("has switched to format") && error.contains("upgrade"), "{error}");
    site.roll(1, NEW);
    assert_eq!(site.format(1), NEW.newest);
    site.stop(2);
    site.fill(1);
    site.assert_whole();
}

#[test]
fn a_node_without_the_format_of_the_cluster_is_not_admitted() {
    let mut site = Site::of_format_1(4, &[1]);
    let newcomer = site.add_node(1, 1);
    site.install(newcomer, LATER);
    assert!(site.failure(newcomer).contains("no longer reads the cluster's format"));
    site.install(1, LATER);
    assert!(site.failure(1).contains("upgrade through a release that has both"));

    site.install(1, NEW);
    site.eventually(|| site.format(1) == NEW.newest);
    site.wipe(newcomer);
    site.install(newcomer, OLD);
    assert!(site.failure(newcomer).contains("which node 2 lacks"));
    site.install(newcomer, NEW);
    site.wait_until_ready();
    assert_eq!(site.format(newcomer), NEW.newest);
}

#[test]
fn founders_that_share_no_format_wait() {
    let mut site = Site::empty(5, 2, 0);
    site.install(1, OLD);
    site.install(2, LATER);
    site.run_for(secs(2));
    assert!(site.nodes().all(|node| site.is_running(node) && !site.is_ready(node)));
    site.install(1, NEW);
    site.wait_until_ready();
    assert_eq!(site.formats(), [NEW.newest; 2]);
}

#[test]
fn a_new_cluster_has_the_newest_format_as_soon_as_it_is_founded() {
    let site = Site::empty(6, 3, 0);
    site.nodes().for_each(|node| site.start(node));
    // The file first names a cluster when it holds the founders' addresses.
    let address = site.address(3);
    let is_seated = |node| {
        let file = site.host(node).read_file("/data/identity");
        file.is_ok_and(|file| file.windows(address.len()).any(|it| it == address.as_bytes()))
    };
    site.run_until(|| is_seated(1));
    assert_eq!(site.format(1), NEW.newest);
    site.wait_until_ready();
    assert_eq!(site.formats(), [NEW.newest; 3]);
}
