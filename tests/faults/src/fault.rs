//! The kinds of fault.

use std::fmt;

use clap::ValueEnum;

use crate::Options;

/// Something that is done to a cluster, and undone later.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
#[non_exhaustive]
pub enum Fault {
    /// SIGKILL, then a restart
    Kill,
    /// The same for all nodes at once
    KillAll,
    /// SIGSTOP, then SIGCONT
    Pause,
    /// SIGTERM, then a restart
    Restart,
    /// Flipped bytes in the files of a stopped node
    FlipStopped,
    /// Flipped bytes in the files of a running node
    FlipRunning,
    /// SIGKILL, then a restart with an empty directory
    Wipe,
    /// SIGKILL, then the newest log file of a shard is cut short
    CutFile,
    /// SIGKILL, then a file of a shard is deleted
    DeleteFile,
    /// SIGKILL, then the directory or one shard's folder is replaced by an earlier copy
    RollBack,
    /// Packets are dropped both ways
    Partition,
    /// Packets are dropped in one direction
    OneWay,
    /// The disk is filled, then freed
    FullDisk,
}

impl Fault {
    /// Those that a run with these options can inject and survive.
    pub(crate) fn possible(options: &Options) -> Vec<Self> {
        let is_possible = |fault: &Self| match fault {
            Self::Kill | Self::KillAll | Self::Pause | Self::Restart => true,
            Self::FlipStopped | Self::FlipRunning | Self::Wipe | Self::CutFile | Self::DeleteFile | Self::RollBack => {
                options.minority() > 0
            }
            Self::Partition | Self::OneWay => options.netns,
            Self::FullDisk => options.small_disk.is_some(),
        };
        Self::value_variants().iter().copied().filter(is_possible).filter(|kind| !options.skip.contains(kind)).collect()
    }

    /// Whether it may hit any nodes while `first` is in place. Only one fault at a time may destroy data.
    pub(crate) fn may_overlap(self, first: Self) -> bool {
        match self {
            Self::Kill | Self::KillAll | Self::Pause | Self::Restart => true,
            Self::Partition | Self::OneWay => !matches!(first, Self::Partition | Self::OneWay),
            _ => false,
        }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.to_possible_value().expect("no fault is hidden").get_name())
    }
}
