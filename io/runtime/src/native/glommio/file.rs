//! DMA files. They take only glommio's own buffers, so each transfer costs a copy.

use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::rc::Rc;
use std::{fs, io};

use glommio::io::{DmaFile, OpenOptions};

use super::os_error;
use crate::AlignedBuf;
use crate::native::library::{LARGEST_TRANSFER, Mode, Moved, RingFile};
use crate::native::runtime::Thread;

pub struct GlommioFile(Rc<DmaFile>);

impl GlommioFile {
    /// Runs `transfer` to its end also if the caller stops waiting, since glommio frees the buffers of transfers in
    /// flight when its executor ends.
    async fn complete<T: 'static>(
        &self,
        thread: &Thread,
        transfer: impl AsyncFnOnce(&DmaFile) -> glommio::Result<T, ()> + 'static,
    ) -> io::Result<T> {
        let (file, in_flight) = (self.0.clone(), thread.in_flight());
        let task = glommio::spawn_local(async move {
            let _until_done = in_flight;
            transfer(&file).await
        });
        task.detach().await.expect("nothing cancels a transfer").map_err(os_error)
    }
}

impl RingFile for GlommioFile {
    /// glommio decides once for each device whether to poll it, by reading the first file that it opens there. A read
    /// of a hole passes on any device, and then every write fails. So the first open is for writing only, which makes
    /// that read fail, and files that cannot be opened so never reach glommio.
    async fn adopt(_: &Thread, file: &fs::File, mode: Mode) -> io::Result<Option<Self>> {
        if !mode.direct || !mode.writable || !can_describe_device(file)? {
            return Ok(None);
        }
        // glommio opens only by name, and panics if that name is removed meanwhile. This one lasts as long as `file`.
        let path = format!("/proc/self/fd/{}", file.as_raw_fd());
        let mut options = OpenOptions::new();
        options.write(true).custom_flags(libc::O_DSYNC);
        drop(options.dma_open(&path).await.map_err(os_error)?);
        Ok(Some(Self(Rc::new(options.read(true).dma_open(&path).await.map_err(os_error)?))))
    }

    async fn read(&self, thread: &Thread, position: u64, mut buffer: AlignedBuf, limit: usize) -> Moved {
        let len = limit.min(LARGEST_TRANSFER);
        let read = self.complete(thread, async move |file| file.read_at_aligned(position, len).await).await;
        (read.inspect(|bytes| buffer.extend_from_slice(bytes)).map(|bytes| bytes.len()), buffer)
    }

    async fn write(&self, thread: &Thread, position: u64, buffer: AlignedBuf, written: usize) -> Moved {
        let len = (buffer.len() - written).min(LARGEST_TRANSFER);
        let mut copy = self.0.alloc_dma_buffer(len);
        copy.as_bytes_mut().copy_from_slice(&buffer[written..][..len]);
        (self.complete(thread, async move |file| file.write_at(copy, position).await).await, buffer)
    }
}

/// glommio looks a device up under minor number 0, and panics if that is a partition, as it can be among NVMe drives.
fn can_describe_device(file: &fs::File) -> io::Result<bool> {
    let device = PathBuf::from(format!("/sys/dev/block/{}:0", rustix::fs::major(file.metadata()?.dev())));
    Ok(!device.exists() || device.join("queue/write_cache").exists())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Glommio;

    #[test]
    fn a_file_stays_direct_and_synchronous_also_when_its_name_is_gone() {
        // Beside the test's binary, since a temporary directory may be in memory alone.
        let file = tempfile::tempfile_in(std::env::current_exe().unwrap().parent().unwrap()).unwrap();
        let flags = Glommio::run(async |io| {
            let adopted = GlommioFile::adopt(&io.0, &file, Mode { writable: true, direct: true }).await.unwrap();
            let about = fs::read_to_string(format!("/proc/self/fdinfo/{}", adopted?.0.as_raw_fd())).unwrap();
            about.lines().find_map(|line| i32::from_str_radix(line.strip_prefix("flags:")?.trim(), 8).ok())
        });
        let wanted = libc::O_DSYNC | libc::O_DIRECT | libc::O_CLOEXEC;
        assert_eq!(flags.unwrap().map(|flags| flags & wanted), can_describe_device(&file).unwrap().then_some(wanted));
    }
}
