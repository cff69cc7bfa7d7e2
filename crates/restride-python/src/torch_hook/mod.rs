//! A kernel for PyTorch's `aten::copy_`, through which all its copies pass.
//!
//! For a large copy the kernel reads the tensors (`tensor`), checks that restride would give the
//! same result (`same_bits`) sooner (`faster`), and runs it (`running`, `threads`). In any other case, and
//! after any failure, it calls the kernel that PyTorch would have run, which raises its own errors.
//! Autograd, version counters, subclasses and modes all lie above it in PyTorch's dispatcher.
//!
//! It never enters Python. A kernel written in Python would add microseconds to every small copy,
//! and would need the interpreter lock on threads that the holder of that lock may be waiting for,
//! such as those of a process group. So, unlike the rest of this crate, it runs on many threads at
//! once and shares none of the package's state.

mod dtypes;
mod faster;
pub mod libtorch;
mod running;
mod same_bits;
mod statistics;
pub mod tensor;
pub mod threads;
mod unboxed;

use std::ffi::{CString, c_void};
use std::mem::ManuallyDrop;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;

use self::faster::Kind;
use self::libtorch::{Handle, Libtorch, Registration};
use self::statistics::{Counts, Reason, Route};
use self::tensor::Tensor;
use self::unboxed::Key;

/// A copy of fewer bytes is passed on at once, and is not counted. While the hook is off, all are.
static LEAST_BYTES: AtomicUsize = AtomicUsize::new(usize::MAX);
/// Whether the program has set that size itself, so that every larger copy counts as faster.
static IS_SIZE_CHOSEN: AtomicBool = AtomicBool::new(false);
static REGISTRATIONS: Mutex<Vec<Registration>> = Mutex::new(Vec::new());

/// `copy_(Tensor(a!) self, Tensor src, bool non_blocking) -> Tensor(a!)`
///
/// # Safety
/// The stack holds those arguments.
unsafe extern "C-unwind" fn boxed_kernel(stack: *mut u64, _arguments: u64, _results: u64) {
    // SAFETY: as the caller promises. A Boolean is in the lowest byte of its word.
    let (dst, src, non_blocking) = unsafe {
        let [dst, src, non_blocking] = stack.cast::<[Handle; 3]>().read();
        (
            Tensor::take(dst),
            Tensor::take(src),
            non_blocking.addr() as u8 != 0,
        )
    };
    copy(&dst, &src, non_blocking);
    // The destination is the result too, and already lies in its place on the stack.
    let _ = ManuallyDrop::new(dst);
}

/// The same, as PyTorch calls it from C++.
///
/// # Safety
/// The handles are references to tensors.
unsafe extern "C-unwind" fn unboxed_kernel(
    _state: *mut c_void,
    _keys: u64,
    dst: Handle,
    src: Handle,
    non_blocking: bool,
) -> Handle {
    // SAFETY: as the caller promises, and it keeps them for the call.
    let [to, from] = unsafe { [Tensor::borrow(dst), Tensor::borrow(src)] };
    copy(&to, &from, non_blocking);
    dst
}

#[inline(always)]
fn copy(dst: &Tensor, src: &Tensor, non_blocking: bool) {
    if dst.bytes() < LEAST_BYTES.load(Relaxed) || !is_taken(dst, src, non_blocking) {
        dst.stock_copy_from(src, non_blocking);
    }
}

#[inline(never)]
fn is_taken(dst: &Tensor, src: &Tensor, non_blocking: bool) -> bool {
    let outcome = catch_unwind(AssertUnwindSafe(|| take(dst, src, non_blocking)));
    let outcome = outcome.unwrap_or(Err(Reason::Failed));
    outcome.map_err(statistics::note_passed_on).is_ok()
}

fn take(dst: &Tensor, src: &Tensor, non_blocking: bool) -> Result<(), Reason> {
    let is_size_chosen = IS_SIZE_CHOSEN.load(Relaxed);
    if !is_size_chosen && faster::is_plainly_no_faster(dst, src) {
        return Err(Reason::NoFaster);
    }
    let sides = tensor::sides(dst, src)?;
    let (route, kind) = (running::route(&sides)?, Kind::of(&sides));
    let conversion = same_bits::conversion(&sides, route, kind == Kind::Dense)?;
    match route {
        // PyTorch must queue these itself, so that its allocator keeps the pinned memory meanwhile.
        Route::PinnedUpload | Route::PinnedDownload if non_blocking => {
            return Err(Reason::Asynchronous);
        }
        Route::WithinHost | Route::WithinGpu => {}
        _ if Libtorch::get().reports_waits() => return Err(Reason::SyncDebugMode),
        _ => {}
    }
    if !is_size_chosen && !faster::is_faster(&sides, route, kind) {
        return Err(Reason::NoFaster);
    }
    // SAFETY: the tensors are live, and `sides` has refused any that overlap.
    let time = unsafe { running::run(&sides, route, conversion, non_blocking) }?;
    statistics::note_taken(route, sides[0].layout.bytes(), time);
    Ok(())
}

/// Registers the kernel for the dispatch key with that name and number. `stock` is the number of the
/// key that has PyTorch's own. It passes every copy on until `set_torch_hook`.
#[pyfunction]
pub fn add_torch_hook(name: CString, key: Key, stock: Key) -> PyResult<()> {
    let unusable =
        |why| PyRuntimeError::new_err(format!("cannot use this build of PyTorch: {why}"));
    let torch = Libtorch::find().map_err(unusable)?;
    dtypes::learn(torch);
    // SAFETY: the kernel keeps to the schema.
    let registration = unsafe { torch.register(&name, boxed_kernel) };
    let registration = registration.ok_or_else(|| unusable("it refused the kernel".into()))?;
    REGISTRATIONS.lock().push(registration);
    // SAFETY: both kernels do the same, and `enable` asks that no other thread be using PyTorch.
    unsafe { unboxed::add(key, stock, unboxed_kernel) };
    Ok(())
}

/// Leaves PyTorch as it was, for a benchmark that compares the two. No other thread may be copying.
#[pyfunction]
pub fn remove_torch_hooks() {
    for registration in std::mem::take(&mut *REGISTRATIONS.lock()) {
        // SAFETY: as the caller, which is private to the project, promises.
        unsafe { registration.remove() };
    }
}

/// With no `min_bytes`, the kernel takes the copies that are faster.
#[pyfunction]
pub fn set_torch_hook(is_on: bool, min_bytes: Option<usize>) {
    // An empty copy has nothing to take.
    let least = min_bytes.map_or(faster::SMALLEST, |bytes| bytes.max(1));
    IS_SIZE_CHOSEN.store(min_bytes.is_some(), Relaxed);
    LEAST_BYTES.store(if is_on { least } else { usize::MAX }, Relaxed);
}

#[pyfunction]
pub fn torch_hook_counts(reset: bool) -> Counts {
    statistics::counts(reset)
}
