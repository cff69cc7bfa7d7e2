//! Copies data of any layout between any kinds of memory, at about the cost of a dense copy.
//!
//! Each side of a [`copy`] is a view: some memory, and a [`Strided`] layout over it, of which a
//! [`Selection`] can choose rows by an index list.
//!
//! ```
//! use restride::{Buffer, Memory, Strided, View, ViewMut};
//!
//! let matrix: Vec<f32> = (0..12).map(|i| i as f32).collect();
//! // NumPy: matrix.reshape(3, 4)[:, 1:3].T
//! let columns = Strided::of::<f32>(&[3, 4])?.range(1, 1..3)?.permute(&[1, 0])?;
//! // Memory::Device(0) would put the result on a GPU.
//! let mut result = Buffer::<f32>::zeroed(Memory::Pageable, 6)?;
//! restride::copy(
//!     ViewMut::new(&mut result, Strided::of::<f32>(&[2, 3])?)?,
//!     View::new(&matrix, columns)?,
//! )?;
//! assert_eq!(result.to_vec()?, [1.0, 5.0, 9.0, 2.0, 6.0, 10.0]);
//! # Ok::<(), restride::Error>(())
//! ```

#[cfg(not(all(target_pointer_width = "64", target_endian = "little")))]
compile_error!(
    "restride shares addresses and structs with GPUs, which are 64-bit and little-endian"
);

mod compile;
mod cpu;
mod device;
mod error;
mod gpu;
mod interop;
mod memory;
mod mirror;
mod operation;
mod packed;
mod plan;
mod profile;
mod program;
mod run;
mod selection;
mod stream;
#[cfg(test)]
mod tests;
mod transfer;
mod tuning;
mod view;

pub use cpu::set_threads;
pub use device::{
    Device, DeviceInfo, HostInfo, add_site_packages, compiler_version, current_gpu, devices,
    host_info,
};
pub use error::{Error, Result};
pub use memory::{
    Buffer, Memory, PinnedRange, PinnedVec, Pool, Region, RegionMut, ScratchAllocator, Statistics,
    with_pinned,
};
pub use mirror::{DeviceRead, DeviceWrite, HostRead, HostWrite, Mirrored, Traffic, Window};
pub use operation::Reduction;
pub use plan::{Explanation, Plan, explain};
pub use profile::{CopyRecord, Profile};
pub use program::{Argument, Grid, Kernel, KernelAttributes, Program, ProgramBuilder};
pub use restride_cuda::Error as CudaError;
pub use restride_layout::{
    Distribution, Layout, LayoutError, Order, Scalar, Segment, Segments, Side, Strided,
};
pub use selection::{IndexList, IndexType, Indices, Selection};
pub use stream::{Captured, Event, Scope, Stream, scope};
pub use transfer::{Batch, BatchMemory, Transfer, copy, copy_within};
pub use tuning::{SizeClass, Tuning};
pub use view::{View, ViewMut};
