//! Creating and lengthening files, with the help of the reserve when the disk is full.

use std::path::Path;
use std::rc::Rc;

use corelog_runtime::{AlignedBuf, Io};

use super::{Purpose, RETRY, Space, grow};
use crate::disk::Handle;
use crate::format::file::{BODY, FileHeader};
use crate::format::{SECTOR_LEN, whole_sectors};
use crate::{Result, StoreError};

impl<I: Io> Space<I> {
    /// Starts a file, with its header.
    pub async fn create_temp(self: &Rc<Self>, purpose: Purpose, header: FileHeader) -> Result<Handle<I>> {
        let handle = self.retry_with_reserve(purpose, SECTOR_LEN, || self.ctx.disk.create_temp(header)).await?;
        self.append(purpose, &handle, 0, header.encode()).await?;
        Ok(handle)
    }

    /// Gives a temporary file its real name, durably.
    pub async fn publish(self: &Rc<Self>, purpose: Purpose, temp: &Handle<I>) -> Result<()> {
        self.retry_with_reserve(purpose, SECTOR_LEN, || self.ctx.disk.rename_temp(temp)).await?;
        self.ctx.disk.sync().await
    }

    /// Creates a small file that is not numbered.
    pub async fn allocate(self: &Rc<Self>, path: &Path, len: u64) -> Result<I::File> {
        let file = self.retry_with_reserve(Purpose::Block, SECTOR_LEN, || self.ctx.disk.create(path)).await?;
        self.retry_with_reserve(Purpose::Block, len, || grow(&file, path, 0, len)).await?;
        Ok(file)
    }

    /// Renames such a file, durably.
    pub async fn rename(self: &Rc<Self>, from: &Path, to: &Path) -> Result<()> {
        let rename = async || self.ctx.disk.io.rename(from, to).await.map_err(StoreError::io("rename", from));
        self.retry_with_reserve(Purpose::Block, SECTOR_LEN, rename).await?;
        self.ctx.disk.sync().await
    }

    /// Starts a file under its real name. It is live from then on, so a liveness scan finds it if it is abandoned.
    pub async fn create(self: &Rc<Self>, purpose: Purpose, header: FileHeader) -> Result<Handle<I>> {
        let created = match self.create_temp(purpose, header).await {
            Ok(handle) => self.publish(purpose, &handle).await.map(|()| handle),
            failed => failed,
        };
        match &created {
            Ok(handle) => self.ctx.disk.extend_live(handle.live(BODY), 0),
            Err(_) if self.ctx.is_stopped() => {}
            Err(_) => self.ctx.disk.remove(&self.ctx.disk.temp_path(header.name)).await?,
        }
        created
    }

    /// Writes at the end of a file, which is at `position`, and returns the new end.
    pub async fn append(
        self: &Rc<Self>,
        purpose: Purpose,
        handle: &Handle<I>,
        position: u64,
        buffer: AlignedBuf,
    ) -> Result<u64> {
        let end = position + buffer.len() as u64;
        self.retry_with_reserve(purpose, end - position, || grow(&handle.file, &handle.path, position, end)).await?;
        self.ctx.write(handle, position, buffer).await?;
        Ok(end)
    }

    /// Lengthens a file of `len` bytes towards `wanted` as far as the disk can spare, and to `needed` even out of the
    /// reserve. Returns the new length.
    pub async fn extend(
        self: &Rc<Self>,
        purpose: Purpose,
        handle: &Handle<I>,
        len: u64,
        needed: u64,
        wanted: u64,
    ) -> Result<u64> {
        // The backlogs and half of the rest are left to checkpoints and to the other shards.
        let free = self.ctx.disk.free_space().await?;
        let spare = free.saturating_sub(self.all_backlogs(free)) / 2;
        let ample = wanted.min(len.saturating_add(whole_sectors(spare)));
        if ample > len && ample >= needed {
            match grow(&handle.file, &handle.path, len, ample).await {
                Err(error) if error.is_out_of_space() => {}
                result => return result.map(|()| ample),
            }
        }
        if needed <= len {
            return Ok(len);
        }
        // Taking a little more spares most small blocks the wait for an allocation.
        let reserve = self.ctx.stats.borrow().reserve_bytes.min(self.ctx.config.reserve_bytes);
        let step = wanted.min(len + whole_sectors(reserve / 32)).max(needed);
        self.retry_with_reserve(purpose, step - len, || grow(&handle.file, &handle.path, len, step)).await?;
        Ok(step)
    }

    /// Retries `attempt`, which needs about `bytes`, while releasing as much of the reserve as `purpose` allows.
    async fn retry_with_reserve<T>(
        self: &Rc<Self>,
        purpose: Purpose,
        bytes: u64,
        attempt: impl AsyncFn() -> Result<T>,
    ) -> Result<T> {
        let is_refused = |result: &Result<T>| result.as_ref().is_err_and(StoreError::is_out_of_space);
        let mut result = attempt().await;
        if !is_refused(&result) {
            return result;
        }
        self.note_full();
        self.refused.update(|refused| refused + 1);
        while is_refused(&result) && !self.ctx.is_stopped() {
            let kept = self.levels().left_by(purpose);
            // The lock is held through the attempt, or the reserve could take back what it has just given.
            let mut reserve = self.reserve.lock().await;
            let missing = bytes.saturating_sub(whole_sectors(self.ctx.disk.free_space().await?)).max(BODY.min(bytes));
            if let Some(rest) = reserve.held.checked_sub(missing).filter(|rest| *rest >= kept && !self.ctx.is_stopped())
            {
                tracing::debug!(target: "branch", "reserve drawn on");
                reserve.shrink(rest).await?;
                self.ctx.stats.borrow_mut().reserve_bytes = rest;
                result = attempt().await;
                continue;
            }
            drop(reserve);
            if matches!(purpose, Purpose::Checkpoint(_)) {
                self.unmet.set(purpose);
            }
            if purpose != Purpose::Block {
                break;
            }
            tracing::debug!(target: "branch", "write waits for room");
            self.starved.ring();
            self.ctx.disk.io.sleep_until(self.ctx.disk.io.now() + RETRY).await;
            if !self.ctx.is_stopped() {
                result = attempt().await;
            }
        }
        self.refused.update(|refused| refused - 1);
        result
    }
}
