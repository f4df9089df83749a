//! Rolling upgrades from format 1 to format 2.

use corelog_node::Tuning;
use corelog_protocol::messages::Formats;

use super::fixture::*;

const OLD: Formats = Formats { oldest: 1, newest: 1 };
const NEW: Formats = Formats::CURRENT;
/// A release that has dropped format 1.
const LATER: Formats = Formats { oldest: NEW.newest, ..NEW };

impl OfflineCluster {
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
    let mut cluster = OfflineCluster::of_format_1(1, &[2, 1, 3]);
    let load = Load::start(&cluster);
    for (node, formats) in [(1, NEW), (2, NEW), (1, OLD), (3, NEW)] {
        cluster.roll(node, formats);
        assert_eq!(cluster.formats(), [OLD.newest; 3]);
    }
    cluster.roll(1, NEW);
    assert_eq!(cluster.formats(), [NEW.newest; 3]);
    cluster.roll(2, LATER);
    load.finish(&cluster);

    cluster.install(3, OLD);
    let files = cluster.back_up(3);
    assert!(cluster.failure(3).to_string().contains("run a newer release"));
    assert!(cluster.back_up(3) == files, "the refused directory has changed");
    cluster.roll(3, NEW);
    cluster.fill(1);
}

#[test]
fn a_node_takes_nothing_in_the_new_format_until_its_directory_names_it() {
    let mut cluster = OfflineCluster::of_format_1(2, &[2, 2, 2]);
    [1, 2].into_iter().for_each(|node| cluster.roll(node, NEW));
    // Its log files have room, but a new identity file cannot be made.
    cluster.host(1).exhaust_descriptors(true);
    cluster.install(3, NEW);
    cluster.eventually(|| cluster.formats() == [OLD.newest, NEW.newest, NEW.newest]);
    cluster.run_for(secs(8));
    cluster.fill(1);
    let holds_records = |cluster: &OfflineCluster| !cluster.find_on_disk(1, "record-").is_empty();
    assert!(!holds_records(&cluster));

    cluster.host(1).exhaust_descriptors(false);
    cluster.await_in_sync(3);
    assert!(cluster.format(1) == NEW.newest && holds_records(&cluster));
}

#[test]
fn a_node_that_has_missed_the_switch_needs_the_format_to_come_back() {
    let mut cluster = OfflineCluster::of_format_1(3, &[2, 1, 3]);
    [1, 2].into_iter().for_each(|node| cluster.roll(node, NEW));
    cluster.stop(1);
    cluster.install(3, NEW);
    cluster.eventually(|| cluster.formats() == [OLD.newest, NEW.newest, NEW.newest]);
    cluster.fill(2);

    cluster.install(1, OLD);
    let error = cluster.failure(1).to_string();
    assert!(error.contains("has switched to format") && error.contains("upgrade"), "{error}");
    cluster.roll(1, NEW);
    assert_eq!(cluster.format(1), NEW.newest);
    cluster.stop(2);
    cluster.fill(1);
    cluster.assert_whole();
}

#[test]
fn a_node_without_the_format_of_the_cluster_is_not_admitted() {
    let mut cluster = OfflineCluster::of_format_1(4, &[1]);
    let newcomer = cluster.add_node(1, 1);
    cluster.install(newcomer, LATER);
    assert!(cluster.failure(newcomer).to_string().contains("no longer reads the cluster's format"));
    cluster.install(1, LATER);
    assert!(cluster.failure(1).to_string().contains("upgrade through a release that has both"));

    cluster.install(1, NEW);
    cluster.eventually(|| cluster.format(1) == NEW.newest);
    cluster.wipe(newcomer);
    cluster.install(newcomer, OLD);
    assert!(cluster.failure(newcomer).to_string().contains("which node 2 lacks"));
    cluster.install(newcomer, NEW);
    cluster.wait_until_ready();
    assert_eq!(cluster.format(newcomer), NEW.newest);
}

#[test]
fn founders_that_share_no_format_wait() {
    let mut cluster = OfflineCluster::empty(5, 2, 0);
    cluster.install(1, OLD);
    cluster.install(2, LATER);
    cluster.run_for(secs(2));
    assert!(cluster.nodes().all(|node| cluster.is_running(node) && !cluster.is_ready(node)));
    cluster.install(1, NEW);
    cluster.wait_until_ready();
    assert_eq!(cluster.formats(), [NEW.newest; 2]);
}

#[test]
fn a_new_cluster_has_the_newest_format_as_soon_as_it_is_founded() {
    let cluster = OfflineCluster::empty(6, 3, 0);
    cluster.nodes().for_each(|node| cluster.start(node));
    // The file first names a cluster when it holds the founders' addresses.
    let address = cluster.address(3);
    let is_seated = |node| {
        let file = cluster.host(node).read_file("/data/identity");
        file.is_ok_and(|file| file.windows(address.len()).any(|it| it == address.as_bytes()))
    };
    cluster.run_until(|| is_seated(1));
    assert_eq!(cluster.format(1), NEW.newest);
    cluster.wait_until_ready();
    assert_eq!(cluster.formats(), [NEW.newest; 3]);
}
