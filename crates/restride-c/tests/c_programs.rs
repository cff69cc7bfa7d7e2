//! Installs the library, then builds C, C++ and Fortran programs against it and runs them.

use std::collections::BTreeSet;
use std::path::PathBuf;

use tempfile::TempDir;
use xshell::{Cmd, Shell, cmd};
use xtask::prefix::{Prefix, RESTRIDE};

const HEADER: &str = include_str!("../include/restride.h");
const TRANSPOSED: &str = "1 4\n2 5\n3 6";

struct Installed {
    shell: Shell,
    prefix: Prefix,
    folder: TempDir,
}

impl Installed {
    fn new() -> Installed {
        let shell = Shell::new().unwrap();
        let folder = TempDir::with_prefix("a prefix ").unwrap();
        // Cargo leaves the library that it builds for the tests beside them.
        let built = (std::env::current_exe().unwrap()).with_file_name(RESTRIDE.built_as);
        Installed {
            prefix: Prefix::install(&shell, &RESTRIDE, &built, folder.path()).unwrap(),
            shell,
            folder,
        }
    }

    fn program(&self, name: &str) -> Cmd<'_> {
        (self.shell).cmd(self.prefix.build_program(&self.shell, name).unwrap())
    }

    /// Builds `tests/project`, and gives the folder of its programs.
    fn build_with_cmake(&self) -> PathBuf {
        let (shell, prefix, source) = (&self.shell, self.folder.path(), RESTRIDE.folder);
        let build = prefix.join("build");
        cmd!(
            shell,
            "cmake -S {source}/tests/project -B {build} -DCMAKE_PREFIX_PATH={prefix}"
        )
        .run()
        .unwrap();
        cmd!(shell, "cmake --build {build}").run().unwrap();
        build
    }
}

#[test]
fn every_function_works_and_refuses_bad_arguments() {
    let installed = Installed::new();
    let output = installed.program("interface").ignore_status().output();
    let output = output.unwrap();
    // A panic would be caught, but it prints a message.
    let messages = String::from_utf8_lossy(&output.stderr);
    assert_eq!((output.status.code(), &*messages), (Some(0), ""));
}

#[test]
fn random_copies_match_plain_loops() {
    let installed = Installed::new();
    let program = installed.program("random_copies");
    program.args(["host", "5000"]).run().unwrap();
}

#[test]
fn the_example_builds_as_c99_through_pkg_config() {
    let Installed { shell, prefix, .. } = &Installed::new();
    let example = prefix.build(shell, "examples/transpose.c", &["-std=c99", "-pedantic"]);
    assert_eq!(shell.cmd(example.unwrap()).read().unwrap(), TRANSPOSED);
}

#[test]
fn the_library_has_its_soname_and_exports_only_the_headers_functions() {
    let Installed { shell, prefix, .. } = &Installed::new();
    let library = prefix.library();
    let dynamic = cmd!(shell, "readelf --dynamic {library}").read().unwrap();
    assert!(dynamic.contains("[librestride.so.0]"), "{dynamic}");
    let declared = (HEADER
        .lines()
        .filter(|line| line.starts_with(char::is_lowercase)))
    .filter_map(|line| line.split_once('(')?.0.rsplit([' ', '*']).next());
    let declared = BTreeSet::from_iter(declared.map(String::from));
    assert_eq!(prefix.symbols(shell).unwrap(), declared);
}

#[test]
fn fortran_has_the_headers_constants_but_for_its_types() {
    let constants = |text: &'static str| {
        let lines = (text.lines()).map(|line| line.trim().trim_start_matches("enumerator :: "));
        let definitions = lines.filter_map(|line| line.split([',', '/']).next());
        let groups = [
            "RESTRIDE_SUCCESS",
            "RESTRIDE_ERROR_",
            "RESTRIDE_OP_",
            "RESTRIDE_MEMORY_",
        ];
        let is_shared = |line: &&str| groups.iter().any(|group| line.starts_with(group));
        Vec::from_iter(definitions.filter(is_shared).map(str::trim))
    };
    let in_fortran = constants(include_str!("../fortran/restride.f90"));
    assert!(in_fortran.contains(&"RESTRIDE_OP_SUM = 1"));
    assert_eq!(in_fortran, constants(HEADER));
}

