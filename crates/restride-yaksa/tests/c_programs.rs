//! Installs the library, then builds the programs in `c/` against it and runs them.

use std::collections::BTreeSet;
use std::path::PathBuf;

use tempfile::TempDir;
use xshell::{Shell, cmd};
use xtask::yaksa_prefix::Prefix;

struct Installed {
    shell: Shell,
    prefix: Prefix,
    _folder: TempDir,
}

impl Installed {
    fn new() -> Installed {
        let shell = Shell::new().unwrap();
        let folder = TempDir::with_prefix("a prefix ").unwrap();
        // Cargo leaves the library that it builds for the tests beside them.
        let built = std::env::current_exe()
            .unwrap()
            .with_file_name("libyaksa.so");
        Installed {
            prefix: Prefix::install(&shell, &built, folder.path()).unwrap(),
            shell,
            _folder: folder,
        }
    }

    fn build(&self, name: &str) -> PathBuf {
        self.prefix.build_program(&self.shell, name).unwrap()
    }

    fn run(&self, name: &str, arguments: &[&str]) {
        self.shell
            .cmd(self.build(name))
            .args(arguments)
            .run()
            .unwrap();
    }
}

#[test]
fn the_interface_is_yaksas() {
    let installed = Installed::new();
    let program = installed.build("interface");
    let interface = || installed.shell.cmd(&program);
    interface().env_remove("RESTRIDE_THREADS").run().unwrap();
    let verbose = interface()
        .env("RESTRIDE_THREADS", "2")
        .env("RESTRIDE_YAKSA_VERBOSE", "1");
    let reasons = verbose.read_stderr().unwrap();
    assert!(reasons.contains("no element starts at byte 2 of a packed stream of 8"));
    assert!(!reasons.contains("panicked"), "{reasons}");
}

#[test]
fn extreme_arguments_and_a_full_heap_give_error_codes() {
    let installed = Installed::new();
    let limits = installed.shell.cmd(installed.build("limits"));
    let output = limits.ignore_status().output().unwrap();
    // A panic would be caught, but it prints a message.
    let messages = String::from_utf8_lossy(&output.stderr);
    assert_eq!((output.status.code(), &*messages), (Some(0), ""));
}

#[test]
fn every_operation_fits_its_types() {
    Installed::new().run("operations", &[]);
}

#[test]
fn random_types_match_their_lists_of_numbers() {
    Installed::new().run("random_types", &[]);
}

#[test]
fn the_other_programs_build() {
    let installed = Installed::new();
    assert!(installed.build("on_gpu").is_file());
    assert!(installed.build("benchmark").is_file());
}

#[test]
fn the_library_has_its_soname_and_exports_only_the_headers_functions() {
    let Installed {
        shell,
        prefix,
        _folder,
    } = Installed::new();
    let library = prefix.library();
    let dynamic = cmd!(shell, "readelf --dynamic {library}").read().unwrap();
    assert!(dynamic.contains("[libyaksa.so.0]"), "{dynamic}");
    let symbols = cmd!(shell, "nm --dynamic --defined-only {library}")
        .read()
        .unwrap();
    let exported: BTreeSet<_> = symbols
        .lines()
        .filter_map(|line| line.rsplit(' ').next())
        .collect();
    let declared: BTreeSet<_> = include_str!("../include/yaksa.h")
        .lines()
        .filter_map(|line| line.strip_prefix("int ")?.split('(').next())
        .collect();
    assert_eq!(exported, declared);
    assert_eq!(declared.len(), 34);
}

mod on_gpu {
    use super::Installed;

    #[test]
    #[ignore = "needs a GPU"]
    fn the_programs_pass_on_every_kind_of_memory() {
        let installed = Installed::new();
        installed.run("on_gpu", &[]);
        installed.run("operations", &["gpu"]);
        installed.run("random_types", &["gpu", "800"]);
    }
}
