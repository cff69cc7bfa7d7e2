//! The tuning, the compiler and the environment are process-wide, so their tests need processes.

use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

const FOLDER: &str = "RESTRIDE_TEST_FOLDER";
const CHECKED: &str = "the child's checks passed";

/// In a child, runs `check` with the parent's folder. Says whether this is a child.
pub fn as_child(check: impl FnOnce(&Path)) -> bool {
    let Some(folder) = std::env::var_os(FOLDER).map(PathBuf::from) else {
        return false;
    };
    check(&folder);
    println!("{CHECKED}");
    true
}

/// A command that runs the calling test again, with `folder` for its home.
pub fn child(folder: &Path) -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", "--include-ignored", "--nocapture"]);
    command.arg(std::thread::current().name().unwrap());
    for name in [
        "RESTRIDE_TUNING",
        "RESTRIDE_CACHE_DIR",
        "XDG_CONFIG_HOME",
        "XDG_CACHE_HOME",
    ] {
        command.env_remove(name);
    }
    // The search for NVRTC looks in the home folder, which is about to change.
    if let Ok(compiler) = restride_cuda::compiler() {
        command.env("RESTRIDE_NVRTC", compiler.path());
    }
    command.env(FOLDER, folder).env("HOME", folder);
    command.stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

/// Waits for a child to pass, and returns what it printed.
pub fn finish(child: Child) -> String {
    let output = child.wait_with_output().unwrap();
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success() && text.contains(CHECKED), "{text}");
    text
}

pub fn run(command: &mut Command) -> String {
    finish(command.spawn().unwrap())
}

/// Runs `check` in one child, which `prepare` sets up.
pub fn in_child(prepare: impl FnOnce(&Path, &mut Command), check: impl FnOnce(&Path)) {
    if !as_child(check) {
        let folder = tempfile::tempdir().unwrap();
        let mut command = child(folder.path());
        prepare(folder.path(), &mut command);
        run(&mut command);
    }
}