/// The words and signs of a header or a module, without its comments and its version.
fn tokens(source: &str) -> Vec<&str> {
    let code = source.split("/*").map(|it| it.rsplit("*/").next().unwrap());
    let lines = code.flat_map(str::lines);
    let lines = lines.filter(|line| !line.contains("define RESTRIDE_VERSION"));
    let code = lines.map(|line| line.split('!').next().unwrap());
    let words = code.flat_map(|it| it.split([' ', ',', '&', '(', ')', ';']));
    words.filter(|word| !word.is_empty()).collect()
}

/// `released/` has a folder for each release, with its header and its Fortran module.
#[test]
fn the_header_and_the_module_have_only_gained_since_every_release() {
    let (shell, folder) = (Shell::new().unwrap(), env!("CARGO_MANIFEST_DIR"));
    let releases = shell.read_dir(format!("{folder}/released")).unwrap();
    assert!(!releases.is_empty());
    let module = include_str!("../fortran/restride.f90");
    for release in releases {
        for (name, source) in [("restride.h", HEADER), ("restride.f90", module)] {
            let released = shell.read_file(release.join(name)).unwrap();
            let mut current = tokens(source).into_iter();
            let lost = (tokens(&released).into_iter()).find(|&old| !current.any(|new| new == old));
            assert_eq!(lost, None, "{name} of {}", release.display());
        }
    }
}

/// `cargo xtask test` skips the modules of this name if a tool is missing.
mod with_fortran {
    use super::{Installed, TRANSPOSED, cmd};

    #[test]
    #[ignore = "needs cmake, gfortran and c++"]
    fn c_cpp_and_fortran_programs_build_through_cmake() {
        let installed = Installed::new();
        let (shell, build) = (&installed.shell, installed.build_with_cmake());
        let example = |name: &str| cmd!(shell, "{build}/examples/{name}").read().unwrap();
        assert_eq!(example("transpose"), TRANSPOSED);
        assert_eq!(example("halo"), "6 14 22 30 38 46");
        cmd!(shell, "{build}/from_cpp").run().unwrap();
        cmd!(shell, "{build}/sections").run().unwrap();
        let failure = cmd!(shell, "{build}/sections fail")
            .ignore_status()
            .output();
        let failure = failure.unwrap();
        let reason = "restride: the destination has shape [2], but the source has [3]\n";
        let printed = String::from_utf8_lossy(&failure.stderr);
        assert_eq!((failure.status.code(), &*printed), (Some(1), reason));
    }

    #[test]
    #[ignore = "needs a GPU, cmake, gfortran and c++"]
    fn sections_on_gpu_need_no_temporary() {
        let installed = Installed::new();
        let (shell, build) = (&installed.shell, installed.build_with_cmake());
        cmd!(shell, "{build}/sections gpu").run().unwrap();
        let transposed = cmd!(shell, "{build}/examples/transpose").read().unwrap();
        assert_eq!(transposed, TRANSPOSED);
    }
}

mod on_gpu {
    use super::Installed;

    #[test]
    #[ignore = "needs a GPU"]
    fn allocations_streams_and_graphs_work() {
        Installed::new().program("on_gpu").run().unwrap();
    }

    #[test]
    #[ignore = "needs a GPU"]
    fn random_copies_match_plain_loops_in_every_kind_of_memory() {
        let installed = Installed::new();
        let program = installed.program("random_copies");
        program.args(["gpu", "200"]).run().unwrap();
    }
}

mod on_simulator {
    use super::Installed;

    #[test]
    #[ignore = "needs the simulator"]
    fn only_a_program_that_names_a_gpus_memory_gets_a_context() {
        let installed = Installed::new();
        let makes_context = |name: &str| {
            let log = installed.folder.path().join(name);
            let program = installed.program(name).env("RESTRIDE_SIMULATOR_LOG", &log);
            program.run().unwrap();
            std::fs::read_to_string(log).is_ok_and(|log| log.contains("context"))
        };
        assert!(!makes_context("interface"));
        assert!(makes_context("on_gpu"));
    }
}
