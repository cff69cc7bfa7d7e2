//! Closing a GPU and allocating in stream order, which the public API does not offer directly.

mod on_gpu {
    use std::ffi::c_void;
    use std::process::Command;
    use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
    use std::time::{Duration, Instant};
    use std::{env, ptr, thread};

    use restride_cuda::faults::Watch;

    use crate::device::Gpu;
    use crate::device::memory::{Allocation, Shortage};
    use crate::{Buffer, Memory, Pool, Strided, View, ViewMut, copy};

    const KINDS: [Memory; 3] = [Memory::Pinned, Memory::Device(0), Memory::Managed(0)];

    /// Runs the calling test again in a process of its own, where it alone uses the GPU.
    fn alone(test: fn()) {
        const MARK: &str = "RESTRIDE_TEST_ALONE";
        if env::var_os(MARK).is_some() {
            return test();
        }
        let output = Command::new(env::current_exe().unwrap())
            .args(["--ignored", "--exact", thread::current().name().unwrap()])
            .env(MARK, "1")
            .output()
            .unwrap();
        let report = String::from_utf8_lossy(&output.stdout);
        assert!(
            output.status.success() && report.contains(" 1 passed"),
            "{report}"
        );
    }

    /// Uses a kernel, staging memory and each kind of buffer.
    fn transposed_buffers() -> [Buffer<u32>; 3] {
        let values: Vec<u32> = (0..1 << 20).collect();
        let dense = Strided::of::<u32>(&[1024, 1024]).unwrap();
        let transposed = dense.clone().permute(&[1, 0]).unwrap();
        KINDS.map(|memory| {
            let mut buffer = Buffer::zeroed(memory, values.len()).unwrap();
            let dst = ViewMut::new(&mut buffer, &dense).unwrap();
            copy(dst, View::new(&values, &transposed).unwrap()).unwrap();
            buffer
        })
    }

    fn assert_all_given_back(watch: &Watch) {
        for (taking, giving) in [
            (
                &["cuDevicePrimaryCtxRetain"][..],
                "cuDevicePrimaryCtxRelease",
            ),
            (&["cuMemAlloc", "cuMemAllocManaged"], "cuMemFree"),
            (&["cuMemAllocFromPoolAsync"], "cuMemFreeAsync"),
            (&["cuMemHostAlloc"], "cuMemFreeHost"),
            (&["cuMemHostRegister"], "cuMemHostUnregister"),
            (&["cuMemPoolCreate"], "cuMemPoolDestroy"),
            (&["cuModuleLoadDataEx"], "cuModuleUnload"),
            (&["cuStreamCreate"], "cuStreamDestroy"),
        ] {
            let taken: u64 = taking.iter().map(|call| watch.calls(call)).sum();
            assert!(taken > 0, "{taking:?}");
            assert_eq!(watch.calls(giving), taken, "{giving}");
        }
        for memory in KINDS {
            assert_eq!(Pool::of(memory).unwrap().statistics().reserved, 0);
        }
    }

    #[test]
    #[ignore = "needs a GPU"]
    fn a_buffer_never_gets_pinned_scratch_that_a_forked_child_would_lack() {
        alone(|| {
            let context = &Gpu::open(0).unwrap().context;
            let scratch = || {
                let made = Allocation::scratch_in(context, Memory::Pinned, 4 << 20, Shortage::Fail);
                made.unwrap().address()
            };
            let cached = scratch();
            let buffer = Buffer::<u8>::zeroed(Memory::Pinned, 4 << 20).unwrap();
            assert_ne!(buffer.as_ptr().addr(), cached);
            assert_eq!(scratch(), cached);
        });
    }

    #[test]
    #[ignore = "needs a GPU"]
    fn closing_gives_everything_back_and_spares_buffers() {
        alone(|| {
            let watch = Watch::all_threads();
            drop(transposed_buffers());
            Gpu::close(0);
            assert_all_given_back(&watch);

            let survivors = transposed_buffers();
            Gpu::close(0);
            for buffer in &survivors {
                assert_eq!(buffer.to_vec().unwrap()[..3], [0, 1024, 2048]);
            }
            Gpu::close(0);
            let dropping = Watch::this_thread();
            drop(survivors);
            assert_eq!(dropping.all_calls(), [].into());
            // This waits for the frees under way.
            Pool::of(Memory::Pinned).unwrap().trim();
            assert_all_given_back(&watch);
        });
    }

    #[test]
    #[ignore = "needs a GPU"]
    fn allocating_and_dropping_never_wait_for_a_busy_stream() {
        static MAY_END: AtomicBool = AtomicBool::new(false);
        static GAVE_UP: AtomicBool = AtomicBool::new(false);
        extern "C" fn hold_stream(_: *mut c_void) {
            let start = Instant::now();
            while !MAY_END.load(SeqCst) && !GAVE_UP.load(SeqCst) {
                thread::sleep(Duration::from_millis(1));
                GAVE_UP.store(start.elapsed() > Duration::from_secs(10), SeqCst);
            }
        }
        alone(|| {
            let context = Gpu::open(0).unwrap().context.clone();
            let warm = KINDS.map(|memory| Allocation::zeroed(memory, 1 << 20).unwrap());
            let mut ordered = None;
            let mut result = Buffer::from_slice(Memory::Pinned, &[1_u8; 100]).unwrap();
            let work = |driver: &restride_cuda::Driver, stream| {
                let [pinned, device, managed] = warm;
                // SAFETY: the stream is live, and the memory outlives the work on it.
                unsafe {
                    driver.launch_host(stream, hold_stream, ptr::null_mut())?;
                    drop((pinned, device));
                    drop(Allocation::new(Memory::Pinned, 1 << 20)?);
                    drop(Allocation::new(Memory::Device(0), 1 << 20)?);
                    let allocation = ordered.insert(Allocation::on_stream(&context, 100, stream)?);
                    let address = allocation.address() as u64;
                    driver.zero_async(address, 100, stream)?;
                    driver.copy_async(result.as_mut_ptr() as u64, address, 100, stream)?;
                }
                drop(managed);
                MAY_END.store(true, SeqCst);
                Ok(())
            };
            context.run_and_wait(work).unwrap();
            assert!(!GAVE_UP.load(SeqCst));
            assert_eq!(result.as_slice().unwrap(), [0; 100]);
        });
    }
}
