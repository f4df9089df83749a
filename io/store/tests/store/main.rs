//! The store through its public interface.

mod damage;
mod model;
mod native;
mod random;
mod reading;
mod recovery;
mod rig;
mod writing;
