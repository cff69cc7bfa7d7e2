//! Choosing among copies of NVRTC, against stand-in libraries.

mod support;

use std::path::Path;

use restride_cuda::{Error, compiler, running_driver};
use support::{build_stand_in, in_fresh_process, install_driver};

fn install_compiler(file: &Path, major: u32) {
    let source = format!(
        r#"
        int nvrtcVersion(int *major, int *minor) {{ *major = {major}; *minor = 1; return 0; }}
        const char *nvrtcGetErrorString(int code) {{ return "STAND_IN_ERROR"; }}
        "#
    );
    build_stand_in(file, include_str!("../src/sys/nvrtc.rs"), &source, &[]);
}

fn major_chosen_under(driver_version: u32, installed: &[u32], expected: u32) {
    in_fresh_process(
        |folder, child| {
            install_driver(folder, child, driver_version, 0, &[]);
            for &major in installed {
                install_compiler(&folder.join(format!("libnvrtc.so.{major}")), major);
            }
            child.env("RESTRIDE_NVRTC", folder);
        },
        |_| {
            assert_eq!(compiler().unwrap().version(), (expected, 1));
            assert!(running_driver().is_none());
        },
    );
}

#[test]
fn the_newest_compiler_is_preferred() {
    major_chosen_under(13_000, &[12, 13], 13);
}

#[test]
fn a_compiler_newer_than_the_driver_is_passed_over() {
    major_chosen_under(12_040, &[12, 13], 12);
}

#[test]
fn a_compiler_newer_than_the_driver_is_the_last_resort() {
    major_chosen_under(12_040, &[13], 13);
}

#[test]
fn a_compiler_already_loaded_beats_the_loader_path() {
    in_fresh_process(
        |folder, child| {
            install_driver(folder, child, 13_000, 0, &[]);
            install_compiler(&folder.join("libnvrtc.so.13"), 13);
            install_compiler(&folder.join("private/libnvrtc.so.12"), 12);
        },
        |folder| {
            let file = folder.join("private/libnvrtc.so.12");
            // SAFETY: this is the stand-in.
            let _library = unsafe { libloading::Library::new(&file) }.unwrap();
            assert_eq!(compiler().unwrap().path(), file);
        },
    );
}

#[test]
fn a_fully_versioned_file_is_found_and_its_builtins_are_loaded() {
    in_fresh_process(
        |folder, child| {
            install_compiler(&folder.join("libnvrtc.so.12.1.105"), 12);
            build_stand_in(
                &folder.join("libnvrtc-builtins.so.12.1"),
                "",
                "int builtins;",
                &[],
            );
            child.env("RESTRIDE_NVRTC", folder);
        },
        |folder| {
            assert_eq!(
                compiler().unwrap().path(),
                folder.join("libnvrtc.so.12.1.105")
            );
            let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
            assert!(maps.contains("libnvrtc-builtins.so.12.1"));
        },
    );
}

#[test]
fn a_bad_choice_is_reported_and_nothing_else_is_tried() {
    in_fresh_process(
        |folder, child| {
            install_compiler(&folder.join("libnvrtc.so.12"), 12);
            build_stand_in(&folder.join("other.so"), "", "int other;", &[]);
            child
                .env("LD_LIBRARY_PATH", folder)
                .env("RESTRIDE_NVRTC", folder.join("other.so"));
        },
        |_| {
            let Err(Error::NoCompiler { tried, .. }) = compiler() else {
                panic!("a compiler was found")
            };
            assert!(
                tried.len() == 1 && tried[0].contains("other.so"),
                "{tried:?}"
            );
        },
    );
}
