//! Copies data of any layout between any kinds of memory, at about the cost of a dense copy.
//!
//! A layout may be strided as in NumPy, rows chosen by an index list, or an MPI datatype. Memory may
//! be pageable, pinned, a GPU's or managed. Building needs no CUDA toolkit, and with no GPU the
//! host stands in as the device, so every example on this page runs anywhere.
//!
//! # A copy
//!
//! Each side of a [`copy`] is a view: some memory, and a layout over it. A slice, a `Vec` or a
//! [`Buffer`] of [plain data](bytemuck::Pod) is a view of one axis as it stands. [`View`] and
//! [`ViewMut`] give it any other layout.
//!
//! ```
//! use restride::{Buffer, Device, Strided, View, ViewMut, copy};
//!
//! let matrix: Vec<f32> = (0..12).map(|i| i as f32).collect();
//! // NumPy: result[...] = matrix.reshape(3, 4)[:, 1:3].T
//! let from = Strided::of::<f32>(&[3, 4])?.range(1, 1..3)?.permute(&[1, 0])?;
//! let to = Strided::of::<f32>(from.shape())?;
//! let mut result = Buffer::<f32>::zeroed(Device::best()?.memory(), 6)?;
//! copy(ViewMut::new(&mut result, to)?, View::new(&matrix, from)?)?;
//! assert_eq!(result.to_vec()?, [1.0, 5.0, 9.0, 2.0, 6.0, 10.0]);
//! # Ok::<(), restride::Error>(())
//! ```
//!
//! The destination comes first, in every call. Nothing outside its layout is written, and an invalid
//! request is an [`Error`] before any byte moves.
//!
//! # Index lists and datatypes
//!
//! A [`Selection`] serves wherever a [`Strided`] does, on either side. This gathers by a list, and
//! scatters into an MPI datatype, which is a [`Layout`]:
//!
//! ```
//! use restride::{Layout, Scalar, Selection, Strided, View, ViewMut, copy};
//!
//! let chosen = Selection::indexed(Strided::of::<i32>(&[4])?, 0, &[3, 0])?;
//! let every_third = Layout::vector(2, 1, 3, &Layout::scalar(Scalar::I32))?;
//! let mut out = [0; 4];
//! copy(
//!     ViewMut::new(&mut out, Selection::typed(&every_third, 1, 0)?)?,
//!     View::new(&[10, 11, 12, 13], chosen)?,
//! )?;
//! assert_eq!(out, [13, 0, 0, 10]);
//! # Ok::<(), restride::Error>(())
//! ```
//!
//! # Asynchronous copies
//!
//! A [`Stream`] runs copies in order while the caller goes on. Their memory is a `Buffer`, which
//! lives until they end even if it is dropped, or is lent to a [`scope()`].
//!
//! ```
//! use restride::{Buffer, Device, Stream};
//!
//! let stream = Stream::new(&Device::best()?)?;
//! let mut there = stream.zeroed::<i32>(3)?;
//! let uploaded = stream.copy(&mut there, &Buffer::from(vec![1, 2, 3]))?;
//! uploaded.wait()?; // or `uploaded.await?`
//! assert_eq!(there.to_vec()?, [1, 2, 3]);
//! # Ok::<(), restride::Error>(())
//! ```
//!
//! # Where to find the rest
//!
//! | to | use |
//! |---|---|
//! | copy within one array, with overlap | [`copy_within`] |
//! | accumulate, convert or scale on the way | [`Transfer::accumulate`], [`Transfer::converting`], [`Transfer::scale`] |
//! | run many copies as one | [`Batch`], [`KeptBatch`] |
//! | prepare a copy, or see how it runs | [`Plan`], [`explain`], [`Profile`] |
//! | copy from or to a file | [`File`]; for safetensors and `.npy`, the crate `restride-formats` |
//! | copy from or to a raw pointer | [`Region`], [`RegionMut`] |
//! | use another library's stream, or a CUDA graph | [`Stream::from_raw`], [`Stream::capture`] |
//! | keep an array on both the host and a GPU | [`Mirrored`] |
//! | cap, watch or pin memory | [`Pool`], [`with_pinned`], [`PinnedVec`] |
//! | compile and launch your own kernels | [`Program`], [`Kernel`] |
//! | change threads and tuning sizes | [`set_threads`], [`Tuning`] |
//!
//! The manual, with the limits and the environment variables, is in the repository's `docs` folder.
//!
//! # Features
//!
//! None is on by default. Each is named with the version of its crate.
//!
//! | feature | gives |
//! |---|---|
//! | `ndarray-0-17` | arrays and views as sides of a copy, and as mirrored arrays |
//! | `cudarc-0-19` | slices as regions and buffers, and cudarc's streams |
//! | `num-complex-0-4` | `Complex<f32>` and `Complex<f64>` as elements, and as numbers |
//!
//! Elements implement `Pod` of `bytemuck` 1. `f16` and `bf16` of `half` 2 count as numbers.

#[cfg(not(all(target_pointer_width = "64", target_endian = "little")))]
compile_error!(
    "restride shares addresses and structs with GPUs, which are 64-bit and little-endian"
);

// The floors. Each imports only from lower ones, as `docs/architecture.md` shows.
mod api;
mod base;
mod describe;
mod device;
mod engine;
mod exec;
mod plan;
mod sync;
#[cfg(test)]
mod tests;

pub use api::{
    Argument, Buffer, DeviceRead, DeviceWrite, File, Grid, HostInfo, HostRead, HostWrite, Kernel,
    KernelAttributes, Mirrored, PinnedRange, PinnedVec, Program, ProgramBuilder, Scope, Traffic,
    Window, copy, copy_within, explain, host_info, scope, with_pinned,
};
pub use base::error::{Error, Result};
#[doc(hidden)]
pub use base::file::bytes_written_to_files;
pub use base::operation::Reduction;
pub use base::team::set_threads;
#[doc(hidden)]
pub use base::team::{prefer_one_thread, with_lent_threads};
pub use base::tuning::{SizeClass, Tuning};
pub use base::{DeviceInfo, Memory};
pub use describe::coefficient::Coefficient;
pub use describe::selection::{IndexList, IndexType, Indices, Negative, Selection};
pub use describe::transfer::{Batch, BatchMemory, KeptBatch, Transfer};
pub use describe::view::{View, ViewMut};
pub use describe::{Region, RegionMut};
#[doc(hidden)]
pub use device::gpu_in_use;
pub use device::memory::{Pool, ScratchAllocator, Statistics};
pub use device::{Device, add_site_packages, compiler_version, current_gpu, devices};
#[doc(hidden)]
pub use exec::Submitted;
pub use exec::profile::{CopyRecord, Profile};
#[doc(hidden)]
pub use exec::unplanned::{HostArray, LoneCopy, SmallCopies};
pub use exec::{Captured, Plan, Stream};
pub use plan::Explanation;
#[doc(inline)]
pub use restride_cuda::Error as CudaError;
#[doc(hidden)]
pub use restride_layout::check_room;
#[doc(inline)]
pub use restride_layout::{
    Distribution, Layout, LayoutError, Order, Scalar, Segment, Segments, Side, Strided,
};
pub use sync::Event;
