//! docs/guide/kafka.md against the node.

use crate::clients::KafkaFixture;
use crate::wire::api_versions;

#[test]
fn the_manual_lists_just_the_apis_and_versions_that_a_node_does() {
    let row = |line: &str| {
        let cells: Vec<_> = line.split('|').map(str::trim).collect();
        let versions = cells.get(3)?;
        let (first, last) = versions.split_once('\u{2013}').unwrap_or((versions, versions));
        Some([cells[2].parse().ok()?, first.parse().ok()?, last.parse().ok()?])
    };
    let mut listed: Vec<[i16; 3]> = include_str!("../../../docs/guide/kafka.md").lines().filter_map(row).collect();
    listed.sort_unstable();

    assert_eq!(listed, api_versions(&KafkaFixture::start(1)));
}
