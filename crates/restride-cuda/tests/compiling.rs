//! Compiling with the real NVRTC. No GPU is needed.

use restride_cuda::{Compiled, Error, Result, Target, compiler};

const KERNEL: &str = r#"extern "C" __global__ void fill(int *out) { out[threadIdx.x] = VALUE; }"#;

fn compile(source: &str, options: &[&str]) -> Result<Compiled> {
    let options: Vec<_> = options.iter().map(|&option| option.to_owned()).collect();
    compiler().unwrap().compile(source, "fill.cu", &options)
}

fn log_of(result: Result<Compiled>) -> String {
    match result {
        Err(Error::Compile { log, .. }) => log,
        other => panic!("expected a compile error, not {other:?}"),
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn the_compiler_describes_itself() {
    let compiler = compiler().unwrap();
    println!("{compiler:?}");
    assert!(compiler.version().0 >= 12 && compiler.path().is_file());
    assert_eq!(compiler.target(90, 13_000), Ok(Target::Cubin(90)));
}

#[test]
#[ignore = "needs NVRTC"]
fn a_real_architecture_gives_a_cubin() {
    let compiled = compile(KERNEL, &[&Target::Cubin(90).option(), "-DVALUE=7"]).unwrap();
    assert!(compiled.cubin.unwrap().starts_with(b"\x7fELF"));
    assert_eq!(compiled.log, "");
}

#[test]
#[ignore = "needs NVRTC"]
fn a_virtual_architecture_gives_only_ptx() {
    let compiled = compile(KERNEL, &[&Target::Ptx(80).option(), "-DVALUE=7"]).unwrap();
    let ptx = String::from_utf8(compiled.ptx).unwrap();
    assert!(ptx.contains(".target sm_80") && ptx.contains(".entry fill") && !ptx.contains('\0'));
    assert_eq!(compiled.cubin, None);
}

#[test]
#[ignore = "needs NVRTC"]
fn warnings_are_kept() {
    let compiled = compile("__global__ void idle() { int spare; }", &[]).unwrap();
    assert!(compiled.log.contains("spare"), "{}", compiled.log);
}

#[test]
#[ignore = "needs NVRTC"]
fn bad_input_is_explained() {
    let log = log_of(compile(KERNEL, &[]));
    assert!(log.contains("fill.cu(1)") && log.contains("VALUE"), "{log}");
    assert!(log_of(compile(KERNEL, &["--no-such-option"])).contains("no-such-option"));
    assert_eq!(
        log_of(compile("int\0", &[])),
        "the source has a NUL at byte 3"
    );
}
