//! The store through its public interface.

mod damage;
mod files;
mod fixture;
mod full_disk;
mod inspecting;
mod loss;
mod manifest;
mod model;
mod native;
mod random;
mod reading;
mod reclaim;
mod recovery;
mod repair;
mod scrub;
mod sizes;
mod small_blocks;
mod writing;
