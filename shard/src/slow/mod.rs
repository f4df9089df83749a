//! Finding nodes whose disk or processor is slow.
//!
//! Every shard has a [`DelayMeter`]. The [`SlowNodeMonitor`] on shard 0 exchanges the node's delays with its peers, and
//! on the metadata leader's node its `detector` decides. The outcome only steers transfers of leadership and moves of
//! replicas, which are safe at any time.

mod detector;
mod meter;
mod monitor;
mod window;

pub(crate) use self::meter::DelayMeter;
pub(crate) use self::monitor::SlowNodeMonitor;
