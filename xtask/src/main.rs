//! Project chores.

mod artifacts;
mod gpu_bundle;
mod test;
mod venv;

use anyhow::Result;
use clap::Parser;
use xshell::Shell;

/// The program's tests against NumPy.
const PYTEST_FOLDER: &str = "crates/restride-cli/tests/python";

/// Project chores.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Install what the tests need under target/, and run every test that needs no GPU
    Test,
    /// Fill target/gpu-bundle/ with tests, examples and the program, for a GPU host without Rust
    GpuBundle,
}

fn main() -> Result<()> {
    let task = Task::parse();
    let shell = Shell::new()?;
    let metadata = cargo_metadata::MetadataCommand::new().no_deps().exec()?;
    shell.change_dir(&metadata.workspace_root);
    match task {
        Task::Test => test::run(&shell),
        Task::GpuBundle => gpu_bundle::run(&shell, &metadata),
    }
}
