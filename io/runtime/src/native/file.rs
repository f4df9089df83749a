//! Files whose every write is durable.

use std::fs::{self, OpenOptions};
use std::io::{self, ErrorKind, IoSlice};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::sync::{Arc, Once};

use rustix::fs::{Advice, FallocateFlags, fadvise, fallocate};
use rustix::io::{Errno, ReadWriteFlags, pwritev2, retry_on_intr};

use super::helpers::{DISK, READS};
use super::library::{Mode, RingFile};
use super::{BackEnd, Native};
use crate::aligned::check_alignment;
use crate::{AlignedBuf, File, SECTOR};

/// The most zeros in one write, where space can only be reserved by writing.
const ZEROS_LEN: u64 = 4 << 20;

/// What a file is opened for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Access {
    Read,
    Write,
    Create,
}

/// An open file of a [`Native`] runtime.
pub struct NativeFile<B: BackEnd> {
    io: Native<B>,
    /// The descriptor that the helper threads use.
    blocking: Arc<fs::File>,
    /// Absent where the library cannot serve the file.
    ring: Option<B::File>,
    /// Whether it bypasses the page cache.
    direct: bool,
}

impl<B: BackEnd> NativeFile<B> {
    pub(super) async fn open(io: &Native<B>, path: &Path, access: Access) -> io::Result<Self> {
        let (path, driver) = (path.to_owned(), io.driver());
        let opened = io.on_pool(&DISK, move || {
            let (file, direct) = open_synchronous(&path, access, driver.direct_files)?;
            // What an earlier process left in a cache must be durable before anything is built on it.
            if access != Access::Read {
                file.sync_data()?;
            }
            if !direct {
                // Nothing that is read ahead would be used.
                fadvise(&file, 0, None, Advice::Random)?;
                forget_cached(&file)?;
            }
            Ok((file, direct))
        });
        let (file, direct) = opened.await?;
        if !direct {
            io.note_buffered_files();
        }
        let ring = B::File::adopt(&io.0, &file, Mode { writable: access != Access::Read, direct }).await?;
        Ok(Self { io: io.clone(), blocking: Arc::new(file), ring, direct })
    }

    async fn on_helper<T: Send + 'static>(
        &self,
        job: impl FnOnce(&fs::File) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let file = self.blocking.clone();
        self.io.on_pool(&DISK, move || job(&file)).await
    }

    async fn write_on_helper(&self, position: u64, buffer: AlignedBuf) -> (io::Result<()>, AlignedBuf) {
        let written = self.on_helper(move |file| Ok((file.write_all_at(&buffer, position), buffer)));
        written.await.unwrap_or_else(|error| (Err(error), AlignedBuf::new()))
    }

    async fn read_by_ring(&self, ring: &B::File, position: u64, len: usize) -> io::Result<AlignedBuf> {
        let mut buffer = AlignedBuf::with_capacity(len);
        while wants_more(buffer.len(), len) {
            let filled = buffer.len();
            let result;
            (result, buffer) = ring.read(&self.io.0, position + filled as u64, buffer, len - filled).await;
            match result {
                Ok(0) => break,
                Err(error) if error.kind() != ErrorKind::Interrupted => return Err(error),
                _ => {}
            }
        }
        Ok(buffer)
    }
}

impl<B: BackEnd> File for NativeFile<B> {
    async fn read_at(&self, position: u64, len: usize) -> io::Result<AlignedBuf> {
        check_alignment(position, len)?;
        if let Some(ring) = self.ring.as_ref().filter(|_| self.direct) {
            let read = self.read_by_ring(ring, position, len).await;
            if !would_block(&read) {
                return read;
            }
        }
        let direct = self.direct;
        let read = move |file: &fs::File| {
            if !direct {
                forget_cached(file)?;
            }
            read_blocking(file, position, len)
        };
        let file = self.blocking.clone();
        let result = self.io.on_pool(&READS, move || read(&file)).await;
        // No thread could be started for reads. The one that opened the file is still there.
        if would_block(&result) { self.on_helper(read).await } else { result }
    }

    async fn write_at(&self, position: u64, mut buffer: AlignedBuf) -> (io::Result<()>, AlignedBuf) {
        if let Err(error) = check_alignment(position, buffer.len()) {
            return (Err(error), buffer);
        }
        let Some(ring) = &self.ring else { return self.write_on_helper(position, buffer).await };
        let mut written = 0;
        while written < buffer.len() {
            let result;
            (result, buffer) = ring.write(&self.io.0, position + written as u64, buffer, written).await;
            match result {
                Ok(0) => return (Err(ErrorKind::WriteZero.into()), buffer),
                Ok(more) => written += more,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                result if would_block(&result) => return self.write_on_helper(position, buffer).await,
                Err(error) => return (Err(error), buffer),
            }
        }
        (Ok(()), buffer)
    }

