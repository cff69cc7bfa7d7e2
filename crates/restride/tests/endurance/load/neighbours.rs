//! The threads that make life hard for those that copy.

use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Duration;

use restride::Memory;
use restride_cuda as cuda;

use super::{Round, Run};
use crate::random::Random;
use crate::{census, watchdog};

fn pause(random: &mut Random, most_milliseconds: usize) {
    thread::sleep(Duration::from_millis(
        1 + random.below(most_milliseconds) as u64,
    ));
}

/// Caps one pool after another at little more than is live, and now and then trims one.
pub fn squeeze_pools(run: &Run, round: &Round) {
    let (mut random, pools) = (
        Random::new(&[run.seed, round.number, u64::MAX]),
        census::pools(&run.device),
    );
    while !round.is_over.load(Relaxed) {
        let pool = random.pick(&pools);
        let cap = pool.statistics().live + random.size(1024..=run.largest.max(1024));
        watchdog::doing(format!("capping {} memory at {cap}", pool.memory()));
        pool.set_cap(Some(cap));
        pause(&mut random, 100);
        pool.set_cap(None);
        if random.one_in(8) {
            watchdog::doing(format!("trimming {} memory", pool.memory()));
            pool.trim();
        }
        // The host has one pool, which would otherwise always be capped.
        if pool.memory() == Memory::Pageable {
            pause(&mut random, 100);
        }
        run.tally.lock().add("tight caps", 1);
    }
}

/// Allocates, frees and synchronises as another library in the process would.
pub fn use_driver(run: &Run, round: &Round) {
    let Some(gpu) = run.device.index() else {
        return;
    };
    let (driver, mut random) = (
        cuda::driver().unwrap(),
        Random::new(&[run.seed, round.number]),
    );
    // SAFETY: the context is retained until it has been left, and memory is freed once, unused.
    // The library is loaded, and the function has this signature in every driver.
    unsafe {
        let library = libc::dlopen(c"libcuda.so.1".as_ptr(), libc::RTLD_NOW | libc::RTLD_NOLOAD);
        let symbol = libc::dlsym(library, c"cuCtxSynchronize".as_ptr());
        let synchronize: Option<extern "C" fn() -> i32> = std::mem::transmute(symbol);
        let current = driver.enter(driver.retain_primary(gpu).unwrap()).unwrap();
        while !round.is_over.load(Relaxed) {
            let (choice, bytes) = (random.below(5), random.size(256..=run.largest.max(256)));
            watchdog::doing(format!(
                "driver call {choice} beside the copies, with {bytes} bytes"
            ));
            match choice {
                0 => driver.free(driver.alloc(bytes).unwrap()).unwrap(),
                1 => driver
                    .free_pinned(driver.alloc_pinned(bytes).unwrap())
                    .unwrap(),
                2 => driver.free(driver.alloc_managed(bytes).unwrap()).unwrap(),
                3 => driver.synchronize_stream(cuda::Stream::LEGACY).unwrap(),
                _ => assert_eq!(synchronize.unwrap()(), 0),
            }
            run.tally.lock().add("driver calls of a neighbour", 1);
            pause(&mut random, 10);
        }
        drop(current);
        driver.release_primary(gpu).unwrap();
    }
}
