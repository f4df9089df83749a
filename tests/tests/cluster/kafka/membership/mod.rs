//! The members of groups in both protocols, and what admin clients see of them.

mod classic;
mod consumers;
mod coordinators;
mod fixture;
mod names;
mod patterns;
mod withholding;
