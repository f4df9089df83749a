//! The commands that move records: `corelog produce`, `corelog consume` and `corelog get`.

mod consume;
mod get;
mod input;
mod json;
mod lines;
mod outcomes;
mod output;
mod produce;

pub use consume::Consume;
pub use get::Get;
pub use produce::Produce;
