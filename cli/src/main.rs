//! The `corelog` command: runs a node, and manages, feeds and reads a cluster.

mod admin;
mod bench;
mod cert;
mod connection;
mod doctor;
mod failure;
mod inspect;
mod local;
mod manual;
mod offline;
mod records;
mod secrets;
mod serve;
mod signals;
mod terminal;
mod text_file;
mod top;
mod values;
mod variables;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use crate::connection::Connection;
use crate::failure::{Context, Result};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A replicated message broker for bare-metal Linux
#[derive(Parser)]
#[command(name = "corelog", version, after_help = "To see it work, run `corelog demo`.")]
struct CommandLine {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a node
    Serve(Box<serve::Serve>),
    /// Run a local cluster in the foreground, until Ctrl-C
    Dev(local::Dev),
    /// Start a temporary cluster, produce, consume in a group, kill a leader and check every record
    Demo(local::Demo),
    /// Check this machine, and say what to change
    Doctor(doctor::Doctor),
    /// Manage streams, the namespaces of topics and consumer groups
    Stream(WithConnection<admin::stream::Command>),
    /// Manage topics
    Topic(WithConnection<admin::topic::Command>),
    /// Send each line of standard input as a record
    Produce(records::Produce),
    /// Print the records of a topic
    Consume(records::Consume),
    /// Print the latest value of a key
    Get(records::Get),
    /// Manage consumer groups
    Group(WithConnection<admin::group::Command>),
    /// Inspect the cluster
    Cluster(WithConnection<admin::cluster::Command>),
    /// Drain, resume or remove a node
    Node(WithConnection<admin::node::Command>),
    /// Manage users, their permissions and their quotas
    User(WithConnection<admin::user::Command>),
    /// List and clear the ACLs that Kafka's tools have made
    Acl(WithConnection<admin::acl::Command>),
    /// Manage access tokens
    Token(WithConnection<admin::token::Command>),
    /// Make a certificate authority, and certificates for nodes and clients
    Cert(cert::Cert),
    /// Watch nodes, shards, topics and consumer lag
    Top(top::Top),
    /// Change the shard count of a stopped node
    Reshard(offline::Reshard),
    /// Rebuild a cluster from its stopped survivors, when a majority is gone for good
    Rebuild(offline::Rebuild),
    /// Delete the logs that a rebuild has stranded on a stopped node
    Discard(offline::Discard),
    /// Verify and list the files of a stopped node, and change nothing
    Inspect(inspect::Inspect),
    /// Measure a cluster or a disk
    Bench(WithConnection<bench::Command>),
    /// Print the completions for a shell
    Completions(manual::Completions),
    /// Write the man pages
    #[command(hide = true)]
    Manual(manual::Manual),
}

#[derive(clap::Args)]
struct WithConnection<C: Subcommand> {
    #[command(subcommand)]
    command: C,
    #[command(flatten)]
    connection: Connection,
}

fn main() -> ExitCode {
    let command = CommandLine::parse().command;
    variables::check().and_then(|()| run(command)).map_or_else(failure::Failure::report, |()| ExitCode::SUCCESS)
}

fn run(command: Command) -> Result {
    match command {
        Command::Serve(serve) => serve.run(),
        Command::Dev(dev) => block_on(1, dev.run()),
        Command::Demo(demo) => block_on(1, demo.run()),
        Command::Stream(it) => block_on(1, it.command.run(&it.connection)),
        Command::Topic(it) => block_on(1, it.command.run(&it.connection)),
        Command::Produce(produce) => block_on(1, produce.run()),
        Command::Consume(consume) => block_on(1, consume.run()),
        Command::Get(get) => block_on(1, get.run()),
        Command::Group(it) => block_on(1, it.command.run(&it.connection)),
        Command::Cluster(it) => block_on(1, it.command.run(&it.connection)),
        Command::Node(it) => block_on(1, it.command.run(&it.connection)),
        Command::User(it) => block_on(1, it.command.run(&it.connection)),
        Command::Acl(it) => block_on(1, it.command.run(&it.connection)),
        Command::Token(it) => block_on(1, it.command.run(&it.connection)),
        Command::Cert(cert) => cert.run(),
        Command::Top(top) => block_on(1, top.run()),
        Command::Doctor(doctor) => doctor.run(),
        Command::Reshard(reshard) => reshard.run(),
        Command::Rebuild(rebuild) => rebuild.run(),
        Command::Discard(discard) => discard.run(),
        Command::Completions(completions) => completions.run(CommandLine::command()),
        Command::Manual(manual) => manual.run(CommandLine::command()),
        Command::Inspect(inspect) => inspect.run(),
        Command::Bench(it) => it.command.run(&it.connection),
    }
}

/// Runs a client command on this thread. The client's own tasks run on `workers` others, so its heartbeats go on
/// while the command waits for a terminal or a pipe.
fn block_on(workers: usize, command: impl Future<Output = Result>) -> Result {
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(workers).enable_all().build();
    let runtime = runtime.context("cannot start the client's threads")?;
    let outcome = runtime.block_on(command);
    // A write to a pipe that nobody reads would hold up an orderly shutdown for ever.
    runtime.shutdown_background();
    outcome
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    #[test]
    fn the_flags_of_every_command_are_consistent() {
        super::CommandLine::command().debug_assert();
    }
}
