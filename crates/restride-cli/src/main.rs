//! The `restride` program.

mod bench;
mod copy;
mod devices;
mod element;
mod explain;
mod indexing;
#[cfg(test)]
mod mutations;
mod npy;
mod output;
mod regular_file;
mod tune;
mod view;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::Parser;

/// Copies data of any layout between host and GPU memory.
#[derive(Parser)]
#[command(name = "restride", version)]
enum Command {
    /// Slice and permute a .npy file into another, in C order
    Copy(copy::Options),
    /// Time and check the benchmark's cases on every route that this machine has
    Bench(bench::Options),
    /// List the host, the GPUs and the kernel compiler
    Devices,
    /// Print the plan for a copy without running it
    Explain(explain::Options),
    /// Search the tuning sizes on this machine, and write the file that the library reads
    Tune(tune::Options),
}

fn main() -> ExitCode {
    let out = &mut io::stdout();
    let outcome = match Command::parse() {
        Command::Copy(options) => copy::run(&options),
        Command::Bench(options) => bench::run(&options, out),
        Command::Devices => devices::run(out),
        Command::Explain(options) => explain::run(&options, out),
        Command::Tune(options) => tune::run(&options, out),
    };
    match outcome {
        Err(error) if !reader_has_left(&error) => {
            // If stderr is closed too, the exit status is all that can be said.
            let _ = writeln!(io::stderr(), "error: {error:#}");
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}

/// `restride bench | head` is not a failure.
fn reader_has_left(error: &anyhow::Error) -> bool {
    error
        .downcast_ref::<io::Error>()
        .is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}
