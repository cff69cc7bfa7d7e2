//! Each allocation, compilation, launch and other call fails in turn. The error reaches the caller
//! or a fallback gives the right bytes, the same objects work afterwards, and nothing is left once
//! the device is closed.

mod copying;
mod objects;
mod sharing;
mod trial;

use restride::{Device, Memory};
use restride_cuda::faults::{Watch, live_resources};

use self::copying::{SHORT, shrink_chunks, sweep_route};
use self::trial::{COMPILER_CALLS, Sweep};
use crate::process::alone;

const HOST: Memory = Memory::Pageable;
const FILE: Memory = Memory::File;

#[test]
fn on_the_host() {
    alone(|| {
        let mut sweep = Sweep::new(Device::host());
        shrink_chunks(SHORT / 3);
        for route in [[HOST, HOST], [HOST, FILE], [FILE, HOST], [FILE, FILE]] {
            sweep_route(&mut sweep, route);
        }
        sweep.assert_met(&["pageable cap"]);
        sweep.run("buffers", objects::buffers);
        sweep.run("streams", objects::streams);
        sweep.run("a mirrored array", |trial| objects::mirrored(trial, HOST));
    });
}

#[test]
#[ignore = "needs NVRTC"]
fn a_failed_compilation_leaves_nothing() {
    alone(|| {
        let compiler = restride_cuda::compiler().unwrap();
        let options = [format!(
            "-arch=sm_{}",
            compiler.architectures().last().unwrap()
        )];
        let compile = || compiler.compile("__global__ void nothing() {}", "faults", &options);
        for function in COMPILER_CALLS {
            let watch = Watch::this_thread();
            watch.fail_nth(function, 1, 1);
            assert!(compile().is_err(), "{function}");
            assert_eq!(live_resources()["compilations"], 0, "{function}");
        }
        assert!(compile().unwrap().cubin.is_some());
    });
}

mod on_gpu {
    use super::copying::{Drive, LONG, PERMUTED, SCALED, plain, sweep_copy};
    use super::*;
    use crate::copies::Form;
    use crate::process::alone_with;

    const GPU: Memory = Memory::Device(0);
    const MANAGED: Memory = Memory::Managed(0);

    /// `body` must reach all of `faults`.
    fn sweeping(faults: &[&str], body: impl FnOnce(&mut Sweep)) {
        sweeping_with(&[], faults, body);
    }

    fn sweeping_with(variables: &[(&str, &str)], faults: &[&str], body: impl FnOnce(&mut Sweep)) {
        // Every trial loads its kernels afresh, which without a cache would compile them too.
        let cache = tempfile::tempdir().unwrap();
        let folder = std::env::var_os("RESTRIDE_CACHE_DIR").filter(|folder| !folder.is_empty());
        let folder = folder.unwrap_or(cache.path().join("kernels").into());
        alone_with(
            |child| {
                _ = child
                    .env("RESTRIDE_CACHE_DIR", folder)
                    .envs(variables.to_vec())
            },
            || {
                drop(cache);
                let mut sweep = Sweep::new(Device::gpu(0).unwrap());
                shrink_chunks(SHORT / 3);
                body(&mut sweep);
                sweep.assert_met(faults);
            },
        );
    }

    macro_rules! routes {
        ($($name:ident: $from:expr => $to:expr, $faults:expr;)*) => {$(
            #[test]
            #[ignore = "needs a GPU"]
            fn $name() {
                sweeping($faults, |sweep| sweep_route(sweep, [$to, $from]));
            }
        )*};
    }

    const KERNELS: &[&str] = &[
        "cuModuleLoadDataEx",
        "cuLaunchKernel",
        "cuEventRecord",
        "cuMemAllocFromPoolAsync",
    ];
    const PIPELINES: &[&str] = &[
        "cuMemHostRegister",
        "cuMemcpyAsync",
        "cuLaunchHostFunc",
        "cuLaunchKernel",
        "cuStreamWaitEvent",
        "pinned cap",
    ];
    const FILES: &[&str] = &["cuMemHostAlloc", "cuMemcpyAsync", "cuLaunchKernel"];

    routes! {
        within_the_gpu: GPU => GPU, KERNELS;
        pinned_uploads: Memory::Pinned => GPU, KERNELS;
        pinned_downloads: GPU => Memory::Pinned, KERNELS;
        pageable_uploads: HOST => GPU, PIPELINES;
        pageable_downloads: GPU => HOST, PIPELINES;
        loads_from_files: FILE => GPU, FILES;
        saves_to_files: GPU => FILE, FILES;
    }

