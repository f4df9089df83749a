//! Certificates, and TLS for the simulated side of a connection.

mod authority;
mod socket;

pub use authority::{Authority, Certificate};
pub use socket::{Socket, relay};
