//! Crashes and faults of a disk.

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::path::Path;

use corelog_runtime::sim::{Host, SimFile, Simulation};
use corelog_runtime::{AlignedBuf, File, Io, SECTOR};

use crate::{SECOND, two_hosts};

fn sector_of(byte: u8) -> AlignedBuf {
    [byte; SECTOR][..].into()
}

/// A host whose `/log` durably holds a sector of ones.
fn host_with_log(seed: u64) -> (Simulation, Host, SimFile) {
    let (sim, host, _) = two_hosts(seed);
    let file = sim.block_on(host.io().create(Path::new("/log"))).unwrap();
    sim.block_on(file.write_at(0, sector_of(1))).0.unwrap();
    sim.block_on(host.io().sync_dir(Path::new("/"))).unwrap();
    (sim, host, file)
}

/// For many seeds, how many of the eight 512-byte sectors of an overwrite in flight survive `crash`.
fn survivors(crash: fn(&Host)) -> BTreeSet<usize> {
    let survivors = (0..200).map(|seed| {
        let (sim, host, file) = host_with_log(seed);
        host.io().spawn(async move { file.write_at(0, sector_of(2)).await.0.unwrap() });
        assert!(sim.run_until(|| sim.stats().disk_writes == 2, SECOND));
        crash(&host);
        let contents = host.read_file("/log").unwrap();
        sim.run_for(SECOND);
        assert_eq!(host.read_file("/log").unwrap(), contents, "a write landed after the crash");
        let stats = sim.stats();
        assert_eq!(stats.writes_dropped + stats.writes_torn + stats.writes_kept, 1);
        assert!(contents.chunks(512).all(|sector| sector == [1; 512] || sector == [2; 512]));
        contents.chunks(512).filter(|sector| sector[0] == 2).count()
    });
    survivors.collect()
}

#[test]
fn a_power_cut_drops_tears_or_keeps_a_write_in_flight() {
    assert_eq!(survivors(Host::cut_power), (0..=8).collect());
}

#[test]
fn a_kill_drops_or_keeps_a_write_in_flight() {
    assert_eq!(survivors(Host::kill), [0, 8].into());
}

/// For many seeds, the files that `crash` leaves after `/log` is replaced by way of `/new`.
fn after_replacing(sync: bool, crash: fn(&Host)) -> BTreeSet<String> {
    let outcomes = (0..50).map(|seed| {
        let (sim, host, _) = host_with_log(seed);
        let io = host.io();
        sim.block_on(async {
            io.create(Path::new("/new")).await.unwrap().write_at(0, sector_of(2)).await.0.unwrap();
            io.rename(Path::new("/new"), Path::new("/log")).await.unwrap();
            io.create_dir(Path::new("/other")).await.unwrap();
            io.sync_dir(Path::new(if sync { "/" } else { "/other" })).await.unwrap();
        });
        crash(&host);
        host.files().iter().map(|path| format!("{}={}", path.display(), host.read_file(path).unwrap()[0])).collect()
    });
    outcomes.collect()
}

#[test]
fn only_a_power_cut_reverts_names_and_only_those_not_synced() {
    assert_eq!(after_replacing(false, Host::cut_power), ["/log=1", "/log=1/new=2", "/log=2"].map(String::from).into());
    assert_eq!(after_replacing(true, Host::cut_power), ["/log=2".to_owned()].into());
    assert_eq!(after_replacing(false, Host::kill), ["/log=2".to_owned()].into());
}

#[test]
fn a_file_that_a_power_cut_brings_back_has_its_directory() {
    let (directory, log) = (Path::new("/old"), Path::new("/old/log"));
    let listings = (0..20).map(|seed| {
        let (sim, host, _) = two_hosts(seed);
        let io = host.io();
        sim.block_on(async {
            io.create_dir(directory).await.unwrap();
            io.create(log).await.unwrap();
            io.sync_dir(directory).await.unwrap();
            io.remove(log).await.unwrap();
            io.remove(directory).await.unwrap();
        });
        host.cut_power();
        (host.files().len(), sim.block_on(host.io().list(directory)).is_ok())
    });
    assert_eq!(listings.collect::<BTreeSet<_>>(), [(0, false), (1, true)].into());
}

