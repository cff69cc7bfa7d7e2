//! What the pools ask of the driver, and what they do when it refuses.

mod on_gpu {
    use restride::{Buffer, Error, Memory};
    use restride_cuda::faults::Watch;

    use crate::support::{GPU, MIB, OUT_OF_MEMORY, bytes, pool, staged_upload, turn};

    #[test]
    #[ignore = "needs a GPU"]
    fn pinned_memory_is_rounded_up_little() {
        let _turn = turn();
        let large = bytes(Memory::Pinned, 259 * MIB / 2);
        assert!(pool(Memory::Pinned).statistics().reserved <= large.len() + 2 * MIB);
    }

    #[test]
    #[ignore = "needs a GPU"]
    fn small_pinned_buffers_share_blocks() {
        let _turn = turn();
        let watch = Watch::this_thread();
        let _buffers: Vec<_> = (0..1000).map(|_| bytes(Memory::Pinned, 100)).collect();
        assert_eq!(watch.calls("cuMemHostAlloc"), 4);
        assert_eq!(pool(Memory::Pinned).statistics().reserved, 256 << 10);
    }

    #[test]
    #[ignore = "needs a GPU"]
    fn warm_use_makes_no_slow_call() {
        let _turn = turn();
        let round = || {
            staged_upload(&mut Buffer::zeroed(GPU, MIB).unwrap()).unwrap();
            drop([100, 3 * MIB].map(|len| bytes(Memory::Pinned, len)));
            drop(bytes(Memory::Managed(0), 100));
        };
        round();
        let watch = Watch::this_thread();
        round();
        for call in ["cuMemAlloc", "cuMemFree", "cuMemHostAlloc", "cuMemFreeHost"] {
            assert_eq!(watch.calls(call), 0, "{call}");
        }
    }

    #[test]
    #[ignore = "needs a GPU"]
    fn running_out_releases_the_cache_and_retries() {
        for (memory, call) in [
            (Memory::Pinned, "cuMemHostAlloc"),
            (GPU, "cuMemAllocFromPoolAsync"),
            (Memory::Managed(0), "cuMemAllocManaged"),
        ] {
            let _turn = turn();
            drop(bytes(memory, 100 * MIB));
            let watch = Watch::this_thread();
            watch.fail_nth(call, 1, OUT_OF_MEMORY);
            let _held = bytes(memory, MIB);
            assert_eq!(watch.calls(call), 2);
            assert!(pool(memory).statistics().reserved < 100 * MIB);

            watch.fail_from(call, 1, OUT_OF_MEMORY);
            let refused = Buffer::<u8>::zeroed(memory, MIB);
            assert!(matches!(
                refused,
                Err(Error::OutOfMemory {
                    live: MIB,
                    cap: None,
                    ..
                })
            ));
            drop(watch);
            assert_eq!(bytes(memory, 1).to_vec().unwrap(), [0]);
        }
    }

    #[test]
    #[ignore = "needs a GPU"]
    fn a_capture_on_another_stream_survives() {
        let _turn = turn();
        let driver = restride_cuda::driver().unwrap();
        let _open = bytes(GPU, 1);
        // SAFETY: the context is retained, and the stream and the graph are this test's own.
        unsafe {
            let _current = driver.enter(driver.retain_primary(0).unwrap()).unwrap();
            let stream = driver.create_stream().unwrap();
            driver.begin_capture(stream).unwrap();
            drop([GPU, Memory::Pinned].map(|memory| bytes(memory, MIB)));
            driver
                .destroy_graph(driver.end_capture(stream).unwrap())
                .unwrap();
            driver.destroy_stream(stream).unwrap();
        }
    }
}