    async fn allocate(&self, len: u64) -> io::Result<()> {
        self.on_helper(move |file| reserve(file, len).and_then(|()| file.sync_all())).await
    }

    async fn truncate(&self, len: u64) -> io::Result<()> {
        self.on_helper(move |file| file.set_len(len).and_then(|()| file.sync_all())).await
    }

    async fn size(&self) -> io::Result<u64> {
        self.on_helper(|file| Ok(file.metadata()?.len())).await
    }
}

/// Up to Linux 5.19 a ring answers EAGAIN where it should wait for the drive. A blocking call then does the waiting.
fn would_block<T>(result: &io::Result<T>) -> bool {
    result.as_ref().is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
}

/// Opens with O_DSYNC, which makes each write an fdatasync of its range. Tells whether it also got O_DIRECT.
fn open_synchronous(path: &Path, access: Access, direct: bool) -> io::Result<(fs::File, bool)> {
    let mut options = OpenOptions::new();
    let create = access == Access::Create;
    options.read(true).write(access != Access::Read).create(create).truncate(create).mode(0o600);
    if direct {
        match options.custom_flags(libc::O_DSYNC | libc::O_DIRECT).open(path) {
            Err(error) if error.raw_os_error() == Some(libc::EINVAL) => warn_of_buffering(path),
            opened => return Ok((opened?, true)),
        }
    }
    Ok((options.custom_flags(libc::O_DSYNC).open(path)?, false))
}

/// Makes the next read reach the disk. The page cache keeps a write that has failed as if it had not, and hides rot.
///
/// It takes the whole file, because the kernel keeps a large page that a range covers only in part.
fn forget_cached(file: &fs::File) -> io::Result<()> {
    Ok(fadvise(file, 0, None, Advice::DontNeed)?)
}

fn warn_of_buffering(path: &Path) {
    static WARNED: Once = Once::new();
    WARNED.call_once(|| {
        tracing::warn!(
            "the file system of {} refuses O_DIRECT. Falling back to buffered writes that are each flushed, which \
             is as durable but slower. For direct I/O, put the data directory on ext4 or XFS",
            path.display()
        );
    });
}

/// A read that stops within a sector has met the end of the file, and O_DIRECT would refuse to go on from there.
fn wants_more(filled: usize, len: usize) -> bool {
    filled < len && filled.is_multiple_of(SECTOR)
}

fn read_blocking(file: &fs::File, position: u64, len: usize) -> io::Result<AlignedBuf> {
    let mut buffer = AlignedBuf::zeroed(len);
    let mut filled = 0;
    while wants_more(filled, len) {
        match retry_on_intr(|| rustix::io::pread(file, &mut buffer[filled..], position + filled as u64))? {
            0 => break,
            read => filled += read,
        }
    }
    buffer.resize(filled);
    Ok(buffer)
}

fn reserve(file: &fs::File, len: u64) -> io::Result<()> {
    static WARNED: Once = Once::new();
    let metadata = file.metadata()?;
    // XFS wants free space for the whole range, also for the part that the file already has.
    let start = if metadata.blocks().saturating_mul(512) >= metadata.len() { metadata.len() } else { 0 };
    if len <= start {
        return Ok(());
    }
    match retry_on_intr(|| fallocate(file, FallocateFlags::empty(), start, len - start)) {
        Err(Errno::OPNOTSUPP) => {
            WARNED.call_once(|| {
                tracing::warn!(
                    "the file system cannot reserve space, so files are filled with zeros first, which is slow. To \
                     avoid that, put the data directory on ext4 or XFS"
                );
            });
            append_zeros(file, len)
        }
        result => Ok(result?),
    }
}

/// The kernel picks the place of an append. Setting the length instead could cut off a write that has just landed.
fn append_zeros(file: &fs::File, len: u64) -> io::Result<()> {
    loop {
        let missing = len.saturating_sub(file.metadata()?.len()).min(ZEROS_LEN) as usize;
        if missing == 0 {
            return Ok(());
        }
        let zeros = AlignedBuf::zeroed(missing.next_multiple_of(SECTOR));
        if retry_on_intr(|| pwritev2(file, &[IoSlice::new(&zeros)], 0, ReadWriteFlags::APPEND))? == 0 {
            return Err(ErrorKind::WriteZero.into());
        }
    }
}

#[cfg(test)]
mod tests {
    use rustix::fs::{OFlags, fcntl_getfl};

    use super::*;
    use crate::{Io, Monoio, Options};

