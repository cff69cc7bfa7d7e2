//! The library's one error type.

use std::ops::Range;
use std::path::{Path, PathBuf};

use crate::{CudaError, LayoutError, Memory, Reduction, Scalar, Side};

/// The result of anything that can fail in this library.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a request was refused or failed. An invalid request is refused before any byte moves.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message explains its fields")]
pub enum Error {
    #[error(transparent)]
    Layout(#[from] LayoutError),
    #[error("the {side} names bytes {span:?}, but its memory has {len}")]
    OutOfBounds {
        side: Side,
        span: Range<isize>,
        len: usize,
    },
    #[error("the destination has shape {dst:?}, but the source has {src:?}")]
    ShapeMismatch { dst: Vec<usize>, src: Vec<usize> },
    #[error("the destination has {dst}-byte elements, but the source has {src}-byte ones")]
    ElementMismatch { dst: usize, src: usize },
    #[error(
        "the destination names some byte twice, or is too tangled to show that it does not: \
         shape {shape:?}, strides {strides:?}, {element_size}-byte elements"
    )]
    RepeatedBytes {
        element_size: usize,
        shape: Vec<usize>,
        strides: Vec<isize>,
    },
    #[error("the destination has {dst} bytes, which does not match the source's {src}")]
    SizeMismatch { dst: usize, src: usize },
    #[error(
        "the destination names some byte twice, or is too tangled to show that it does not: \
         {count} of a datatype of size {size} and extent {extent}"
    )]
    RepeatedBytesInDatatype {
        count: usize,
        size: usize,
        extent: isize,
    },
    #[error("bytes {range:?} are not within a packed stream of {size}")]
    RangeOutsideStream { range: Range<usize>, size: usize },
    #[error("the {side} must hold numbers of one known type; `Selection::with_scalar` names it")]
    NoSingleScalar { side: Side },
    #[error("the destination holds {dst:?}, but the source holds {src:?}")]
    ScalarMismatch { dst: Vec<Scalar>, src: Vec<Scalar> },
    #[error("the {side} names only part of some {scalar:?}")]
    SplitScalar { side: Side, scalar: Scalar },
    #[error(
        "to accumulate into mixed types, the source must be contiguous or have numbers of the same \
         sizes in the same order"
    )]
    ScalarsOutOfStep,
    #[error("a copy can accumulate or convert, but not both")]
    AccumulatingConversion,
    #[error("the destinations of copies {first} and {second} of the batch may share bytes")]
    DestinationsOverlap { first: usize, second: usize },
    #[error("the {side} is not memory that this batch may use as one")]
    NotInBatch { side: Side },
    #[error("the reduction {reduction:?} does not apply to {scalar:?} scalars")]
    BadReduction {
        reduction: Reduction,
        scalar: Scalar,
    },
    #[error(
        "cannot convert {from:?} to {to:?}: only integers and floats convert, and only to floats"
    )]
    BadConversion { to: Scalar, from: Scalar },
    #[error("the destination's list has index {index} more than once")]
    RepeatedIndex { index: i64 },
    /// From a list in device memory this comes when the copy ends, and the other rows were copied.
    #[error("the {side}'s list has index {index}, outside an axis of {axis_len} positions")]
    BadIndex {
        side: Side,
        index: i64,
        axis_len: usize,
    },
    #[error("the {side}'s list chooses from axis {axis}, which is empty")]
    NothingToChoose { side: Side, axis: usize },
    #[error("the {len} bytes at {address:#x} start in {memory} memory, which ends after {covered}")]
    MixedMemory {
        address: usize,
        len: usize,
        memory: Memory,
        covered: usize,
    },
    #[error(
        "the memory at {address:#x} belongs to a context other than the primary one of GPU {gpu}"
    )]
    ForeignContext { address: usize, gpu: u32 },
    #[error("found no usable {wanted} among [{}]", devices.join("; "))]
    NoMatchingDevice {
        wanted: String,
        devices: Vec<String>,
    },
    #[error("the program {program} needs a GPU, but the device is the host")]
    NeedsGpu { program: String },
    #[error("the program {program} has no kernel {name:?}; is it declared extern \"C\"?")]
    NoSuchKernel { program: String, name: String },
    #[error("the name {name:?} {reason}")]
    BadName { name: String, reason: &'static str },
    #[error("there is no tuning size {name:?} among [{}]", known.join(", "))]
    UnknownSize { name: String, known: Vec<String> },
    #[error("the tuning size {name} must be from {least} to {most}, not {value}")]
    BadSize {
        name: String,
        value: usize,
        least: usize,
        most: usize,
    },
    #[error("{}: {reason}", path.display())]
    File { path: PathBuf, reason: String },
    #[error("the host cannot reach {memory} memory; copy it to a host buffer")]
    NotOnHost { memory: Memory },
    #[error("there is no GPU {index}: the driver sees {count}")]
    NoSuchGpu { index: u32, count: u32 },
    /// The sizes are those of the [`Pool`](crate::Pool) after it gave back what it had cached.
    #[error(
        "could not allocate {bytes} bytes of {memory} memory, with {live} live, {reserved} \
         reserved and {}",
        cap.map_or("no cap".into(), |cap| format!("a cap of {cap}"))
    )]
    OutOfMemory {
        memory: Memory,
        bytes: u128,
        live: usize,
        reserved: usize,
        cap: Option<usize>,
    },
    #[error("the scratch allocator gave address {address:#x}, not a multiple of {alignment}")]
    MisalignedScratch { address: usize, alignment: usize },
    #[error(
        "the {side} is only borrowed, so it could be freed while an asynchronous copy uses it; \
         put it in a Buffer, or lend it to a scope"
    )]
    BorrowedMemory { side: Side },
    #[error("the destination has {expected} elements, but the iterator has {got}")]
    IteratorLength { expected: usize, got: usize },
    #[error(
        "an iterator can fill an array, but not a datatype; upload to a buffer and copy from that"
    )]
    UploadToDatatype,
    #[error("the stream does not belong to the primary context of {device}")]
    ForeignStream { device: String },
    #[error("the stream is capturing a graph, so it only takes copies through `Stream::capture`")]
    StreamIsCapturing,
    #[error("the copy cannot be captured: {reason}")]
    CannotCapture { reason: &'static str },
    #[error("kernel {kernel} was given a buffer in pageable memory, which a GPU cannot reach")]
    PageableArgument { kernel: String },
    #[error("the address {address:#x} is not a multiple of its elements' alignment, {alignment}")]
    Misaligned { address: usize, alignment: usize },
    #[error("an array of shape {shape:?} cannot adopt {len} elements")]
    AdoptedLength { shape: Vec<usize>, len: usize },
    #[error("an array on {device} cannot adopt {memory} memory")]
    AdoptedElsewhere { memory: Memory, device: String },
    #[error(
        "the array adopted {memory} memory as its only copy, and the host cannot reach that; \
         take `read_on_device` and `copy` it to host memory"
    )]
    NoHostSide { memory: Memory },
    #[error("the array adopted {memory} memory as its only copy, so it has only one layout")]
    SingleLayout { memory: Memory },
    #[error("the array has {rank} axes, but was given {given}")]
    RankMismatch { rank: usize, given: usize },
    #[error("the window {window:?} does not lie within shape {shape:?}")]
    BadWindow {
        window: Vec<Range<usize>>,
        shape: Vec<usize>,
    },
    #[error("a window of shape {shape:?} and strides {strides:?} has gaps, so it is not a slice")]
    NotContiguous {
        shape: Vec<usize>,
        strides: Vec<isize>,
    },
    #[error("a call through cudarc failed with CUDA error {code}")]
    Cudarc { code: u32 },
    #[error("could not start a thread: {reason}")]
    NoThread { reason: String },
    #[error(transparent)]
    Cuda(#[from] CudaError),
}

impl Error {
    pub(crate) fn file(path: &Path, reason: impl ToString) -> Error {
        Error::File {
            path: path.to_owned(),
            reason: reason.to_string(),
        }
    }
}

impl Error {
    pub(crate) fn no_thread(reason: std::io::Error) -> Error {
        Error::NoThread {
            reason: reason.to_string(),
        }
    }
}
