use restride_cuda::{PointerKind, PoolUsage, Result, Stream};

use super::enter_gpu;

const BYTES: usize = 1 << 20;

#[test]
#[ignore = "needs a GPU"]
fn memory_is_classified_with_and_without_a_context() -> Result<()> {
    let (driver, _entered) = enter_gpu();
    let mut pageable = vec![0u8; 3 * BYTES];
    let registered = (pageable.as_mut_ptr() as u64 + 1).next_multiple_of(BYTES as u64);
    // SAFETY: the range lies in `pageable`, and is unregistered before that is dropped.
    unsafe { driver.register_host(registered, BYTES) }?;
    let (device, managed) = (driver.alloc(BYTES)?, driver.alloc_managed(BYTES)?);
    let pinned = driver.alloc_pinned(BYTES)?;
    let context = driver.current_context()?;

    let check = move || {
        for (start, kind) in [
            (device, PointerKind::Device),
            (managed, PointerKind::Managed),
            (pinned, PointerKind::Host),
            (registered, PointerKind::Host),
        ] {
            let info = driver.pointer_info(start + 100).unwrap().unwrap();
            assert_eq!((info.kind, info.device, info.context), (kind, 0, context));
            assert_eq!(info.range, start..start + BYTES as u64);
            assert_ne!(info.device_address, 0);
        }
        for outside in [registered - 1, registered + BYTES as u64] {
            assert_eq!(driver.pointer_info(outside), Ok(None));
        }
        driver.current_context().unwrap()
    };
    assert_eq!(check(), context);
    assert_eq!(std::thread::spawn(check).join().unwrap(), None);

    // SAFETY: each address is from above, and is freed once, after the wait.
    unsafe {
        driver.prefetch(managed, BYTES, Some(0), Stream::PER_THREAD)?;
        driver.prefetch(managed, BYTES, None, Stream::PER_THREAD)?;
        driver.synchronize_stream(Stream::PER_THREAD)?;
        driver.unregister_host(registered)?;
        driver.free_pinned(pinned)?;
        driver.free(managed)?;
        driver.free(device)
    }
}

#[test]
#[ignore = "needs a GPU"]
fn running_out_of_memory_is_recognised_and_survived() -> Result<()> {
    let (driver, _entered) = enter_gpu();
    let (_, total) = driver.free_memory()?;
    assert!(driver.alloc(2 * total).unwrap_err().is_out_of_memory());
    // SAFETY: nothing else knows the address.
    unsafe { driver.free(driver.alloc(BYTES)?) }
}

#[test]
#[ignore = "needs a GPU"]
fn a_pool_caches_until_it_is_trimmed() -> Result<()> {
    let (driver, _entered) = enter_gpu();
    let (pool, stream) = (driver.create_pool(0)?, driver.create_stream()?);
    // SAFETY: the pool and the stream are ours, and are destroyed after the wait.
    unsafe {
        driver.set_pool_release_threshold(pool, u64::MAX)?;
        let address = driver.alloc_async(pool, BYTES, stream)?;
        let info = driver.pointer_info(address)?.unwrap();
        assert_eq!((info.kind, info.device), (PointerKind::Device, 0));
        assert!(info.range.contains(&(address + BYTES as u64 - 1)));
        assert_eq!(driver.pool_usage(pool)?.used, BYTES as u64);

        driver.free_async(address, stream)?;
        driver.synchronize_stream(stream)?;
        assert!(driver.pool_usage(pool)?.reserved >= BYTES as u64);
        driver.trim_pool(pool, 0)?;
        assert_eq!(driver.pool_usage(pool)?, PoolUsage::default());
        driver.destroy_stream(stream)?;
        driver.destroy_pool(pool)
    }
}