    /// Whether the first page of a file is in the page cache.
    #[allow(unsafe_code)]
    fn is_cached(file: &fs::File) -> bool {
        let (fd, mut resident) = (std::os::fd::AsRawFd::as_raw_fd(file), 0);
        // SAFETY: the mapping is new, never touched and gone again, and its one page needs one byte of answer.
        unsafe {
            let page = libc::mmap(std::ptr::null_mut(), 1, libc::PROT_READ, libc::MAP_SHARED, fd, 0);
            assert_eq!([libc::mincore(page, 1, &mut resident), libc::munmap(page, 1)], [0, 0]);
        }
        resident & 1 == 1
    }

    #[test]
    fn a_buffered_file_leaves_the_page_cache_when_it_is_opened_and_before_each_read() {
        // Beside the test's binary, since a temporary directory may be in memory alone.
        let directory = tempfile::tempdir_in(std::env::current_exe().unwrap().parent().unwrap()).unwrap();
        let path = directory.path().join("log");
        let test = |io: Monoio| async move {
            let file = io.create(&path).await.unwrap();
            file.write_at(0, AlignedBuf::zeroed(SECTOR)).await.0.unwrap();
            assert!(is_cached(&file.blocking));
            io.open(&path).await.unwrap();
            assert!(!is_cached(&file.blocking));
            file.write_at(0, AlignedBuf::zeroed(SECTOR)).await.0.unwrap();
            file.read_at(1 << 20, SECTOR).await.unwrap();
            assert!(!is_cached(&file.blocking));
        };
        Monoio::run_with(Options { epoll: false, buffered_files: true }, test).unwrap();
    }

    #[test]
    fn under_epoll_a_write_passes_reads_that_wait() {
        let directory = tempfile::tempdir().unwrap();
        let (path, gate) = (directory.path().join("log"), Arc::new(std::sync::RwLock::new(())));
        let closed = gate.write().unwrap();
        let gate = gate.clone();
        let test = |io: Monoio| async move {
            let file = std::rc::Rc::new(io.create(&path).await.unwrap());
            for gate in std::iter::repeat_n(gate, 64) {
                io.spawn(async move { READS.run(move || drop(gate.read())).await.unwrap() });
            }
            io.yield_now().await;
            let reader = file.clone();
            io.spawn(async move { drop(reader.read_at(0, SECTOR).await) });
            io.yield_now().await;
            file.write_at(0, AlignedBuf::zeroed(SECTOR)).await.0.unwrap();
            assert_eq!(std::rc::Rc::strong_count(&file), 2, "the read still waits");
            drop(closed);
        };
        Monoio::run_with(Options { epoll: true, buffered_files: false }, test).unwrap();
    }

    #[test]
    fn a_file_system_that_refuses_direct_io_still_gets_synchronous_writes() {
        // procfs has no direct I/O, and this thread's name is a file there that it may open for writing.
        let (file, direct) = open_synchronous(Path::new("/proc/thread-self/comm"), Access::Write, true).unwrap();
        let flags = fcntl_getfl(&file).unwrap();
        assert!(!direct && !flags.contains(OFlags::DIRECT));
        assert_ne!(flags.bits() & libc::O_DSYNC as u32, 0);
    }

    #[test]
    fn reserving_by_zeros_never_cuts_or_covers_a_concurrent_write() {
        let directory = tempfile::tempdir().unwrap();
        let (file, _) = open_synchronous(&directory.path().join("log"), Access::Create, true).unwrap();
        let data = AlignedBuf::from(&[7; SECTOR][..]);
        for round in 0..50 {
            let start = file.metadata().unwrap().len();
            let position = start + (round % 4) * SECTOR as u64;
            std::thread::scope(|scope| {
                scope.spawn(|| append_zeros(&file, start + 2 * SECTOR as u64).unwrap());
                file.write_all_at(&data, position).unwrap();
            });
            assert!(file.metadata().unwrap().len() >= start + 2 * SECTOR as u64);
            assert_eq!(*read_blocking(&file, position, SECTOR).unwrap(), *data);
        }
    }

    #[test]
    fn a_new_file_is_synchronous_and_private() {
        let directory = tempfile::tempdir().unwrap();
        let (file, direct) = open_synchronous(&directory.path().join("log"), Access::Create, true).unwrap();
        let flags = fcntl_getfl(&file).unwrap();
        assert_eq!(flags.contains(OFlags::DIRECT), direct);
        assert_ne!(flags.bits() & libc::O_DSYNC as u32, 0);
        assert_eq!(rustix::fs::fstat(&file).unwrap().st_mode & 0o077, 0);
    }
}
