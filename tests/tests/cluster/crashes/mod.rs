//! Stories of crashes, and of disks that rot, fill, fail or are replaced.

mod catching_up;
mod directories;
mod disks;
mod divergence;
mod failover;
mod fixture;
mod full;
mod last_write;
mod load;
mod loss;
mod power;
mod reserve;
mod rot;
mod shortened;
mod wiped;
