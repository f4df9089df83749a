//! What happened in a simulation.

/// Counts of work and of faults, by which a test shows that it met the faults it is about.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Times that a spawned task was polled.
    pub polls: u64,
    /// Connections established.
    pub connections: u64,
    /// Connects that got no answer.
    pub connects_timed_out: u64,
    /// Writes to sockets.
    pub socket_writes: u64,
    /// Their bytes.
    pub bytes_sent: u64,
    /// Socket reads that returned less than they could have.
    pub reads_split: u64,
    /// Connections that [`Simulation::reset_connections`](super::Simulation::reset_connections) broke.
    pub connections_reset: u64,
    /// Openings of existing files started.
    pub files_opened: u64,
    /// File reads started.
    pub disk_reads: u64,
    /// File writes started.
    pub disk_writes: u64,
    /// The bytes of those writes.
    pub bytes_written: u64,
    /// Power cuts.
    pub power_cuts: u64,
    /// Processes paused.
    pub pauses: u64,
    /// Writes in flight that a crash dropped.
    pub writes_dropped: u64,
    /// Writes in flight that a power cut tore.
    pub writes_torn: u64,
    /// Writes in flight that landed whole despite a crash.
    pub writes_kept: u64,
    /// Operations that a failing disk refused.
    pub writes_failed: u64,
    /// Operations that a full disk refused.
    pub out_of_space: u64,
    /// Creations, renames and removals that a power cut undid.
    pub names_reverted: u64,
    /// Disks wiped.
    pub disks_wiped: u64,
    /// Times that a disk hung.
    pub disk_hangs: u64,
    /// Bits flipped.
    pub bits_flipped: u64,
    /// Sectors made unreadable.
    pub sectors_spoiled: u64,
    /// Reads that met such a sector.
    pub reads_failed: u64,
}
