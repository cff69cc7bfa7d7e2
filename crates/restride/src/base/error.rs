//! The library's one error type.

use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};

use super::ledger::Ledger;
use crate::{CudaError, LayoutError, Memory, Reduction, Scalar, Side};

/// The result of anything that can fail in this library.
///
/// ```
/// use restride::{Buffer, Device};
///
/// fn upload(values: &[f32]) -> restride::Result<Buffer<f32>> {
///     Buffer::from_slice(Device::best()?.memory(), values)
/// }
/// assert_eq!(upload(&[1.0])?.len(), 1);
/// # Ok::<(), restride::Error>(())
/// ```
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a request was refused or failed. An invalid request is refused before any byte moves.
///
/// Later releases may add variants, and more fields to those that have some, so match with `..`.
/// Messages, and fields that are in words, are for people and may change.
///
/// ```
/// use restride::{Error, Side, Strided, View};
///
/// let error = View::new(&vec![0_u8; 10], Strided::of::<u8>(&[3, 4])?).unwrap_err();
/// assert!(matches!(error, Error::OutOfBounds { side: Side::Source, len: 10, .. }));
/// assert_eq!(error.to_string(), "the source names bytes 0..12, but its memory has 10");
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A [`Strided`](crate::Strided) or a [`Layout`](crate::Layout) could not be made.
    #[error(transparent)]
    Layout(LayoutError),
    /// A view names bytes outside its memory.
    #[error("the {side} names bytes {span:?}, but its memory has {len}")]
    #[non_exhaustive]
    OutOfBounds {
        /// Which side of the copy.
        side: Side,
        /// From the view's lowest byte to just past its highest.
        span: Range<isize>,
        /// The bytes in the memory.
        len: usize,
    },
    /// Two arrays differ in shape. A bare slice or buffer has one axis.
    #[error("the destination has shape {dst:?}, but the source has {src:?}")]
    #[non_exhaustive]
    ShapeMismatch {
        /// The destination's shape.
        dst: Vec<usize>,
        /// The source's shape.
        src: Vec<usize>,
    },
    /// Two arrays differ in the size of an element.
    #[error("the destination has {dst}-byte elements, but the source has {src}-byte ones")]
    #[non_exhaustive]
    ElementMismatch {
        /// The bytes in an element of the destination.
        dst: usize,
        /// The bytes in an element of the source.
        src: usize,
    },
    /// A strided destination may name a byte twice.
    #[error(
        "the destination names some byte twice, or is too tangled to show that it does not: \
         shape {shape:?}, strides {strides:?}, {element_size}-byte elements"
    )]
    #[non_exhaustive]
    RepeatedBytes {
        /// The bytes in an element.
        element_size: usize,
        /// Its shape.
        shape: Vec<usize>,
        /// Its strides, in bytes.
        strides: Vec<isize>,
    },
    /// A datatype and the other side differ in size.
    #[error("the destination has {dst} bytes, which does not match the source's {src}")]
    #[non_exhaustive]
    SizeMismatch {
        /// The bytes in the destination.
        dst: usize,
        /// The bytes in the source.
        src: usize,
    },
    /// A destination that is a datatype may name a byte twice.
    #[error(
        "the destination names some byte twice, or is too tangled to show that it does not: \
         {count} of a datatype of size {size} and extent {extent}"
    )]
    #[non_exhaustive]
    RepeatedBytesInDatatype {
        /// The number of instances.
        count: usize,
        /// The bytes in one instance.
        size: usize,
        /// The bytes from one instance to the next.
        extent: isize,
    },
    /// A range is backwards, or runs past the end of a datatype's packed bytes.
    #[error("bytes {range:?} are not within a packed stream of {size}")]
    #[non_exhaustive]
    RangeOutsideStream {
        /// The range.
        range: Range<usize>,
        /// The bytes in all instances.
        size: usize,
    },
    /// A side to accumulate into or to convert holds no one known type of number.
    #[error("the {side} must hold numbers of one known type; `Selection::with_scalar` names it")]
    #[non_exhaustive]
    NoSingleScalar {
        /// Which side of the copy.
        side: Side,
    },
    /// The sides of an accumulation hold different types of number.
    #[error("the destination holds {dst:?}, but the source holds {src:?}")]
    #[non_exhaustive]
    ScalarMismatch {
        /// The destination's types.
        dst: Vec<Scalar>,
        /// The source's types.
        src: Vec<Scalar>,
    },
    /// A side of an accumulation or a conversion cuts a number in two.
    #[error("the {side} names only part of some {scalar:?}")]
    #[non_exhaustive]
    SplitScalar {
        /// Which side of the copy.
        side: Side,
        /// The number's type.
        scalar: Scalar,
    },
    /// The source's runs would split the numbers of a destination of mixed types.
    #[error(
        "to accumulate into mixed types, the source must be contiguous or have numbers of the same \
         sizes in the same order"
    )]
    ScalarsOutOfStep,
    /// Nothing gives this error, since a transfer may both convert and accumulate.
    #[error("a copy can accumulate or convert, but not both")]
    AccumulatingConversion,
    /// Two destinations in a batch may share a byte.
    #[error("the destinations of copies {first} and {second} of the batch may share bytes")]
    #[non_exhaustive]
    DestinationsOverlap {
        /// The earlier copy, counted from 0.
        first: usize,
        /// The later copy.
        second: usize,
    },
    /// The destinations of a batch interleave in a way that cannot be checked within the budget.
    /// They may well be disjoint, and smaller batches of the same copies can be checked.
    #[error(
        "the destinations of {copies} copies of the batch interleave too irregularly to show that \
         they share no byte; split the batch into parts of at most {most_runs} runs of bytes"
    )]
    #[non_exhaustive]
    DestinationsTooTangled {
        /// How many copies have destinations among those.
        copies: usize,
        /// The most contiguous runs that are compared one by one.
        most_runs: usize,
    },
    /// A [`BatchMemory`](crate::BatchMemory) is another batch's, or is a read-only destination.
    #[error("the {side} is not memory that this batch may use as one")]
    #[non_exhaustive]
    NotInBatch {
        /// Which side of the copy.
        side: Side,
    },
    /// The memory for [`KeptBatch::bind`](crate::KeptBatch::bind) is unlike that of its batch.
    #[error("cannot bind the kept batch: memory {position} of `{list}` {problem}")]
    #[non_exhaustive]
    NotAsKept {
        /// The name of the argument.
        list: &'static str,
        /// The place in it, counted from 0.
        position: usize,
        /// What is wrong, in words.
        problem: &'static str,
    },
    /// A batch cannot be kept, since each run would read an index list or coefficients that it only
    /// borrows.
    #[error("a batch cannot be kept if {what} is read as its copy runs; give that in host memory")]
    #[non_exhaustive]
    CannotKeep {
        /// What is borrowed, in words.
        what: &'static str,
    },
    /// A reduction does not apply to a type of number.
    #[error("the reduction {reduction:?} does not apply to {scalar:?} scalars")]
    #[non_exhaustive]
    BadReduction {
        /// The reduction.
        reduction: Reduction,
        /// The type.
        scalar: Scalar,
    },
    /// There is no conversion between two types of number.
    #[error(
        "cannot convert {src:?} to {dst:?}: plain bytes are no numbers, and a complex number stays complex"
    )]
    #[non_exhaustive]
    BadConversion {
        /// The destination's type.
        dst: Scalar,
        /// The source's type.
        src: Scalar,
    },
    /// An array of scales or of biases does not broadcast to the destination.
    #[error("could not broadcast the {name} from shape {shape:?} into shape {dst:?}")]
    #[non_exhaustive]
    CoefficientShape {
        /// "scale" or "bias".
        name: &'static str,
        /// The array's shape.
        shape: Vec<usize>,
        /// The destination's shape.
        dst: Vec<usize>,
    },
    /// A scale or a bias cannot serve, for another reason than its shape.
    #[error("{name} cannot be used: {reason}")]
    #[non_exhaustive]
    BadCoefficient {
        /// Which of the two, if that is known.
        name: &'static str,
        /// What is wrong.
        reason: &'static str,
    },
    /// One copy of a batch writes the list, on a GPU, that says which rows another copy writes.
    #[error(
        "another copy of the batch may write the {side}'s index list; give it a copy of the list"
    )]
    #[non_exhaustive]
    ListIsWritten {
        /// The side that has the list.
        side: Side,
    },
    /// A destination's index list has an entry twice, and the copy may not add those rows up.
    #[error("the destination's list has index {index} more than once")]
    #[non_exhaustive]
    RepeatedIndex {
        /// The entry.
        index: i64,
    },
    /// An index list has an entry outside its axis. From a list in device memory this comes when
    /// the copy ends, and the other rows were copied.
    #[error("the {side}'s list has index {index}, outside an axis of {axis_len} positions")]
    #[non_exhaustive]
    BadIndex {
        /// Which side of the copy.
        side: Side,
        /// The entry.
        index: i64,
        /// The number of positions along the axis.
        axis_len: usize,
    },
    /// An index list in device memory has entries, but its axis has no positions.
    #[error("the {side}'s list chooses from axis {axis}, which is empty")]
    #[non_exhaustive]
    NothingToChoose {
        /// Which side of the copy.
        side: Side,
        /// The axis.
        axis: usize,
    },
    /// A range starts in device or managed memory, and runs out of it.
    #[error("the {len} bytes at {address:#x} start in {memory} memory, which ends after {covered}")]
    #[non_exhaustive]
    MixedMemory {
        /// Its first byte.
        address: usize,
        /// Its length in bytes.
        len: usize,
        /// The kind that it starts in.
        memory: Memory,
        /// How many of its bytes are of that kind.
        covered: usize,
    },
    /// Device memory belongs to a CUDA context that is not its GPU's primary one.
    #[error(
        "the memory at {address:#x} belongs to a context other than the primary one of GPU {gpu}"
    )]
    #[non_exhaustive]
    ForeignContext {
        /// Its first byte.
        address: usize,
        /// The GPU's ordinal.
        gpu: u32,
    },
    /// No usable GPU matches what was asked for.
    #[error("found no usable {wanted} among [{}]", devices.join("; "))]
    #[non_exhaustive]
    NoMatchingDevice {
        /// What was asked for, in words.
        wanted: String,
        /// A description of each GPU.
        devices: Vec<String>,
    },
    /// A program was built for the host.
    #[error("the program {program} needs a GPU, but the device is the host")]
    #[non_exhaustive]
    NeedsGpu {
        /// The program's name.
        program: String,
    },
    /// A program has no kernel of some name.
    #[error("the program {program} has no kernel {name:?}; is it declared extern \"C\"?")]
    #[non_exhaustive]
    NoSuchKernel {
        /// The program's name.
        program: String,
        /// The name that was asked for.
        name: String,
    },
    /// A program or a tuning size cannot have some name.
    #[error("the name {name:?} {reason}")]
    #[non_exhaustive]
    BadName {
        /// The name.
        name: String,
        /// Why not, in words.
        reason: &'static str,
    },
    /// A tuning names a size that neither the library nor the program has.
    #[error("there is no tuning size {name:?} among [{}]", known.join(", "))]
    #[non_exhaustive]
    UnknownSize {
        /// The name.
        name: String,
        /// The names that exist.
        known: Vec<String>,
    },
    /// A tuning size is outside its range.
    #[error("the tuning size {name} must be from {least} to {most}, not {value}")]
    #[non_exhaustive]
    BadSize {
        /// Its name.
        name: String,
        /// The value that it was given.
        value: usize,
        /// The least that it may have.
        least: usize,
        /// The most that it may have.
        most: usize,
    },
    /// The system could not open, read or write a [`File`](crate::File), or the file has shrunk.
    #[error("cannot {action} {}: {reason}", path.display())]
    #[non_exhaustive]
    Io {
        /// "read" or "write".
        action: &'static str,
        /// The file.
        path: PathBuf,
        /// What is wrong, in words.
        reason: String,
        /// The system's number for it, if it has one.
        os_error: Option<i32>,
    },
    /// A file of arrays breaks the rules of its format, or a new one would.
    #[error("cannot {action} {}: {reason}", path.display())]
    #[non_exhaustive]
    Format {
        /// "read" or "write".
        action: &'static str,
        /// The file.
        path: PathBuf,
        /// What is wrong, in words.
        reason: String,
    },
    /// The name of a file's dtype was not understood.
    #[error("{reason}")]
    #[non_exhaustive]
    BadDtype {
        /// What is wrong, in words.
        reason: String,
    },
    /// A file was given where only memory will do.
    #[error("{what} cannot be in a file")]
    #[non_exhaustive]
    NotForFiles {
        /// What it was given as, in words.
        what: &'static str,
    },
    /// The tuning file or the cache of kernels could not be read or written, or its contents are bad.
    /// The failures of a [`File`](crate::File) are [`Error::Io`].
    #[error("{}: {reason}", path.display())]
    #[non_exhaustive]
    File {
        /// The file.
        path: PathBuf,
        /// What is wrong, in words.
        reason: String,
    },
    /// The host was asked to touch memory that it cannot reach.
    #[error("the host cannot reach {memory} memory; copy it to a host buffer")]
    #[non_exhaustive]
    NotOnHost {
        /// Its kind.
        memory: Memory,
    },
    /// A GPU's ordinal is too large.
    #[error("there is no GPU {index}: the driver sees {count}")]
    #[non_exhaustive]
    NoSuchGpu {
        /// The ordinal.
        index: u32,
        /// The number of GPUs.
        count: u32,
    },
    /// An allocation failed, or met a cap. The sizes are those of the [`Pool`](crate::Pool) after
    /// it gave back what it had cached.
    #[error(
        "could not allocate {bytes} bytes of {memory} memory, with {live} live, {reserved} \
         reserved and {}",
        cap.map_or("no cap".into(), |cap| format!("a cap of {cap}"))
    )]
    #[non_exhaustive]
    OutOfMemory {
        /// The kind of memory.
        memory: Memory,
        /// The bytes that were asked for.
        bytes: u128,
        /// The pool's live bytes.
        live: usize,
        /// The pool's reserved bytes.
        reserved: usize,
        /// The pool's cap.
        cap: Option<usize>,
    },
    /// A [`ScratchAllocator`](crate::ScratchAllocator) gave a misaligned address.
    #[error("the scratch allocator gave address {address:#x}, not a multiple of {alignment}")]
    #[non_exhaustive]
    MisalignedScratch {
        /// The address.
        address: usize,
        /// What it must be a multiple of.
        alignment: usize,
    },
    /// An asynchronous copy was given memory that nothing keeps alive.
    #[error(
        "the {side} is only borrowed, so it could be freed while an asynchronous copy uses it; \
         put it in a Buffer, or lend it to a scope"
    )]
    #[non_exhaustive]
    BorrowedMemory {
        /// Which side of the copy.
        side: Side,
    },
    /// An upload's iterator has too many or too few items.
    #[error("the destination has {expected} elements, but the iterator has {got}")]
    #[non_exhaustive]
    IteratorLength {
        /// The elements in the destination.
        expected: usize,
        /// The items in the iterator.
        got: usize,
    },
    /// An upload's destination is a datatype.
    #[error(
        "an iterator can fill an array, but not a datatype; upload to a buffer and copy from that"
    )]
    UploadToDatatype,
    /// A stream belongs to another device or CUDA context than it must.
    #[error("the stream does not belong to the primary context of {device}")]
    #[non_exhaustive]
    ForeignStream {
        /// The device that it must belong to, in words.
        device: String,
    },
    /// Ordinary work was submitted to a stream that is capturing a CUDA graph.
    #[error("the stream is capturing a graph, so it only takes copies through `Stream::capture`")]
    StreamIsCapturing,
    /// A copy cannot be part of a CUDA graph.
    #[error("the copy cannot be captured: {reason}")]
    #[non_exhaustive]
    CannotCapture {
        /// Why not, in words.
        reason: &'static str,
    },
    /// A kernel's argument is a buffer in pageable memory.
    #[error("kernel {kernel} was given a buffer in pageable memory, which a GPU cannot reach")]
    #[non_exhaustive]
    PageableArgument {
        /// The kernel's name.
        kernel: String,
    },
    /// A pointer is not aligned for its elements.
    #[error("the address {address:#x} is not a multiple of its elements' alignment, {alignment}")]
    #[non_exhaustive]
    Misaligned {
        /// The pointer.
        address: usize,
        /// What it must be a multiple of.
        alignment: usize,
    },
    /// A mirrored array was given more or fewer elements than its shape has.
    #[error("an array of shape {shape:?} cannot adopt {len} elements")]
    #[non_exhaustive]
    AdoptedLength {
        /// The shape.
        shape: Vec<usize>,
        /// The number of elements.
        len: usize,
    },
    /// A mirrored array was given memory that its device cannot use.
    #[error("an array on {device} cannot adopt {memory} memory")]
    #[non_exhaustive]
    AdoptedElsewhere {
        /// The kind of memory.
        memory: Memory,
        /// The array's device, in words.
        device: String,
    },
    /// The host asked for a mirrored array whose only copy is in device memory.
    #[error(
        "the array adopted {memory} memory as its only copy, and the host cannot reach that; \
         take `read_on_device` and `copy` it to host memory"
    )]
    #[non_exhaustive]
    NoHostSide {
        /// The kind that it adopted.
        memory: Memory,
    },
    /// A mirrored array with only one copy was given a second order of axes.
    #[error("the array adopted {memory} memory as its only copy, so it has only one layout")]
    #[non_exhaustive]
    SingleLayout {
        /// The kind that it adopted.
        memory: Memory,
    },
    /// A mirrored array was given a shape of another rank.
    #[error("the array has {rank} axes, but was given {given}")]
    #[non_exhaustive]
    RankMismatch {
        /// The array's rank.
        rank: usize,
        /// The rank that it was given.
        given: usize,
    },
    /// A window does not lie within its mirrored array.
    #[error("the window {window:?} does not lie within shape {shape:?}")]
    #[non_exhaustive]
    BadWindow {
        /// The window's range along each axis.
        window: Vec<Range<usize>>,
        /// The array's shape.
        shape: Vec<usize>,
    },
    /// A window with gaps was asked for as a slice.
    #[error("a window of shape {shape:?} and strides {strides:?} has gaps, so it is not a slice")]
    #[non_exhaustive]
    NotContiguous {
        /// The window's shape.
        shape: Vec<usize>,
        /// Its strides, in bytes.
        strides: Vec<isize>,
    },
    /// A call through `cudarc` failed.
    #[error("a call through cudarc failed with CUDA error {code}")]
    #[non_exhaustive]
    Cudarc {
        /// The `CUresult`.
        code: i32,
    },
    /// The system would not start a thread.
    #[error("could not start a thread: {reason}")]
    #[non_exhaustive]
    NoThread {
        /// What it said.
        reason: String,
    },
    /// A [`ScratchAllocator`](crate::ScratchAllocator), a pipeline's thread or a host stream's
    /// panicked. Part of the destination may have been written. Later copies are not affected.
    #[error("a panic stopped the copy: {message}")]
    #[non_exhaustive]
    Panicked {
        /// What the panic said.
        message: String,
    },
    /// The CUDA driver or NVRTC is missing, or a call into it failed.
    #[error(transparent)]
    Cuda(#[from] CudaError),
}

