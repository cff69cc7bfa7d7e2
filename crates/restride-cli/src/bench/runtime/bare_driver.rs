//! The driver calls that a cached plan's cost is measured against.

use anyhow::Result;
use restride::DeviceInfo;
use restride_cuda::{Context, Driver, Entered, Function, Stream};

use super::small_copy::SmallCopy;

const EMPTY_KERNEL: &str = r#"extern "C" __global__ void empty() {}"#;

/// Its context stays retained, and its kernel loaded, until the process ends.
pub struct BareDriver {
    driver: &'static Driver,
    context: Context,
    empty_kernel: Function,
}

impl BareDriver {
    pub fn new(gpu: &DeviceInfo) -> Result<BareDriver> {
        let (driver, compiler) = (restride_cuda::driver()?, restride_cuda::compiler()?);
        let (major, minor) = gpu.compute_capability;
        let target = compiler.target(10 * major + minor, driver.version())?;
        let compiled = compiler.compile(EMPTY_KERNEL, "empty", &[target.option()])?;
        let image = compiled.cubin.unwrap_or(compiled.ptx);
        let context = driver.retain_primary(gpu.index)?;
        // SAFETY: the context is never released, and the image is NVRTC's whole output.
        let empty_kernel = unsafe {
            let _current = driver.enter(context)?;
            driver.function(driver.load_module(&image)?, c"empty")?
        };
        Ok(BareDriver {
            driver,
            context,
            empty_kernel,
        })
    }

    pub fn with_context_current<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        // SAFETY: the context is never released, and the guard does not leave this call.
        let _current: Entered = unsafe { self.driver.enter(self.context) }?;
        work()
    }

    /// An empty kernel if `as_kernel`, or else a dense copy between the buffers of `copy`.
    ///
    /// # Safety
    /// `stream` is live, and its work ends before the buffers are used or dropped.
    pub unsafe fn submit(&self, copy: &SmallCopy, as_kernel: bool, stream: Stream) -> Result<()> {
        let [to, from] = [&copy.to, &copy.from].map(|buffer| buffer.as_ptr().addr() as u64);
        // SAFETY: as the caller promises. The kernel has no parameters, and both buffers hold at
        // least the bytes that are written.
        Ok(unsafe {
            if as_kernel {
                self.driver
                    .launch(self.empty_kernel, [1; 3], [32, 1, 1], 0, stream, &mut [])
            } else {
                self.driver
                    .copy_async(to, from, copy.written.bytes(), stream)
            }
        }?)
    }
}
