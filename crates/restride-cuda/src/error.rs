//! What can go wrong in loading or calling the driver and NVRTC.

use crate::sys::cuda::CUDA_ERROR_OUT_OF_MEMORY;

/// The result of a call into the driver or NVRTC.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure to load or call the CUDA driver or NVRTC. Its texts are for people, and may change.
///
/// After a kernel has faulted, whoever launched it, every later call on that GPU fails with
/// [`Driver`](Self::Driver) until the process ends.
///
/// ```
/// # let outcome = restride_cuda::driver();
/// if let Err(error) = outcome {
///     match error.code() {
///         Some(code) => println!("the driver returned {code}: {error}"),
///         None => println!("{error}"),
///     }
/// }
/// ```
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The driver is missing, is too old, or would not start (as when it sees no GPU).
    #[error("no usable CUDA driver: {reason}")]
    #[non_exhaustive]
    NoDriver {
        /// What the loader or the driver said.
        reason: String,
    },
    /// This process was forked from one in which the driver was running, or that owns the stream.
    #[error(
        "a forked process cannot use its parent's streams and events, nor CUDA if the parent had \
         started it; spawn the process instead"
    )]
    Forked,
    /// A driver call failed.
    #[error("{call} failed with {name} ({code})")]
    #[non_exhaustive]
    Driver {
        /// The function, without its version suffix.
        call: &'static str,
        /// The `CUresult`.
        code: i32,
        /// The driver's name for the code.
        name: String,
    },
    /// The driver refused a module and explained why.
    #[error("loading a module failed with {name} ({code}):\n{log}")]
    #[non_exhaustive]
    Module {
        /// The `CUresult`.
        code: i32,
        /// The driver's name for the code.
        name: String,
        /// The messages of the driver's PTX compiler.
        log: String,
    },
    /// NVRTC was not found.
    #[error(
        "NVRTC was not found: install the CUDA toolkit or the pip package nvidia-cuda-nvrtc, or \
         set RESTRIDE_NVRTC to its file or folder. Tried:\n  {}",
        tried.join("\n  ")
    )]
    #[non_exhaustive]
    NoCompiler {
        /// Each place searched, with what was wrong there.
        tried: Vec<String>,
    },
    /// NVRTC refused the source or the options.
    #[error("the kernel did not compile:\n{log}")]
    #[non_exhaustive]
    Compile {
        /// The compiler's messages.
        log: String,
    },
    /// An NVRTC call failed for a reason other than the source or the options.
    #[error("{call} failed with {name} ({code})")]
    #[non_exhaustive]
    Compiler {
        /// The function.
        call: &'static str,
        /// The `nvrtcResult`.
        code: i32,
        /// NVRTC's name for the code.
        name: String,
    },
    /// This NVRTC can produce nothing that this driver runs on this GPU.
    #[error(
        "NVRTC {}.{} cannot compile for an sm_{architecture} GPU under a CUDA {}.{} driver: {reason}",
        compiler.0, compiler.1, driver.0, driver.1
    )]
    #[non_exhaustive]
    NoTarget {
        /// NVRTC's major and minor version.
        compiler: (u32, u32),
        /// The driver's major and minor version.
        driver: (u32, u32),
        /// The GPU's architecture, such as 90.
        architecture: u32,
        /// Which of them is out of step.
        reason: &'static str,
    },
}

impl Error {
    #[doc(hidden)]
    pub fn compile(log: &str) -> Error {
        Error::Compile { log: log.into() }
    }

    /// The driver's status code (`CUresult`), if the driver reported this error.
    pub fn code(&self) -> Option<i32> {
        match self {
            Self::Driver { code, .. } | Self::Module { code, .. } => Some(*code),
            _ => None,
        }
    }

    /// Whether the driver ran out of device or pinned memory. The context stays usable after that.
    pub fn is_out_of_memory(&self) -> bool {
        self.code() == Some(CUDA_ERROR_OUT_OF_MEMORY)
    }
}
