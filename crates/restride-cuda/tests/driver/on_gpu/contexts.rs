use restride_cuda::{DeviceAttribute, Result, driver, running_driver};

use super::enter_gpu;

#[test]
#[ignore = "needs a GPU"]
fn devices_are_described_without_a_context() -> Result<()> {
    let driver = driver()?;
    assert!(running_driver().is_some());
    assert!(!driver.device_name(0)?.is_empty() && driver.device_memory(0)? > 0);
    assert_eq!(driver.attribute(0, DeviceAttribute::WarpSize)?, 32);
    assert_eq!(driver.current_context()?, None);
    let error = driver.device_name(driver.device_count()?).unwrap_err();
    assert_eq!(
        error.to_string(),
        "cuDeviceGet failed with CUDA_ERROR_INVALID_DEVICE (101)"
    );
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn the_current_context_is_left_as_found() -> Result<()> {
    let (driver, entered) = enter_gpu();
    let primary = driver.current_context()?;
    assert!(driver.primary_is_active(0)?);
    let foreign = driver.create_context(0)?;
    assert_eq!(driver.current_context()?, primary);
    // SAFETY: the new context is left before it is destroyed, and the release matches the retain.
    unsafe {
        let outer = driver.enter(foreign)?;
        drop(driver.enter(foreign)?);
        assert_eq!(
            (driver.current_context()?, driver.current_device()?),
            (Some(foreign), 0)
        );
        drop(outer);
        driver.destroy_context(foreign)?;
        assert_eq!(Some(driver.retain_primary(0)?), primary);
        driver.release_primary(0)?;
    }
    assert_eq!(driver.current_context()?, primary);
    drop(entered);
    assert_eq!(driver.current_context()?, None);
    Ok(())
}
