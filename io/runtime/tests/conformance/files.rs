//! Files and directories.

use std::io::ErrorKind;
use std::path::Path;
use std::rc::Rc;

use corelog_runtime::{AlignedBuf, File, Io, SECTOR};

use crate::start;

on_every_back_end! {
    writes_in_flight_together_all_land,
    a_read_stops_at_the_end_of_the_file,
    allocating_adds_zeros_and_never_shortens,
    truncated_bytes_do_not_come_back,
    a_file_that_starts_as_a_hole_can_be_overwritten,
    creating_empties_a_file_that_exists,
    a_file_opened_read_only_cannot_be_changed,
    misaligned_transfers_are_refused,
    renaming_replaces_and_removing_unlists,
    only_an_empty_directory_can_be_removed,
    missing_paths_are_not_found,
    a_directory_has_one_lock_holder_at_a_time,
}

const PAGE: u64 = SECTOR as u64;

fn sector_of(byte: u8) -> AlignedBuf {
    [byte; SECTOR][..].into()
}

async fn file_of<I: Io>(io: &I, path: &Path, byte: u8) -> I::File {
    let file = io.create(path).await.unwrap();
    let (result, buffer) = file.write_at(0, sector_of(byte)).await;
    result.unwrap();
    assert_eq!(*buffer, [byte; SECTOR]);
    file
}

async fn writes_in_flight_together_all_land(io: impl Io, directory: &Path) {
    let path = directory.join("log");
    let file = Rc::new(io.create(&path).await.unwrap());
    let write = |byte: u8| {
        let file = file.clone();
        start(&io, async move { file.write_at(u64::from(byte) * PAGE, sector_of(byte)).await.0 })
    };
    for written in (0..32).map(write).collect::<Vec<_>>() {
        written.await.unwrap();
    }
    let read = io.open(&path).await.unwrap().read_at(0, 32 * SECTOR).await.unwrap();
    assert!(read.iter().copied().eq((0..32).flat_map(|byte| [byte; SECTOR])));
}

async fn a_read_stops_at_the_end_of_the_file(io: impl Io, directory: &Path) {
    let file = file_of(&io, &directory.join("log"), 7).await;
    assert_eq!(*file.read_at(0, 4 * SECTOR).await.unwrap(), [7; SECTOR]);
    assert!(file.read_at(8 * PAGE, SECTOR).await.unwrap().is_empty());
}

async fn allocating_adds_zeros_and_never_shortens(io: impl Io, directory: &Path) {
    let file = file_of(&io, &directory.join("log"), 7).await;
    for len in [4 * PAGE, PAGE, 0] {
        file.allocate(len).await.unwrap();
        assert_eq!(file.size().await.unwrap(), 4 * PAGE);
    }
    assert_eq!(*file.read_at(0, 2 * SECTOR).await.unwrap(), [[7; SECTOR], [0; SECTOR]].concat());
    assert!(io.free_space(directory).await.unwrap() > 0);
}

async fn truncated_bytes_do_not_come_back(io: impl Io, directory: &Path) {
    let file = file_of(&io, &directory.join("log"), 7).await;
    file.truncate(0).await.unwrap();
    assert_eq!(file.size().await.unwrap(), 0);
    file.allocate(PAGE).await.unwrap();
    assert_eq!(*file.read_at(0, SECTOR).await.unwrap(), [0; SECTOR]);
}

async fn a_file_that_starts_as_a_hole_can_be_overwritten(io: impl Io, directory: &Path) {
    let path = directory.join("log");
    io.create(&path).await.unwrap().allocate(4 * PAGE).await.unwrap();
    let file = io.open(&path).await.unwrap();
    for byte in [1, 2] {
        file.write_at(PAGE, sector_of(byte)).await.0.unwrap();
        assert_eq!(*file.read_at(PAGE, SECTOR).await.unwrap(), [byte; SECTOR]);
    }
}

async fn creating_empties_a_file_that_exists(io: impl Io, directory: &Path) {
    let path = directory.join("log");
    file_of(&io, &path, 7).await;
    assert_eq!(io.create(&path).await.unwrap().size().await.unwrap(), 0);
}

async fn misaligned_transfers_are_refused(io: impl Io, directory: &Path) {
    let file = file_of(&io, &directory.join("log"), 7).await;
    for (position, len) in [(512, SECTOR), (0, 100), (u64::MAX - PAGE + 1, SECTOR)] {
        assert_eq!(file.read_at(position, len).await.unwrap_err().kind(), ErrorKind::InvalidInput);
        let (result, buffer) = file.write_at(position, AlignedBuf::zeroed(len)).await;
        assert_eq!((result.unwrap_err().kind(), buffer.len()), (ErrorKind::InvalidInput, len));
    }
}

async fn renaming_replaces_and_removing_unlists(io: impl Io, directory: &Path) {
    let [a, b, c] = ["a", "b", "c"].map(|name| directory.join(name));
    file_of(&io, &b, 2).await;
    file_of(&io, &a, 1).await;
    io.create_dir(&c.join("deep/down")).await.unwrap();
    io.create_dir(&c).await.unwrap();
    assert_eq!(io.list(directory).await.unwrap(), ["a", "b", "c"]);

    io.rename(&a, &b).await.unwrap();
    let file = io.open(&b).await.unwrap();
    io.remove(&b).await.unwrap();
    io.sync_dir(directory).await.unwrap();

    assert_eq!(io.list(directory).await.unwrap(), ["c"]);
    assert_eq!(*file.read_at(0, SECTOR).await.unwrap(), [1; SECTOR]);
}

async fn only_an_empty_directory_can_be_removed(io: impl Io, directory: &Path) {
    let inner = directory.join("inner");
    io.create_dir(&inner).await.unwrap();
    file_of(&io, &inner.join("log"), 1).await;
    assert_eq!(io.remove(&inner).await.unwrap_err().kind(), ErrorKind::DirectoryNotEmpty);
    io.remove(&inner.join("log")).await.unwrap();
    io.remove(&inner).await.unwrap();
    assert!(io.list(directory).await.unwrap().is_empty());
}

async fn missing_paths_are_not_found(io: impl Io, directory: &Path) {
    let missing = directory.join("missing");
    let errors = [
        io.open(&missing).await.err(),
        io.create(&missing.join("log")).await.err(),
        io.rename(&missing, &directory.join("other")).await.err(),
        io.remove(&missing).await.err(),
        io.list(&missing).await.err(),
        io.sync_dir(&missing).await.err(),
        io.free_space(&missing).await.err(),
        io.lock(&missing).err(),
    ];
    assert_eq!(errors.map(|error| error.unwrap().kind()), [ErrorKind::NotFound; 8]);
}

async fn a_directory_has_one_lock_holder_at_a_time(io: impl Io, directory: &Path) {
    let held = io.lock(directory).unwrap();
    assert_eq!(io.lock(directory).err().unwrap().kind(), ErrorKind::WouldBlock);
    drop(held);
    io.lock(directory).unwrap();
}

async fn a_file_opened_read_only_cannot_be_changed(io: impl Io, directory: &Path) {
    let path = directory.join("log");
    file_of(&io, &path, 1).await;
    let file = io.open_read_only(&path).await.unwrap();
    assert!(file.write_at(0, sector_of(2)).await.0.is_err());
    assert!(file.allocate(2 * PAGE).await.is_err());
    assert!(file.truncate(0).await.is_err());
    assert_eq!(*file.read_at(0, 2 * SECTOR).await.unwrap(), [1; SECTOR]);
}
