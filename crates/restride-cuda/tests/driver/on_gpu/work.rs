use std::ffi::c_void;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use restride_cuda::{DeviceAttribute, Error, FunctionAttribute, Result, Stream, Target, compiler};

use super::enter_gpu;

const SUM_KERNEL: &str = r#"
extern "C" __global__ void __launch_bounds__(128) sum(unsigned *total, unsigned first) {
    __shared__ unsigned of_warp[4];
    unsigned value = first + blockIdx.x * blockDim.x + threadIdx.x;
    for (int step = 16; step > 0; step /= 2) value += __shfl_down_sync(~0u, value, step);
    if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = value;
    __syncthreads();
    if (threadIdx.x == 0) atomicAdd(total, of_warp[0] + of_warp[1] + of_warp[2] + of_warp[3]);
}"#;

#[test]
#[ignore = "needs a GPU and NVRTC"]
fn a_kernel_runs_from_its_best_target_and_replays_from_a_graph() -> Result<()> {
    let (driver, _entered) = enter_gpu();
    let architecture = 10 * driver.attribute(0, DeviceAttribute::ComputeMajor)?
        + driver.attribute(0, DeviceAttribute::ComputeMinor)?;
    let target = compiler()?.target(architecture as u32, driver.version())?;
    let compiled = compiler()?.compile(SUM_KERNEL, "sum.cu", &[target.option()])?;
    let image = match target {
        Target::Cubin(_) => compiled.cubin.unwrap(),
        Target::Ptx(_) => compiled.ptx,
    };
    let (mut total, mut first) = (driver.alloc(4)?, 5u32);
    let (result, stream) = (driver.alloc_pinned(4)?, driver.create_stream()?);
    // SAFETY: the image is NVRTC's, the parameters are the kernel's, and all is freed after the wait.
    unsafe {
        let module = driver.load_module(&image)?;
        let sum = driver.function(module, c"sum")?;
        assert_eq!(
            driver.function(module, c"missing").unwrap_err().code(),
            Some(500)
        );
        assert_eq!(
            driver.function_attribute(sum, FunctionAttribute::MaxThreadsPerBlock)?,
            128
        );
        driver.allow_shared_bytes(sum, 32 * 1024)?;
        let mut params = [(&raw mut total).cast(), (&raw mut first).cast()];

        driver.zero_async(total, 4, stream)?;
        driver.launch(sum, [3, 1, 1], [128, 1, 1], 0, stream, &mut params)?;
        driver.begin_capture(stream)?;
        assert!(driver.is_capturing(stream)?);
        driver.launch(sum, [3, 1, 1], [128, 1, 1], 0, stream, &mut params)?;
        let made_during_capture = {
            let _relaxed = driver.relax_capture()?;
            driver.alloc(4)?
        };
        let graph = driver.end_capture(stream)?;
        assert!(!driver.is_capturing(stream)?);
        let executable = driver.instantiate(graph)?;
        driver.destroy_graph(graph)?;
        driver.launch_graph(executable, stream)?;
        driver.launch_graph(executable, stream)?;
        driver.copy_async(result, total, 4, stream)?;
        driver.synchronize_stream(stream)?;
        assert_eq!(*(result as *const u32), 3 * (5..5 + 3 * 128).sum::<u32>());

        driver.destroy_graph_exec(executable)?;
        driver.unload_module(module)?;
        driver.destroy_stream(stream)?;
        driver.free_pinned(result)?;
        driver.free(made_during_capture)?;
        driver.free(total)
    }
}

#[test]
#[ignore = "needs a GPU"]
fn bad_ptx_is_refused_with_the_drivers_log() {
    let (driver, _entered) = enter_gpu();
    let ptx = b".version 8.0\n.target sm_75\n.address_size 64\n.visible .entry bad() { nonsense; }";
    // SAFETY: the image is text, in which the driver follows no offsets.
    let error = unsafe { driver.load_module(ptx) }.unwrap_err();
    assert!(matches!(error, Error::Module { .. }), "{error}");
}

#[test]
#[ignore = "needs a GPU"]
fn a_host_function_holds_back_its_stream_and_those_that_wait_for_it() -> Result<()> {
    static OPEN: AtomicBool = AtomicBool::new(false);
    extern "C" fn gate(_: *mut c_void) {
        // If the test fails before opening the gate, the others must still get to run.
        let deadline = Instant::now() + Duration::from_secs(10);
        while !OPEN.load(Ordering::SeqCst) && Instant::now() < deadline {
            std::thread::yield_now();
        }
    }

    let (driver, _entered) = enter_gpu();
    let (first, second) = (driver.create_stream()?, driver.create_stream()?);
    let (passed, followed) = (driver.create_event(false)?, driver.create_event(true)?);
    // SAFETY: the streams and events are ours until the wait, and the gate calls no driver.
    unsafe {
        assert_eq!(
            driver.stream_context(first)?,
            driver.stream_context(Stream::NULL)?
        );
        driver.launch_host(first, gate, std::ptr::null_mut())?;
        driver.record(passed, first)?;
        driver.stream_wait(second, passed)?;
        driver.record(followed, second)?;
        let early = (
            driver.event_is_done(followed)?,
            driver.stream_is_idle(first)?,
        );
        OPEN.store(true, Ordering::SeqCst);
        assert_eq!(early, (false, false));

        driver.synchronize_event(followed)?;
        assert!(driver.event_is_done(passed)?);
        driver.destroy_event(passed)?;
        driver.destroy_event(followed)?;
        driver.destroy_stream(first)?;
        driver.destroy_stream(second)
    }
}
