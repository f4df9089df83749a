//! The Kafka port under librdkafka, against nodes that are real processes.

#[path = "../processes/cluster.rs"]
#[allow(dead_code, reason = "the tests of the command line use the rest")]
mod cluster;
#[path = "../processes/process.rs"]
#[allow(dead_code, reason = "the tests of the command line use the rest")]
mod process;

mod admin;
mod clients;
mod groups;
mod logins;
mod manual;
mod member;
mod records;
mod wire;
