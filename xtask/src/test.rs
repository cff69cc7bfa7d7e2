//! `cargo xtask test`.

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::{PYTEST_FOLDER, artifacts, venv};

/// The same in every command, so that Cargo builds each crate once.
const EVERYTHING: [&str; 2] = ["--workspace", "--all-features"];

pub fn run(shell: &Shell) -> Result<()> {
    let venv = venv::prepare(shell)?;
    // The tests must not depend on the developer's own tuning file.
    shell.set_var("RESTRIDE_TUNING", "");
    cmd!(shell, "cargo test {EVERYTHING...}").run()?;

    // An ignored test needs a GPU if its path has `on_gpu`, and else NVRTC or CUDA's headers.
    // `--tests` leaves out documentation examples, where `ignore` means "does not compile".
    cmd!(
        shell,
        "cargo test {EVERYTHING...} --tests -- --ignored --skip on_gpu"
    )
    .env("RESTRIDE_NVRTC", venv.cuda.join("lib"))
    .env("RESTRIDE_TEST_PINNED_NVRTC", &venv.pinned_nvrtc)
    .env("RESTRIDE_TEST_CUDA_INCLUDE", venv.cuda.join("include"))
    .run()?;

    let executables = artifacts::build(shell, &[&EVERYTHING[..], &["--tests"]].concat())?;
    let python = &venv.python;
    cmd!(shell, "{python} -m pytest {PYTEST_FOLDER}")
        .env("RESTRIDE_BIN", artifacts::program(&executables)?)
        .env("HYPOTHESIS_STORAGE_DIRECTORY", "target/hypothesis")
        .run()?;
    Ok(())
}
