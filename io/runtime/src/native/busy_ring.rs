//! A ring that answers EAGAIN, as those of kernels up to 5.19 do when a drive's queue is full.

use std::cell::Cell;
use std::marker::PhantomData;
use std::time::Duration;
use std::{fs, io};

use super::library::{Library, Mode, Moved, RingFile};
use super::runtime::Thread;
use super::{BackEnd, Monoio, Native, Options};
use crate::{AlignedBuf, File, Io, SECTOR};

/// Like `B`, but each file takes one sector in its first transfer, and refuses every later one.
struct Busy<B>(PhantomData<B>);

struct BusyFile<F> {
    file: F,
    is_busy: Cell<bool>,
}

impl<B: BackEnd> BackEnd for Busy<B> {
    const NAME: &str = B::NAME;
}

impl<B: BackEnd> Library for Busy<B> {
    type Socket = B::Socket;
    type File = BusyFile<B::File>;

    fn block_on<T>(options: Options, main: impl AsyncFnOnce(bool) -> T) -> io::Result<T> {
        B::block_on(options, main)
    }

    fn sleep(span: Duration) -> impl Future<Output = ()> {
        B::sleep(span)
    }

    fn submit() -> impl Future<Output = ()> {
        B::submit()
    }
}

impl<F: RingFile> RingFile for BusyFile<F> {
    async fn adopt(thread: &Thread, file: &fs::File, mode: Mode) -> io::Result<Option<Self>> {
        Ok(F::adopt(thread, file, mode).await?.map(|file| Self { file, is_busy: Cell::new(false) }))
    }

    async fn read(&self, thread: &Thread, at: u64, buffer: AlignedBuf, _: usize) -> Moved {
        if self.is_busy.replace(true) {
            return (Err(io::Error::from_raw_os_error(libc::EAGAIN)), buffer);
        }
        self.file.read(thread, at, buffer, SECTOR).await
    }

    async fn write(&self, thread: &Thread, at: u64, buffer: AlignedBuf, _: usize) -> Moved {
        if self.is_busy.replace(true) {
            return (Err(io::Error::from_raw_os_error(libc::EAGAIN)), buffer);
        }
        (self.file.write(thread, at, buffer[..SECTOR].into(), 0).await.0, buffer)
    }
}

fn transfers_go_on<B: BackEnd>(_: PhantomData<Native<B>>) {
    // Beside the test's binary, since a temporary directory may refuse direct I/O.
    let directory = tempfile::tempdir_in(std::env::current_exe().unwrap().parent().unwrap()).unwrap();
    let path = directory.path().join("log");
    let bytes: Vec<_> = (1..=3).flat_map(|byte| [byte; SECTOR]).collect();
    let story = async |io: Native<Busy<B>>| {
        let (written, buffer) = io.create(&path).await.unwrap().write_at(SECTOR as u64, bytes[..].into()).await;
        written.unwrap();
        let read = io.open(&path).await.unwrap().read_at(SECTOR as u64, bytes.len()).await.unwrap();
        assert!(*buffer == *bytes && *read == *bytes);
    };
    Native::run(story).unwrap();
}

#[test]
fn a_transfer_that_the_ring_answers_with_eagain_is_issued_again() {
    transfers_go_on(PhantomData::<Monoio>);
    #[cfg(feature = "glommio")]
    transfers_go_on(PhantomData::<super::Glommio>);
}
