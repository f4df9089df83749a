//! The one table of faults.

use super::Nemesis;

macro_rules! faults {
    ($($(#[$doc:meta])* $name:ident, $fewest_nodes:literal => $method:ident;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(crate) enum Fault {
            $($(#[$doc])* $name,)*
        }

        impl Fault {
            pub const ALL: &[Self] = &[$(Self::$name),*];

            pub fn fewest_nodes(self) -> u32 {
                match self { $(Self::$name => $fewest_nodes,)* }
            }
        }

        impl Nemesis<'_> {
            /// `None` if the fault has found nothing to strike.
            pub(super) fn strike(&mut self, fault: Fault) -> Option<()> {
                (self.nodes().count() as u32 >= fault.fewest_nodes()).then_some(())?;
                match fault { $(Fault::$name => self.$method(),)* }
            }
        }
    };
}

faults! {
    DelayLink,            1 => delay_link;
    ResetLink,            1 => reset_link;
    BlockOneWay,          1 => block_one_way;
    BlockLink,            1 => block_link;
    Isolate,              3 => isolate_one;
    Split,                3 => split;
    Pause,                1 => pause_node;
    ClockJump,            1 => jump_clock;
    ClockLeap,            3 => leap_clock;
    Stop,                 1 => stop;
    Crash,                1 => crash_one;
    Blackout,             1 => blackout;
    SlowDisks,            1 => slow_disks;
    SlowDisk,             1 => slow_one_disk;
    SlowCpu,              1 => throttle_node;
    HungDisk,             1 => hang_disk;
    FailedWrites,         1 => fail_writes;
    FullDisk,             1 => fill_disk;
    StayFull,             1 => keep_disks_full;
    Lull,                 1 => lull;
    PauseApplication,     1 => pause_application;
    CrashApplication,     1 => crash_application;
    BlackoutAfterAck,     1 => blackout_after_ack;
    CrashAtBranch,        1 => crash_at_branch;
    CrashWhileRecovering, 1 => crash_while_recovering;
    CutPowerAtRewrite,    1 => cut_power_at_rewrite;
    CrashMoveSource,      2 => crash_move_source;
    CrashMoveTarget,      2 => crash_move_target;
    CrashMoveLeader,      2 => crash_move_leader;
    ToppleLeaders,        3 => topple_leaders;
    RivalTails,           3 => rival_tails;
    RestartVoter,         3 => restart_voter;
    StaleSuccessor,       3 => stale_successor;
    OutlastTombstones,    3 => outlast_tombstones;
    Wipe,                 3 => wipe;
    Rot,                  1 => rot;
    DamageLastHolder,     3 => damage_last_holder;
    RotSecondNode,        3 => rot_second_node;
    RotLastWrite,         1 => rot_last_write;
    CutFile,              1 => cut_file;
    DeleteFile,           1 => delete_file;
    RollBack,             3 => roll_back;
}

impl Fault {
    /// Whether it takes data from a disk.
    pub fn damages(self) -> bool {
        use Fault::*;
        matches!(self, Wipe | Rot | DamageLastHolder | RotSecondNode | RotLastWrite | CutFile | DeleteFile | RollBack)
    }

    /// Whether it is of use only to a run with an operator.
    pub fn needs_moves(self) -> bool {
        matches!(self, Self::CrashMoveSource | Self::CrashMoveTarget | Self::CrashMoveLeader)
    }
}
