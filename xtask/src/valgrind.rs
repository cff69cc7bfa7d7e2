//! `cargo xtask valgrind`.

use anyhow::Result;
use xshell::{Shell, cmd};

/// Workers spin while they wait, which starves the others unless threads take turns. A vector that
/// reaches past a buffer is an error even if the bytes there are not used.
const RUNNER: &str = "valgrind --quiet --error-exitcode=1 --fair-sched=yes --partial-loads-ok=no";

/// The library's unit tests that run the host engines.
const HOST_ENGINES: [&str; 3] = ["cpu::tests::", "packed::tests::", "operation::tests::"];

const SKIPPED: [&str; 2] = [
    // Memcheck would shadow its 4 GiB buffer.
    "--skip=offsets_past_four_gibibytes",
    // Valgrind's CPU rounds twice from a 64-bit integer to `f32`.
    "--skip=conversions_round_once",
];

pub fn run(shell: &Shell) -> Result<()> {
    let runner = format!("--config=target.'cfg(all())'.runner='{RUNNER}'");
    cmd!(
        shell,
        "cargo test {runner} --package restride --lib -- {HOST_ENGINES...} {SKIPPED...}"
    )
    .env("RESTRIDE_TUNING", "")
    .run()?;
    Ok(())
}