    mod on_simulator {
        use super::*;

        #[test]
        #[ignore = "needs the simulator"]
        fn peer_to_peer() {
            let faults = ["cuMemcpyPeerAsync", "cuLaunchKernel", "cuStreamWaitEvent"];
            sweeping(&faults, |sweep| {
                for route in [[Memory::Device(1), GPU], [GPU, Memory::Device(1)]] {
                    sweep_copy(sweep, route, PERMUTED, Drive::Blocking, SHORT);
                    sweep_copy(sweep, route, PERMUTED, Drive::OnStream, SHORT);
                    sweep_copy(sweep, route, SCALED, Drive::OnStream, SHORT);
                    sweep_copy(
                        sweep,
                        route,
                        plain(Form::Dense, Form::Dense),
                        Drive::OnStream,
                        SHORT,
                    );
                }
            });
        }

        #[test]
        #[ignore = "needs the simulator"]
        fn between_gpus() {
            sweeping_with(
                &[("RESTRIDE_PEER_COPIES", "0")],
                &["cuMemHostRegister", "cuLaunchKernel", "cuStreamWaitEvent"],
                |sweep| {
                    for route in [
                        [Memory::Device(1), GPU],
                        [GPU, Memory::Device(1)],
                        [Memory::Device(1), HOST],
                    ] {
                        sweep_copy(sweep, route, PERMUTED, Drive::Blocking, SHORT);
                        sweep_copy(sweep, route, PERMUTED, Drive::OnStream, SHORT);
                    }
                },
            );
        }
    }

    #[test]
    #[ignore = "needs a GPU"]
    fn other_routes() {
        sweeping(PIPELINES, |sweep| {
            for route in [
                [MANAGED, HOST],
                [GPU, MANAGED],
                [Memory::Pinned, HOST],
                [HOST, HOST],
            ] {
                sweep_copy(sweep, route, PERMUTED, Drive::Blocking, SHORT);
                sweep_copy(sweep, route, PERMUTED, Drive::OnStream, SHORT);
            }
            shrink_chunks(LONG / 8);
            let recipe = plain(Form::Dense, Form::Dense);
            sweep_copy(sweep, [GPU, HOST], recipe, Drive::Blocking, LONG);
            sweep_copy(sweep, [HOST, GPU], recipe, Drive::Blocking, LONG);
        });
    }

    #[test]
    #[ignore = "needs a GPU"]
    fn buffers_streams_and_programs() {
        let faults = [
            "cuDevicePrimaryCtxRetain",
            "cuMemPoolCreate",
            "cuMemAllocManaged",
            "cuMemHostRegister",
            "cuMemsetD8Async",
            "cuStreamCreate",
            "cuFuncGetAttribute",
        ];
        sweeping(&faults, |sweep| {
            sweep.run("buffers", objects::buffers);
            sweep.run("pinning", objects::pinning);
            sweep.run("streams", objects::streams);
            sweep.run("a program", objects::program);
        });
    }

    #[test]
    #[ignore = "needs a GPU"]
    fn mirrored_arrays() {
        sweeping(PIPELINES, |sweep| {
            for memory in [HOST, Memory::Pinned, MANAGED] {
                sweep.run(&format!("a mirrored array in {memory} memory"), |trial| {
                    objects::mirrored(trial, memory)
                });
            }
        });
    }

    #[test]
    #[ignore = "needs a GPU"]
    fn compilations() {
        alone_with(
            |child| _ = child.env("RESTRIDE_CACHE_DIR", ""),
            || {
                let mut sweep = Sweep::of_compiler(Device::gpu(0).unwrap());
                sweep_copy(&mut sweep, [GPU, GPU], PERMUTED, Drive::Blocking, SHORT);
                sweep_copy(&mut sweep, [GPU, HOST], PERMUTED, Drive::OnStream, SHORT);
                sweep_copy(
                    &mut sweep,
                    [GPU, GPU],
                    plain(Form::Datatype, Form::Dense),
                    Drive::OnStream,
                    SHORT,
                );
                sweep.run("a program", objects::program);
                sweep.assert_met(COMPILER_CALLS);
            },
        );
    }
}
