//! The commands that move records: `corelog produce` and `corelog consume`.

mod consume;
mod input;
mod json;
mod lines;
mod outcomes;
mod output;
mod produce;

pub use consume::Consume;
pub use produce::Produce;
