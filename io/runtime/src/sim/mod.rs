//! The simulated back end: many machines on one thread, in virtual time, decided by one seed.
//!
//! ```
//! use std::path::Path;
//! use corelog_runtime::sim::Simulation;
//! use corelog_runtime::{AlignedBuf, File, Io, SECTOR};
//!
//! let sim = Simulation::new(7);
//! let host = sim.add_host([10, 0, 0, 1].into());
//! let io = host.io();
//! sim.block_on(async {
//!     let file = io.create(Path::new("/log")).await?;
//!     file.write_at(0, AlignedBuf::zeroed(SECTOR)).await.0?;
//!     io.sync_dir(Path::new("/")).await
//! })?;
//! host.cut_power();
//! assert_eq!(host.read_file("/log")?.len(), SECTOR);
//! # Ok::<(), std::io::Error>(())
//! ```

mod contents;
mod copy;
mod disk;
mod file;
mod host;
mod names;
mod network;
mod process;
mod simulation;
mod socket;
mod stats;
mod throttle;
mod world;

pub use copy::DiskCopy;
pub use file::{SimFile, SimLock};
pub use host::Host;
pub use process::SimIo;
pub use simulation::Simulation;
pub use socket::{SimDetached, SimListener, SimStream};
pub use stats::Stats;
pub use throttle::Throttle;
