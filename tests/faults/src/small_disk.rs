//! A small ext4 file system in an image file, and the ballast that fills it.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::fs::{FallocateFlags, fallocate};
use rustix::io::Errno;

use crate::Result;
use crate::tool::{execute, warn_of};

pub(crate) struct SmallDisk {
    mount: PathBuf,
}

impl SmallDisk {
    /// Mounts it at `mount`, with the image beside that.
    pub fn create(mount: &Path, bytes: u64) -> Result<Self> {
        let image = mount.with_extension("ext4");
        File::create(&image)?.set_len(bytes)?;
        fs::create_dir_all(mount)?;
        execute(Command::new("mkfs.ext4").args(["-q", "-b", "4096", "-m", "0"]).arg(&image))?;
        execute(Command::new("mount").args(["-o", "loop"]).arg(&image).arg(mount))?;
        Ok(Self { mount: mount.to_owned() })
    }

    pub fn fill(&self) -> Result {
        let ballast = File::create(self.mount.join("ballast"))?;
        let (mut length, mut step) = (0, 64 << 20);
        while step >= 4096 {
            match fallocate(&ballast, FallocateFlags::empty(), length, step) {
                Ok(()) => length += step,
                Err(Errno::NOSPC) => step /= 2,
                Err(error) => fail!("cannot fill {}: {error}", self.mount.display()),
            }
        }
        Ok(())
    }

    pub fn free(&self) -> Result {
        Ok(fs::remove_file(self.mount.join("ballast"))?)
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        // The kernel may still be finishing the writes of a node that was killed.
        warn_of(execute(Command::new("umount").arg("--lazy").arg(&self.mount)));
    }
}
