//! Asks Cargo where its executables are, which depends on the user's settings.

use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use cargo_metadata::camino::Utf8Path;
use cargo_metadata::{Artifact, Message};
use xshell::{Shell, cmd};

/// Runs `cargo build` with `arguments`, and returns the executables among its products.
pub fn build(shell: &Shell, arguments: &[&str]) -> Result<Vec<Artifact>> {
    let cargo = cmd!(
        shell,
        "cargo build {arguments...} --message-format=json-render-diagnostics"
    );
    // Unlike xshell's own `read`, this leaves progress and diagnostics on the terminal.
    let output = Command::from(cargo).stderr(Stdio::inherit()).output()?;
    ensure!(output.status.success(), "the build failed");
    let mut executables = Vec::new();
    for message in Message::parse_stream(&output.stdout[..]) {
        if let Message::CompilerArtifact(artifact) = message?
            && artifact.executable.is_some()
        {
            executables.push(artifact);
        }
    }
    Ok(executables)
}

/// The `restride` program.
pub fn program(executables: &[Artifact]) -> Result<&Utf8Path> {
    executables
        .iter()
        .find(|built| {
            built.target.name == "restride" && built.target.is_bin() && !built.profile.test
        })
        .and_then(|built| built.executable.as_deref())
        .context("Cargo did not build the restride program")
}
