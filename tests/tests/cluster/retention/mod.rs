//! Records that expire, and what many partitions cost.
