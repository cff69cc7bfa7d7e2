//! Pools in a child that inherits a running driver.

mod on_gpu {
    use restride::{Buffer, Memory, PinnedVec, Pool};
    use restride_cuda::faults::Watch;

    use crate::support::{GPU, MIB, bytes, pool, turn};

    unsafe extern "C" {
        fn fork() -> i32;
        fn waitpid(child: i32, status: *mut i32, options: i32) -> i32;
        fn _exit(status: i32) -> !;
    }

    #[test]
    #[ignore = "needs a GPU"]
    fn a_child_uses_pageable_memory_and_leaves_the_driver_alone() {
        let _turn = turn();
        let buffers = [Memory::Pinned, GPU, Memory::Managed(0)].map(|memory| bytes(memory, 100));
        let pinned = PinnedVec::take(&mut vec![0_u8; MIB]).unwrap();
        let (pageable, device) = (pool(Memory::Pageable), pool(GPU));
        let watch = Watch::this_thread();
        // SAFETY: the child only runs the code below, and ends without returning to the harness.
        let child = unsafe { fork() };
        if child == 0 {
            drop((buffers, pinned));
            device.trim();
            pageable.set_cap(Some(100));
            let allocate = || Buffer::<u8>::zeroed(Memory::Pageable, 60);
            let (first, second) = Pool::tagged("child", || (allocate(), allocate()));
            let is_right = first.is_ok()
                && second.is_err()
                && device.statistics().live == 0
                && watch.all_calls().is_empty();
            // SAFETY: it has no preconditions.
            unsafe { _exit(i32::from(!is_right)) };
        }
        let mut status = -1;
        // SAFETY: the output is a local.
        assert_eq!(unsafe { waitpid(child, &mut status, 0) }, child);
        assert_eq!(status, 0);
    }
}
