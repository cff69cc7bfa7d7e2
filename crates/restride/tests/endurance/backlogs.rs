//! What piles up while a GPU is busy, or while nothing reports errors, stays bounded.

mod on_gpu {
    use std::pin::Pin;
    use std::sync::{Arc, Barrier, mpsc};
    use std::task::{Context, Wake, Waker};
    use std::thread;
    use std::time::Duration;

    use restride::{
        Buffer, Device, Error, Memory, PinnedVec, Pool, Selection, Stream, Strided, View,
    };

    use crate::census;
    use crate::held::{Ending, Held};
    use crate::process::alone;

    const PIECE: usize = 32 << 20;

    /// The most that `memory` reserves while `take_and_drop` is repeated beside a busy GPU.
    fn peak_while_busy(memory: Memory, take_and_drop: impl Fn()) -> usize {
        let (held, pool) = (Held::new(), Pool::of(memory).unwrap());
        held.launch(Ending::Normal).unwrap();
        thread::scope(|threads| {
            // The GPU stays busy until the loop ends or waits for it.
            let ((progress, news), held) = (mpsc::channel(), &held);
            threads.spawn(move || {
                while news.recv_timeout(Duration::from_millis(500)).is_ok() {}
                held.release();
            });
            let reserved = (0..20).map(|_| {
                take_and_drop();
                let _ = progress.send(());
                pool.statistics().reserved
            });
            reserved.max().unwrap()
        })
    }

    #[test]
    #[ignore = "needs a GPU"]
    fn managed_memory_is_not_taken_faster_than_it_is_freed() {
        alone(|| {
            let memory = Memory::Managed(0);
            // SAFETY: no element is read.
            let take_and_drop =
                || drop(unsafe { Buffer::<u8>::uninitialized(memory, PIECE) }.unwrap());
            assert!(peak_while_busy(memory, take_and_drop) < 10 * PIECE);
        });
    }

    #[test]
    #[ignore = "needs a GPU"]
    fn vectors_are_not_pinned_faster_than_they_are_unpinned() {
        alone(|| {
            let take_and_drop = || drop(PinnedVec::take(&mut vec![0_u8; PIECE]).unwrap());
            assert!(peak_while_busy(Memory::Pinned, take_and_drop) < 10 * PIECE);
        });
    }

    #[test]
    #[ignore = "needs a GPU"]
    fn the_process_can_exit_while_memory_is_being_freed() {
        alone(|| {
            let buffers =
                (0..200).map(|_| Buffer::<u8>::zeroed(Memory::Managed(0), 1 << 20).unwrap());
            drop(Vec::from_iter(buffers));
        });
    }

    #[test]
    #[ignore = "needs a GPU"]
    fn a_stream_keeps_one_of_the_failures_that_it_follows() {
        alone(|| {
            let device = Device::gpu(0).unwrap();
            let [failing, following] = [(); 2].map(|()| Stream::new(&device).unwrap());
            let [mut dst, src] =
                [(); 2].map(|()| Buffer::<u8>::zeroed(device.memory(), 1).unwrap());
            let list = Buffer::from_slice(device.memory(), &[7]).unwrap();
            let chosen = Selection::indexed(Strided::of::<u8>(&[1]).unwrap(), 0, &list).unwrap();
            let failed = failing
                .copy(&mut dst, View::new(&src, chosen).unwrap())
                .unwrap();
            failed.wait().unwrap_err();
            let before = census::heap_bytes();
            (0..10_000).for_each(|_| _ = following.after(&failed).unwrap());
            assert!(census::heap_bytes() - before < 10_000);
            assert!(matches!(
                following.synchronize(),
                Err(Error::BadIndex { .. })
            ));
        });
    }

    /// Holds up the thread that wakes it, from one meeting to the next.
    struct Obstacle(Barrier);

    impl Wake for Obstacle {
        fn wake(self: Arc<Self>) {
            (0..2).for_each(|_| _ = self.0.wait());
        }
    }

    #[test]
    #[ignore = "needs a GPU"]
    fn a_long_chain_of_streams_needs_no_deep_stack() {
        alone(|| {
            let (held, obstacle) = (Held::new(), Arc::new(Obstacle(Barrier::new(2))));
            // The watcher would retire the chain from its start.
            let mut last = held.launch(Ending::Normal).unwrap();
            let waker = Waker::from(obstacle.clone());
            assert!(
                Pin::new(&mut last)
                    .poll(&mut Context::from_waker(&waker))
                    .is_pending()
            );
            held.release();
            obstacle.0.wait();
            for _ in 0..1000 {
                last = Stream::new(&held.device)
                    .unwrap()
                    .after(&last)
                    .unwrap()
                    .record()
                    .unwrap();
            }
            let waiter = thread::Builder::new()
                .stack_size(256 << 10)
                .spawn(move || last.wait());
            waiter.unwrap().join().unwrap().unwrap();
            obstacle.0.wait();
        });
    }
}
