//! Lets PyTorch call the hook as it calls its own kernels, with the arguments in registers.
//!
//! The stable C interface registers only *boxed* kernels, whose arguments PyTorch packs on the heap
//! at every call. That takes 0.5 us, a third of a small copy's time. A registered kernel has room
//! for a second, *unboxed* function, which PyTorch prefers, but only C++ templates can fill that in.
//! So this writes it there. With a PyTorch whose kernels look different, the boxed one serves alone.

use std::ffi::{c_char, c_void};

use super::libtorch::{CPU_LIBRARY, Handle, Loaded};

/// `copy_`, after the kernel's own state and the dispatch keys. It borrows both tensors, and gives
/// the first back.
pub type UnboxedKernel =
    unsafe extern "C-unwind" fn(*mut c_void, u64, Handle, Handle, bool) -> Handle;

/// The first fields of a `c10::KernelFunction`.
#[repr(C)]
struct KernelFunction {
    state: usize,
    boxed: usize,
    unboxed: Option<UnboxedKernel>,
    /// For operators that take symbolic integers, which `copy_` does not.
    symbolic: usize,
}

/// A `c10::OperatorHandle`. C++ returns one through memory, which C does only for a larger struct.
#[repr(C)]
struct Operator {
    entry: Handle,
    _rest: [std::mem::MaybeUninit<usize>; 3],
}

/// PyTorch's number for a dispatch key.
pub type Key = u16;
type FindOperator = unsafe extern "C-unwind" fn(Handle, *const c_char, *const c_char) -> Operator;

/// Adds `kernel` to the boxed one of `key`, unless this PyTorch is not as expected.
///
/// # Safety
/// The latest kernel of `aten::copy_` for `key` is ours, and does the same as `kernel`. `stock` is
/// the key of PyTorch's own. No other thread is using the dispatcher.
pub unsafe fn add(key: Key, stock: Key, kernel: UnboxedKernel) -> Option<()> {
    let cpu = Loaded::named(CPU_LIBRARY)?;
    // SAFETY: each function has the type that its name spells, with the object as its first argument.
    // A kernel is changed only if both ours and PyTorch's have just the fields set that they should.
    unsafe {
        let dispatcher: unsafe extern "C" fn() -> Handle =
            cpu.symbol(c"_ZN3c1010Dispatcher13realSingletonEv").ok()?;
        let find: FindOperator =
            (cpu.symbol(c"_ZN3c1010Dispatcher17findSchemaOrThrowEPKcS2_")).ok()?;
        let has_kernel: unsafe extern "C" fn(Handle, Key) -> bool = cpu
            .symbol(c"_ZNK3c104impl13OperatorEntry23hasKernelForDispatchKeyENS_11DispatchKeyE")
            .ok()?;
        let kernel_for: unsafe extern "C" fn(Handle, Key) -> *mut KernelFunction = cpu
            .symbol(c"_ZNK3c104impl13OperatorEntry20kernelForDispatchKeyENS_11DispatchKeyE")
            .ok()?;
        let update_table: unsafe extern "C" fn(Handle, Handle, Key) = cpu
            .symbol(
                c"_ZN3c104impl13OperatorEntry14updateFallbackERKNS_10DispatcherENS_11DispatchKeyE",
            )
            .ok()?;
        let entry = find(dispatcher(), c"aten::copy_".as_ptr(), c"".as_ptr()).entry;
        let registered = |key| has_kernel(entry, key).then(|| kernel_for(entry, key));
        let (ours, theirs) = (registered(key)?, registered(stock)?);
        let are_set = |it: &KernelFunction| {
            let unboxed = it.unboxed.map_or(0, |function| function as usize);
            [it.state, it.boxed, unboxed, it.symbolic].map(|field| field != 0)
        };
        let is_as_expected = are_set(&*ours) == [true, true, false, false]
            && are_set(&*theirs) == [true, true, true, false];
        is_as_expected.then(|| {
            (*ours).unboxed = Some(kernel);
            // Calls go through a table, which holds a copy of each key's kernel.
            update_table(entry, dispatcher(), key);
        })
    }
}
