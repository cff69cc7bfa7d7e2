//! `cargo xtask gpu-bundle`.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use cargo_metadata::Metadata;
use cargo_metadata::camino::Utf8Path;
use xshell::{Shell, cmd};

use crate::{PYTEST_FOLDER, artifacts, venv, wheel};

const FOLDER: &str = "target/gpu-bundle";
const RUN_SCRIPT: &str = "xtask/gpu-bundle-run.sh";
const PITCHED_ROWS: &str = "crates/restride-cli/pitched_rows.json";
/// The Python package's tests and what they run. They keep their paths, under `source`.
const PYTHON_SOURCES: [&str; 4] = [
    wheel::TESTS,
    "crates/restride-python/examples",
    "benchmarks",
    "docs",
];
const WORKLOADS: &str = "crates/restride-cli/workloads.json";
const MAX_BYTES: u64 = 58 << 20;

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
    for folder in ["tests", "examples"] {
        shell.create_dir(bundle.join(folder))?;
    }
    install(
        shell,
        artifacts::program(&executables)?,
        &bundle.join("restride"),
    )?;
    for built in &executables {
        let (package, target) = (&metadata[&built.package_id].name, &built.target.name);
        let executable = built.executable.as_deref().context("not an executable")?;
        let name = match built.profile.test {
            true if !has_gpu_tests(shell, executable)? => continue,
            true if built.target.is_lib() => format!("tests/{package}"),
            true => format!("tests/{package}-{target}"),
            false if built.target.is_example() => format!("examples/{target}"),
            false => continue,
        };
        install(shell, executable, &bundle.join(name))?;
    }
    // Each test program holds the whole library, so together they would be most of the bundle.
    cmd!(
        shell,
        "tar --create --gzip --remove-files --file {bundle}/tests.tar.gz --directory {bundle} tests"
    )
    .run()?;
    copy_files(shell, PYTEST_FOLDER, &bundle.join("python"))?;
    let wheel = wheel::build(shell, &venv::prepare(shell)?, "installed")?;
    shell.copy_file(wheel, bundle)?;
    let source = bundle.join("source");
    for folder in PYTHON_SOURCES {
        copy_files(shell, folder, &source.join(folder))?;
    }
    shell.write_file(source.join(WORKLOADS), shell.read_binary_file(WORKLOADS)?)?;
    crate::install::with_programs(shell, metadata, &bundle.join("yaksa"))?;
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

fn has_gpu_tests(shell: &Shell, executable: &Utf8Path) -> Result<bool> {
    let listing = cmd!(shell, "{executable} --ignored --list --format terse on_gpu");
    Ok(!listing.read()?.is_empty())
}

/// Leaves out subfolders, which are Python's caches.
fn copy_files(shell: &Shell, folder: &str, destination: &Path) -> Result<()> {
    shell.create_dir(destination)?;
    for file in shell.read_dir(folder)?.iter().filter(|path| path.is_file()) {
        shell.copy_file(file, destination)?;
    }
    Ok(())
}

/// Stripping a copy, not through a profile, lets the bundle share `cargo build --release`'s work.
fn install(shell: &Shell, executable: &Utf8Path, destination: &Path) -> Result<()> {
    Ok(cmd!(shell, "strip -o {destination} {executable}")
        .quiet()
        .run()?)
}