#[test]
fn a_hung_disk_completes_nothing_until_it_recovers() {
    let (sim, host, file) = host_with_log(1);
    host.hang_disk(true);
    host.io().spawn(async move { file.write_at(0, sector_of(2)).await.0.unwrap() });
    let written = || host.read_file("/log").unwrap()[0] == 2;
    assert!(!sim.run_until(written, SECOND));
    host.hang_disk(false);
    assert!(sim.run_until(written, SECOND));
    assert_eq!(sim.stats().disk_hangs, 1);
}

#[test]
fn a_failing_disk_refuses_writes_and_serves_reads() {
    let (sim, host, file) = host_with_log(1);
    host.fail_writes(true);
    sim.block_on(file.write_at(SECTOR as u64, sector_of(2))).0.unwrap_err();
    assert_eq!(*sim.block_on(file.read_at(0, SECTOR)).unwrap(), [1; SECTOR]);
    host.fail_writes(false);
    sim.block_on(file.write_at(SECTOR as u64, sector_of(2))).0.unwrap();
    assert_eq!(sim.stats().writes_failed, 1);
}

#[test]
fn a_full_disk_refuses_growth_but_takes_overwrites() {
    let (sim, host, file) = host_with_log(1);
    let len = SECTOR as u64;
    host.set_disk_capacity(len);
    assert_eq!(sim.block_on(host.io().free_space(Path::new("/"))).unwrap(), 0);
    assert_eq!(sim.block_on(file.allocate(2 * len)).unwrap_err().kind(), ErrorKind::StorageFull);
    assert_eq!(sim.block_on(file.write_at(len, sector_of(2))).0.unwrap_err().kind(), ErrorKind::StorageFull);
    sim.block_on(file.write_at(0, sector_of(2))).0.unwrap();
    sim.block_on(file.truncate(0)).unwrap();
    assert_eq!(sim.block_on(host.io().free_space(Path::new("/"))).unwrap(), len);
}

#[test]
fn a_file_may_be_far_larger_than_memory() {
    let (sim, host, file) = host_with_log(1);
    sim.block_on(file.allocate(1 << 39)).unwrap();
    host.overwrite_file("/log", (1 << 38) - 1, b"far").unwrap();
    assert_eq!(host.read_file_at("/log", (1 << 38) - 2, 5).unwrap(), b"\0far\0");
    assert_eq!((host.file_size("/log").unwrap(), host.disk_usage()), (1 << 39, 1 << 39));
}

#[test]
fn a_flip_changes_one_bit() {
    let (sim, host, file) = host_with_log(1);
    host.flip_bit("/log", 100);
    let read = sim.block_on(file.read_at(0, SECTOR)).unwrap();
    assert_ne!(read[100], 1);
    assert_eq!(read.iter().map(|byte| (byte ^ 1).count_ones()).sum::<u32>(), 1);
}

#[test]
fn a_wiped_disk_stays_empty() {
    let (_sim, host, _) = host_with_log(1);
    host.wipe_disk();
    host.cut_power();
    assert!(host.files().is_empty());
}

#[test]
fn a_bad_sector_fails_the_reads_that_touch_it_until_it_is_written_again() {
    let (sim, host, file) = host_with_log(1);
    sim.block_on(file.write_at(SECTOR as u64, sector_of(2))).0.unwrap();
    host.fail_reads("/log", SECTOR as u64 + 5);
    assert!(sim.block_on(file.read_at(0, SECTOR)).is_ok());
    assert_eq!(sim.block_on(file.read_at(0, 2 * SECTOR)).unwrap_err().raw_os_error(), Some(5));
    sim.block_on(file.write_at(SECTOR as u64, sector_of(3))).0.unwrap();
    assert_eq!(sim.block_on(file.read_at(0, 2 * SECTOR)).unwrap()[SECTOR..], [3; SECTOR]);
    assert_eq!((sim.stats().sectors_spoiled, sim.stats().reads_failed), (1, 1));
}
