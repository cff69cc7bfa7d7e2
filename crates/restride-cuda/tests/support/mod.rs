//! Libraries are loaded once for each process, so tests of loading each need a process.

use std::path::{Path, PathBuf};
use std::process::Command;

const CHILD_MARK: &str = "RESTRIDE_TEST_FOLDER";

/// Runs the calling test again in a process with an empty environment, and there runs `check`.
/// `prepare` fills a temporary folder and sets variables; both closures are given that folder.
pub fn in_fresh_process(prepare: impl FnOnce(&Path, &mut Command), check: impl FnOnce(&Path)) {
    if let Some(folder) = std::env::var_os(CHILD_MARK).map(PathBuf::from) {
        check(&folder);
        return std::fs::write(folder.join("checked"), "").unwrap();
    }
    let temporary = tempfile::tempdir().unwrap();
    let folder = temporary.path().canonicalize().unwrap();
    let mut child = Command::new(std::env::current_exe().unwrap());
    child.args([
        "--exact",
        "--include-ignored",
        "--nocapture",
        std::thread::current().name().unwrap(),
    ]);
    child.env_clear().env(CHILD_MARK, &folder);
    prepare(&folder, &mut child);
    let output = child.output().unwrap();
    assert!(
        output.status.success() && folder.join("checked").exists(),
        "{}\n{}",
        output.status,
        String::from_utf8_lossy(&output.stderr)
    );
}

/// Builds a shared library from C `source`. Each function that the named table in `src/sys` binds,
/// that is not in `omit` and that `source` does not define, just returns 0.
pub fn build_stand_in(file: &Path, table: &str, source: &str, omit: &[&str]) {
    let rows = table
        .lines()
        .filter_map(|line| line.trim().strip_prefix("fn ")?.split('(').next());
    let mut text = source.to_owned();
    for symbol in rows.map(|row| row.replace(" as ", "")) {
        if !omit.contains(&symbol.as_str()) && !source.contains(&format!(" {symbol}(")) {
            text += &format!("\nint {symbol}(void) {{ return 0; }}");
        }
    }
    std::fs::create_dir_all(file.parent().unwrap()).unwrap();
    let c_file = file.with_file_name("stand_in.c");
    std::fs::write(&c_file, text).unwrap();
    let soname = format!("-Wl,-soname,{}", file.file_name().unwrap().display());
    let status = Command::new("cc")
        .args(["-shared", "-fPIC", &soname, "-o"])
        .args([file, &c_file])
        .status();
    assert!(status.unwrap().success());
}

/// Puts a stand-in for the driver on the child's loader path. Its `cuInit` returns `init_code`.
pub fn install_driver(
    folder: &Path,
    child: &mut Command,
    version: u32,
    init_code: i32,
    omit: &[&str],
) {
    let source = format!(
        r#"
        static int started;
        int cuInit(unsigned flags) {{ started = !{init_code}; return {init_code}; }}
        int cuDriverGetVersion(int *version) {{ *version = {version}; return 0; }}
        int cuDeviceGetCount(int *count) {{ *count = 1; return started ? 0 : 3; }}
        int cuGetErrorName(int code, const char **name) {{ *name = "STAND_IN_ERROR"; return 0; }}
        "#
    );
    let table = include_str!("../../src/sys/cuda.rs");
    build_stand_in(&folder.join("libcuda.so.1"), table, &source, omit);
    child.env("LD_LIBRARY_PATH", folder);
}
