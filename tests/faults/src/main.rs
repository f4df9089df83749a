//! The fault runner's command line.

use std::process::ExitCode;

use clap::Parser;
use corelog_faults::Options;

fn main() -> ExitCode {
    let options = Options::parse();
    eprintln!("seed {}", options.seed);
    match corelog_faults::run(&options) {
        Ok(report) => {
            println!("{report}");
            ExitCode::SUCCESS
        }
        Err(failure) => {
            eprintln!("error: {failure}");
            ExitCode::FAILURE
        }
    }
}