impl From<LayoutError> for Error {
    /// A lack of memory is [`Error::OutOfMemory`] wherever it arose, so one match catches it.
    #[cold]
    fn from(error: LayoutError) -> Error {
        match error {
            LayoutError::OutOfMemory { bytes, .. } => Error::out_of_heap(bytes as u128),
            other => Error::Layout(other),
        }
    }
}

/// An error of the system's, with the step that met it.
#[derive(Debug, thiserror::Error)]
#[error("{step}: {cause}")]
pub(crate) struct Explained {
    step: String,
    cause: io::Error,
}

impl Explained {
    pub fn by(step: String) -> impl FnOnce(io::Error) -> io::Error {
        |cause| io::Error::new(cause.kind(), Explained { step, cause })
    }
}

impl Error {
    /// The error for `bytes` of pageable memory, with the sizes of that pool as they are now.
    pub(crate) fn out_of_heap(bytes: u128) -> Error {
        let ledger = Ledger::of(Memory::Pageable);
        Error::OutOfMemory {
            memory: Memory::Pageable,
            bytes,
            live: ledger.live.now(),
            reserved: ledger.reserved(),
            cap: ledger.cap(),
        }
    }

    pub(crate) fn file(path: &Path, reason: impl ToString) -> Error {
        Error::File {
            path: path.to_owned(),
            reason: reason.to_string(),
        }
    }

    #[doc(hidden)]
    pub fn reading(path: &Path, cause: io::Error) -> Error {
        Error::io("read", path, cause)
    }

    #[doc(hidden)]
    pub fn writing(path: &Path, cause: io::Error) -> Error {
        Error::io("write", path, cause)
    }

    fn io(action: &'static str, path: &Path, cause: io::Error) -> Error {
        let explained = cause
            .get_ref()
            .and_then(|it| it.downcast_ref::<Explained>());
        Error::Io {
            action,
            path: path.to_owned(),
            reason: cause.to_string(),
            os_error: explained.map_or(&cause, |it| &it.cause).raw_os_error(),
        }
    }

    #[doc(hidden)]
    pub fn format(action: &'static str, path: &Path, reason: String) -> Error {
        let path = path.to_owned();
        Error::Format {
            action,
            path,
            reason,
        }
    }

    #[doc(hidden)]
    pub fn bad_dtype(reason: String) -> Error {
        Error::BadDtype { reason }
    }

    pub(crate) fn no_thread(reason: io::Error) -> Error {
        Error::NoThread {
            reason: reason.to_string(),
        }
    }
}
