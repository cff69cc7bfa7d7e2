//! `cargo xtask gpu-bundle`.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use cargo_metadata::Metadata;
use cargo_metadata::camino::Utf8Path;
use xshell::{Shell, cmd};

use crate::{PYTEST_FOLDER, artifacts};

const FOLDER: &str = "target/gpu-bundle";
const RUN_SCRIPT: &str = "xtask/gpu-bundle-run.sh";
const PITCHED_ROWS: &str = "crates/restride-cli/pitched_rows.json";
const MAX_BYTES: u64 = 50 << 20;

pub fn run(shell: &Shell, metadata: &Metadata) -> Result<()> {
    // One build for all: apart, their features differ and the library compiles twice.
    let packages = [
        "-p",
        "restride-cuda",
        "-p",
        "restride",
        "-p",
        "restride-cli",
    ];
    let targets = [
        "--release",
        "--all-features",
        "--bins",
        "--tests",
        "--examples",
    ];
    let executables = artifacts::build(shell, &[&packages[..], &targets].concat())?;

    let bundle = Path::new(FOLDER);
    shell.remove_path(bundle)?;
    for folder in ["tests", "examples", "python"] {
        shell.create_dir(bundle.join(folder))?;
    }
    install(
        shell,
        artifacts::program(&executables)?,
        &bundle.join("restride"),
    )?;
    for built in &executables {
        let (package, target) = (&metadata[&built.package_id].name, &built.target.name);
        let name = match built.profile.test {
            // The program's Rust tests use no GPU, and read files of the checkout.
            _ if package.as_str() == "restride-cli" => continue,
            true if built.target.is_lib() => format!("tests/{package}"),
            true => format!("tests/{package}-{target}"),
            false => format!("examples/{target}"),
        };
        let executable = built.executable.as_deref().context("not an executable")?;
        install(shell, executable, &bundle.join(name))?;
    }
    for file in shell
        .read_dir(PYTEST_FOLDER)?
        .iter()
        .filter(|path| path.is_file())
    {
        shell.copy_file(file, bundle.join("python"))?;
    }
    shell.copy_file(PITCHED_ROWS, bundle)?;
    shell.copy_file(RUN_SCRIPT, bundle.join("run"))?;

    let usage = cmd!(shell, "du --summarize --bytes {bundle}").read()?;
    let bytes: u64 = usage
        .split_whitespace()
        .next()
        .unwrap_or_default()
        .parse()?;
    let mebibytes = bytes as f64 / f64::from(1 << 20);
    ensure!(
        bytes < MAX_BYTES,
        "{FOLDER} takes {mebibytes:.1} MiB; the limit is {}",
        MAX_BYTES >> 20
    );
    println!("{FOLDER}: {mebibytes:.1} MiB. Copy it to a GPU host and start `run` there.");
    Ok(())
}

/// Stripping a copy, not through a profile, lets the bundle share `cargo build --release`'s work.
fn install(shell: &Shell, executable: &Utf8Path, destination: &Path) -> Result<()> {
    Ok(cmd!(shell, "strip -o {destination} {executable}")
        .quiet()
        .run()?)
}
