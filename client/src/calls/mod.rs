//! Calls that are retried until they have an answer or their deadline passes.

mod metadata;
mod offsets;
mod retry;
mod scatter;
#[cfg(test)]
mod tests;
mod watch;
mod writes;

pub(crate) use offsets::beyond_the_end;
pub(crate) use retry::{Backoff, Retry};
pub(crate) use scatter::{Scatter, all_written};
pub(crate) use watch::{Layout, TopicWatch};
pub(crate) use writes::Writes;
